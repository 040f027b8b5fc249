/* Adds work to the calling thread's group, between ncclGroupStart and ncclGroupEnd. */
#ifndef WEFT_COMM_GROUP_GROUP_H
#define WEFT_COMM_GROUP_GROUP_H

#include "comm/group/rank_work.h"

/*
 * Runs the async job now, or at the end of this thread's open group: after the rank's init and
 * before its calls. One rank's async jobs run in order, and different ranks' async jobs in
 * parallel. On a non-blocking communicator they run in the background and the result is
 * WEFT_IN_PROGRESS, unless the group has a call, a destroy, a job that `blocks` or a blocking
 * communicator. Frees the async job, even on failure.
 */
weft_status weft_group_defer(weft_handle handle, struct weft_async_job *job);

/* Adds `run` to the group as an async job that has no arguments. */
weft_status weft_group_run(weft_handle handle,
                           weft_status (*run)(struct weft_comm *comm, struct weft_async_job *job));

/* Finds or makes the rank's entry in the open group, so that the caller can add a call to it. */
weft_status weft_group_work_for_call(weft_handle handle, struct weft_rank_work **entry);

/* Connects a new rank: now, or at the end of this thread's open group. */
weft_status weft_group_init(weft_handle handle);

#endif
