/* ncclCommRevoke, which ends a rank's calls but keeps its communicator, to be split or shrunk. */
#ifndef WEFT_COMM_LIFECYCLE_REVOKE_H
#define WEFT_COMM_LIFECYCLE_REVOKE_H

#include "comm/comm.h"

/* Aborts the calls in flight, refuses later ones, and pauses the monitor. Never waits. */
void weft_revoke_calls(struct weft_comm *comm);

/*
 * Waits for the rank's enqueued work. A failed rank's work never ends unless the communicator has
 * been revoked, so this then returns the rank's error instead of waiting.
 */
weft_status weft_revoke_settle(struct weft_comm *comm);

#endif
