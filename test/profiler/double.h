/*
 * A profiler plugin that keeps every event for a test to read. It is built once for each version of
 * NCCL's interface, and aborts the process if an event is stopped twice, is used after its stop, or
 * is still open when its communicator is finalized.
 */
#ifndef WEFT_TEST_PROFILER_DOUBLE_H
#define WEFT_TEST_PROFILER_DOUBLE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* NCCL's event types. */
enum {
    GROUP = 1,
    COLL = 2,
    P2P = 4,
    CHANNEL = 64,
    GROUP_API = 256,
    COLL_API = 512,
    P2P_API = 1024,
    LAUNCH = 2048,
    ALL_EVENTS = 0xffff
};

/* What the plugin's init was told. Before version 4, the name and ID come with the first call. */
struct seen_comm {
    char name[64];
    uint64_t id;
    int hosts, nranks, rank;
    atomic_bool is_finalized;
};

/* Fields that an event's type or version lacks are 0, and numbers of version 1 become names. */
struct seen_event {
    int type, rank;
    struct seen_comm *comm;
    const struct seen_event *parent, *group;
    pid_t thread; /* that started it */
    const char *function, *datatype, *algorithm, *protocol;
    const void *input, *output, *stream;
    size_t count;
    int peer, channels, depth;
    bool is_captured;
    uint64_t sequence, tag;
    uint64_t start_ns, stop_ns; /* of a channel */
    int states[2];              /* those recorded, in order */
    atomic_bool is_stopped;
};

#define MOST_SEEN_COMMS 8
#define MOST_SEEN_EVENTS 4096

/* The plugin exports this as `profiler_double`. */
struct profiler_double {
    /* A test sets these before an init. */
    int first_mask, init_result;
    bool declines_calls;
    void (*in_init)(void);

    int *mask; /* the library's, through which a test may change what is reported */
    void (*log)(int level, unsigned long subsystems, const char *file, int line, const char *format,
                ...);
    atomic_int comm_count, event_count;
    struct seen_comm comms[MOST_SEEN_COMMS];
    struct seen_event events[MOST_SEEN_EVENTS];
};

#endif
