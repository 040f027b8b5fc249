#include "exec/gpu/interleave_gpus.h"

#include "base/sizes.h"
#include "exec/gpu/colocated.h"
#include "plan/schedule.h"

#include <string.h>

#define MOST_WHOLE_LAUNCHES 256

static bool are_peers(const struct weft_gpu *a, const struct weft_gpu *b)
{
    return a->dev_comm.route.nranks > 1 &&
           memcmp(&a->colocated->id, &b->colocated->id, sizeof a->colocated->id) == 0;
}

void weft_interleave_start(struct weft_progress *all, size_t count)
{
    for (struct weft_progress *one = all; one < all + count; one++) {
        *one =
            (struct weft_progress){.gpu = one->gpu, .plans = one->gpu ? 0 : SIZE_MAX, .peer = one};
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

/* Whether the entry's GPU has been given plans that one of its peers' GPUs has not. */
static bool is_ahead(const struct weft_progress *one)
{
    for (; one; one = one->before)
        for (const struct weft_progress *peer = one->peer; peer != one; peer = peer->peer)
            if (peer->plans < one->plans)
                return true;
    return false;
}

static size_t given_to_gpu(const struct weft_progress *one)
{
    size_t given = 0;

    for (; one; one = one->before)
        given += one->given;
    return given;
}

/* A GPU that is ahead of a peer goes only if all are, as when their communicator orders differ. */
size_t weft_interleave_next(const struct weft_progress *all, size_t count)
{
    size_t best = count, least = SIZE_MAX;

    for (size_t i = 0; i < count; i++) {
        if (all[i].plans == SIZE_MAX || (all[i].before && all[i].before->plans != SIZE_MAX))
            continue;
        size_t given = is_ahead(&all[i]) ? SIZE_MAX - 1 : given_to_gpu(&all[i]);

        best = given < least ? i : best;
        least = weft_min(least, given);
    }
    return best;
}

weft_status weft_interleave_check_whole(const struct weft_gpu_batch *batch)
{
    size_t launches = 1;

    for (size_t i = 0; i < batch->work.plan_count; i++)
        launches += batch->work.plans[i].follows;
    if (launches <= MOST_WHOLE_LAUNCHES)
        return WEFT_OK;
    return weft_fail(WEFT_ERR_USAGE, batch->gpu->dev_comm.rank,
                     "a group on several GPUs needs %zu launches for calls that use each other's "
                     "buffers, but may have %d where another thread has a rank of the communicator "
                     "on the same GPU: split it",
                     launches, MOST_WHOLE_LAUNCHES);
}

/* The plan at which the piece that starts at `first` ends, or SIZE_MAX if it takes all the rest. */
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
        if (launches * count >= WEFT_PIECE_LAUNCHES ||
            next - first == WEFT_LAUNCH_MAX_PLANS / count)
            return next;
    }
}

/* P2P ops go with the last piece. Parallel plans need one launch, so any cut drops them. */
void weft_interleave_cut(struct weft_progress *progress, const struct weft_gpu_batch *batches,
                         size_t count, bool stays_whole, struct weft_gpu_batch *pieces)
{
    size_t first = progress->plans;
    size_t end = stays_whole ? SIZE_MAX : end_of_piece(batches, count, first);
    size_t most_plans = 0;

    for (size_t i = 0; i < count; i++) {
        struct weft_work *work = &pieces[i].work;

        pieces[i] = batches[i];
        work->plan_count = weft_span(first, end - first, work->plan_count);
        work->plans = work->plan_count ? work->plans + first : NULL;
        work->parallel = first == 0 && end == SIZE_MAX ? work->parallel : NULL;
        work->p2p_op_count = end == SIZE_MAX ? work->p2p_op_count : 0;
        most_plans = weft_max(most_plans, work->plan_count);
    }
    progress->given += most_plans;
    progress->plans = end;
}
