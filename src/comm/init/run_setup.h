/* Runs one rank's whole init: the bootstrap, then each setup stage in turn. */
#ifndef WEFT_COMM_INIT_RUN_SETUP_H
#define WEFT_COMM_INIT_RUN_SETUP_H

#include "comm/comm.h"

/* In a split, shrink or grow: the ranks of the parent that are about to join the child. */
struct weft_parent_members {
    struct weft_comm *parent;
    const int *members;
    int count;
};

/* Finds the other ranks, links to them, and marks the rank as ready. `members` may be NULL. */
weft_status weft_comm_connect(struct weft_comm *comm, const struct weft_parent_members *members);

#endif
