/*
 * Messages. Every line reads "weft: rank N: text", or "weft: text" for WEFT_NO_RANK, and goes to
 * NCCL_DEBUG_FILE, or else stderr. Errors and warnings go to both, and end with the time, the
 * communicator and the process, in brackets. Any thread may call these.
 */
#ifndef WEFT_LOG_H
#define WEFT_LOG_H

#include "weft/types.h"

#define WEFT_NO_RANK (-1)
#define WEFT_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

#define WEFT_COMM_NAME_BYTES 56
#define WEFT_COMM_TEXT_BYTES (WEFT_COMM_NAME_BYTES + 32)

/* The rank of a communicator that a thread's messages are about. All zeros is none. */
struct weft_log_subject {
    char name[WEFT_COMM_NAME_BYTES]; /* the program's commName, or "" */
    uint32_t hash;                   /* the same on all its ranks; 0 until init has found it */
    int16_t rank;
    uint16_t gpu_plus_one; /* as nvidia-smi counts, plus 1; 0 on host memory */
};

/* Sets the subject of this thread's later messages about `subject->rank`. NULL sets none. */
void weft_log_set_subject(const struct weft_log_subject *subject);
struct weft_log_subject weft_log_get_subject(void);

/* `communicator "name" 1a2b3c4d`, without a name or hash that it lacks. Returns `text`. */
char *weft_log_comm_text(const char *name, uint32_t hash, char text[WEFT_COMM_TEXT_BYTES]);

/* Prints an error at any NCCL_DEBUG level, and keeps it for weft_last_error(). */
void weft_log_error(int rank, const char *format, ...) WEFT_PRINTF(2);

/* Logs an error and evaluates to `status`. Use it where an error starts, and not in callers. */
#define weft_fail(status, rank, ...) (weft_log_error(rank, __VA_ARGS__), (status))

/*
 * Makes `text` the latest error again without printing it, for a call that is about to fail with
 * it.
 */
void weft_log_restore(int rank, const char *text);

/*
 * Prints an error that a background thread found, and makes it the latest, unless that would
 * replace one from weft_log_restore() that the program has yet to read.
 */
void weft_log_diagnosis(int rank, const char *text);

/* While set, this thread's errors are not printed, and only weft_thread_error() returns them. */
void weft_log_withhold(bool withheld);

/* Printed at any NCCL_DEBUG level: for things that the user should fix. */
void weft_log_warning(int rank, const char *format, ...) WEFT_PRINTF(2);

/* Printed from NCCL_DEBUG=INFO up. */
void weft_log_info(int rank, const char *format, ...) WEFT_PRINTF(2);

/* From NCCL_DEBUG=VERSION up, prints NCCL's version line with Weft's name, once in a process. */
void weft_log_version(void);

/* The process's latest error, or "". Valid until this thread asks again. */
const char *weft_last_error(void);

/* The latest error that this thread logged, without the "weft: rank N: " prefix, or "". */
const char *weft_thread_error(void);

/* Returns from the calling function unless the status is WEFT_OK. */
#define WEFT_TRY(expression)                                                                       \
    do {                                                                                           \
        weft_status tried = (expression);                                                          \
        if (tried != WEFT_OK)                                                                      \
            return tried;                                                                          \
    } while (0)

#endif
