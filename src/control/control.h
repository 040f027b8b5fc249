/*
 * Collectives of small records between the ranks of a communicator, over TCP connections of their
 * own. These share nothing with the data path, so they work when calls are stuck or other ranks are
 * dead.
 *
 * Any thread may call these, but all ranks must make the collectives of one topic in one order. A
 * wait ends with WEFT_ERR_REMOTE, naming the rank, if a rank that it needs has gone, and with
 * WEFT_ERR_USAGE soon after `*cancel` becomes non-zero. WEFT_STALL_REPORT and WEFT_TIMEOUT apply.
 *
 * A rank whose communicator has failed will not make the call. So a wait also ends when the
 * communicator fails, and the loss of a rank here fails the communicator. Neither is so for
 * WEFT_TOPIC_SHRINK, since a shrink is how a program recovers.
 */
#ifndef WEFT_CONTROL_CONTROL_H
#define WEFT_CONTROL_CONTROL_H

#include "weft/types.h"

#include <stdatomic.h>

#define WEFT_CONTROL_RECORD_MAX 1024

typedef enum {
    WEFT_TOPIC_SPLIT,
    WEFT_TOPIC_SHRINK,
    WEFT_TOPIC_GROW,
    WEFT_TOPIC_SUSPEND,
    WEFT_TOPIC_WINDOW,
    WEFT_TOPIC_COUNT
} weft_topic;

/* "split", for example. */
const char *weft_topic_name(weft_topic topic);

struct weft_control;

/* Puts each rank's `bytes` bytes in `all`, in rank order. With 0 bytes it is a barrier. */
weft_status weft_control_allgather(struct weft_control *control, weft_topic topic, const void *mine,
                                   void *all, size_t bytes, const atomic_uint *cancel);

/*
 * Copies the record of members[0] to the other members, once all have called. Ranks that are not
 * members may be dead.
 */
weft_status weft_control_broadcast(struct weft_control *control, weft_topic topic,
                                   const int *members, int count, void *record, size_t bytes,
                                   const atomic_uint *cancel);

/*
 * Fails, naming the rank, once one of the next few members after us is known to have gone. Never
 * waits. Members poll this while they wait for each other by other means, as in a child's init.
 */
weft_status weft_control_check(struct weft_control *control, const int *members, int count);

/* As weft_control_check(), but first gives each of those members a moment to answer. */
weft_status weft_control_ping(struct weft_control *control, const int *members, int count);

#endif
