/* Registered buffers, windows, and the one-sided calls. */
#ifndef WEFT_BUFFERS_H
#define WEFT_BUFFERS_H

#include "weft/weft.h"

/* Involves no call by other ranks. Writes the registration at once, even in a group. */
weft_status weft_buffer_register(weft_handle handle, const void *at, size_t bytes,
                                 weft_handle *registration);

/* Waits for nothing. Accepts 0. */
weft_status weft_buffer_deregister(weft_handle handle, weft_handle registration);

#endif
