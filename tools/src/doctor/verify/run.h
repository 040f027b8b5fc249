/*
 * A run of --verify, in memory that the doctor shares with its ranks. They write each result as
 * they get it, so the doctor can report however the run ends.
 */
#ifndef WEFT_DOCTOR_VERIFY_RUN_H
#define WEFT_DOCTOR_VERIFY_RUN_H

#include "../../bench/rank.h"
#include "verify.h"

enum verify_size { VERIFY_SMALL, VERIFY_LARGE, VERIFY_SIZES };

struct verify_result {
    size_t bytes; /* 0 if the call was not tried */
    bool finished;
    long long wrong;  /* elements */
    double seconds;   /* the least that was measured */
    double predicted; /* seconds */
};

/* A test is one collective, or one direction of a pair's sends. */
struct verify_test {
    struct verify_result results[VERIFY_SIZES];
};

enum verify_stage {
    VERIFY_NOT_STARTED,
    VERIFY_INIT,
    VERIFY_IDLE, /* while other pairs run */
    VERIFY_CALLS,
    VERIFY_DESTROY,
    VERIFY_DONE
};

struct verify_comm {
    atomic_int failure; /* an enum tool_failure */
    atomic_int stage;   /* an enum verify_stage, which stays at the one that failed */
};

/* What one rank does with one peer. Their communicator is that of the lower rank. */
struct verify_peer {
    struct verify_comm comm;
    char transport[24];
    struct verify_test send;
};

struct verify_rank {
    char description[200]; /* the library's, of its device, executor and transports */
    atomic_int hangs;
    struct verify_peer peers[DOCTOR_MAX_GPUS];
};

struct verify_run {
    const char *library;
    int size;
    size_t max_bytes;
    double start, seconds; /* on tool_world_clock(), and how long the run may take */
    bool on_host, oversubscribed;
    struct verify_comm everyone;
    struct verify_test collectives[BENCH_COLLECTIVES];
    struct verify_rank ranks[DOCTOR_MAX_GPUS];
    struct weft_site sites[DOCTOR_MAX_GPUS]; /* of their GPUs, as they see them; zeros for none */
};

static inline struct verify_comm *verify_pair_comm(struct verify_run *run, int one, int other)
{
    return one < other ? &run->ranks[one].peers[other].comm : &run->ranks[other].peers[one].comm;
}

/* A rank's whole part in the run that `context` points to: a tool_world_body. */
int verify_schedule_run(const struct tool_world *world, const void *context);

/* Prints the results and their problems. True if one of those is that calls are slow. */
bool verify_report(struct verify_run *run);

#endif
