#include "hosts.h"

#include "../fail.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reads a number of hosts or ranks, and moves `text` past it and any spaces. 0 if there is none. */
static int read_count(const char **text)
{
    char *end;
    long count = strtol(*text, &end, 10);
    *text = end + strspn(end, " ");
    return count >= 1 && count <= TOOL_WORLD_MAX_RANKS ? (int)count : 0;
}

static bool skip(const char **text, const char *sign)
{
    bool found = strncmp(*text, sign, strlen(sign)) == 0;
    *text += found ? strlen(sign) : 0;
    return found;
}

bool bench_hosts_parse(const char *text, struct bench_hosts *hosts)
{
    const char *rest = text;
    *hosts = (struct bench_hosts){.count = read_count(&rest)};
    if (!*rest)
        return hosts->count > 0;
    hosts->count = 0;
    do {
        int copies = 1;
        int ranks = read_count(&text);
        if (skip(&text, "x") || skip(&text, "X") || skip(&text, "*") || skip(&text, "\u00d7")) {
            copies = ranks;
            ranks = read_count(&text);
        }
        if (!copies || !ranks || bench_hosts_total(hosts) + copies * ranks > TOOL_WORLD_MAX_RANKS)
            return false;
        while (copies--)
            hosts->ranks[hosts->count++] = ranks;
    } while (skip(&text, ","));
    return !*text;
}

void bench_hosts_fill(struct bench_hosts *hosts, int ranks)
{
    for (int rank = 0; rank < ranks; rank++)
        hosts->ranks[rank * hosts->count / ranks]++;
}

int bench_hosts_total(const struct bench_hosts *hosts)
{
    int total = 0;
    for (int host = 0; host < hosts->count; host++)
        total += hosts->ranks[host];
    return total;
}

int bench_host_of(const struct bench_hosts *hosts, int rank)
{
    int host = 0;
    while (rank >= hosts->ranks[host])
        rank -= hosts->ranks[host++];
    return host;
}

void bench_hosts_pretend(const struct bench_hosts *hosts, int rank)
{
    if (!hosts->count)
        return;
    char name[32];
    snprintf(name, sizeof name, "weft-bench-host-%d", bench_host_of(hosts, rank));
    if (setenv("NCCL_HOSTID", name, 1) != 0)
        TOOL_FAIL("out of memory for the variable NCCL_HOSTID");
}

/* For a collective with a block for each rank: how many cross the busiest host's link one way. */
static double least_blocks(const struct bench_hosts *hosts, const struct bench_call *call)
{
    int total = bench_hosts_total(hosts);
    if (bench_collective_has_root(call->collective))
        return total - hosts->ranks[bench_host_of(hosts, call->root)];
    /* Only in an all-to-all does each rank of a host need blocks of its own from the far ranks. */
    unsigned shape = call->collective->shape;
    bool all_to_all = (shape & BENCH_SPLIT_INPUT) && (shape & BENCH_SPLIT_OUTPUT);
    double most = 0;
    for (int host = 0; host < hosts->count; host++) {
        int near = hosts->ranks[host];
        most = fmax(most, (all_to_all ? near : 1) * (total - near));
    }
    return most;
}

double bench_least_bytes(const struct bench_hosts *hosts, const struct bench_call *call)
{
    const struct bench_collective *collective = call->collective;
    double bytes = (double)call->bytes;
    if (hosts->count < 2)
        return 0;
    if (collective->shape & (BENCH_SPLIT_INPUT | BENCH_SPLIT_OUTPUT))
        return least_blocks(hosts, call) * (double)bench_call_block_bytes(call);
    /* An element of an all-reduce makes 2(H-1) trips, which at best spread evenly over H hosts. */
    if (collective->origin == BENCH_FROM_REDUCTION && !bench_collective_has_root(collective))
        return 2 * (hosts->count - 1) * bytes / hosts->count;
    return bytes;
}
