/* Pairs up the work that the ranks of a clique have posted. No CUDA and no locking here. */
#ifndef WEFT_EXEC_MATCH_H
#define WEFT_EXEC_MATCH_H

#include "exec/gpu.h"
#include "plan/legs.h"

/* A job, and how much of it has been taken for launch. */
struct weft_post {
    struct weft_gpu_job job;
    weft_status status; /* of launches made on its behalf */
    size_t next_plan;
    uint32_t next[WEFT_QUEUE_KEYS], end[WEFT_QUEUE_KEYS];
};

struct weft_roster {
    size_t count;
    int ranks[WEFT_MAX_RANKS];
    /* By rank: */
    bool has[WEFT_MAX_RANKS];
    struct weft_post *posts[WEFT_MAX_RANKS];
};

/* Work taken from posts, ready to launch together. */
struct weft_match {
    size_t count;
    struct weft_gpu_job jobs[WEFT_MAX_RANKS];
    struct weft_transfer *transfers;
};

void weft_roster_add(struct weft_roster *roster, int rank);

void weft_post_init(struct weft_post *post, const struct weft_gpu_job *job);

/* Whether any untaken work involves `sibling`. */
bool weft_post_needs(const struct weft_post *post, int sibling);

/* Takes the posts' transfers that involve no sibling. */
weft_status weft_match_outside(const struct weft_roster *roster, struct weft_post *posts,
                               size_t count, struct weft_match *match);

/* Takes the collectives that all have posted, and each send whose receive is posted too. */
weft_status weft_match_inside(struct weft_roster *roster, struct weft_match *match);

void weft_match_free(struct weft_match *match);

#endif
