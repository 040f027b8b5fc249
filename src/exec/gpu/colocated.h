/*
 * The set of one communicator's ranks that share a process and a GPU. Every rank on a GPU is in
 * one, and most are alone in theirs. The ranks of a set are its members, and share launches.
 */
#ifndef WEFT_EXEC_GPU_COLOCATED_H
#define WEFT_EXEC_GPU_COLOCATED_H

#include "exec/gpu/colocated_match.h"

struct weft_colocated {
    struct weft_colocated *next;
    struct weft_id id; /* the communicator's, by which its ranks find the same set */
    const struct weft_device *device;
    int references;
    atomic_bool has_left[WEFT_MAX_LOCAL_RANKS]; /* that member has been aborted or destroyed */
    /* Guards `members`, and each member's launches and struct weft_stream_order. */
    pthread_mutex_t lock;
    pthread_cond_t changed; /* pending work has been launched, or a member has left */
    struct weft_colocated_members members;
};

/* Sets gpu->colocated. `ranks` lists all members in rising order, this rank among them. */
weft_status weft_colocated_join(struct weft_gpu *gpu, const struct weft_id *id, const int *ranks,
                                size_t count);

/* Call at abort or destroy. If the rank's thread is waiting for other members, its call fails. */
void weft_colocated_leave(struct weft_gpu *gpu);

/* Drops the reference that weft_colocated_join() took. Accepts NULL. */
void weft_colocated_release(struct weft_colocated *colocated);

static inline int weft_colocated_own_index(const struct weft_gpu *gpu)
{
    return weft_colocated_index(&gpu->colocated->members, gpu->connections->rank);
}

#endif
