/*
 * Divides sends and receives into slices. Both ends compute the same slices from the size alone. A
 * remote peer has fixed slots of its own, and in a large job may also lease slots from a shared
 * pool.
 */
#include "format/p2p_deps.h"
#include "format/p2p_slot_placement.h"
#include "plan/chunking.h"
#include "plan/planner.h"

#define LEAST_LOCAL_SLICE (16 * WEFT_KIB)
#define LEAST_REMOTE_SLICE (64 * WEFT_KIB)

/* Through host memory, one slice is read while the next is written only if they are this short. */
#define MOST_STAGED_SLICE (128 * WEFT_KIB)

/* A smaller slice to a remote peer takes more of the proxy's time than of the link's. */
#define SMALL_SLICE (16 * WEFT_KIB)

/* The bytes in flight, to all of a rank's peers together, that keep TCP busy. */
#define TCP_IN_FLIGHT_BYTES (1 * WEFT_MIB)

/* In an AlltoAll or Gather over TCP, a connection has about 1/16 of its block in flight. */
#define TCP_WINDOWS_IN_BLOCK 16

/*
 * The least zero-copy send on a GPU. The sender copies either way, and the handshake takes
 * microseconds. On one GPU, zero-copy was 17% slower at 16 MiB and 4% quicker at 64.
 */
#define LEAST_GPU_ZCOPY_BYTES (56 * WEFT_MIB)

static bool is_local(const struct weft_tree_route *route, int peer)
{
    return weft_same_group(route->address, route->addresses[peer], 0);
}

static void set_chunking(struct weft_p2p_op *p2p_op, struct weft_chunking chunking, bool pooled)
{
    p2p_op->slice_bytes = chunking.slice_bytes;
    p2p_op->chunks = chunking.chunks;
    p2p_op->lanes = (uint8_t)chunking.lanes;
    p2p_op->pooled = pooled;
}

/* Leasing a pool slot costs a round trip, so it pays only if slices outnumber a FIFO's slots. */
static bool is_worth_pooling(const struct weft_protocol_layout *fixed,
                             struct weft_chunking chunking)
{
    return fixed->slot_bytes < SMALL_SLICE
               ? (uint64_t)chunking.lanes * chunking.chunks > fixed->depth
               : chunking.chunks > fixed->depth;
}

/* A pooled op gets another lane only if each lane then fills half a slot of the pool. */
static struct weft_chunking pooled_chunking(const struct weft_protocol_layout *fixed,
                                            uint64_t bytes)
{
    uint64_t lanes = weft_clamp(bytes / (WEFT_POOL_SLOT_BYTES / 2), 1, fixed->lanes);

    return (struct weft_chunking){.lanes = (uint16_t)lanes,
                                  .slice_bytes = fixed->slot_bytes,
                                  .chunks =
                                      (uint32_t)weft_divide_up(bytes, lanes * fixed->slot_bytes)};
}

/*
 * Whether each slice takes two slots, which a lane needs to fill NVLink. Only an op that still
 * overflows its FIFO may: the ordering of ops that share a buffer assumes that shorter ones fit.
 */
static bool takes_double_slots(const struct weft_layout *layout, size_t bytes)
{
    return layout->own_gpus && layout->reach == WEFT_REACH_NVLINK &&
           bytes > 2 * weft_protocol_bytes(&layout->protocols[WEFT_PROTOCOL_P2P]);
}

/*
 * Zero-copy must save more than its handshake costs: on host memory, one latency and two fences.
 * Time-sliced ranks never use it. A sender could keep the receiver's buffer between launches, and
 * an aborted receiver would then have to wait for the next one.
 */
bool weft_p2p_op_suits_zcopy(const struct weft_layout *layout, const struct weft_tree_route *route,
                             const struct weft_p2p_op *p2p_op)
{
    const struct weft_costs *costs = &layout->local;
    uint64_t least_bytes = layout->exec_mode == WEFT_EXEC_HOST
                               ? (2 * costs->fence_ns + costs->latency_ns) * costs->team_mbs / 1000
                               : LEAST_GPU_ZCOPY_BYTES;

    return p2p_op->bytes > least_bytes && layout->exec_mode != WEFT_EXEC_TIME_SLICED &&
           layout->reach != WEFT_REACH_STAGED && is_local(route, p2p_op->peer) &&
           route->addresses[p2p_op->peer] != route->address;
}

void weft_plan_p2p_offer(struct weft_p2p_op *receive, const uint64_t *offset)
{
    receive->output_offset = offset;
    receive->zcopy = true;
}

struct weft_p2p_op weft_plan_p2p_op(const struct weft_layout *layout,
                                    const struct weft_tree_route *route, int peer, bool receiving,
                                    const void *input, void *output, size_t bytes)
{
    bool local = is_local(route, peer), double_slot = takes_double_slots(layout, bytes);
    const struct weft_protocol_layout *protocol =
        local ? &layout->protocols[WEFT_PROTOCOL_P2P] : &layout->remote_p2p;
    uint64_t most_slice = (uint64_t)protocol->slot_bytes << double_slot;

    if (local && layout->reach == WEFT_REACH_STAGED && layout->exec_mode == WEFT_EXEC_CONCURRENT)
        most_slice = weft_min(most_slice, MOST_STAGED_SLICE);
    struct weft_chunking chunking = weft_chunking_make(
        bytes, protocol->lanes, most_slice, local ? LEAST_LOCAL_SLICE : LEAST_REMOTE_SLICE);
    bool pooled = !local && layout->pool_slots && is_worth_pooling(protocol, chunking);
    struct weft_p2p_op p2p_op = {.input = input,
                                 .output = output,
                                 .bytes = bytes,
                                 .peer = (uint16_t)peer,
                                 .receiving = receiving,
                                 .double_slot = double_slot};

    set_chunking(&p2p_op, pooled ? pooled_chunking(protocol, bytes) : chunking, pooled);
    p2p_op.zcopy = !receiving && weft_p2p_op_suits_zcopy(layout, route, &p2p_op);
    return p2p_op;
}

/*
 * TCP shares a link unevenly, and the connections that fall behind then finish alone while links
 * are partly idle. Giving each the same short window of bytes in flight keeps them level. In a
 * Gather it also keeps the senders from overflowing the network's queue in front of the root.
 */
void weft_plan_limit_tcp_window(const struct weft_layout *layout,
                                const struct weft_tree_route *route, weft_collective collective,
                                struct weft_p2p_op *p2p_op)
{
    const struct weft_protocol_layout *fixed = &layout->remote_p2p;

    if ((collective != WEFT_ALL_TO_ALL && collective != WEFT_GATHER) ||
        layout->network != WEFT_LINK_CLASS_TCP || layout->exec_mode == WEFT_EXEC_TIME_SLICED ||
        is_local(route, p2p_op->peer) || fixed->slot_bytes < SMALL_SLICE)
        return;
    uint64_t window = weft_max(TCP_IN_FLIGHT_BYTES / (route->nranks - (uint64_t)layout->nranks),
                               p2p_op->bytes / TCP_WINDOWS_IN_BLOCK);
    uint64_t lanes = weft_clamp(window / fixed->depth / LEAST_REMOTE_SLICE, 1, fixed->lanes);
    uint64_t slot = weft_clamp(window / fixed->depth / lanes, SMALL_SLICE, fixed->slot_bytes);

    if (p2p_op->bytes > weft_max(window, LEAST_REMOTE_SLICE))
        set_chunking(p2p_op,
                     weft_chunking_make(p2p_op->bytes, lanes,
                                        slot / WEFT_CHUNKING_UNIT * WEFT_CHUNKING_UNIT, slot),
                     false);
}

bool weft_chunking_alike(const struct weft_p2p_op *a, const struct weft_p2p_op *b)
{
    return a->slice_bytes == b->slice_bytes && a->lanes == b->lanes && a->chunks == b->chunks &&
           a->pooled == b->pooled;
}

void weft_plan_dep(struct weft_p2p_op *p2p_ops, uint32_t awaited, uint32_t follower)
{
    struct weft_p2p_op *first = &p2p_ops[awaited], *second = &p2p_ops[follower];

    if (!first->follows)
        weft_p2p_dep_set(first, (struct weft_p2p_dep){.number = awaited});
    weft_p2p_dep_set(second, (struct weft_p2p_dep){
                                 .number = follower,
                                 .after = awaited,
                                 .peer = first->peer,
                                 .receiving = first->receiving,
                                 .lanes = weft_chunking_alike(first, second) ? 0 : first->lanes});
    first->awaited = second->follows = true;
    first->zcopy &= !first->receiving;
    second->zcopy &= !second->receiving;
}
