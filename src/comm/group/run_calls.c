/* Plans a group's collectives, sends, receives and one-sided calls, and hands them to executors. */
#include "comm/group/group_end.h"
#include "comm/group/planning.h"
#include "comm/group/profiling.h"
#include "rma/windows.h"

#include <stdlib.h>

static void note_stream(struct weft_rank_work *entry, void *stream)
{
    for (size_t i = 0; i < entry->stream_count; i++)
        if (entry->streams[i] == stream)
            return;
    entry->streams[entry->stream_count++] = stream;
}

static weft_status plan_entry(struct weft_rank_work *entry)
{
    uint64_t p2p_ops = 0;

    WEFT_TRY(weft_comm_check_usable(entry->comm));
    entry->streams = malloc(entry->call_count * sizeof *entry->streams);
    entry->stream_count = 0;
    if (!entry->streams)
        return weft_fail(WEFT_ERR_SYSTEM, entry->comm->rank, "out of memory");
    for (const struct weft_call *call = entry->calls; call < entry->calls + entry->call_count;
         call++) {
        note_stream(entry, call->stream);
        p2p_ops += weft_call_is_p2p_op(call);
    }
    if (p2p_ops)
        atomic_fetch_add_explicit(&entry->comm->connections->p2p_op_count, p2p_ops,
                                  memory_order_relaxed);
    return weft_planning_make(entry->comm, entry->calls, entry->call_count, &entry->work);
}

static weft_status run_planned(struct weft_rank_work *entries)
{
    for (size_t row = 0; row < WEFT_EXECUTOR_ROWS; row++) {
        size_t count = 0;

        for (const struct weft_rank_work *entry = entries; entry; entry = entry->next)
            count += weft_rank_work_runs_on(entry, weft_executors[row]);
        if (count)
            WEFT_TRY(weft_executors[row]->run(entries, count));
    }
    return WEFT_OK;
}

static weft_status run_one_sided(struct weft_rank_work *entries, size_t count)
{
    struct weft_windows_batch *batches = malloc(count * sizeof *batches), *next = batches;

    if (!batches)
        return weft_fail(WEFT_ERR_SYSTEM, entries->comm->rank, "out of memory");
    for (struct weft_rank_work *entry = entries; entry; entry = entry->next)
        if (entry->one_sided_count)
            *next++ = (struct weft_windows_batch){.windows = entry->comm->windows,
                                                  .calls = entry->one_sided,
                                                  .count = entry->one_sided_count,
                                                  .started = &entry->started};
    weft_status status = weft_windows_run(batches, count);
    free(batches);
    return status;
}

weft_status weft_group_run_calls(struct weft_rank_work *entries)
{
    size_t one_sided = 0;
    bool is_profiled = false;

    for (struct weft_rank_work *entry = entries; entry; entry = entry->next) {
        weft_comm_set_log_subject(entry->comm);
        if (entry->call_count)
            WEFT_TRY(plan_entry(entry));
        else if (entry->one_sided_count)
            WEFT_TRY(weft_comm_check_usable(entry->comm));
        one_sided += entry->one_sided_count > 0;
        is_profiled |= (entry->call_count || entry->one_sided_count) && entry->comm->profiler;
    }
    /* From here on, a message may be about any of the group's communicators. */
    if (entries && entries->next)
        weft_log_set_subject(NULL);
    WEFT_TRY(weft_overlap_resolve(entries));
    for (struct weft_rank_work *entry = entries; entry; entry = entry->next)
        if (entry->call_count)
            weft_net_buffer_choose(entry);
    if (is_profiled)
        WEFT_TRY(weft_profiling_begin(entries));
    weft_status status = one_sided ? run_one_sided(entries, one_sided) : WEFT_OK;
    if (status == WEFT_OK)
        status = run_planned(entries);
    if (is_profiled)
        weft_profiling_end(entries);
    for (struct weft_rank_work *entry = entries; entry && status != WEFT_OK; entry = entry->next)
        if (entry->started)
            weft_comm_set_async_error(entry->comm, status);
    return status;
}
