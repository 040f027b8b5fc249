#include "exec/gpu/enqueue.h"

#include "exec/gpu/colocated.h"
#include "exec/gpu/colocated_launch.h"
#include "exec/gpu/interleave_gpus.h"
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
    struct weft_progress *progress; /* NULL unless the leaders' launches are interleaved */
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

static size_t list_batches(const struct entry *leader, const struct entry *end,
                           struct weft_gpu_batch *batches)
{
    size_t count = 0;

    for (const struct entry *entry = leader; entry < end; entry++)
        if (entry->leader == leader)
            batches[count++] = entry->request->batch;
    return count;
}

/* Records one event for each merged request that is being timed. A graph must get no such event. */
static void record_timed(const struct entry *leader, const struct entry *end,
                         void (*record)(struct weft_timed_launch *, CUstream))
{
    for (const struct entry *entry = leader; entry < end; entry++)
        if (entry->request->timed && entry->leader == leader && !leader->stream.capturing)
            record(entry->request->timed, leader->stream.handle);
}

/* Checks a merged launch's size, and makes its stream wait for the requests' other streams. */
static weft_status begin(struct entry *leader, struct entry *end,
                         const struct weft_gpu_batch *batches, size_t count)
{
    WEFT_TRY(weft_launch_check(batches, count));
    WEFT_TRY(join_streams(leader, end, true));
    for (struct entry *entry = leader; entry < end; entry++)
        if (entry->leader == leader && entry->request->batch.work.launched)
            WEFT_TRY(WEFT_CUDA(gpu_of(entry)->dev_comm.rank, EventRecord,
                               entry->request->batch.work.launched, leader->stream.handle));
    for (struct entry *entry = leader; entry < end; entry++)
        if (entry->leader == leader)
            *entry->request->started = true;
    record_timed(leader, end, weft_timed_launch_begin);
    leader->submitted = true;
    return WEFT_OK;
}

static weft_status submit(struct entry *leader, struct entry *end)
{
    struct weft_gpu_batch batches[WEFT_MAX_LOCAL_RANKS];
    size_t count = list_batches(leader, end, batches);
    bool has_later_leader = false;

    for (const struct entry *entry = leader; entry < end; entry++)
        has_later_leader |= entry->leader > leader;
    bool may_wait = !has_later_leader || weft_launch_is_short(&leader->request->batch.work);
    WEFT_TRY(begin(leader, end, batches, count));
    return weft_colocated_submit(batches, batches, count, &leader->stream, may_wait,
                                 &leader->rendezvous);
}

/* Whether some co-located rank is called by another thread, which this launch must then meet. */
static bool needs_other_threads(const struct entry *leader, size_t count)
{
    return !leader->stream.capturing && count < gpu_of(leader)->colocated->members.count;
}

static weft_status check_whole_batches(const struct entry *leader, const struct entry *end)
{
    struct weft_gpu_batch batches[WEFT_MAX_LOCAL_RANKS];
    size_t count = list_batches(leader, end, batches);

    for (size_t i = 0; i < count && needs_other_threads(leader, count); i++)
        WEFT_TRY(weft_interleave_check_whole(&batches[i]));
    return WEFT_OK;
}

/*
 * Launches the next piece of a leader's work. The work stays whole if it is being captured, which
 * fills no queue, or if it must be matched with that of other threads.
 */
static weft_status submit_piece(struct entry *leader, struct entry *end)
{
    struct weft_gpu_batch batches[WEFT_MAX_LOCAL_RANKS], pieces[WEFT_MAX_LOCAL_RANKS];
    size_t count = list_batches(leader, end, batches);
    bool is_first = !leader->submitted;
    bool stays_whole = leader->stream.capturing || needs_other_threads(leader, count);

    if (is_first)
        WEFT_TRY(begin(leader, end, batches, count));
    weft_interleave_cut(leader->progress, batches, count, stays_whole, pieces);
    return weft_colocated_submit(pieces, is_first ? batches : NULL, count, &leader->stream,
                                 weft_launch_is_short(&pieces->work), &leader->rendezvous);
}

static weft_status finish(struct entry *leader, struct entry *end)
{
    struct weft_launch_rendezvous *rendezvous = leader->rendezvous;

    leader->rendezvous = NULL;
    if (rendezvous)
        WEFT_TRY(weft_colocated_finish(rendezvous));
    record_timed(leader, end, weft_timed_launch_end);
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

/* Whether the thread drives several GPUs, and has so many calls that one's queue might fill. */
static bool needs_interleaving(const struct entry *entries, const struct entry *end)
{
    bool has_several_gpus = false;
    size_t calls = 0;

    for (const struct entry *entry = entries; entry < end; entry++) {
        has_several_gpus |= gpu_of(entry)->device != gpu_of(entries)->device;
        calls += entry->request->batch.work.plan_count + entry->request->batch.work.p2p_op_count;
    }
    return has_several_gpus && calls > WEFT_PIECE_LAUNCHES;
}

static weft_status submit_interleaved(struct current_context *context, struct entry *entries,
                                      struct entry *end)
{
    size_t count = (size_t)(end - entries);
    weft_status status = WEFT_OK;

    for (const struct entry *entry = entries; entry < end; entry++)
        WEFT_TRY(check_whole_batches(entry, end));
    struct weft_progress *all = malloc(count * sizeof *all);
    if (!all)
        return weft_fail(WEFT_ERR_SYSTEM, gpu_of(entries)->dev_comm.rank, "out of memory");
    for (size_t i = 0; i < count; i++) {
        entries[i].progress = &all[i];
        all[i] = (struct weft_progress){
            .gpu = entries[i].leader == &entries[i] ? gpu_of(&entries[i]) : NULL};
    }
    weft_interleave_start(all, count);
    for (size_t next; status == WEFT_OK && (next = weft_interleave_next(all, count)) < count;)
        status = with_context(context, submit_piece, &entries[next], end);
    free(all);
    return status;
}

static weft_status submit_all(struct current_context *context, struct entry *entries,
                              struct entry *end)
{
    if (end - entries > 1 && needs_interleaving(entries, end))
        return submit_interleaved(context, entries, end);
    for (struct entry *entry = entries; entry < end; entry++)
        if (entry->leader == entry)
            WEFT_TRY(with_context(context, submit, entry, end));
    return WEFT_OK;
}

/* Launches all before waiting for other threads, which may order the communicators differently. */
static weft_status enqueue_entries(struct entry *entries, struct entry *end)
{
    weft_status status = WEFT_OK;
    struct current_context context = {0};

    for (struct entry *entry = entries; entry < end && status == WEFT_OK; entry++) {
        status = with_context(&context, inspect, entry, end);
        entry->leader = find_leader(entries, entry);
    }
    if (status == WEFT_OK)
        status = submit_all(&context, entries, end);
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
    struct entry one, *entries = count == 1 ? &one : malloc(count * sizeof one);
    if (!entries)
        return weft_fail(WEFT_ERR_SYSTEM, requests[0].batch.gpu->dev_comm.rank, "out of memory");
    for (size_t i = 0; i < count; i++)
        entries[i] = (struct entry){.request = &requests[i]};
    weft_status status = enqueue_entries(entries, entries + count);
    if (entries != &one)
        free(entries);
    return status;
}
