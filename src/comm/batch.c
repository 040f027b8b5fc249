#include "comm/batch.h"

#include "comm/call.h"
#include "comm/planning.h"
#include "comm/premul.h"
#include "exec/enqueue.h"

#include <stdlib.h>

/* A power of two, so that it is met only when an array grows. */
#define MAX_GROUP_CALLS ((size_t)1 << 20)

static weft_status check_room(const struct weft_batch *batch, size_t calls)
{
    if (calls <= MAX_GROUP_CALLS)
        return WEFT_OK;
    return weft_fail(WEFT_ERR_USAGE, batch->comm->rank,
                     "a group may hold %zu calls for one communicator: split it", MAX_GROUP_CALLS);
}

static weft_status grow(struct weft_batch *batch)
{
    size_t capacity = batch->capacity ? 2 * batch->capacity : 4;

    WEFT_TRY(check_room(batch, batch->call_count + 1));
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

    WEFT_TRY(weft_call_check(call, comm->rank, comm->nranks, comm->device));
    if (!batch->init)
        WEFT_TRY(weft_comm_check_usable(comm));

    if (batch->call_count == batch->capacity)
        WEFT_TRY(grow(batch));
    batch->calls[batch->call_count] = *call;
    if (call->op == WEFT_PREMUL_SUM)
        WEFT_TRY(weft_premul_resolve(comm, &batch->calls[batch->call_count]));
    /* An empty collective does nothing, but an empty send is still matched. */
    batch->call_count += transfer || call->count > 0;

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
    WEFT_TRY(weft_comm_check_usable(batch->comm));
    batch->streams = malloc(batch->call_count * sizeof *batch->streams);
    if (!batch->streams)
        return weft_fail(WEFT_ERR_SYSTEM, batch->comm->rank, "out of memory");
    for (size_t i = 0; i < batch->call_count; i++)
        note_stream(batch, batch->calls[i].stream);
    return weft_planning_make(batch->comm, batch->calls, batch->call_count, &batch->work);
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
    weft_planning_free(&batch->work);
    free(batch->streams);
    free(batch->calls);
    free(batch);
}
