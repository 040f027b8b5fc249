/* The stages that a group goes through when it ends. */
#ifndef WEFT_COMM_GROUP_GROUP_END_H
#define WEFT_COMM_GROUP_GROUP_END_H

#include "comm/group/buffer_uses.h"

/* run_async_jobs.c. Runs each entry's init and then its async jobs. The entries run in parallel. */
weft_status weft_group_run_async_jobs(struct weft_rank_work *entries);

/* Finishes async jobs, runs finalizes and destroys even after a failure, and frees the entries. */
weft_status weft_group_finish(struct weft_rank_work *entries, weft_status group_status);

/* Whether every entry is of a non-blocking communicator and needs nothing of the calling thread. */
bool weft_group_can_detach(const struct weft_rank_work *entries);

/* Runs and finishes each entry on a thread of its own. Returns WEFT_IN_PROGRESS, or an error. */
weft_status weft_group_detach(struct weft_rank_work *entries);

/* run_calls.c. Plans and runs all entries' calls. If any cannot be planned, none runs. */
weft_status weft_group_run_calls(struct weft_rank_work *entries);

/*
 * buffer_overlap.c. Sets `follows` in each plan and P2P op that must wait for an earlier one's
 * buffer, or logs which two calls cannot be ordered. Call it once the entries are planned.
 */
weft_status weft_overlap_resolve(struct weft_rank_work *entries);

/*
 * p2p_deps.c. Makes ops that share a buffer wait for each other. `uses` are one rank's P2P ops on
 * exactly the same range, sorted by call. They may be reordered. Returns NULL, or why no order is
 * safe and the two uses to blame.
 */
const char *weft_p2p_deps_make(struct weft_buffer_use *uses, size_t count,
                               struct weft_buffer_use pair[2]);

/* net_buffer_choice.c. Picks the calls that go zero-copy over the network. Call after ordering. */
void weft_net_buffer_choose(struct weft_rank_work *entry);

#endif
