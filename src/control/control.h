/*
 * Small messages between the ranks of a communicator, for as long as it lives. They share nothing
 * with the data path, so they still pass when calls are stuck or other ranks are dead.
 *
 * Messages from one rank on one topic arrive in order. Any thread may call these. Each wait ends
 * with WEFT_ERR_REMOTE, naming the rank, if one that it needs has gone, and with WEFT_ERR_USAGE
 * soon after `*cancel` becomes non-zero. WEFT_STALL_REPORT and WEFT_TIMEOUT apply. Exchanges on
 * one topic must be made in one order by all.
 *
 * Ranks that have met an error will not come. So a wait also ends when the communicator fails, and
 * the loss of a rank here fails the communicator. Neither holds for a shrink, which is the remedy.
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

struct weft_control;

/* Puts each rank's `bytes` bytes in `all`, in rank order. With 0 bytes it is a barrier. */
weft_status weft_control_allgather(struct weft_control *control, weft_topic topic, const void *mine,
                                   void *all, size_t bytes, const atomic_uint *cancel);

/* Copies the record of members[0] to the others, once all have called. No other rank need live. */
weft_status weft_control_broadcast(struct weft_control *control, weft_topic topic,
                                   const int *members, int count, void *record, size_t bytes,
                                   const atomic_uint *cancel);

/*
 * For members that go on from an exchange to wait for each other elsewhere. Fails, naming it, once
 * it is known that one of the next few has gone. Waits for no answer.
 */
weft_status weft_control_check(struct weft_control *control, const int *members, int count);

/* The same, but gives each a moment to answer. */
weft_status weft_control_call_roll(struct weft_control *control, const int *members, int count);

#endif
