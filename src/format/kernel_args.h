/*
 * The arguments of the CUDA kernels.
 *
 * weft_run, or on several hosts weft_run_multihost, takes a work list: an array of
 * weft_block_range, followed by the plans or P2P ops that those refer to. A block range is the
 * thread blocks that run one rank's plans, in order on each lane, or its P2P ops concurrently. Each
 * block holds one or two teams, and a team runs one lane at a time.
 */
#ifndef WEFT_FORMAT_KERNEL_ARGS_H
#define WEFT_FORMAT_KERNEL_ARGS_H

#include "format/gate.h"
#include "format/p2p_ready.h"
#include "format/work_upload.h"

#define WEFT_TEAM_THREADS 256

/* A block fills its SM, so a second team keeps the SM busy while the first waits for a flag. */
#define WEFT_BLOCK_TEAMS 2

struct weft_block_range {
    struct weft_dev_comm dev_comm;
    uint16_t first_block, blocks;
    uint16_t queue_count; /* how many peers and directions its P2P ops have; 0 if it runs plans */
    uint16_t lanes; /* the most that any of its plans or ops has, not counting multihost LL plans */
    /*
     * The rounds of each plan, or chunks of each queue, to run: [begin, end). `end` is UINT32_MAX
     * in the launch that finishes the work.
     */
    uint32_t begin, end;
    uint32_t work_at;    /* byte offset of its first plan or op in the work list */
    uint32_t work_count; /* how many plans or ops it has */
    union {
        /* Byte offset of an array with each queue's first op index, and then the number of ops. */
        uint32_t queues_at;
        /* Byte offset of other plans for the same calls, used if all ranks agree; 0 if none. */
        uint32_t parallel_at;
    };
    uint32_t history; /* a hash of all its calls, which goes into the marks of later ones */
    /*
     * The launch's number, or 0. A numbered launch need not wait for its slices to reach other
     * hosts once the CPU has made a later one, which will wait in its place.
     */
    uint32_t serial;
};

/*
 * The most 32-bit words of work list that travel in a launch's arguments, since large arguments
 * slow a launch down. weft_upload first writes a longer list to the rank's table in GPU memory, so
 * that a captured graph holds all of it and nothing is allocated.
 */
#define WEFT_INLINE_WORDS 252

struct weft_run_args {
    const uint32_t *table; /* the uploaded work list, or NULL if the list is in `words` */
    uint32_t block_range_count;
    uint32_t stream_bit; /* which of the rank's streams to keep blocked if the launch gives up */
    uint32_t words[WEFT_INLINE_WORDS];
};

/* weft_run_ll runs the commonest launch, a single LL plan, with no work list to parse. */
struct weft_ll_args {
    struct weft_dev_comm dev_comm;
    struct weft_plan plan;
    /* How much of the plan's input is known to exist, and may be prefetched. */
    uint64_t input_bytes;
};

/*
 * weft_spinning_gate holds the next launch back until all peers have reached the same call. It
 * sends them that launch's group signature, which says what calls it has, and waits for theirs.
 */
struct weft_spinning_gate_args {
    struct weft_dev_comm dev_comm;
    /* The launch's first plan, which the flight recorder shows while it waits. */
    struct weft_plan first;
    uint32_t plan_count, history;
    bool has_parallel; /* the launch can run its calls side by side, so peers must compare groups */
};

/* weft_announce tells peers which large calls a launch has, on a thread for each entry. */
struct weft_announce_args {
    struct weft_dev_comm dev_comm;
    struct weft_gate_counts *counts; /* by rank: the calls that we have announced to it so far */
    bool waits;       /* a stream wait follows, which the kernel may make block for a late peer */
    bool lacks_teams; /* the next launch is short of teams, so ask the ranks for its narrow plan */
    struct weft_gate_entry entries[WEFT_MAX_LINKS];
};

/* weft_arm clears the doorbells of `waits`, and tells each peer at what count to ring them. */
struct weft_arm_args {
    struct weft_dev_comm dev_comm;
    uint32_t protocol;
    struct weft_waits waits;
};

/*
 * A stream with several queues of P2P ops runs weft_arm_p2p_queues, which asks peers to ring our
 * doorbell when any can move. After the wait, weft_find_ready finds how far each can.
 */
struct weft_ready_range_args {
    struct weft_dev_comm dev_comm;
    bool is_first, is_last;
    struct weft_p2p_queues p2p_queues;
};

/* weft_engines_enter and weft_engines_leave begin and end a collective on the copy engines. */
struct weft_engine_args {
    struct weft_dev_comm dev_comm;
    struct weft_plan plan;
    struct weft_engine_flags *flags[WEFT_ENGINE_RANKS]; /* every rank's barrier words, ours too */
};

#define WEFT_ENGINE_REDUCE_THREADS 512

/* weft_engines_reduce reduces one slice, whose operands the copy engines brought to this GPU. */
struct weft_engine_reduce_args {
    const char *from[WEFT_ENGINE_RANKS];
    char *to;
    const uint64_t *scalars; /* by rank, for a PreMulSum */
    uint32_t bytes;
    uint8_t ranks, datatype, op;
};

/* At init weft_prepare runs once for each phase, with one block for each link. */
enum weft_prepare_phase {
    WEFT_PREPARE_RESET, /* reset the counters and mailboxes, and write `probe` to each peer */
    WEFT_PREPARE_CHECK, /* record in the host flags which peers' probes arrived */
};

struct weft_prepare_args {
    struct weft_dev_comm dev_comm;
    uint32_t phase, first_epoch; /* all FIFO counters start at first_epoch */
    uint64_t probe;
};

#endif
