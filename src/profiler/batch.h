/*
 * Reports a batch: one rank's calls of one group. A plugin gets events in NCCL's order and
 * hierarchy, in which each line here is a child of the one that it is indented under:
 *
 *   group API                from the batch's first call, until the group has ended
 *     collective or P2P API  as the program makes the call
 *       collective or P2P    around the executor. These also name the batch's group event
 *         kernel channel     when the call runs, which on a GPU is later
 *     kernel launch          around the executor, on a GPU
 */
#ifndef WEFT_PROFILER_BATCH_H
#define WEFT_PROFILER_BATCH_H

#include "profiler/channels.h"

struct weft_batch_profile {
    struct weft_profiler *profiler;
    /* NCCL shares this among a group's ranks, but here one may be destroyed while another runs. */
    void *group_api;
    bool has_group_api;
    void *launch, *group;
    struct weft_channels *channels; /* for the executor; NULL unless the calls are being timed */
    bool is_captured;
    struct weft_call_events {
        int types; /* those that the plugin wanted when the call was made */
        void *api, *call;
    } * events;
    size_t count, capacity;
};

/* NULL if there is no memory. */
struct weft_batch_profile *weft_batch_profile_create(struct weft_profiler *profiler);

/* Reports the batch's next call, in a group nested `depth` deep. False if there is no memory. */
bool weft_batch_profile_add(struct weft_batch_profile *profile, const struct weft_call *call,
                            int depth);

/* Call these around the executor, once all the calls have been added and planned. */
void weft_batch_profile_begin(struct weft_batch_profile *profile, const struct weft_call *calls,
                              const struct weft_work *work);
void weft_batch_profile_end(struct weft_batch_profile *profile);

/* What the executor needs in order to time the calls, or NULL. `profile` may be NULL. */
static inline const struct weft_host_observer *
weft_batch_profile_observer(const struct weft_batch_profile *profile)
{
    return profile && profile->channels ? &profile->channels->observer : NULL;
}

static inline struct weft_timed_launch *
weft_batch_profile_timed_launch(const struct weft_batch_profile *profile)
{
    return profile && profile->channels ? profile->channels->launch : NULL;
}

/* Call when the group is over, whether it ran or not. */
void weft_batch_profile_free(struct weft_batch_profile *profile);

#endif
