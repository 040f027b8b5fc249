/* Asks the driver how many of a GPU's SMs a context or a stream may use. */
#ifndef WEFT_DRIVER_SM_COUNT_H
#define WEFT_DRIVER_SM_COUNT_H

#include "driver/cuda.h"

/* The SMs that a context may use. `all` is the GPU's count, which reflects any MPS limit. */
uint32_t weft_sms_of_context(CUcontext context, uint32_t all);

/*
 * The SMs that a stream may use. `all` is the count for the current context, but the stream may
 * belong to a smaller green context that was never made current.
 */
uint32_t weft_sms_of_stream(CUstream stream, uint32_t all);

#endif
