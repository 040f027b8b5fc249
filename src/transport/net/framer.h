/* Puts on one TCP connection, as frames: a header, then the put's bytes. */
#ifndef WEFT_TRANSPORT_FRAMER_H
#define WEFT_TRANSPORT_FRAMER_H

#include "transport/net/put_queue.h"

/* The header's fields. Every frame carries the count, so a receipt needs its own only when idle. */
enum {
    WEFT_FRAME_AT = 0, /* 64 bits; the others have 32 */
    WEFT_FRAME_BYTES = 8,
    WEFT_FRAME_TAG = 12,
    WEFT_FRAME_KIND = 16,
    WEFT_FRAME_RECEIPTS = 20, /* how many puts to confirm have arrived so far, modulo 2^32 */
    WEFT_FRAME_HEADER_BYTES = 24
};

enum weft_frame_kind { WEFT_FRAME_PUT = 1, WEFT_FRAME_PUT_TO_CONFIRM, WEFT_FRAME_RECEIPT };

/* A frame that is under way. */
struct weft_frame {
    unsigned char header[WEFT_FRAME_HEADER_BYTES];
    size_t header_left;
    char *payload; /* what is left of it */
    size_t payload_left;
};

/* The carrier fills in the first part, and leaves the rest as zeros. */
struct weft_framer {
    int fd;
    int peer;
    char *inbox, *outbox; /* the windows */
    size_t window_bytes;
    const struct weft_net_user *user;

    struct weft_put_queue unsent, unconfirmed;
    struct weft_frame out, in;
    uint32_t receipts_due, receipts_sent, receipts_heard;
    bool full; /* the last send left the socket no room */
};

bool weft_framer_has_output(const struct weft_framer *framer);

/*
 * Each moves a bounded amount, and returns 0 or an errno value: EPROTO for a frame that breaks the
 * rules, and ECONNRESET at the stream's end. Receiving tells the user, and sets `*moved` if
 * anything came.
 */
int weft_framer_send(struct weft_framer *framer);
int weft_framer_receive(struct weft_framer *framer, bool *moved);

#endif
