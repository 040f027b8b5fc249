/* One connection, as the thread of the root or a relay holds it. Nothing here blocks. */
#ifndef WEFT_BOOTSTRAP_LINK_H
#define WEFT_BOOTSTRAP_LINK_H

#include "bootstrap/wire.h"

struct weft_meeting;

struct weft_root_link {
    struct weft_root_link *next;
    int fd;
    int64_t made_at;
    struct weft_meeting *meeting; /* NULL until it has shown an ID */
    bool finished;                /* it only remains to close it */

    int rank;    /* at the other end; WEFT_NO_RANK until it has joined, and for the root */
    bool beside; /* that rank is in this process */
    bool seated; /* it is part of the tree, and not just passing through */
    bool left;   /* in good order, so it may hang up */
    bool told_failure;

    const unsigned char *output; /* the meeting's, shared by its links */
    size_t output_left;
    unsigned char aside[WEFT_WIRE_HEADER_BYTES + WEFT_WIRE_MISSING_MAX]; /* goes before `output` */
    size_t aside_left;
    bool blocked; /* the last send filled the socket */

    unsigned char *input;
    size_t input_bytes;
    size_t input_capacity;
};

/* With WEFT_LINK_BROKEN, errno says why. */
enum weft_link_progress { WEFT_LINK_PARTIAL, WEFT_LINK_WHOLE, WEFT_LINK_BROKEN };

/* Takes over `fd`. NULL, with errno set, if that is -1 or memory has run out. */
struct weft_root_link *weft_link_make(int fd);

/*
 * Reads towards an ID, or once it has a meeting, a message of at most `limit` bytes. A whole one
 * lies in `input`.
 */
enum weft_link_progress weft_link_read(struct weft_root_link *link, size_t limit);

/* Gives `input` away, to be freed. */
unsigned char *weft_link_take_input(struct weft_root_link *link);

/* For a short message to a link that has been sent next to nothing, so that it fits at once. */
void weft_link_answer(struct weft_root_link *link, const unsigned char *message);

/* For a MISSING, which a link that has yet to take its earlier output goes without. */
void weft_link_mention(struct weft_root_link *link, const unsigned char *message);

/* Sends what it can of `output`. True once nothing is left. */
bool weft_link_flush(struct weft_root_link *link);

/* Closes the finished links of a list, or with `all`, every one. */
void weft_link_sweep(struct weft_root_link **list, bool all);

#endif
