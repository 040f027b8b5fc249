#include "comm/batch.h"

#include "comm/call.h"
#include "comm/premul.h"
#include "exec/enqueue.h"
#include "exec/program.h"
#include "plan/legs.h"
#include "plan/planner.h"

#include <stdlib.h>

static weft_status grow(struct weft_batch *batch)
{
    size_t capacity = batch->capacity ? 2 * batch->capacity : 4;
    struct weft_call *calls = realloc(batch->calls, capacity * sizeof *calls);

    if (!calls)
        return weft_fail(WEFT_ERR_SYSTEM, batch->comm->rank, "out of memory");
    batch->calls = calls;
    batch->capacity = capacity;
    return WEFT_OK;
}

weft_status weft_batch_add(struct weft_batch *batch, const struct weft_call *call)
{
    struct weft_comm *comm = batch->comm;
    bool transfer = weft_call_is_transfer(call);

    WEFT_TRY(weft_call_check(call, comm->rank, comm->nranks));
    if (!batch->init)
        WEFT_TRY(weft_comm_check_usable(comm));
    if (transfer && batch->transfer_count == WEFT_PROGRAM_MAX_TRANSFERS)
        return weft_fail(WEFT_ERR_USAGE, comm->rank,
                         "a group may hold %d sends and receives for one communicator: split it",
                         WEFT_PROGRAM_MAX_TRANSFERS);
    if (batch->call_count == batch->capacity)
        WEFT_TRY(grow(batch));
    batch->calls[batch->call_count] = *call;
    if (call->op == WEFT_PREMUL_SUM)
        WEFT_TRY(weft_premul_resolve(comm, &batch->calls[batch->call_count]));
    /* An empty collective does nothing, but an empty send is still matched. */
    batch->call_count += transfer || call->count > 0;
    batch->transfer_count += transfer;
    return WEFT_OK;
}

static bool is_own(const struct weft_batch *batch, const struct weft_call *call,
                   weft_collective kind)
{
    return call->collective == kind && call->peer == batch->comm->rank;
}

/* Finds this rank's next receive from itself, at or after `*at`. */
static const struct weft_call *next_own_receive(const struct weft_batch *batch, size_t *at)
{
    while (*at < batch->call_count)
        if (is_own(batch, &batch->calls[(*at)++], WEFT_RECV))
            return &batch->calls[*at - 1];
    return NULL;
}

/* Sets `places[key]` to where that queue starts. Returns how many transfers there are. */
static size_t place_queues(const struct weft_batch *batch, uint32_t places[WEFT_QUEUE_KEYS])
{
    uint32_t total = 0;

    for (const struct weft_call *call = batch->calls; call < batch->calls + batch->call_count;
         call++)
        if (weft_call_is_transfer(call) && !is_own(batch, call, WEFT_RECV))
            places[weft_queue_key_of(call->peer, call->collective == WEFT_RECV)]++;
    for (int key = 0; key < WEFT_QUEUE_KEYS; key++) {
        uint32_t count = places[key];

        places[key] = total;
        total += count;
    }
    return total;
}

/* A send to self and its receive become one copy. */
static weft_status plan_transfers(struct weft_batch *batch, struct weft_transfer *transfers)
{
    uint32_t places[WEFT_QUEUE_KEYS] = {0};
    size_t receive_at = 0;
    int rank = batch->comm->rank;

    batch->work.transfers = transfers;
    batch->work.transfer_count = place_queues(batch, places);
    for (const struct weft_call *call = batch->calls; call < batch->calls + batch->call_count;
         call++) {
        if (!weft_call_is_transfer(call) || is_own(batch, call, WEFT_RECV))
            continue;
        bool receiving = call->collective == WEFT_RECV;
        const struct weft_call *receive =
            is_own(batch, call, WEFT_SEND) ? next_own_receive(batch, &receive_at) : call;

        if (!receive)
            return weft_fail(WEFT_ERR_USAGE, rank,
                             "a Send to self needs its Recv in the same group");
        if (weft_call_bytes(receive) != weft_call_bytes(call))
            return weft_fail(WEFT_ERR_USAGE, rank,
                             "a Send of %zu bytes to self meets a Recv of %zu",
                             weft_call_bytes(call), weft_call_bytes(receive));
        transfers[places[weft_queue_key_of(call->peer, receiving)]++] =
            weft_plan_transfer(weft_comm_layout(batch->comm), call->peer, receiving, call->input,
                               receive->output, weft_call_bytes(call));
    }
    if (next_own_receive(batch, &receive_at))
        return weft_fail(WEFT_ERR_USAGE, rank, "a Recv from self needs its Send in the same group");
    return WEFT_OK;
}

static void note_stream(struct weft_batch *batch, void *stream)
{
    for (size_t i = 0; i < batch->stream_count; i++)
        if (batch->streams[i] == stream)
            return;
    batch->streams[batch->stream_count++] = stream;
}

static weft_status plan_batch(struct weft_batch *batch)
{
    const struct weft_comm *comm = batch->comm;
    size_t plan_count = batch->call_count - batch->transfer_count;

    WEFT_TRY(weft_comm_check_usable(comm));
    batch->storage = malloc(plan_count * sizeof(struct weft_plan) +
                            batch->transfer_count * sizeof(struct weft_transfer) +
                            batch->call_count * sizeof(void *));
    if (!batch->storage)
        return weft_fail(WEFT_ERR_SYSTEM, comm->rank, "out of memory");
    struct weft_plan *plans = batch->storage;
    struct weft_transfer *transfers = (struct weft_transfer *)(plans + plan_count);
    batch->streams = (void **)(transfers + batch->transfer_count);
    batch->work.plans = plans;
    for (const struct weft_call *call = batch->calls; call < batch->calls + batch->call_count;
         call++) {
        note_stream(batch, call->stream);
        if (!weft_call_is_transfer(call))
            plans[batch->work.plan_count++] =
                weft_plan_collective(weft_comm_layout(comm), comm->rank, call);
    }
    return batch->transfer_count ? plan_transfers(batch, transfers) : WEFT_OK;
}

/* GPU work goes first, since enqueueing it does not wait for it. */
static weft_status execute(struct weft_batch *batches, struct weft_request *requests,
                           struct weft_host_job *jobs)
{
    size_t request_count = 0, job_count = 0;

    for (struct weft_batch *batch = batches; batch; batch = batch->next)
        if (batch->call_count && batch->comm->gpu)
            requests[request_count++] = (struct weft_request){{batch->comm->gpu, batch->work},
                                                              batch->streams,
                                                              batch->stream_count,
                                                              &batch->touched};
    WEFT_TRY(weft_enqueue(requests, request_count));
    for (struct weft_batch *batch = batches; batch; batch = batch->next)
        if (batch->call_count && batch->comm->host) {
            jobs[job_count++] = (struct weft_host_job){batch->comm->host, batch->work};
            batch->touched = true;
        }
    return weft_host_run(jobs, job_count);
}

weft_status weft_batches_run(struct weft_batch *batches)
{
    size_t count = 0;

    for (struct weft_batch *batch = batches; batch; batch = batch->next)
        if (batch->call_count) {
            WEFT_TRY(plan_batch(batch));
            count++;
        }
    if (count == 0)
        return WEFT_OK;
    struct weft_request *requests =
        malloc(count * (sizeof *requests + sizeof(struct weft_host_job)));
    if (!requests)
        return weft_fail(WEFT_ERR_SYSTEM, batches->comm->rank, "out of memory");
    weft_status status = execute(batches, requests, (struct weft_host_job *)(requests + count));
    free(requests);
    for (struct weft_batch *batch = batches; batch && status != WEFT_OK; batch = batch->next)
        if (batch->touched)
            weft_comm_spoil(batch->comm, status);
    return status;
}

void weft_batch_free(struct weft_batch *batch)
{
    weft_comm_release(batch->comm);
    free(batch->storage);
    free(batch->calls);
    free(batch);
}
