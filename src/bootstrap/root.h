/*
 * What only the root of the bootstrap tree does: it checks the ranks that join, places them in the
 * tree, and gathers their records. Nothing here does I/O.
 */
#ifndef WEFT_BOOTSTRAP_ROOT_H
#define WEFT_BOOTSTRAP_ROOT_H

#include "bootstrap/wire.h"

/* Starts as zeros. */
struct weft_root {
    int nranks;     /* the largest size claimed; 0 until the first rank joins */
    int first_rank; /* the rank that joined first, whose size the others must match */
    int joins;      /* counts refused joins too */
    bool *claimed;  /* by rank: some process has joined with that number */
    bool has_leaver;
    int leaver; /* a rank that has sent LEAVE */

    int positions;                    /* in the tree, given out so far */
    struct weft_root_parent *parents; /* by position */

    /* The all-gather in progress. */
    int records;
    bool *missing;               /* by rank: its record has not come */
    struct weft_frame *gathered; /* the next RESULT; NULL until the first record */
    int64_t report_at;           /* when the next MISSING is due, or 0 */
};

/* Fills in `placement` for a rank, unless `failure` is set, or this join sets it. */
void weft_root_join(struct weft_root *root, const struct weft_wire_join *join,
                    struct weft_wire_placement *placement, struct weft_wire_failure *failure);

/*
 * Takes a RECORD or LEAVE that has a whole tag; call it only while `failure` is clear. Sets
 * `*result` to a RESULT, which the caller frees, if that was the last record. False if the frame
 * breaks the protocol.
 */
bool weft_root_take(struct weft_root *root, const struct weft_frame *frame,
                    struct weft_frame **result, struct weft_wire_failure *failure);

/* If a MISSING is due, writes its text and returns true. */
bool weft_root_take_report(struct weft_root *root, char text[WEFT_RANK_RANGES_BYTES]);

void weft_root_free(struct weft_root *root);

#endif
