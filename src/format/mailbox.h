/*
 * The inbox format. For each protocol, a rank has a link to each peer: a mailbox that only the peer
 * writes and only the rank reads, and another for the opposite direction. For each lane, a mailbox
 * has a weft_fifo_flags and a FIFO of `depth` slots. Counters count slices, and wrap.
 *
 * Four slots let a plan send two slices a round. A plan that sends only one may use double-slot
 * slices: slice N then also takes the slot of slice N + 2, which lies next to its own in memory.
 *
 * For a remote peer both mailboxes of the link are in our own memory. On request, the proxy carries
 * slices and counters between them and the peer's.
 */
#ifndef WEFT_FORMAT_MAILBOX_H
#define WEFT_FORMAT_MAILBOX_H

#include "format/copy_engines.h"
#include "format/proxy_request.h"
#include "format/zcopy.h"

#include <assert.h>

#define WEFT_MAX_DEPTH 4

/*
 * A communicator with more ranks than this on one host has no LL protocol. Nor has one that uses
 * stream waits, or one on host memory that spans several hosts.
 */
#define WEFT_MAX_LL_RANKS 32

enum weft_protocol {
    WEFT_PROTOCOL_LL,     /* small collectives: the flags travel with the data */
    WEFT_PROTOCOL_SIMPLE, /* other collectives */
    WEFT_PROTOCOL_P2P,    /* sends and receives, which need not keep order with collectives */
    WEFT_PROTOCOL_COUNT
};

/* The `protocol` of a plan that copy engines carry. It has no FIFOs, and no work list holds it. */
#define WEFT_PROTOCOL_ENGINES WEFT_PROTOCOL_COUNT

/*
 * What a peer writes to us about one lane of a link, apart from the slices. Its 128 bytes are one
 * cache line of the GPU, and two of the CPU.
 */
struct weft_fifo_flags {
    uint32_t filled; /* slices that the peer has put in this mailbox */
    uint32_t freed;  /* slices of ours that the peer has finished reading */
    /* The peer's stream waits: ring its doorbell when we raise its `filled` or `freed` to these. */
    uint32_t wants_filled, wants_freed;
    union {
        uint64_t marks[WEFT_MAX_DEPTH];   /* what call the slice in each slot belongs to */
        uint64_t sources[WEFT_MAX_DEPTH]; /* for our proxy: where each zero-copy slice is */
    };
    /* The peer's stream waits: ring its doorbell when our zero-copy handshake has got this far. */
    uint32_t wants_zcopy_state;
    uint32_t offer_mark;  /* the high bits of the mark of the call that `offer` is for */
    uint64_t zcopy_state; /* how far the peer is in agreeing to zero-copy, and for which call */
    union {
        struct weft_offer offer;
        uint64_t probe; /* written once at init, to test that the peer's writes arrive */
    };
    union {
        uint64_t group_signature; /* on LL lane 0: which calls the peer's latest launch has */
        uint64_t accepted_offer;  /* on a P2P lane: set while the peer writes to our buffer */
    };
    /* For each slot: a local peer's PreMulSum scalar, or where the proxy has put a P2P slice. */
    uint64_t slot_meta[WEFT_MAX_DEPTH];
};

/* How many slices a rank has sent and received on one lane of one link. No peer reads these. */
struct weft_counts {
    uint32_t sent, received;
    uint16_t unfreed; /* multihost plans on a GPU: slots still in use when `freed` was last read */
    /* Bit 0: the last slice sent took two slots. Bit 1: the slice before it did. */
    uint16_t recent_double_slots;
};

/* Where a link's two mailboxes are mapped. The peer writes `in_*`, and we write `out_*`. */
struct weft_link {
    struct weft_fifo_flags *in_flags, *out_flags; /* by lane; NULL in our own link */
    char *in_slots, *out_slots;
    /*
     * The word in a local peer's host flags that wakes it: its doorbell for us, or its `asleep`.
     * NULL if the peer only ever spins.
     */
    uint32_t *doorbell;
    uint32_t *gate_doorbell; /* on a GPU: the word that opens a local peer's gate */
    uint32_t slot_bytes;
    uint32_t remote; /* the proxy's number for the link, or 0 if the peer is local */
    uint32_t depth;  /* slots in each FIFO; between hosts this may differ from weft_links.depth */
    uint16_t lanes;
    uint16_t own_doorbell; /* index in our `doorbells` of the one that the peer or proxy rings */
};

/* A rank's links for one protocol. */
struct weft_links {
    const struct weft_link *of;
    struct weft_counts *counts; /* by lane, then link */
    uint32_t count;
    uint32_t depth; /* slots in each FIFO; a power of two */
};

/* A kernel sets the last of these if a graph runs it while its communicator is suspended. */
enum weft_suspension { WEFT_NOT_SUSPENDED, WEFT_SUSPENDED, WEFT_REPLAYED_WHILE_SUSPENDED };

/* A rank's flags in shared host memory, which its CPU, its stream and its local peers can reach. */
struct weft_host_flags {
    /* These three must stay first and adjacent: a kernel reads them with one load. */
    uint32_t aborted;
    uint32_t fault;      /* the weft_status with which the rank has failed, or 0 */
    uint32_t suspension; /* a weft_suspension: kernels give up unless it is 0 */
    uint32_t asleep;     /* a futex: the host executor sets it to sleep, and its waker clears it */
    struct weft_delivery delivery;
    uint32_t any_doorbell; /* rung with any link's doorbell, for a stream that waits on several */
    /* 1 while the network may touch a registered buffer. An aborted call waits for it to clear. */
    uint32_t proxy_has_access;
    uint32_t gate_closed_at; /* when a gate last blocked the stream, for its timeout */
    uint32_t gates_are_off;  /* set by the CPU to keep gates from blocking the stream */
    uint32_t padding[4];
    uint64_t move_lock[8]; /* a mutex, held while our host executor touches its peers' buffers */
    uint8_t probe_arrived[WEFT_MAX_LOCAL_RANKS]; /* by local peer: its test write at init arrived */
    /*
     * A stream waits for one of these to become 1. They are indexed by link for collectives and all
     * local peers, and by WEFT_MAX_LINKS + rank for P2P ops with remote peers.
     */
    uint32_t doorbells[WEFT_MAX_LINKS + WEFT_MAX_JOB_RANKS];
    struct weft_engine_flags engines;
};

/* Finds a rank's `any_doorbell` from a pointer to element `index` of its `doorbells`. */
WEFT_INLINE uint32_t *weft_any_doorbell_of(uint32_t *doorbell, int index)
{
    return &((struct weft_host_flags *)((char *)(doorbell - index) -
                                        offsetof(struct weft_host_flags, doorbells)))
                ->any_doorbell;
}

/* The communicator as one rank's executor sees it, on the GPU or the CPU. */
struct weft_dev_comm {
    struct weft_links protocols[WEFT_PROTOCOL_COUNT];
    struct weft_host_flags *host_flags;
    struct weft_recorder *recorder;
    /* A copy for each team, so that teams share none. All are equal between launches. */
    struct weft_op_count *op_counts;
    uint32_t *abort_latch; /* set by the first kernel that gives up, so later ones do nothing */
    uint16_t rank;
    uint16_t own; /* our own index among the links of the LL and Simple protocols */
    uint16_t op_count_count, ll_lanes; /* sizes: of `op_counts`, and of the LL lanes; both >= 1 */
    struct weft_queue queue;           /* where the executor writes its requests to the proxy */
    struct weft_tree_route route;
};

/* The chunks [begin, end) of a queue of P2P ops that can move now, with no wait for the peer. */
struct weft_ready_range {
    uint32_t begin, end;
};

#define WEFT_MAX_P2P_QUEUES 128

/* A rank's streams, as bits: the program's, and the one that Weft keeps for co-located ranks. */
enum { WEFT_CALL_STREAM = 1, WEFT_INTERNAL_STREAM = 2 };

/* Tracks whether launches had to wait for SMs. If so, large collectives take fewer blocks. */
struct weft_crowding {
    uint32_t first_block_ns, last_block_ns; /* their start times; both 0 once they have been read */
    uint32_t history;      /* a bit for each launch that waited, the latest lowest */
    uint32_t wants_narrow; /* the current launch asks all ranks to use fewer blocks */
    uint32_t narrow_calls; /* how many collectives did so, for the log */
};

/*
 * What a rank's executor keeps between launches, in memory that no peer maps. A block's shared
 * memory has no room for more pointers in a weft_dev_comm. So a weft_dev_comm finds this struct
 * through its `abort_latch`, the first field here, or its `op_counts`, which must lie right after
 * this struct.
 */
struct weft_exec_state {
    uint32_t abort_latch;     /* 1 once a kernel has given up */
    uint32_t queue_tail;      /* requests written to the proxy's queue so far */
    uint32_t zcopy_calls;     /* counts zero-copy collectives, for the log */
    uint32_t blocked_streams; /* a bit for each stream kept blocked by a launch that gave up */
    /*
     * Whether all ranks agreed to run a group's collectives side by side, in bit 0. Bits 1-63 are
     * the number of that launch's last call, so that teams can tell a stale decision.
     */
    uint64_t parallel_decision;
    uint32_t calls_before_group; /* op_counts->calls as the group began, for its P2P ops' marks */
    uint32_t inbound_lock; /* held by the kernel that copies one-sided puts into their windows */
    struct weft_crowding crowding;
    uint32_t padding[19];
    struct weft_ready_range ready_ranges[WEFT_MAX_P2P_QUEUES];
    /* Flight recorder entries that stay in GPU memory, to save a write across PCIe. */
    struct weft_recorder_entry gpu_calls[WEFT_RECORDER_CALLS];
};

static_assert(offsetof(struct weft_exec_state, queue_tail) == 4 &&
                  offsetof(struct weft_exec_state, parallel_decision) == 16,
              "the words have no gaps between them");
static_assert(offsetof(struct weft_exec_state, ready_ranges) == 128 &&
                  sizeof(struct weft_exec_state) % 128 == 0,
              "the words have a cache line to themselves, and `op_counts` starts one");

WEFT_INLINE struct weft_exec_state *weft_exec_state_of(const struct weft_dev_comm *dev_comm)
{
    return (struct weft_exec_state *)dev_comm->abort_latch;
}

/* These two find the weft_exec_state from `op_counts`, which follows it in memory. */
WEFT_INLINE struct weft_recorder_entry *weft_gpu_calls(const struct weft_dev_comm *dev_comm)
{
    return ((struct weft_exec_state *)dev_comm->op_counts - 1)->gpu_calls;
}

WEFT_INLINE struct weft_ready_range *weft_ready_ranges(const struct weft_dev_comm *dev_comm)
{
    return ((struct weft_exec_state *)dev_comm->op_counts - 1)->ready_ranges;
}

WEFT_INLINE uint64_t *weft_parallel_decision(const struct weft_dev_comm *dev_comm)
{
    return &weft_exec_state_of(dev_comm)->parallel_decision;
}

WEFT_INLINE uint32_t *weft_calls_before_group(const struct weft_dev_comm *dev_comm)
{
    return &weft_exec_state_of(dev_comm)->calls_before_group;
}

WEFT_INLINE uint32_t *weft_inbound_lock(const struct weft_dev_comm *dev_comm)
{
    return &weft_exec_state_of(dev_comm)->inbound_lock;
}

WEFT_INLINE struct weft_counts *weft_counts_of(const struct weft_links *links, uint32_t lane,
                                               uint32_t link)
{
    return &links->counts[lane * links->count + link];
}

WEFT_INLINE uint32_t weft_slot_index(uint32_t depth, uint32_t count)
{
    return count & (depth - 1);
}

/*
 * The byte offset, among a mailbox's slots, of the slice that follows `count` earlier ones on
 * `lane`. Four slots lie in the order 0, 2, 1, 3, so that a double-slot slice is contiguous.
 */
WEFT_INLINE size_t weft_slot_at(uint32_t depth, uint32_t slot_bytes, uint32_t lane, uint32_t count)
{
    uint32_t index = weft_slot_index(depth, count);
    return (size_t)(lane * depth + index % 2 * (depth / 2) + index / 2) * slot_bytes;
}

/* The `count` to pass to weft_slot_at(). Double-slot slices alternate between slots 0 and 1. */
WEFT_INLINE uint32_t weft_slot_count(uint32_t count, bool double_slot)
{
    return double_slot ? count % 2 : count;
}

/*
 * On a GPU, each 8-byte word of an LL slot has 4 bytes of data below a 32-bit flag. Bit 31 of the
 * flag is set, so that cleared memory never passes for data. Bits 12-30 are the low part of the
 * call's mark, and bits 0-11 the low bits of the slice's number in its FIFO.
 */
#define WEFT_FLAG_SET 0x80000000u
#define WEFT_FLAG_COUNTS (WEFT_FLAG_SET >> WEFT_MARK_LOW_BITS)

WEFT_INLINE uint32_t weft_ll_flag(uint64_t mark, uint32_t count)
{
    return WEFT_FLAG_SET | weft_mark_low(mark) * WEFT_FLAG_COUNTS | count % WEFT_FLAG_COUNTS;
}

/*
 * LL words come in pairs. The second word's flag is the first's XOR this value, which lets a pair
 * carry 19 more bits of the mark.
 */
WEFT_INLINE uint32_t weft_ll_flag_xor(uint64_t mark)
{
    return weft_mark_low(weft_mark_high(mark)) * WEFT_FLAG_COUNTS;
}

/* Whether `count` >= `goal`, for counters that wrap. */
WEFT_INLINE bool weft_count_reached(uint32_t count, uint32_t goal)
{
    return (int32_t)(count - goal) >= 0;
}

/* Whether a wrapping counter reached `goal` just now, as it rose by `rise` to `count`. */
WEFT_INLINE bool weft_count_passed(uint32_t count, uint32_t rise, uint32_t goal)
{
    return count - goal < rise;
}

/* How many slices the peer must have freed before our count of sent slices may rise to `sent`. */
WEFT_INLINE uint32_t weft_freed_for(uint32_t depth, uint32_t sent)
{
    return sent - depth;
}

/*
 * The value that `freed` must reach before we may send `slices` more after `sent`, where they or
 * the last two slices may take two slots each.
 */
WEFT_INLINE uint32_t weft_freed_for_double_slots(uint32_t depth, uint32_t sent,
                                                 uint32_t recent_double_slots, uint32_t slices,
                                                 bool double_slot)
{
    if (double_slot || (slices > 1 && recent_double_slots & 1))
        return weft_freed_for(2, sent + (double_slot ? slices : 2));
    return recent_double_slots & 2 && slices < depth ? weft_freed_for(2, sent + 1)
                                                     : weft_freed_for(depth, sent + slices);
}

/* Updates the bits in weft_counts that say which of the last two slices took two slots. */
WEFT_INLINE uint32_t weft_recent_double_slots(uint32_t recent_double_slots, uint32_t slices,
                                              bool double_slot)
{
    return (recent_double_slots << slices | (double_slot ? (1u << slices) - 1 : 0)) & 3;
}

/* What a stream waits for on one link. */
struct weft_wait {
    uint16_t link;
    int8_t slices; /* if positive, that many slices to arrive; if negative, that many free slots */
    uint8_t lane;  /* 0 except in a multihost plan: elsewhere all lanes keep in step with lane 0 */
};

struct weft_waits {
    uint32_t count;
    struct weft_wait of[WEFT_MAX_LINKS];
    /* If not 0, wait for this step of each peer's zero-copy handshake, and not for `slices`. */
    uint32_t zcopy_state;
    bool double_slot;
};

#endif
