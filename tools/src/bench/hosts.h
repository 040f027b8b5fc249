/* The pretend hosts of --hosts, and the least traffic that a call needs between them. */
#ifndef WEFT_BENCH_HOSTS_H
#define WEFT_BENCH_HOSTS_H

#include "collective.h"

/* Each host has consecutive ranks. */
struct bench_hosts {
    int count;                       /* 0 without --hosts */
    int ranks[TOOL_WORLD_MAX_RANKS]; /* on each; all 0 while only the count is known */
};

/* "4" is a count of hosts, "4,2,1,1" gives each host's ranks, and "8x4" is 8 hosts of 4 ranks. */
bool bench_hosts_parse(const char *text, struct bench_hosts *hosts);

/* Deals `ranks` out, as equally as can be, to hosts that have none yet. */
void bench_hosts_fill(struct bench_hosts *hosts, int ranks);

int bench_hosts_total(const struct bench_hosts *hosts);
int bench_host_of(const struct bench_hosts *hosts, int rank);

/* Sets NCCL_HOSTID for `rank`, if there are pretend hosts. */
void bench_hosts_pretend(const struct bench_hosts *hosts, int rank);

/* The bytes that any algorithm for `call` must move into, or out of, its busiest host. */
double bench_least_bytes(const struct bench_hosts *hosts, const struct bench_call *call);

#endif
