/* Checks a call's arguments, and says which buffers each kind of collective uses on a rank. */
#ifndef WEFT_COMM_GROUP_CALL_CHECK_H
#define WEFT_COMM_GROUP_CALL_CHECK_H

#include "weft/call.h"

struct weft_device;

/* The bytes of a call's buffers on one rank: 0 for one that the rank does not use. */
struct weft_extents {
    size_t input, output;
};

struct weft_extents weft_call_extents(const struct weft_call *call, int rank, int nranks);

/* Whether both buffers are used, and the smaller is the rank's own block of the larger. */
static inline bool weft_call_is_in_place(const struct weft_call *call, struct weft_extents bytes,
                                         int rank)
{
    uintptr_t input = (uintptr_t)call->input, output = (uintptr_t)call->output;

    input += bytes.input > bytes.output ? bytes.output * (size_t)rank : 0;
    output += bytes.output > bytes.input ? bytes.input * (size_t)rank : 0;
    return bytes.input && bytes.output && input == output;
}

/* Checks the root or peer, the count and both buffers. `device` is NULL on host memory. */
weft_status weft_call_check(const struct weft_call *call, int rank, int nranks,
                            const struct weft_device *device);

/* Refuses a call whose output overlaps its PreMulSum scalar, or its input other than in place. */
weft_status weft_call_check_overlap(const struct weft_call *call, int rank, int nranks);

/* Refuses a buffer that is NULL or that `device` cannot reach. `role` is a word such as "send". */
weft_status weft_call_check_buffer(const char *function, const char *role, const void *buffer,
                                   int rank, const struct weft_device *device);

/* Fails, in the name of the API `function`, if the range starts at NULL or wraps around. */
weft_status weft_call_check_range(const char *function, int rank, const void *at, size_t bytes);

#endif
