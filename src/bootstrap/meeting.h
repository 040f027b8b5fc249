/* The root's side of one ID: who has joined, the exchange under way, and what went wrong. */
#ifndef WEFT_BOOTSTRAP_MEETING_H
#define WEFT_BOOTSTRAP_MEETING_H

#include "bootstrap/link.h"
#include "weft/log.h"

struct weft_meeting {
    struct weft_id id;
    struct weft_link *links;

    int nranks;     /* the largest size claimed; 0 until the first rank joins */
    int first_rank; /* to join, whose size the others must match */
    int arrivals;   /* joins, good or bad */
    bool *claimed;  /* by rank */
    bool complete;  /* all ranks have joined */
    int departed;   /* a rank that left in good order, or WEFT_NO_RANK */

    int contributions;
    size_t record_bytes;
    unsigned char *gathering; /* the next RESULT */
    unsigned char *result;    /* the latest, which links may still be sending */

    unsigned char *failure; /* the FAILURE message */
    size_t failure_bytes;
    int64_t failed_at; /* 0 while all is well */
    bool retired;
};

void weft_meeting_init(struct weft_meeting *meeting, const struct weft_id *id);
void weft_meeting_destroy(struct weft_meeting *meeting);

/* Takes over a link that has shown the ID. */
void weft_meeting_welcome(struct weft_meeting *meeting, struct weft_link *link);

/* Acts on what one of its links has to read. */
void weft_meeting_hear(struct weft_meeting *meeting, struct weft_link *link);

/* Every rank, even one that joins later, will be told of the first failure. */
void weft_meeting_fail(struct weft_meeting *meeting, enum weft_wire_fault fault, const char *format,
                       ...) WEFT_PRINTF(3);

/* Fails it because `rank` gave up for `reason`. */
void weft_meeting_abandon(struct weft_meeting *meeting, int rank, const char *reason);

/* Fails it, and expects no more ranks. */
void weft_meeting_retire(struct weft_meeting *meeting, const char *reason);

/* Sends what it can of what the ranks are owed. */
void weft_meeting_deliver(struct weft_meeting *meeting);

/* No rank is connected, and none is expected. */
bool weft_meeting_is_over(const struct weft_meeting *meeting);

#endif
