#include "exec/gpu/interleave.h"

#include "base/sizes.h"
#include "exec/gpu/colocated.h"
#include "plan/schedule.h"

#include <string.h>

static bool are_peers(const struct weft_gpu *a, const struct weft_gpu *b)
{
    return a->dev_comm.route.nranks > 1 &&
           memcmp(&a->colocated->id, &b->colocated->id, sizeof a->colocated->id) == 0;
}

void weft_interleave_start(struct weft_progress *all, size_t count)
{
    for (struct weft_progress *one = all; one < all + count; one++) {
        *one = (struct weft_progress){one->gpu, one->gpu ? 0 : SIZE_MAX, one, NULL};
        for (struct weft_progress *other = all; one->gpu && other < one; other++) {
            if (other->gpu && other->gpu->device == one->gpu->device)
                one->before = other;
            if (other->gpu && one->peer == one && are_peers(one->gpu, other->gpu)) {
                one->peer = other->peer;
                other->peer = one;
            }
        }
    }
}

/* Whether its GPU has been given work that a peer has not. */
static bool is_ahead(const struct weft_progress *one)
{
    for (; one; one = one->before)
        for (const struct weft_progress *peer = one->peer; peer != one; peer = peer->peer)
            if (peer->plans < one->plans)
                return true;
    return false;
}

/* All GPUs can be ahead only if they list their communicators in different orders. */
size_t weft_interleave_next(const struct weft_progress *all, size_t count)
{
    size_t first = count;

    for (size_t i = 0; i < count; i++) {
        if (all[i].plans == SIZE_MAX || (all[i].before && all[i].before->plans != SIZE_MAX))
            continue;
        if (!is_ahead(&all[i]))
            return i;
        first = weft_min(first, i);
    }
    return first;
}

/* A piece ends only where a launch would end anyway. SIZE_MAX means at the end of the work. */
static size_t end_of_piece(const struct weft_gpu_batch *batches, size_t count, size_t first)
{
    size_t launches = 0;

    for (size_t next = first + 1;; next++) {
        bool exists = false, follows = false;

        for (const struct weft_gpu_batch *batch = batches; batch < batches + count; batch++) {
            exists |= next < batch->work.plan_count;
            follows |= next < batch->work.plan_count && batch->work.plans[next].follows;
        }
        if (!exists)
            return SIZE_MAX;
        launches += follows;
        if (launches == WEFT_PIECE_LAUNCHES || next - first == WEFT_LAUNCH_MAX_PLANS / count)
            return next;
    }
}

/* As in plan/schedule.c, P2P ops go with the last plans, and parallel plans need one launch. */
void weft_interleave_cut(struct weft_progress *progress, const struct weft_gpu_batch *batches,
                         size_t count, bool stays_whole, struct weft_gpu_batch *pieces)
{
    size_t first = progress->plans;
    size_t end = stays_whole ? SIZE_MAX : end_of_piece(batches, count, first);

    for (size_t i = 0; i < count; i++) {
        struct weft_work *work = &pieces[i].work;

        pieces[i] = batches[i];
        work->plan_count = weft_span(first, end - first, work->plan_count);
        work->plans = work->plan_count ? work->plans + first : NULL;
        work->parallel = first == 0 && end == SIZE_MAX ? work->parallel : NULL;
        work->p2p_op_count = end == SIZE_MAX ? work->p2p_op_count : 0;
    }
    progress->plans = end;
}
