#include "comm/group/planning.h"

#include "base/sizes.h"
#include "comm/group/p2p_ops.h"
#include "plan/narrow.h"
#include "plan/parallel_group.h"
#include "plan/planner.h"
#include "plan/zcopy.h"

#include <stdlib.h>

static struct weft_plan plan_call(const struct weft_connections *connections,
                                  struct weft_plan_cache *plan_cache, const struct weft_call *call)
{
    if (plan_cache && call->op != WEFT_PREMUL_SUM)
        return *weft_plan_cache_get(plan_cache, &connections->layout, &connections->tree,
                                    connections->rank, call);
    return weft_plan_call(&connections->layout, &connections->tree, connections->rank, call);
}

static bool find_export(struct weft_registry *registry, const void *at, size_t bytes,
                        bool is_captured, struct weft_work *work, const uint64_t **offsets)
{
    struct weft_export *export =
        bytes ? weft_registry_find_for_call(registry, at, bytes, is_captured) : NULL;

    if (export) {
        work->exports[work->export_count++] = export;
        *offsets = weft_export_offsets(export);
    }
    return export || !bytes;
}

/*
 * Whether to offer zero-copy to the peers. An offer costs a wait for their answers, and a declined
 * one leaves a time-sliced rank spinning. So a time-sliced rank offers only if every peer has
 * registered some buffer, as does a rank whose buffers no peer touches (a Gather off the root).
 */
static bool is_worth_offering(const struct weft_comm *comm, struct weft_zcopy_extent extent)
{
    const struct weft_connections *connections = comm->connections;

    return comm->registry && ((connections->layout.exec_mode != WEFT_EXEC_TIME_SLICED &&
                               (extent.input_bytes || extent.output_bytes)) ||
                              weft_registry_all_peers_export(comm->registry));
}

/* Offers zero-copy if the plan's buffers are registered. A capturing `stream` registers them. */
static void offer_if_registered(const struct weft_comm *comm, struct weft_plan *plan, void *stream,
                                struct weft_work *work)
{
    /* In an AlltoAll in place, peers would write over blocks that have yet to leave. */
    if (plan->zcopy.mode == WEFT_ZCOPY_NEVER ||
        (plan->zcopy.to == WEFT_WHO_EACH && plan->input == plan->output))
        return;
    struct weft_zcopy_extent extent = weft_zcopy_extent_of(plan, comm->rank, comm->nranks);
    bool is_captured = weft_registry_registers_captured(comm->registry, stream);
    if ((is_captured || is_worth_offering(comm, extent)) &&
        find_export(comm->registry, plan->input, extent.input_bytes, is_captured, work,
                    &plan->zcopy.input_offsets) &&
        find_export(comm->registry, plan->output, extent.output_bytes, is_captured, work,
                    &plan->zcopy.output_offsets))
        plan->zcopy.mode = WEFT_ZCOPY_OFFERS;
}

static void offer_registered_receives(const struct weft_comm *comm, struct weft_p2p_op *p2p_ops,
                                      void *stream, struct weft_work *work)
{
    const struct weft_tree_route *route = &comm->connections->route;

    for (struct weft_p2p_op *op = p2p_ops; op < p2p_ops + work->p2p_op_count; op++) {
        if (!op->receiving || !weft_p2p_op_suits_zcopy(&comm->connections->layout, route, op))
            continue;
        struct weft_export *export =
            weft_registry_find_for_call(comm->registry, op->output, op->bytes,
                                        weft_registry_registers_captured(comm->registry, stream));

        if (!export)
            continue;
        work->exports[work->export_count++] = export;
        weft_plan_p2p_offer(op, weft_export_offsets(export) +
                                    weft_position(route->addresses[op->peer], 0));
    }
}

/* The calls share a launch, so a limit on its blocks holds only if all of them ask for one. */
static weft_status take_launch_options(int rank, const struct weft_call *calls, size_t count,
                                       struct weft_work *work)
{
    bool limited = true;

    for (const struct weft_call *call = calls; call < calls + count; call++) {
        if (call->launched && work->launched)
            return weft_fail(
                WEFT_ERR_USAGE, rank,
                "only one of a communicator's calls in a group may have a launchCompletionEvent");
        work->launched = call->launched ? call->launched : work->launched;
        work->least_blocks = (int)weft_max(work->least_blocks, call->min_blocks);
        limited &= call->max_blocks > 0;
        work->most_blocks = limited ? (int)weft_max(work->most_blocks, call->max_blocks) : 0;
    }
    return WEFT_OK;
}

static void plan_collectives(struct weft_comm *comm, const struct weft_call *calls, size_t count,
                             struct weft_plan *plans, struct weft_work *work)
{
    /* Pairs with the release below, in whichever thread used the plan cache last. */
    bool has_plan_cache =
        !atomic_exchange_explicit(&comm->plan_cache_is_taken, true, memory_order_acquire);
    size_t planned = 0;

    for (const struct weft_call *call = calls; call < calls + count; call++)
        if (!weft_call_is_p2p_op(call))
            plans[planned++] =
                plan_call(comm->connections, has_plan_cache ? &comm->plan_cache : NULL, call);
    if (has_plan_cache)
        atomic_store_explicit(&comm->plan_cache_is_taken, false, memory_order_release);
    work->plan_count = planned;
}

/*
 * Offers zero-copy for each plan that can. One offer makes all the plans run in turn, which slows
 * any large staged one. So a group with such a plan registers nothing for a graph.
 */
static void offer_buffers(const struct weft_comm *comm, struct weft_plan *plans, void *stream,
                          bool may_be_parallel, struct weft_work *work)
{
    size_t count = work->plan_count;

    for (size_t i = 0; may_be_parallel && i < count; i++)
        if (plans[i].lanes > 1 && plans[i].zcopy.mode == WEFT_ZCOPY_NEVER)
            stream = NULL;
    for (size_t i = 0; i < count; i++)
        offer_if_registered(comm, &plans[i], stream, work);
}

/*
 * Whether to plan the collectives a second time, to run in parallel on a few lanes each. Plans of
 * one lane already run in parallel, and zero-copy plans are quicker in turn on all lanes.
 */
static bool may_gain_parallel(const struct weft_work *work)
{
    size_t lanes = 0;

    for (size_t i = 0; i < work->plan_count; i++) {
        if (work->plans[i].zcopy.mode == WEFT_ZCOPY_OFFERS)
            return false;
        lanes += work->plans[i].lanes;
    }
    return lanes > work->plan_count;
}

weft_status weft_planning_make(struct weft_comm *comm, const struct weft_call *calls, size_t count,
                               struct weft_work *work)
{
    const struct weft_connections *connections = comm->connections;
    size_t plan_count = 0;

    *work = (struct weft_work){0};
    WEFT_TRY(take_launch_options(comm->rank, calls, count, work));
    for (const struct weft_call *call = calls; call < calls + count; call++) {
        plan_count += !weft_call_is_p2p_op(call);
        work->p2p_op_count += weft_p2p_ops_in(connections, call);
    }
    if (plan_count + work->p2p_op_count == 0)
        return WEFT_OK;
    bool may_be_parallel = plan_count > 1 && weft_parallel_group_is_possible(&connections->layout);
    bool may_be_narrow = count == 1 && weft_narrow_is_possible(&connections->layout, calls);
    size_t lists = may_be_parallel || may_be_narrow ? 2 : 1;
    struct weft_plan *plans = malloc(
        plan_count * (lists * sizeof *plans + 2 * sizeof(void *)) +
        work->p2p_op_count * (sizeof *work->p2p_ops + sizeof *work->callers + sizeof(void *)));
    if (!plans)
        return weft_fail(WEFT_ERR_SYSTEM, connections->rank, "out of memory");
    struct weft_p2p_op *p2p_ops = (struct weft_p2p_op *)(plans + lists * plan_count);
    work->plans = plans;
    work->p2p_ops = p2p_ops;
    work->callers = (struct weft_callers *)(p2p_ops + work->p2p_op_count);
    work->exports = (struct weft_export **)(work->callers + work->p2p_op_count);
    plan_collectives(comm, calls, count, plans, work);
    offer_buffers(comm, plans, calls->stream, may_be_parallel, work);
    if (may_be_narrow && work->plan_count == 1 && plans->protocol == WEFT_PROTOCOL_SIMPLE) {
        plans[1] = weft_narrow_plan(&connections->layout, connections->rank, calls, plans);
        work->parallel = plans + 1;
    } else if (may_be_parallel && may_gain_parallel(work) &&
               weft_parallel_group_plan(&connections->layout, connections->rank, calls, count,
                                        plans + plan_count)) {
        work->parallel = plans + plan_count;
    }
    WEFT_TRY(
        weft_p2p_ops_plan(connections, calls, count, p2p_ops, work->callers, &work->p2p_op_count));
    offer_registered_receives(comm, p2p_ops, calls->stream, work);
    return WEFT_OK;
}

void weft_planning_free(struct weft_work *work)
{
    for (size_t i = 0; i < work->export_count; i++)
        weft_export_release(work->exports[i]);
    for (size_t i = 0; i < work->net_buffer_count; i++)
        weft_net_buffer_release(work->net_buffers[i]);
    free((void *)work->net_buffers);
    free((void *)work->plans);
}

/* One launch runs collectives, sends and receives at once, so the slowest of the three counts. */
float weft_planning_estimate(const struct weft_connections *connections,
                             const struct weft_call *calls, size_t count)
{
    uint64_t launch = connections->layout.local.launch_ns, collectives = 0, sends = 0, receives = 0;

    for (const struct weft_call *call = calls; call < calls + count; call++) {
        uint64_t *total = call->collective == WEFT_SEND   ? &sends
                          : call->collective == WEFT_RECV ? &receives
                                                          : &collectives;

        *total +=
            weft_estimate_ns(&connections->layout, &connections->tree, connections->rank, call) -
            launch;
    }
    uint64_t parallel =
        weft_parallel_group_plan(&connections->layout, connections->rank, calls, count, NULL);

    collectives = parallel ? weft_min(parallel, collectives) : collectives;
    return count ? (float)(launch + weft_max(collectives, weft_max(sends, receives))) / 1000 : 0;
}
