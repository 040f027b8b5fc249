/* The time in a line of the log, by NCCL_DEBUG_TIMESTAMP_FORMAT and NCCL_DEBUG_TIMESTAMP_LEVELS. */
#ifndef WEFT_BASE_TIMESTAMP_H
#define WEFT_BASE_TIMESTAMP_H

#include "base/config.h"

#include <time.h>

#define WEFT_TIMESTAMP_BYTES 128

/*
 * Formats local time as strftime() does, but %1f to %9f give that many digits of the second. Gives
 * "" if the result does not fit. Returns `text`.
 */
char *weft_timestamp_format(const char *format, struct timespec when,
                            char text[WEFT_TIMESTAMP_BYTES]);

/* The timestamp with which the settings start a line of that level, or "". Returns `text`. */
char *weft_timestamp_prefix(enum weft_debug_level level, struct timespec when,
                            char text[WEFT_TIMESTAMP_BYTES]);

#endif
