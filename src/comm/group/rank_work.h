/* struct weft_rank_work: all that one group does to one rank. A group is a list of entries. */
#ifndef WEFT_COMM_GROUP_RANK_WORK_H
#define WEFT_COMM_GROUP_RANK_WORK_H

#include "comm/comm.h"
#include "weft/buffers.h"

/*
 * Work that may block until other ranks do the same, such as a split. An async job is the first
 * member of a struct from malloc() that holds its arguments.
 */
struct weft_async_job {
    struct weft_async_job *next;
    /* Runs on any thread, with no CUDA context current. Skipped if the group has already failed. */
    weft_status (*run)(struct weft_comm *comm, struct weft_async_job *job);
    /* Optional. Runs last, with the group's result. `comm` is NULL if the async job was refused. */
    void (*finish)(struct weft_comm *comm, struct weft_async_job *job, weft_status status);
    bool blocks; /* the async job runs before the group ends, even on a non-blocking communicator */
};

struct weft_rank_work {
    struct weft_rank_work *next;
    struct weft_comm *comm; /* the entry owns a reference */

    struct weft_call *calls;
    size_t call_count, call_capacity;
    struct weft_one_sided *one_sided;
    size_t one_sided_count, one_sided_capacity;
    bool interleaved; /* calls alternate with a later entry's, so launches may reorder them */
    struct weft_batch_profile *profile; /* NULL unless the rank has a profiler, and calls */

    /* Filled in when the group ends and `calls` are planned. */
    struct weft_work work;
    void **streams; /* the distinct streams of `calls` */
    size_t stream_count;
    bool started; /* the executor has begun, so an error now leaves the communicator unusable */

    bool init, finalize, destroy;
    struct weft_async_job *jobs;
    bool blocks;      /* some part of the entry cannot run in the background */
    pthread_t thread; /* runs the init and the async jobs, if `has_thread` */
    bool has_thread;
    weft_status status; /* the first error of the init or an async job */
};

static inline bool weft_rank_work_runs_on(const struct weft_rank_work *entry,
                                          const struct weft_executor *executor)
{
    return entry->call_count && entry->comm->executor == executor;
}

/* Checks the call's arguments, and keeps a copy of the call. */
weft_status weft_rank_work_add_call(struct weft_rank_work *entry, const struct weft_call *call);

/* Keeps a copy of a one-sided call whose arguments have been checked. */
weft_status weft_rank_work_add_one_sided(struct weft_rank_work *entry,
                                         const struct weft_one_sided *call);

void weft_rank_work_free(struct weft_rank_work *entry);

void weft_async_job_free(struct weft_comm *comm, struct weft_async_job *job, weft_status status);

#endif
