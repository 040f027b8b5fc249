/* One rank's send and receive buffers: where a call's data lies, filling it and checking it. */
#ifndef WEFT_BENCH_BUFFERS_H
#define WEFT_BENCH_BUFFERS_H

#include "collective.h"

enum weft_placement { WEFT_OUT_OF_PLACE, WEFT_IN_PLACE, WEFT_PLACEMENTS };

struct weft_buffers {
    const struct weft_team *team;
    const struct weft_device *device;
    size_t capacity;
    size_t shift; /* of both buffers from their allocations */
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

void weft_buffers_open(struct weft_buffers *buffers, size_t capacity, size_t shift,
                       const struct weft_team *team, const struct weft_device *device);
void weft_buffers_close(const struct weft_buffers *buffers);

/* The pointers for the call numbered `index` in a run of calls. */
struct weft_operands weft_buffers_place(const struct weft_buffers *buffers,
                                        const struct weft_call *call, enum weft_placement placement,
                                        int index);

/* Puts new random data wherever a run of `calls` calls reads. */
void weft_buffers_fill_for_timing(struct weft_buffers *buffers, const struct weft_call *call,
                                  enum weft_placement placement, int calls);

/* Poisons the output of call 0, and gives it new input. */
void weft_buffers_fill_for_check(struct weft_buffers *buffers, const struct weft_call *call,
                                 enum weft_placement placement);

/* Counts the wrong elements in this rank's output, once that call has finished. */
size_t weft_buffers_count_wrong(const struct weft_buffers *buffers, const struct weft_call *call,
                                enum weft_placement placement);

#endif
