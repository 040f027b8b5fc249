#include "comm/group/profiling.h"

#include "profiler/batch.h"
#include "profiler/call_log.h"

weft_status weft_profiling_add_calls(struct weft_rank_work *entry, int depth)
{
    if (entry->call_count == 0)
        return WEFT_OK;
    if (!entry->profile)
        entry->profile = weft_batch_profile_create(entry->comm->profiler);
    struct weft_batch_profile *profile = entry->profile;
    bool has_memory = profile;

    while (has_memory && profile->count < entry->call_count)
        has_memory = weft_batch_profile_add(profile, &entry->calls[profile->count], depth);
    return has_memory ? WEFT_OK : weft_fail(WEFT_ERR_SYSTEM, entry->comm->rank, "out of memory");
}

weft_status weft_profiling_begin(struct weft_rank_work *entries)
{
    /* A rank whose init is in this group had no profiler yet when its calls were made. */
    for (struct weft_rank_work *entry = entries; entry; entry = entry->next)
        if (entry->init && entry->comm->profiler)
            WEFT_TRY(weft_profiling_add_calls(entry, 1));
    for (struct weft_rank_work *entry = entries; entry; entry = entry->next) {
        for (size_t i = 0; i < entry->one_sided_count; i++)
            if (entry->comm->profiler && entry->comm->profiler->logs_calls)
                weft_call_log_one_sided(entry->comm->profiler, &entry->one_sided[i]);
        if (entry->profile)
            weft_batch_profile_begin(entry->profile, entry->calls, &entry->work);
    }
    return WEFT_OK;
}

void weft_profiling_end(struct weft_rank_work *entries)
{
    for (struct weft_rank_work *entry = entries; entry; entry = entry->next)
        if (entry->profile)
            weft_batch_profile_end(entry->profile);
}
