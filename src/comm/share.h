/* What one group does to one rank, and how the parts that wait for other ranks are run. */
#ifndef WEFT_COMM_SHARE_H
#define WEFT_COMM_SHARE_H

#include "comm/batch.h"
#include "comm/group.h"

struct weft_share {
    struct weft_batch batch; /* first, so that a list of shares is a list of batches */
    struct weft_task *tasks;
    bool waits;   /* some part of it may not go to the background */
    bool counted; /* in its rank's `busy` */
    pthread_t thread;
    bool has_thread;
    weft_status status;
};

static inline struct weft_share *weft_share_next(const struct weft_share *share)
{
    return (struct weft_share *)share->batch.next;
}

void weft_task_free(struct weft_comm *comm, struct weft_task *task, weft_status status);

/* Runs the inits and tasks of a list of shares, side by side. */
weft_status weft_shares_prepare(struct weft_share *shares);

/* Ends the shares' tasks, finalizes and destroys, even if the group has failed, and frees them. */
weft_status weft_shares_finish(struct weft_share *shares, weft_status group_status);

/* Whether all are of non-blocking ranks, and hold nothing that the calling thread must do. */
bool weft_shares_can_detach(const struct weft_share *shares);

/* Prepares and finishes each share on a thread of its own. Gives WEFT_IN_PROGRESS, or an error. */
weft_status weft_shares_detach(struct weft_share *shares);

#endif
