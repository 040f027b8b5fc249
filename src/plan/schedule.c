#include "plan/schedule.h"

#include "base/sizes.h"
#include "plan/stream_waits.h"
#include "weft/log.h"

static const struct weft_item_range all = {0, SIZE_MAX}, none = {0, 0};

struct scheduler {
    const struct weft_schedule_batch *batches;
    size_t batch_count;
    const struct weft_schedule_callbacks *callbacks;
    const void *context;
};

/* Launches rounds, chunks or zero-copy phases [begin, end). Any stream waits come before this. */
static weft_status launch_part(const struct scheduler *scheduler, struct weft_item_range plans,
                               struct weft_item_range p2p_ops, uint32_t begin, uint32_t end)
{
    struct weft_scheduled_launch launch = {
        .plans = plans, .p2p_ops = p2p_ops, .begin = begin, .end = end};

    return scheduler->callbacks->launch(scheduler->context, &launch);
}

/* How many plans from `first` on can share a launch. One that needs their buffers cannot join. */
static size_t plans_in_launch(const struct scheduler *scheduler, size_t first, size_t most_plans)
{
    size_t end =
        weft_min(first + WEFT_LAUNCH_MAX_PLANS / weft_max(scheduler->batch_count, 1), most_plans);

    for (size_t next = first + 1; next < end; next++)
        for (size_t i = 0; i < scheduler->batch_count; i++)
            if (next < scheduler->batches[i].plan_count &&
                scheduler->batches[i].plans[next].follows)
                return next - first;
    return end - first;
}

/* One spinning launch if the plans can share one. Otherwise the P2P ops go with the last. */
static weft_status spin(const struct scheduler *scheduler, size_t most_plans,
                        struct weft_item_range p2p_ops)
{
    struct weft_scheduled_launch launch = {.end = UINT32_MAX, .spins = true};
    size_t first = 0;

    do {
        size_t count = plans_in_launch(scheduler, first, most_plans);

        launch.plans = count && count == most_plans ? all : (struct weft_item_range){first, count};
        first += count;
        launch.p2p_ops = first == most_plans ? p2p_ops : none;
        WEFT_TRY(scheduler->callbacks->launch(scheduler->context, &launch));
    } while (first < most_plans);
    return WEFT_OK;
}

/* Runs plan `index` of every batch. A new launch starts at each round where any batch must wait. */
static weft_status stream_plan(const struct scheduler *scheduler, size_t index)
{
    const struct weft_schedule_batch *batches = scheduler->batches;
    const struct weft_plan *first = &batches->plans[index];
    struct weft_item_range plans = {index, 1};
    size_t offers = 0;

    for (size_t i = 0; i < scheduler->batch_count; i++)
        offers += batches[i].plans[index].zcopy.mode == WEFT_ZCOPY_OFFERS;
    uint32_t rounds = offers ? WEFT_ZCOPY_PHASE_COUNT : first->rounds, launched = 0;

    /* One launch cannot be cut at zero-copy phases for some ranks and at rounds for others. */
    if (offers > 0 && offers < scheduler->batch_count)
        rounds = 0;
    for (uint32_t round = 0; round < rounds; round++)
        for (size_t i = 0; i < scheduler->batch_count; i++) {
            const struct weft_plan *plan = &batches[i].plans[index];
            struct weft_waits waits;

            if (offers)
                weft_waits_for_zcopy_phase(batches[i].route, round, &waits);
            else
                weft_waits_for_round(batches[i].route, plan, round, *batches[i].fifos_may_be_full,
                                     &waits);
            if (waits.count == 0)
                continue;
            if (launched < round)
                WEFT_TRY(launch_part(scheduler, plans, none, launched, round));
            launched = round;
            WEFT_TRY(scheduler->callbacks->wait(scheduler->context, i, plan->protocol, &waits));
        }
    /*
     * Note whether the peers' FIFOs may be left full, as by a staggered plan, which has only batch
     * 0. Once the rank has graphs, such a plan may be replayed at any time, so that stays set.
     */
    if (first->call_bytes)
        *batches->fifos_may_be_full =
            first->is_staggered || (*batches->fifos_may_be_full && batches->has_graphs);
    return launch_part(scheduler, plans, none, launched, UINT32_MAX);
}

static weft_status stream_ready_ranges(const struct scheduler *scheduler,
                                       const struct weft_p2p_queues *p2p_queues, uint32_t count)
{
    struct weft_scheduled_launch launch = {
        .p2p_ops = all, .begin = WEFT_IN_READY_RANGES, .end = UINT32_MAX};

    for (uint32_t i = 0; i < count; i++, launch.repeats = true) {
        WEFT_TRY(scheduler->callbacks->wait_for_any(scheduler->context, p2p_queues, i, count));
        WEFT_TRY(scheduler->callbacks->launch(scheduler->context, &launch));
    }
    /* Ready ranges do not wait until remote peers have the data, so an empty launch does that. */
    return scheduler->batches->layout->has_tree ? launch_part(scheduler, none, all, 0, 0) : WEFT_OK;
}

/* Runs the P2P ops of the only batch. */
static weft_status stream_p2p_ops(const struct scheduler *scheduler)
{
    const struct weft_schedule_batch *batch = scheduler->batches;
    struct weft_p2p_queues p2p_queues;
    struct weft_p2p_phase phase = {0};
    uint32_t ready_ranges = weft_count_ready_ranges(batch->layout, batch->rank, batch->p2p_ops,
                                                    batch->p2p_op_count, &p2p_queues);

    if (ready_ranges)
        return stream_ready_ranges(scheduler, &p2p_queues, ready_ranges);
    while (weft_next_p2p_phase(batch->layout, batch->rank, batch->p2p_ops, batch->p2p_op_count,
                               &phase)) {
        if (phase.waits.count)
            WEFT_TRY(
                scheduler->callbacks->wait(scheduler->context, 0, WEFT_PROTOCOL_P2P, &phase.waits));
        WEFT_TRY(launch_part(scheduler, none, (struct weft_item_range){phase.first, phase.count},
                             phase.begin, phase.end));
    }
    return WEFT_OK;
}

static bool any_plan_moves_data(const struct weft_schedule_batch *batches, size_t batch_count)
{
    for (const struct weft_schedule_batch *batch = batches; batch < batches + batch_count; batch++)
        for (size_t i = 0; i < batch->plan_count; i++)
            if (batch->plans[i].step_count > 0 || batch->plans[i].is_multihost ||
                batch->plans[i].chain_lanes)
                return true;
    return false;
}

weft_status weft_schedule(const struct weft_schedule_batch *batches, size_t batch_count,
                          bool may_wait, const struct weft_schedule_callbacks *callbacks,
                          const void *context)
{
    struct scheduler scheduler = {
        .batches = batches, .batch_count = batch_count, .callbacks = callbacks, .context = context};
    size_t most_plans = 0, fewest_plans = SIZE_MAX, p2p_ops = 0;

    for (const struct weft_schedule_batch *batch = batches; batch < batches + batch_count;
         batch++) {
        most_plans = weft_max(most_plans, batch->plan_count);
        fewest_plans = weft_min(fewest_plans, batch->plan_count);
        p2p_ops += batch->p2p_op_count;
    }
    /* Empty plans wait for no peer, so they can go first and leave the P2P ops to run alone. */
    if (p2p_ops && most_plans && !any_plan_moves_data(batches, batch_count)) {
        WEFT_TRY(spin(&scheduler, most_plans, none));
        most_plans = 0;
    }
    /* A stream waits for one thing at a time, so work that must run side by side has to spin. */
    if (may_wait && p2p_ops == 0 && fewest_plans == most_plans) {
        for (size_t i = 0; i < most_plans; i++)
            WEFT_TRY(stream_plan(&scheduler, i));
        return WEFT_OK;
    }
    if (may_wait && most_plans == 0 && batch_count == 1)
        return stream_p2p_ops(&scheduler);
    return spin(&scheduler, most_plans, all);
}
