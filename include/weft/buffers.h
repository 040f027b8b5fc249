/* Registered buffers, windows, and the one-sided calls. */
#ifndef WEFT_BUFFERS_H
#define WEFT_BUFFERS_H

#include "weft/weft.h"

/*
 * Needs no call by other ranks. Sets `*registration` at once, even in a group; to 0 if
 * NCCL_LOCAL_REGISTER=0.
 */
weft_status weft_buffer_register(weft_handle handle, const void *at, size_t bytes,
                                 weft_handle *registration);

/* Waits for no peer and no GPU. Accepts a `registration` of 0. */
weft_status weft_buffer_deregister(weft_handle handle, weft_handle registration);

/*
 * All ranks must call it. `*window` is 0 until the window is ready, which in a group is at the
 * group's end, and must stay valid until then. It stays 0 if NCCL_WIN_ENABLE=0. On a non-blocking
 * communicator this gives WEFT_IN_PROGRESS.
 */
weft_status weft_window_register(weft_handle handle, void *at, size_t bytes, weft_handle *window);

/* Waits for no peer and no GPU. Accepts a `window` of 0. */
weft_status weft_window_deregister(weft_handle handle, weft_handle window);

/* Gives the address at which this rank registered the window. */
weft_status weft_window_locate(weft_handle handle, weft_handle window, void **at);

typedef enum { WEFT_PUT_SIGNAL, WEFT_SIGNAL, WEFT_WAIT_SIGNAL } weft_one_sided_kind;

const char *weft_one_sided_name(weft_one_sided_kind kind);

/* An ncclPutSignal or ncclSignal, or one descriptor of an ncclWaitSignal. */
struct weft_one_sided {
    weft_one_sided_kind kind;
    int peer, context, signal;
    int waits; /* for a wait: how many signals it takes */
    const void *input;
    weft_handle window;
    size_t at, bytes; /* for a put: its range in the peer's window */
    void *stream;
};

/* A group's one-sided calls run in order, and before its other calls. */
weft_status weft_one_sided_submit(weft_handle handle, const struct weft_one_sided *call);

#endif
