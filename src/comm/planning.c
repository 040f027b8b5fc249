#include "comm/planning.h"

#include "comm/call.h"
#include "comm/transfers.h"
#include "plan/planner.h"

#include <stdlib.h>

static struct weft_plan plan_call(const struct weft_wiring *wiring, const struct weft_call *call)
{
    if (wiring->topology.hosts == 1)
        return weft_plan_collective(&wiring->layout, wiring->rank, call);
    return weft_plan_can_flow(call->collective)
               ? weft_plan_flow(&wiring->layout, &wiring->route, call)
               : weft_plan_empty(call);
}

weft_status weft_planning_make(const struct weft_comm *comm, const struct weft_call *calls,
                               size_t count, struct weft_work *work)
{
    const struct weft_wiring *wiring = weft_comm_wiring(comm);
    size_t plan_count = 0;

    *work = (struct weft_work){0};
    for (const struct weft_call *call = calls; call < calls + count; call++) {
        plan_count += !weft_call_is_transfer(call);
        work->transfer_count += weft_transfers_in(wiring, call);
    }
    if (plan_count + work->transfer_count == 0)
        return WEFT_OK;
    struct weft_plan *plans =
        malloc(plan_count * sizeof *plans + work->transfer_count * sizeof *work->transfers);
    if (!plans)
        return weft_fail(WEFT_ERR_SYSTEM, wiring->rank, "out of memory");
    struct weft_transfer *transfers = (struct weft_transfer *)(plans + plan_count);
    work->plans = plans;
    work->transfers = transfers;
    for (const struct weft_call *call = calls; call < calls + count; call++)
        if (!weft_call_is_transfer(call))
            plans[work->plan_count++] = plan_call(wiring, call);
    return weft_transfers_plan(wiring, calls, count, transfers, &work->transfer_count);
}

void weft_planning_free(struct weft_work *work)
{
    free((void *)work->plans);
}
