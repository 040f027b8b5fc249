/* A communicator of all ranks, whose arenas are registered with it while it is open. */
#ifndef TEST_REGISTERED_H
#define TEST_REGISTERED_H

#include "call.h"
#include "driver.h"

struct registered {
    struct team team;
    struct arena usual[MAX_RANKS]; /* the arenas to go back to */
    void *handles[MAX_RANKS];
    int sends[MAX_RANKS]; /* if not 0, how many direct sends the rank must report as it closes */
};

void registered_open(struct driver *driver, struct registered *scene);

/* Every driver calls it. Does nothing for a rank that is already deregistered. */
void registered_drop(struct driver *driver, struct registered *scene, int index);

/* Fails unless each rank reports `direct` collectives that staged nothing. -1 accepts any. */
void registered_close(struct driver *driver, struct registered *scene, int direct);

/*
 * The same check, for a communicator of all ranks whose buffers the case has not registered.
 * `sends` is as in struct registered, or NULL.
 */
void team_close_direct(struct driver *driver, struct team *team, int direct, const int *sends);

/* Enough to be zero-copy, and more than a FIFO holds, so that the sender always finds the offer. */
size_t direct_send_size(void);

/* Sends of that size count as direct only within a host, and not if any rank uses stream waits. */
bool send_goes_direct(const struct driver *driver, int from, int to);

/* Closes it, and fails unless the network has read that many bytes of each rank's buffers, and
 * written that many slices to them. */
void registered_close_expecting(struct driver *driver, struct registered *scene, size_t least_read,
                                size_t least_written);

/* Closes a communicator of one rank in each driver. Returns its calls that ran on copy engines. */
size_t team_close_counting_engines(struct driver *driver, struct team *team);

/* Among more than two GPUs, a Reduce or a Broadcast is always staged. */
bool goes_direct(const struct driver *driver, call_kind kind);

/* Whether large calls on such a communicator can be direct. */
bool world_goes_direct(const struct world *world);

#endif
