/* The host executor's row in the table of executors. Its work is done in exec/host. */
#include "base/config.h"
#include "comm/group/call_check.h"
#include "comm/group/rank_work.h"
#include "comm/init/setup.h"
#include "exec/host/executor.h"
#include "profiler/batch.h"
#include "transport/local/inbox_suspend.h"

#include <stdio.h>
#include <stdlib.h>

static bool create(struct weft_comm *comm)
{
    comm->host = malloc(sizeof *comm->host);
    if (comm->host)
        *comm->host = (struct weft_host){.connections = comm->connections};
    return comm->host;
}

static void destroy(struct weft_comm *comm)
{
    weft_host_destroy(comm->host);
}

static weft_isa choose_isa(int rank)
{
    static const weft_isa isas[] = {[WEFT_SIMD_PORTABLE] = WEFT_ISA_PORTABLE,
                                    [WEFT_SIMD_AVX2] = WEFT_ISA_AVX2,
                                    [WEFT_SIMD_AVX512] = WEFT_ISA_AVX512};
    int64_t choice = weft_config_number(WEFT_SETTING_HOST_SIMD);
    weft_isa best = weft_isa_best();

    if (choice == WEFT_SIMD_AUTO)
        return best;
    if (isas[choice] <= best)
        return isas[choice];
    weft_log_warning(rank, "WEFT_HOST_SIMD asks for %s, which this processor lacks; using %s",
                     weft_isa_name(isas[choice]), weft_isa_name(best));
    return best;
}

static weft_status connect_host(struct weft_setup *setup)
{
    struct weft_comm *comm = setup->comm;

    comm->host->isa = choose_isa(comm->rank);
    WEFT_TRY(weft_setup_links(setup));
    comm->host->spins =
        weft_cores_suffice(&setup->peers, comm->rank, setup->connections->proxy ? 2 : 1);
    WEFT_TRY(weft_host_prepare(comm->host, weft_setup_first_epoch(setup)));
    WEFT_TRY(weft_setup_registration(setup));
    return weft_setup_barrier(setup);
}

static weft_status count_unread(struct weft_comm *comm, uint32_t *surplus)
{
    *surplus = weft_count_unread(&comm->host->dev_comm, comm->host->state, comm->host->state);
    return WEFT_OK;
}

static weft_status run(struct weft_rank_work *entries, size_t count)
{
    struct weft_host_batch *batches = malloc(count * sizeof *batches), *next = batches;

    if (!batches)
        return weft_fail(WEFT_ERR_SYSTEM, entries->comm->rank, "out of memory");
    for (struct weft_rank_work *entry = entries; entry; entry = entry->next)
        if (weft_rank_work_runs_on(entry, &weft_host_executor)) {
            *next++ = (struct weft_host_batch){entry->comm->host, entry->work,
                                               weft_batch_profile_observer(entry->profile)};
            entry->started = true;
        }
    weft_status status = weft_host_run(batches, count);
    free(batches);
    return status;
}

static weft_status run_alone(struct weft_comm *comm, const struct weft_call *call)
{
    const struct weft_connections *connections = comm->connections;

    WEFT_TRY(weft_comm_check_idle(comm));
    WEFT_TRY(weft_call_check(call, comm->rank, comm->nranks, NULL));
    WEFT_TRY(weft_comm_check_usable(comm));
    weft_status status =
        weft_host_run_plan(comm->host, weft_plan_cache_get(&comm->plan_cache, &connections->layout,
                                                           &connections->tree, comm->rank, call));
    return status == WEFT_OK ? WEFT_OK : weft_comm_set_async_error(comm, status);
}

/*
 * Runs a small collective without a group, whose allocations would take longer than the call. A
 * profiler sees only groups.
 */
static bool try_fast_path(struct weft_comm *comm, const struct weft_call *call, weft_status *status)
{
    if (comm->profiler || weft_call_is_p2p_op(call) || call->op == WEFT_PREMUL_SUM ||
        call->count == 0 ||
        weft_call_bytes(call) > weft_layout_ll_bytes(&comm->connections->layout))
        return false;
    *status = run_alone(comm, call);
    return true;
}

/* A call has finished when it returns, so drain, suspend and resume have no work to act on. */
static weft_status nothing_to_do(struct weft_comm *comm)
{
    (void)comm;
    return WEFT_OK;
}

static bool is_busy(const struct weft_comm *comm)
{
    (void)comm;
    return false;
}

static void abort_calls(struct weft_comm *comm)
{
    weft_host_abort(comm->host);
}

static void describe(const struct weft_comm *comm, char *text, size_t size)
{
    snprintf(text, size, "host memory (%s): executor host", weft_isa_name(comm->host->isa));
}

static size_t state_bytes(const struct weft_comm *comm)
{
    const struct weft_inbox *inbox = comm->connections->inbox;

    return weft_connections_state_bytes(comm->connections) - weft_inbox_suspend_bytes(inbox) +
           inbox->peers[inbox->params.position].host->bytes;
}

const struct weft_executor weft_host_executor = {
    .create = create,
    .destroy = destroy,
    .connect = connect_host,
    .count_unread = count_unread,
    .suspend = nothing_to_do,
    .resume = nothing_to_do,
    .run = run,
    .try_fast_path = try_fast_path,
    .drain = nothing_to_do,
    .is_busy = is_busy,
    .abort = abort_calls,
    .describe = describe,
    .state_bytes = state_bytes,
    .runs_plans_in_order = true,
};
