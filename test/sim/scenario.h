/*
 * What to simulate: a communicator, and the calls that its ranks make.
 *
 * Operations are added in one order for all ranks, and each rank cuts its share into groups as it
 * likes. Every such program is legal even if a send waits for its receive, because the earliest
 * unfinished operation is always in the current group of all who take part in it.
 */
#ifndef SIM_SCENARIO_H
#define SIM_SCENARIO_H

#include "format/p2p_slot_placement.h"
#include "plan/host_tree.h"
#include "plan/layout.h"
#include "weft/call.h"

typedef enum {
    SIM_HOST,
    SIM_SPIN,
    SIM_STREAM,
    SIM_BY_TURNS, /* stream waits for one group, spinning for the next */
} sim_executor;

typedef enum { SIM_APART, SIM_IN_PLACE, SIM_ODD_RANKS_IN_PLACE, SIM_PLACEMENT_COUNT } sim_placement;

/* A collective, or with WEFT_SEND a message from `root` to `receiver`. */
struct sim_operation {
    weft_collective collective;
    weft_datatype datatype;
    weft_op op;
    sim_placement placement;
    int root, receiver;
    uint64_t count;
    uint32_t buffer;     /* if not 0, a rank's messages with this number all use one buffer */
    uint32_t registered; /* bit r % 32: rank r has registered its output, for its receives */
};

struct sim_call {
    uint32_t operation;
    bool ends_group;
};

struct sim_rank {
    sim_executor executor;
    uint32_t teams;
    struct sim_call *calls;
    size_t call_count;
};

struct sim_shape {
    weft_exec_mode exec_mode;
    int nranks, blocks, sharers;
    int waiting_blocks; /* as in a layout's parameters */
    const int *hosts;   /* a label below `nranks` for each rank; NULL puts all on one host */
    bool all_time_sliced;
    bool over_verbs;     /* or else TCP */
    uint64_t send_bytes; /* as in a layout's facts */
    struct weft_machine machine;
};

/* A rank's links for collectives. */
struct sim_place {
    struct weft_tree_route route;
    struct weft_neighbours neighbours;
    int own;                      /* the link that stands for its buffers */
    uint8_t back[WEFT_MAX_LINKS]; /* the number of each link at its other end */
};

struct sim_scenario {
    struct sim_shape shape;
    int *hosts; /* by rank */
    struct weft_host_tree topology;
    struct sim_place *places;
    struct weft_layout layout;
    uint32_t first_epoch;
    bool is_crowded; /* so calls run by their narrow plans wherever all ranks have them */
    struct sim_rank *ranks;
    struct sim_operation *operations;
    size_t operation_count;
};

/* Ranks start with the usual executor of the mode, and a team for every lane. */
struct sim_scenario sim_scenario_make(struct sim_shape shape);
/* The same, with `local` ranks on each host in turn, a GPU for each rank, and verbs for GPUs. */
struct sim_scenario sim_scenario_make_even(weft_exec_mode exec_mode, int hosts, int local,
                                           int blocks);
void sim_scenario_free(struct sim_scenario *scenario);
void sim_scenario_print(const struct sim_scenario *scenario);

/* Both add to the open group of each rank that takes part. */
void sim_scenario_add(struct sim_scenario *scenario, struct sim_operation operation);
void sim_scenario_send(struct sim_scenario *scenario, int sender, int receiver, uint64_t bytes);

/* A rank's last group needs no ending. */
void sim_scenario_end_group(struct sim_scenario *scenario, int rank);

static inline bool sim_is_remote(const struct sim_scenario *scenario, int rank, int peer)
{
    return scenario->hosts[rank] != scenario->hosts[peer];
}

static inline const struct weft_protocol_layout *
sim_protocol_between(const struct sim_scenario *scenario, int protocol, int rank, int peer)
{
    return protocol == WEFT_PROTOCOL_P2P && sim_is_remote(scenario, rank, peer)
               ? &scenario->layout.remote_p2p
               : &scenario->layout.protocols[protocol];
}

/* The P2P protocol has a link for each rank of the job. */
static inline int sim_link_peer(const struct sim_scenario *scenario, int protocol, int rank,
                                int link)
{
    return protocol == WEFT_PROTOCOL_P2P ? link : scenario->places[rank].neighbours.rank[link];
}

static inline struct weft_protocol_layout sim_link_shape(const struct sim_scenario *scenario,
                                                         int protocol, int rank, int link)
{
    const struct weft_neighbours *neighbours = &scenario->places[rank].neighbours;
    int peer = sim_link_peer(scenario, protocol, rank, link);

    if (protocol == WEFT_PROTOCOL_P2P || !scenario->layout.has_tree)
        return *sim_protocol_between(scenario, protocol, rank, peer);
    return weft_layout_tree_link(&scenario->layout, protocol, neighbours->level[link],
                                 peer == rank);
}

/* How many of a pooled P2P op's chunks a slot of the pool holds. */
static inline uint32_t sim_pool_chunks(const struct weft_layout *layout)
{
    return WEFT_POOL_SLOT_BYTES / layout->remote_p2p.slot_bytes;
}

static inline bool sim_is_message(const struct sim_operation *operation)
{
    return operation->collective == WEFT_SEND;
}

static inline uint64_t sim_bytes_of(const struct sim_operation *operation)
{
    return operation->count * weft_datatypes[operation->datatype].bytes;
}

#endif
