/*
 * Each rank moves a share of the data. Where a rank alone has or wants a block, that block is its
 * share. Otherwise rank r moves part r of the message, so that no link carries the message more
 * than twice. A reduction is over all ranks in rank order, as in any other plan.
 */
#include "plan/zcopy.h"

#include "plan/chunking.h"

/* Slices are large, since no slot limits them, and each round costs a team two barriers. */
#define MOST_SLICE_BYTES (1 * WEFT_MIB)

/* Whose input a rank reads, and whose output it writes. */
static const struct {
    uint8_t from, to;
} buffers_of[WEFT_COLLECTIVE_COUNT] = {
    [WEFT_ALL_REDUCE] = {WEFT_WHO_ALL, WEFT_WHO_ALL},
    [WEFT_REDUCE_SCATTER] = {WEFT_WHO_ALL, WEFT_WHO_OWN},
    [WEFT_ALL_GATHER] = {WEFT_WHO_OWN, WEFT_WHO_ALL},
    [WEFT_REDUCE] = {WEFT_WHO_ALL, WEFT_WHO_ROOT},
    [WEFT_BROADCAST] = {WEFT_WHO_ROOT, WEFT_WHO_ALL},
    [WEFT_ALL_TO_ALL] = {WEFT_WHO_OWN, WEFT_WHO_EACH},
    [WEFT_GATHER] = {WEFT_WHO_OWN, WEFT_WHO_ROOT},
    [WEFT_SCATTER] = {WEFT_WHO_ROOT, WEFT_WHO_OWN},
};

struct weft_cost_terms weft_zcopy_cost(weft_collective collective, uint64_t bytes, uint64_t ranks)
{
    struct weft_cost_terms terms = {.hops = 2, .link_bytes = (ranks - 1) * bytes, .zcopy = true};

    if (collective == WEFT_ALL_REDUCE) {
        terms.memory_bytes = 2 * bytes;
        terms.link_bytes = 2 * (bytes - bytes / ranks);
    } else if (collective == WEFT_REDUCE || collective == WEFT_BROADCAST) {
        terms.memory_bytes = bytes + bytes / ranks;
        terms.link_bytes = bytes;
    } else if (collective == WEFT_GATHER || collective == WEFT_SCATTER) {
        terms.memory_bytes = 2 * bytes;
    } else {
        terms.memory_bytes = (collective == WEFT_ALL_TO_ALL ? 2 * ranks : ranks + 1) * bytes;
    }
    return terms;
}

/*
 * Loads from a peer can be several times slower than stores on PCIe. And in a Reduce or Broadcast
 * the root's link carries its own share once for each peer, which beyond two ranks nears twice the
 * message.
 */
bool weft_zcopy_suits_links(weft_collective collective, weft_reach reach, int nranks)
{
    if (reach != WEFT_REACH_NVLINK)
        return reach == WEFT_REACH_PCIE && buffers_of[collective].from == WEFT_WHO_OWN;
    return nranks == 2 || (collective != WEFT_REDUCE && collective != WEFT_BROADCAST);
}

void weft_zcopy_allow(weft_collective collective, int nranks, struct weft_plan *plan)
{
    struct weft_zcopy *zcopy = &plan->zcopy;

    zcopy->mode = WEFT_ZCOPY_DECLINES;
    zcopy->from = buffers_of[collective].from;
    zcopy->to = buffers_of[collective].to;
    zcopy->share_bytes = plan->call_bytes;
    if (zcopy->from != WEFT_WHO_OWN && zcopy->to != WEFT_WHO_OWN)
        zcopy->share_bytes = weft_part_bytes(plan->call_bytes, (uint64_t)nranks);
    uint64_t chunks = weft_divide_up(zcopy->share_bytes, plan->lanes * MOST_SLICE_BYTES);
    zcopy->slice_bytes = (uint32_t)weft_part_bytes(zcopy->share_bytes, plan->lanes * chunks);
    zcopy->rounds = (uint32_t)(chunks * (zcopy->to == WEFT_WHO_EACH ? nranks : 1));
}

static bool is_touched(int who, const struct weft_plan *plan, int rank)
{
    return who == WEFT_WHO_ROOT ? rank == plan->root : who != WEFT_WHO_OWN;
}

struct weft_zcopy_extent weft_zcopy_extent_of(const struct weft_plan *plan, int rank, int nranks)
{
    const struct weft_zcopy *zcopy = &plan->zcopy;
    uint64_t blocks = plan->call_bytes * (uint64_t)nranks;
    struct weft_zcopy_extent extent = {0, 0};

    if (is_touched(zcopy->from, plan, rank))
        extent.input_bytes = zcopy->to == WEFT_WHO_OWN ? blocks : plan->call_bytes;
    if (is_touched(zcopy->to, plan, rank))
        extent.output_bytes = zcopy->from == WEFT_WHO_OWN ? blocks : plan->call_bytes;
    return extent;
}
