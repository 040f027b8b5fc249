/* How each rank's inbox is divided into FIFOs. All ranks compute the same layout. */
#ifndef WEFT_PLAN_LAYOUT_H
#define WEFT_PLAN_LAYOUT_H

#include "format/mailbox.h"
#include "format/multihost.h"
#include "plan/cost.h"
#include "plan/host_tree.h"
#include "plan/machine.h"

/* How the ranks wait for each other. The cost of a wait decides how large chunks should be. */
typedef enum {
    WEFT_EXEC_HOST,        /* on the CPU, with buffers in host memory */
    WEFT_EXEC_CONCURRENT,  /* in spinning kernels, which all run at the same time */
    WEFT_EXEC_TIME_SLICED, /* some rank waits in its stream; a round costs a context switch */
} weft_exec_mode;

/* The most bytes that a rank's mailboxes for its local peers take together. */
#define WEFT_INBOX_BYTES ((size_t)60 << 20)

/* When collectives run on copy engines. The lowest value that any rank asks for holds. */
typedef enum { WEFT_ENGINES_NEVER, WEFT_ENGINES_IF_AS_QUICK, WEFT_ENGINES_ALWAYS } weft_engine_use;

/* The GPU memory into which copy engines bring the operands of reductions. */
#define WEFT_ENGINE_SCRATCH_BYTES ((size_t)20 << 20)

#define WEFT_LL_SLOT_BYTES 8192

/*
 * One protocol's FIFOs in a mailbox. A local peer's mailbox holds the flags of every protocol's
 * lanes, and then each protocol's slots. On several hosts, each lane of an LL or Simple plan has
 * WEFT_FIFO_KINDS FIFOs, one for each direction through the tree of hosts, and `lanes` counts all.
 */
struct weft_protocol_layout {
    uint16_t lanes, first_lane;    /* the mailbox numbers its lanes through all protocols */
    uint32_t depth;                /* slots in each FIFO */
    uint32_t slot_bytes, slots_at; /* slots_at is a byte offset in the mailbox */
};

struct weft_layout {
    weft_exec_mode exec_mode;
    int nranks;     /* the most ranks on any one host */
    int sharers;    /* the most ranks that run on one GPU at once */
    uint32_t lanes; /* the sum over all protocols */
    uint16_t
        ungated_lanes; /* on one host, a plan with more lanes has to wait behind a spinning gate */
    size_t mailbox_bytes; /* a multiple of any page size */
    struct weft_protocol_layout protocols[WEFT_PROTOCOL_COUNT];
    bool discards;      /* plans should drop slices from the L2 cache once they are read */
    bool root_discards; /* the same, for plans in which only the root reads */
    bool own_gpus;      /* kernels run at once on one host, and each rank has a GPU to itself */
    bool has_pairs;     /* those GPUs are joined by NVLink in pairs, and only in pairs */
    weft_reach reach;
    weft_engine_use engines;
    struct weft_costs local, remote; /* within a host, and between hosts */
    bool has_tree; /* the ranks are on several hosts; only then are the rest set */
    weft_link_class network;
    uint8_t tree_depths[WEFT_MAX_LEVELS];   /* slots in a Simple FIFO, by level of the tree */
    struct weft_protocol_layout remote_p2p; /* the P2P slots that each remote peer has to itself */
    uint32_t pool_slots; /* large P2P slots that remote peers share, each way; may be 0 */
};

/* What a layout is computed from. It must be the same on every rank. */
struct weft_layout_params {
    weft_exec_mode exec_mode;
    int local_ranks, job_ranks; /* the most ranks on any one host, and the ranks of all hosts */
    int blocks;                 /* the lowest of the ranks' limits on blocks in a launch */
    int waiting_blocks;   /* how many of `blocks` a launch may have with no spinning gate; 0 for all
                           */
    int sharers;          /* the most ranks that run on one GPU at once */
    bool all_time_sliced; /* all ranks time-slice one GPU, and none is co-located with another */
    weft_engine_use engines;
    struct weft_machine machine;           /* the slowest links of any host */
    const struct weft_host_tree *topology; /* this and the rest matter only on several hosts */
    weft_link_class network;
    uint64_t send_bytes; /* for P2P with remote peers, inbox plus outbox; 0 for the default */
};

struct weft_layout weft_layout_make(const struct weft_layout_params *params);

/*
 * The largest Simple slice, in bytes, at which a round fits in the GPU's L2 cache, if the GPU's
 * ranks together send `slices` slices on each lane. UINT64_MAX unless kernels run concurrently.
 */
uint64_t weft_layout_cached_slice(const struct weft_layout *layout, uint64_t slices);

static inline size_t weft_protocol_bytes(const struct weft_protocol_layout *protocol)
{
    return (size_t)protocol->lanes * protocol->depth * protocol->slot_bytes;
}

/* The bytes of data that fit in an LL slot. The other half of the slot is for flags. */
static inline uint64_t weft_layout_ll_slice(const struct weft_layout *layout)
{
    return layout->protocols[WEFT_PROTOCOL_LL].slot_bytes / 2;
}

/* The most bytes that a step of an LL plan can send to one peer: one slice on each lane. */
static inline uint64_t weft_layout_ll_bytes(const struct weft_layout *layout)
{
    return layout->protocols[WEFT_PROTOCOL_LL].lanes * weft_layout_ll_slice(layout);
}

/* The most lanes that a multihost plan can have with this protocol. */
static inline uint16_t weft_layout_multihost_lanes(const struct weft_layout *layout, int protocol)
{
    return layout->protocols[protocol].lanes / WEFT_FIFO_KINDS;
}

/* The LL lanes of a plan, at least 1. Each call starts one lane further on than the last. */
static inline uint16_t weft_layout_ll_lanes(const struct weft_layout *layout)
{
    uint16_t lanes = layout->has_tree ? weft_layout_multihost_lanes(layout, WEFT_PROTOCOL_LL)
                                      : layout->protocols[WEFT_PROTOCOL_LL].lanes;

    return lanes ? lanes : 1;
}

/*
 * The FIFOs of a link on one level of the tree of hosts. A link from a rank to itself has a third
 * FIFO for each lane, WEFT_FIFO_BYPASS, except on level 0, where it has only WEFT_FIFO_DOWN.
 */
static inline struct weft_protocol_layout
weft_layout_tree_link(const struct weft_layout *layout, int protocol, int level, bool loops_back)
{
    struct weft_protocol_layout link = layout->protocols[protocol];

    if (protocol == WEFT_PROTOCOL_SIMPLE)
        link.depth = layout->tree_depths[level];
    if (loops_back)
        link.lanes = (uint16_t)(weft_layout_multihost_lanes(layout, protocol) *
                                ((level ? WEFT_FIFO_BYPASS : WEFT_FIFO_DOWN) + 1));
    return link;
}

/*
 * Whether remote links need a second set of slots, from which the proxy copies each slice once it
 * is complete. TCP may write half of an LL word, and the kernel must not see its flag before its
 * data.
 */
static inline bool weft_layout_bounces(const struct weft_layout *layout, int protocol)
{
    return protocol == WEFT_PROTOCOL_LL && layout->network == WEFT_LINK_CLASS_TCP;
}

/* The most teams that a plan can use: on one host, that is its lanes. */
static inline uint16_t weft_layout_most_teams(const struct weft_layout *layout)
{
    if (layout->has_tree)
        return WEFT_MAX_MULTIHOST_ROLES * WEFT_MAX_MULTIHOST_LANES;
    uint16_t ll = layout->protocols[WEFT_PROTOCOL_LL].lanes,
             simple = layout->protocols[WEFT_PROTOCOL_SIMPLE].lanes;

    return ll > simple ? ll : simple;
}

#endif
