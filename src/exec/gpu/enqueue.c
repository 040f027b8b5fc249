#include "exec/gpu/enqueue.h"

#include "exec/gpu/colocated_launch.h"
#include "exec/gpu/launch.h"
#include "exec/gpu/pacing.h"
#include "exec/gpu/stream_order.h"

#include <stdlib.h>

/*
 * One request. Those of co-located ranks are merged into one launch if they are in the same
 * capture, or in none. The first of them is their leader.
 */
struct entry {
    const struct weft_gpu_request *request;
    struct weft_stream stream;                 /* the first of the request's streams */
    struct entry *leader;                      /* on whose stream the merged launch goes */
    struct weft_launch_rendezvous *rendezvous; /* set in a leader that awaits other threads */
    bool submitted;
};

static struct weft_gpu *gpu_of(const struct entry *entry)
{
    return entry->request->batch.gpu;
}

static bool same_capture(const struct weft_stream *a, const struct weft_stream *b)
{
    return a->capturing == b->capturing && (!a->capturing || a->id == b->id);
}

static weft_status inspect(struct entry *entry, struct entry *end)
{
    const struct weft_gpu_request *request = entry->request;
    struct weft_pacing *pacing = &gpu_of(entry)->pacing;
    int rank = gpu_of(entry)->dev_comm.rank;
    struct weft_stream other;

    (void)end;
    WEFT_TRY(weft_stream_inspect(rank, request->streams[0], &entry->stream));
    weft_pacing_note_stream(pacing, &entry->stream);
    for (size_t i = 1; i < request->stream_count; i++) {
        WEFT_TRY(weft_stream_inspect(rank, request->streams[i], &other));
        if (!same_capture(&entry->stream, &other))
            return weft_fail(WEFT_ERR_USAGE, rank,
                             "a communicator's streams in one group must all be captured into one "
                             "graph, or none be captured");
        weft_pacing_note_stream(pacing, &other);
    }
    return WEFT_OK;
}

/*
 * With `before`, makes the leader's stream wait for all other streams of the merged requests.
 * Otherwise makes all of those wait for the leader's.
 */
static weft_status join_streams(const struct entry *leader, const struct entry *end, bool before)
{
    CUstream own = leader->stream.handle;

    for (const struct entry *entry = leader; entry < end; entry++)
        for (size_t i = 0; entry->leader == leader && i < entry->request->stream_count; i++) {
            CUstream other = entry->request->streams[i];

            if (other != own)
                WEFT_TRY(weft_stream_wait_for_stream(gpu_of(leader), before ? own : other,
                                                     before ? other : own));
        }
    return WEFT_OK;
}

static weft_status submit(struct entry *leader, struct entry *end)
{
    struct weft_gpu_batch batches[WEFT_MAX_LOCAL_RANKS];
    size_t count = 0;
    bool has_later_leader = false;

    for (struct entry *entry = leader; entry < end; entry++) {
        has_later_leader |= entry->leader > leader;
        if (entry->leader == leader)
            batches[count++] = entry->request->batch;
    }
    bool may_wait = !has_later_leader || weft_launch_is_short(&leader->request->batch.work);
    WEFT_TRY(weft_launch_check(batches, count));
    WEFT_TRY(join_streams(leader, end, true));
    for (struct entry *entry = leader; entry < end; entry++)
        if (entry->leader == leader && entry->request->batch.work.launched)
            WEFT_TRY(WEFT_CUDA(gpu_of(entry)->dev_comm.rank, EventRecord,
                               entry->request->batch.work.launched, leader->stream.handle));
    for (struct entry *entry = leader; entry < end; entry++)
        if (entry->leader == leader)
            *entry->request->started = true;
    leader->submitted = true;
    return weft_colocated_submit(batches, count, &leader->stream, may_wait, &leader->rendezvous);
}

static weft_status finish(struct entry *leader, struct entry *end)
{
    struct weft_launch_rendezvous *rendezvous = leader->rendezvous;

    leader->rendezvous = NULL;
    if (rendezvous)
        WEFT_TRY(weft_colocated_finish(rendezvous));
    return join_streams(leader, end, false);
}

/* The device whose context this thread has made current, if any. Most groups need only one. */
struct current_context {
    const struct weft_device *device;
    CUstreamCaptureMode saved;
};

static void restore_context(struct current_context *context)
{
    if (context->device)
        weft_device_leave(context->saved);
    context->device = NULL;
}

static weft_status with_context(struct current_context *context,
                                weft_status (*action)(struct entry *, struct entry *),
                                struct entry *entry, struct entry *end)
{
    const struct weft_gpu *gpu = gpu_of(entry);

    if (context->device != gpu->device) {
        restore_context(context);
        WEFT_TRY(weft_device_enter(gpu->dev_comm.rank, gpu->device, &context->saved));
        context->device = gpu->device;
    }
    return action(entry, end);
}

static struct entry *find_leader(struct entry *first, struct entry *entry)
{
    while (gpu_of(first)->colocated != gpu_of(entry)->colocated ||
           !same_capture(&first->stream, &entry->stream))
        first++;
    return first;
}

/*
 * All launches are submitted before any waits for other threads, since those threads may list the
 * communicators in another order.
 */
static weft_status enqueue_entries(struct entry *entries, struct entry *end)
{
    weft_status status = WEFT_OK;
    struct current_context context = {0};

    for (struct entry *entry = entries; entry < end && status == WEFT_OK; entry++) {
        status = with_context(&context, inspect, entry, end);
        entry->leader = find_leader(entries, entry);
    }
    for (struct entry *entry = entries; entry < end && status == WEFT_OK; entry++)
        if (entry->leader == entry)
            status = with_context(&context, submit, entry, end);
    for (struct entry *entry = entries; entry < end; entry++) {
        weft_status finished =
            entry->submitted ? with_context(&context, finish, entry, end) : WEFT_OK;

        /* Even with no context, other threads must not be left with pointers to our work. */
        if (entry->rendezvous)
            weft_colocated_finish(entry->rendezvous);
        status = status != WEFT_OK ? status : finished;
    }
    restore_context(&context);
    int64_t blocked_ns = 0;
    for (struct entry *entry = entries; entry < end && status == WEFT_OK; entry++)
        weft_pacing_block(gpu_of(entry), &blocked_ns);
    return status;
}

weft_status weft_enqueue(const struct weft_gpu_request *requests, size_t count)
{
    if (count == 0)
        return WEFT_OK;
    struct entry *entries = malloc(count * sizeof *entries);
    if (!entries)
        return weft_fail(WEFT_ERR_SYSTEM, requests[0].batch.gpu->dev_comm.rank, "out of memory");
    for (size_t i = 0; i < count; i++)
        entries[i] = (struct entry){.request = &requests[i]};
    weft_status status = enqueue_entries(entries, entries + count);
    free(entries);
    return status;
}
