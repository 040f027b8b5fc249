/*
 * A non-blocking TCP connection that carries frames. A frame is a 32-bit kind, a 32-bit length, and
 * a body of that many bytes. Nothing here logs: a failure sets errno.
 */
#ifndef WEFT_IO_FRAMED_CONN_H
#define WEFT_IO_FRAMED_CONN_H

#include "io/event_loop.h"

#define WEFT_WIRE_HEADER_BYTES 8

static inline void weft_wire_put_header(unsigned char *header, uint32_t kind, size_t body_bytes)
{
    weft_put32(header, kind);
    weft_put32(header + 4, (uint32_t)body_bytes);
}

/* The bytes of the whole frame that starts with `header`. */
static inline size_t weft_wire_size(const unsigned char *header)
{
    return WEFT_WIRE_HEADER_BYTES + (size_t)weft_get32(header + 4);
}

struct weft_frame {
    TAILQ_ENTRY(weft_frame) link; /* for a receiver that queues frames, as is `from` */
    int from;
    uint32_t kind;
    size_t bytes;
    unsigned char body[];
};

/* Starts as zeros, but for `fd` and perhaps `handler`. */
struct weft_conn {
    struct weft_loop_handler handler; /* called when `fd` is readable, or has room for `out` */
    struct weft_loop *loop;           /* NULL until weft_conn_watch() */
    int fd;                           /* while it is -1, output is only queued */
    bool awaits_room;                 /* the loop watches `fd` for EPOLLOUT */
    unsigned char header[WEFT_WIRE_HEADER_BYTES];
    struct weft_frame *frame; /* being read; NULL until `header` is whole */
    size_t received;          /* bytes of `header`, or of the frame's body */
    unsigned char *out;
    size_t sent, queued; /* bytes of `out`; both return to 0 once all is sent */
};

/* A frame with room for its body, to be freed with free(). NULL if memory has run out. */
struct weft_frame *weft_frame_make(uint32_t kind, size_t bytes);

/* Has `loop` call the connection's handler. Every later call here needs the loop's lock. */
bool weft_conn_watch(struct weft_conn *conn, struct weft_loop *loop);

/*
 * Returns the next frame, which the caller frees, and reads nothing beyond it. Otherwise NULL, and
 * errno is EAGAIN if the frame is not whole yet, or EPROTO if its body exceeds `limit` bytes.
 */
struct weft_frame *weft_conn_read(struct weft_conn *conn, size_t limit);

/* Appends `bytes` bytes to the output, for the caller to fill. NULL if memory has run out. */
unsigned char *weft_conn_reserve(struct weft_conn *conn, size_t bytes);

/* Appends a frame whose body is `head`, then `rest`. False if memory has run out. */
bool weft_conn_queue(struct weft_conn *conn, uint32_t kind, const void *head, size_t head_bytes,
                     const void *rest, size_t rest_bytes);

/* Sends what the socket has room for. If the connection is broken, drops the output and fails. */
bool weft_conn_flush(struct weft_conn *conn);

/* Closes the socket, if any, and frees the buffers. With `reset`, unsent data is discarded. */
void weft_conn_close(struct weft_conn *conn, bool reset);

#endif
