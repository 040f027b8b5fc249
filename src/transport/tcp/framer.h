/*
 * Sends and receives puts on a pair's main TCP connection, as frames: a header, then the put's
 * bytes.
 *
 * A put counts as delivered once the peer's kernel has sent a TCP ACK for it, since Linux lets a
 * process read those bytes even after a reset. That takes half as long as a frame in reply, but
 * wakes nobody. So a sender that has lately slept while waiting asks for ACK frames instead. A
 * "lazy" put, one with `lazy_confirm`, asks for neither, and is confirmed by whatever frame comes
 * back next.
 *
 * Once the link has stripes, which are further connections, the bytes of large puts go on those,
 * and only their headers here. Such a put always gets an ACK frame.
 */
#ifndef WEFT_TRANSPORT_TCP_FRAMER_H
#define WEFT_TRANSPORT_TCP_FRAMER_H

#include "transport/net/put_queue.h"
#include "transport/tcp/link_memory.h"

/* Byte offsets in a header. Every header acknowledges puts, so only idle links need ACK frames. */
enum {
    WEFT_FRAME_AT = 0, /* the put's target, in 64 bits; the other fields have 32 */
    WEFT_FRAME_BYTES = 8,
    WEFT_FRAME_TAG = 12,
    WEFT_FRAME_KIND = 16,
    WEFT_FRAME_ACKS = 20, /* how many puts that want a confirmation have arrived, modulo 2^32 */
    WEFT_FRAME_HEADER_BYTES = 24
};

enum weft_frame_kind {
    WEFT_FRAME_ACK = 1,
    WEFT_FRAME_ACK_REQUEST, /* asks for an ACK frame */
    WEFT_FRAME_WIDEN,       /* asks the peer to open as many stripes as the tag says */
    WEFT_FRAME_PUT_AHEAD,   /* an empty put, reported ahead of any that wait */
    WEFT_FRAME_PUT,
    WEFT_FRAME_PUT_LAZY, /* this kind and the later ones want a confirmation */
    WEFT_FRAME_PUT_WANTS_TCP_ACK,
    WEFT_FRAME_PUT_WANTS_ACK,
    WEFT_FRAME_PUT_STRIPED, /* its bytes come on stripes; wants an ACK frame */
    WEFT_FRAME_KINDS_END
};

enum weft_large_puts {
    WEFT_LARGE_PUTS_FRAMED,
    WEFT_LARGE_PUTS_DEFERRED, /* they wait, with the puts behind them, for the first stripe */
    WEFT_LARGE_PUTS_STRIPED,
    /* The stripes add only threads, not interfaces, so a lone put is quicker without them. */
    WEFT_LARGE_PUTS_STRIPED_IN_BURSTS,
};

/* A frame that is being sent or received. */
struct weft_tcp_frame {
    unsigned char header[WEFT_FRAME_HEADER_BYTES];
    size_t header_left;
    char *payload; /* the part that is yet to move; NULL if an incoming one is being dropped */
    size_t payload_left;
};

/* The carrier fills in the first five members, and leaves the rest as zeros. */
struct weft_framer {
    int fd;
    int peer;
    struct weft_link_memory memory;
    const struct weft_net_callbacks *callbacks;
    bool sees_tcp_acks;

    /* The stripe code reads and writes the members from here to `large_bytes`. */
    enum weft_large_puts large_puts;
    bool takes_striped;
    /* Puts whose headers have begun to leave, but whose bytes no stripe has taken yet. */
    struct weft_put_queue striped;
    uint32_t striped_confirmed; /* how many striped puts are confirmed, modulo 2^32 */
    /*
     * A striped put whose bytes have not all landed, and the puts that came after it, which must be
     * reported in order. `bytes` is 0 in those that are not striped.
     */
    struct weft_put_queue unreported;
    uint32_t width_to_ask, width_wanted;
    uint64_t large_bytes; /* of large puts that have begun to arrive, since it was last cleared */

    struct weft_put_queue unsent, overtaking;
    /*
     * In each put, `at` is its end in the stream if a TCP ACK confirms it, else 0. `bytes` is 0 in
     * those that are not striped.
     */
    struct weft_put_queue unconfirmed;
    struct weft_tcp_frame out, in;
    uint64_t begun;            /* the total size of all frames that have begun to leave */
    uint64_t ack_requested_to; /* an ACK frame will confirm the puts that end by this offset */
    uint32_t acks_due, acks_received, confirmed;
    uint32_t lazy_count;        /* how many of the unconfirmed puts are lazy */
    uint32_t explicit_ack_puts; /* how many more puts ask for ACK frames, not TCP ACKs */
    bool owes_ack, owes_tcp_ack, owes_ack_request;
    bool full; /* the last send filled the socket */
};

bool weft_framer_can_see_tcp_acks(int socket);

/* Queues the put. Returns false if there is no memory. */
bool weft_framer_put(struct weft_framer *framer, const struct weft_net_put *put);

void weft_framer_clear(struct weft_framer *framer);

/* The bytes of slices that neither the socket nor a stripe has taken, except deferred ones. */
uint64_t weft_framer_queued(const struct weft_framer *framer);

bool weft_framer_has_output(const struct weft_framer *framer);

/* Whether we owe or await a TCP ACK. No descriptor announces either, so the caller must poll. */
bool weft_framer_has_tcp_ack_work(const struct weft_framer *framer);

/* Makes the kernel send a TCP ACK for the puts that have come, unless a frame has carried one. */
void weft_framer_send_tcp_ack(struct weft_framer *framer);

/* Reports DELIVERED for puts that TCP has acknowledged. Returns how many; -1 if none is awaited. */
int weft_framer_poll_tcp_acks(struct weft_framer *framer);

/* Call before a sleep: asks for an ACK frame, which wakes us, if we are waiting for a TCP ACK. */
void weft_framer_request_ack(struct weft_framer *framer);

/*
 * Each moves a bounded amount, and returns 0 or an errno value: EPROTO for a frame that breaks the
 * protocol, and ECONNRESET at the stream's end. Receiving reports events, and sets `*moved` if
 * anything came.
 */
int weft_framer_send(struct weft_framer *framer);
int weft_framer_receive(struct weft_framer *framer, bool *moved);

/* The size of the striped put that is next to be reported, or 0 if there is none. */
uint32_t weft_framer_awaited_bytes(const struct weft_framer *framer);

/* Call once that striped put's bytes have landed. Reports it and the puts that waited for it. */
void weft_framer_report_awaited(struct weft_framer *framer);

#endif
