/* Checks a call's arguments against the table of collectives. */
#ifndef WEFT_COMM_CALL_H
#define WEFT_COMM_CALL_H

#include "weft/call.h"

struct weft_device;

/* `device` is NULL on host memory. */
weft_status weft_call_check(const struct weft_call *call, int rank, int nranks,
                            const struct weft_device *device);

/* For a buffer that is not empty. `role` is a word such as "send". */
weft_status weft_call_check_buffer(const char *function, const char *role, const void *buffer,
                                   int rank, const struct weft_device *device);

#endif
