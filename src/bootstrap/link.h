/* The root's end of one connection. Nothing here blocks. */
#ifndef WEFT_BOOTSTRAP_LINK_H
#define WEFT_BOOTSTRAP_LINK_H

#include "bootstrap/wire.h"

struct weft_meeting;

struct weft_link {
    struct weft_link *next;
    int fd;
    int64_t accepted_at;
    struct weft_meeting *meeting; /* NULL until it has shown an ID */
    bool finished;                /* it only remains to close it */

    int rank;         /* WEFT_NO_RANK until it has joined */
    bool beside_root; /* the rank is in the root's process */
    bool contributed; /* to the exchange under way */
    bool told_failure;

    const unsigned char *output; /* the meeting's, shared by its links */
    size_t output_left;
    bool blocked; /* the last send filled the socket */

    size_t input_bytes;
    unsigned char input[WEFT_WIRE_MESSAGE_MAX];
};

enum weft_link_progress { WEFT_LINK_PARTIAL, WEFT_LINK_WHOLE, WEFT_LINK_BROKEN };

/* NULL, with errno set, if no connection could be taken. */
struct weft_link *weft_link_accept(int listener);

/* Reads towards an ID, or once it has a meeting, a message. A whole one lies in `input`. */
enum weft_link_progress weft_link_read(struct weft_link *link);

/* Sends what it can of `output`. True once nothing is left. */
bool weft_link_flush(struct weft_link *link);

/* Closes the finished links of a list, or with `all`, every one. */
void weft_link_sweep(struct weft_link **list, bool all);

#endif
