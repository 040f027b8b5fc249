#include "comm/group/rank_work.h"

#include "comm/group/call_check.h"
#include "comm/group/planning.h"
#include "profiler/batch.h"

#include <stdlib.h>
#include <string.h>

/* One communicator's most calls in a group. A power of two, as it is checked when arrays double. */
#define MAX_GROUP_CALLS ((size_t)1 << 20)

/* Doubles an array. `array` is the address of the pointer to it. */
static weft_status grow(int rank, void *array, size_t *capacity, size_t item_bytes)
{
    size_t larger = *capacity ? 2 * *capacity : 4;
    void *items = NULL;

    if (larger > MAX_GROUP_CALLS)
        return weft_fail(WEFT_ERR_USAGE, rank,
                         "a group may hold %zu calls for one communicator: split it",
                         MAX_GROUP_CALLS);
    memcpy(&items, array, sizeof items);
    items = realloc(items, larger * item_bytes);
    if (!items)
        return weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory");
    memcpy(array, &items, sizeof items);
    *capacity = larger;
    return WEFT_OK;
}

weft_status weft_rank_work_add_call(struct weft_rank_work *entry, const struct weft_call *call)
{
    struct weft_comm *comm = entry->comm;
    bool p2p_op = weft_call_is_p2p_op(call);

    WEFT_TRY(weft_call_check(call, comm->rank, comm->nranks, comm->device));
    if (!entry->init)
        WEFT_TRY(weft_comm_check_usable(comm));

    if (entry->call_count == entry->call_capacity)
        WEFT_TRY(grow(comm->rank, &entry->calls, &entry->call_capacity, sizeof *call));
    entry->calls[entry->call_count] = *call;
    entry->interleaved |= entry->next != NULL;
    if (call->op == WEFT_PREMUL_SUM) {
        WEFT_TRY(
            weft_premuls_resolve(&comm->premuls, comm->rank, &entry->calls[entry->call_count]));
        WEFT_TRY(
            weft_call_check_overlap(&entry->calls[entry->call_count], comm->rank, comm->nranks));
    }
    /*
     * A collective with a count of 0 is kept, so that it takes a call number. Otherwise, if a
     * peer's count were not 0, our next collective would be paired with that call.
     */
    entry->call_count += p2p_op || call->count > 0 || comm->nranks > 1;
    return WEFT_OK;
}

weft_status weft_rank_work_add_one_sided(struct weft_rank_work *entry,
                                         const struct weft_one_sided *call)
{
    if (entry->one_sided_count == entry->one_sided_capacity)
        WEFT_TRY(
            grow(entry->comm->rank, &entry->one_sided, &entry->one_sided_capacity, sizeof *call));
    entry->one_sided[entry->one_sided_count++] = *call;
    return WEFT_OK;
}

void weft_rank_work_free(struct weft_rank_work *entry)
{
    if (entry->profile)
        weft_batch_profile_free(entry->profile);
    weft_planning_free(&entry->work);
    weft_comm_release(entry->comm);
    free(entry->streams);
    free(entry->one_sided);
    free(entry->calls);
    free(entry);
}

void weft_async_job_free(struct weft_comm *comm, struct weft_async_job *job, weft_status status)
{
    if (job->finish)
        job->finish(comm, job, status);
    free(job);
}
