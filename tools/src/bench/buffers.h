/* One rank's send and receive buffers: where a call's data lies, filling it and checking it. */
#ifndef WEFT_BENCH_BUFFERS_H
#define WEFT_BENCH_BUFFERS_H

#include "collective.h"

enum weft_placement { WEFT_OUT_OF_PLACE, WEFT_IN_PLACE, WEFT_PLACEMENTS };

struct weft_buffers {
    const struct weft_team *team;
    const struct weft_device *device;
    const struct weft_library *owner;
    enum weft_registration registration;
    struct weft_allocation allocations[2]; /* of send and recv */
    size_t capacity;
    size_t shift; /* in elements */
    char *send;
    char *recv;
    char *pattern;         /* staging for one period of data */
    char *readback;        /* staging for a chunk of output */
    struct weft_data data; /* of the latest fill; all ranks fill in step, so their seeds agree */
};

struct weft_operands {
    char *send;
    char *recv;
};

/* Calls start `shift` elements into the buffers. Unregistered buffers suit any library. */
void weft_buffers_open(struct weft_buffers *buffers, const struct weft_library *owner,
                       enum weft_registration registration, size_t capacity, size_t shift);
void weft_buffers_close(const struct weft_buffers *buffers);

/* The pointers for the call numbered `index` in a run of calls. */
struct weft_operands weft_buffers_place(const struct weft_buffers *buffers,
                                        const struct weft_call *call, enum weft_placement placement,
                                        size_t index);

/* Puts new random data wherever a run of `calls` calls reads. */
void weft_buffers_fill_for_timing(struct weft_buffers *buffers, const struct weft_call *call,
                                  enum weft_placement placement, size_t calls);

/* Poisons the output of the first `calls` calls, which must fit, and gives each its own input. */
void weft_buffers_fill_for_check(struct weft_buffers *buffers, const struct weft_call *call,
                                 enum weft_placement placement, size_t calls);

/* Counts the wrong elements in this rank's output, once those calls have finished. */
size_t weft_buffers_count_wrong(const struct weft_buffers *buffers, const struct weft_call *call,
                                enum weft_placement placement, size_t calls);

#endif
