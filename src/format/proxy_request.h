/* How an executor asks the proxy thread to act on a link to another host. */
#ifndef WEFT_FORMAT_PROXY_REQUEST_H
#define WEFT_FORMAT_PROXY_REQUEST_H

#include "format/recorder.h"

/* The most FIFOs that a link to a remote peer has in each direction. */
#define WEFT_MAX_REMOTE_LANES 64

enum weft_request_kind {
    WEFT_REQUEST_SLICE,    /* send the FIFO's next slice, which a release fence has made visible */
    WEFT_REQUEST_LL,       /* the same with no fence: the proxy waits for the slice's LL flags */
    WEFT_REQUEST_CREDIT,   /* tell the peer that we have read its next slice, which had `bytes` */
    WEFT_REQUEST_BEGIN,    /* lease pool slots for `bytes` chunks; `mark` is 1 for a receive */
    WEFT_REQUEST_ANNOUNCE, /* tell the peer's gate: we have made `bytes` calls of kind `mark` */
    WEFT_REQUEST_ZCOPY,    /* as SLICE, but from the registered buffer that `sources` names */
    /* These two start and end a remote peer's permission to write into our receive buffer. */
    WEFT_REQUEST_OFFER,       /* offer the buffer in `offer`, from the slice with `mark` on */
    WEFT_REQUEST_LAST_CREDIT, /* as CREDIT, for the last slice that the offer covers */
};

struct weft_proxy_request {
    uint32_t remote, lane;
    enum weft_request_kind kind;
    uint32_t bytes;
    uint64_t mark;
};

/*
 * A "place" names a byte of a buffer that is registered with the carrier. It is the byte's offset
 * in the buffer, plus this times the buffer's number. Numbers start at 1, so 0 is no place.
 */
#define WEFT_PLACE_OFFSET_LIMIT (UINT64_C(1) << 40)

/* Added to a slice's place, to tell the proxy that it is the first of its lane in a send. */
#define WEFT_SOURCE_IS_FIRST (UINT64_C(1) << 63)

/* A request as it lies in the queue. The words land separately, so 0 means "not yet written". */
struct __attribute__((aligned(16))) weft_request_words {
    uint64_t what, mark;
};

/*
 * The ring of requests in host memory. It needs no check for overflow: each request stands for a
 * slot that stays busy until the proxy has acted, or begins an op that will use a slot, and the
 * ring has room for all of those. An announcement, too, begins a call that needs the proxy. The
 * proxy zeroes each entry that it has read.
 */
struct weft_queue {
    struct weft_request_words *requests;
    uint32_t *tail; /* counts requests; in the executor's private memory */
    uint32_t mask;
    bool outbox_on_gpu; /* the proxy then cannot read LL flags, so LL slices need a fence */
};

/*
 * A rank's work ends only once its slices have reached the other hosts, so that it can exit and
 * lose nothing. But a GPU launch of collectives leaves that wait to the next launch, if that is
 * already enqueued: a rank that exits before the next one ends fails all its peers anyway.
 * Back-to-back calls then need no acknowledgements, and the proxy can send their slices together.
 */
struct __attribute__((aligned(8))) weft_delivery {
    uint32_t delivered; /* the proxy writes: this many requests have nothing left to deliver */
    uint32_t launches;  /* the CPU writes: the serial number of its latest launch of collectives */
    uint32_t wanted;    /* the executor writes: the value of `delivered` that it waits for */
    uint32_t late;      /* the proxy writes: which peer has yet to confirm a slice, or 0 */
};

WEFT_INLINE uint32_t weft_delivery_late(uint32_t doorbell, enum weft_await reason)
{
    return doorbell << 8 | reason;
}

/* The flight recorder's flag for the wait that `late` describes, or NULL if `late` is 0. */
WEFT_INLINE uint8_t *weft_delivery_watch(struct weft_recorder *recorder, uint32_t late)
{
    return late ? weft_wait_state_seen(recorder, (int)(late >> 8), (uint8_t)late) : NULL;
}

/* `what` has bytes in bits 0-31, kind in 32-35, lane in 36-41, and above that the link, never 0. */
WEFT_INLINE struct weft_request_words weft_request_pack(struct weft_proxy_request request)
{
    struct weft_request_words words = {
        (uint64_t)(request.remote << 10 | request.lane << 4 | request.kind) << 32 | request.bytes,
        request.mark | UINT64_C(1) << WEFT_MARK_BITS};
    return words;
}

WEFT_INLINE struct weft_proxy_request weft_request_unpack(struct weft_request_words words)
{
    struct weft_proxy_request request;

    request.remote = (uint32_t)(words.what >> 42);
    request.lane = (uint32_t)(words.what >> 36) % WEFT_MAX_REMOTE_LANES;
    request.kind = (enum weft_request_kind)((words.what >> 32) % 16);
    request.bytes = (uint32_t)words.what;
    request.mark = words.mark & WEFT_MARK_MASK;
    return request;
}

#endif
