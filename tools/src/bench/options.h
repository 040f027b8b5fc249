/* The command line of `weft bench`. */
#ifndef WEFT_BENCH_OPTIONS_H
#define WEFT_BENCH_OPTIONS_H

#include "../launcher.h"
#include "hosts.h"
#include "links.h"

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

enum { BENCH_MAX_REPEATS = 99, BENCH_MAX_VARIABLES = 32, BENCH_MAX_SIZES = 64 };

/* The libraries of a run. The second is there only with --against. */
enum { BENCH_TESTED, BENCH_AGAINST, BENCH_MAX_LIBRARIES };

/* Indices from `begin` up to, but not including, `end`. */
struct bench_range {
    int begin;
    int end;
};

/* A bit for each index. */
typedef unsigned bench_set;

static inline bool bench_set_has(bench_set set, int index)
{
    return set >> index & 1;
}

struct bench_options {
    bench_set collectives;  /* in bench_collectives */
    bench_set types;        /* in bench_types */
    struct bench_range ops; /* in bench_ops */
    struct bench_range roots;
    struct bench_range placements;
    int ranks;
    struct bench_hosts hosts;
    struct bench_links links;
    struct tool_endpoint rendezvous; /* as given */
    struct tool_launch_info launch;
    size_t min_bytes;
    size_t max_bytes;
    size_t step_bytes;
    int step_factor;               /* above 1, it replaces step_bytes */
    int size_count;                /* above 0, `sizes` replaces both */
    size_t sizes[BENCH_MAX_SIZES]; /* rising */
    int registration;              /* an enum tool_registration */
    int group_calls;
    int iterations;
    int warmups;
    int checks;
    int graph_launches;
    int repeats;
    double max_seconds; /* 0 for no limit */
    bool json, misalign, time_init, time_copy, beside_compute;
    const char *command; /* of --exec */
    int libraries;
    char paths[BENCH_MAX_LIBRARIES][PATH_MAX];
    int variable_count;
    const char *variables[BENCH_MAX_VARIABLES]; /* NAME=VALUE, for the --against library alone */
};

/* Returns true to go on. Otherwise it has printed help or a complaint, and set `exit_status`. */
bool bench_options_parse(struct bench_options *options, int argc, char **argv, int *exit_status);

#endif
