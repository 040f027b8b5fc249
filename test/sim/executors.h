/*
 * All ranks' executors, as tasks that a driver runs in the order that it likes.
 *
 * A rank has a stream, which waits, starts the workers of a launch, and goes on once they have all
 * finished. The host is a stream that never waits, with one lane and one team.
 */
#ifndef SIM_EXECUTORS_H
#define SIM_EXECUTORS_H

#include "multihost.h"
#include "p2p_deps.h"
#include "program.h"

enum sim_worker_kind {
    SIM_ROUNDS, /* a team on one host, which takes plans, rounds and lanes in rising order */
    SIM_HOPS,   /* one of a team's cursors, in a plan on several hosts */
    SIM_CHUNKS, /* follows one lane of one queue of sends or receives */
};

struct sim_worker {
    struct sim_task task;
    struct sim_worker *next_woken; /* the driver's own */
    uint32_t item; /* of its block range: its team, or its number among all lanes of all queues */
    uint32_t index, end; /* among the rank's plans or P2P ops */
    uint16_t lane, protocol_lane;
    uint8_t kind;
    union {
        struct sim_cursor cursor;
        struct {
            uint32_t number, count; /* among the teams, or the workers of its queue */
            uint32_t next;          /* the lane, or of a Simple plan the place, to look on from */
            uint32_t turn;          /* the round or chunk */
            struct weft_ready_range ready_range; /* the rounds or chunks to run */
            int steps_done;
            bool begun;
        };
    };
};

/* On several hosts. It starts on a plan once all its cursors have finished the one before. */
struct sim_team {
    struct sim_worker *workers; /* with room for all the cursors that it can have */
    uint32_t index, running;
};

struct sim_stream {
    struct sim_task task;
    const struct sim_work *work;
    size_t at; /* the current launch */
    bool on_host;
    struct weft_op_count op_count; /* as it was when the launch began */
    struct weft_ready_range ready_ranges[WEFT_MAX_P2P_QUEUES];
    struct sim_deps deps;
    struct weft_multihost_grid grid; /* with the teams that it was given */
    struct sim_team *teams;
    struct sim_worker *workers;
    size_t worker_count, running; /* `running` counts a team's cursors as one */
};

struct sim_executors {
    struct sim_verdict verdict;
    struct sim_inbox inbox;
    struct sim_oracle *oracle; /* NULL unless data is checked */
    struct sim_stream *streams;
};

/* Audits the program, and wakes each rank's stream. */
void sim_executors_start(struct sim_executors *executors, const struct sim_program *program,
                         struct sim_medium medium, bool checks_data);

/* Once no task is awake: completes the verdict, and frees all else. */
void sim_executors_finish(struct sim_executors *executors);

/* Whether the stream has a launch left whose waits are over. If it has to wait, it now does. */
bool sim_stream_is_ready(struct sim_executors *executors, struct sim_stream *stream);

/* A team's SM is that of its number, modulo the blocks. */
struct sim_block_range {
    uint32_t blocks, teams;
};

/* The grid of the current launch, which has either plans or P2P ops. */
struct sim_block_range sim_stream_block_range(const struct sim_executors *executors,
                                              const struct sim_stream *stream);

/* Wakes the workers of that launch. The stream is woken again when they have finished. */
void sim_stream_launch(struct sim_executors *executors, struct sim_stream *stream);

/* How a worker takes its turn. */
struct sim_manner {
    bool backwards;    /* a round runs its last step first */
    bool batches;      /* see sim_flow_try() */
    bool misses_offer; /* a send does not see its receiver's offer yet */
};

/* Runs a round, hop or chunk. Returns false if the worker now waits instead. */
bool sim_worker_try(struct sim_executors *executors, struct sim_worker *worker,
                    struct sim_manner manner);

/* After a turn that ran, wakes the worker again, or whatever follows if it has finished. */
void sim_worker_go_on(struct sim_executors *executors, struct sim_worker *worker);

static inline const struct sim_launch *sim_launch_of(const struct sim_stream *stream)
{
    return &stream->work->launches[stream->at];
}

#endif
