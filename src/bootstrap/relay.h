/* The role of a meeting below the root. It belongs to one rank, which joins it like any other. */
#ifndef WEFT_BOOTSTRAP_RELAY_H
#define WEFT_BOOTSTRAP_RELAY_H

#include "bootstrap/meeting.h"

/* Its ID is left for the caller to fill in. NULL if memory has run out. */
struct weft_meeting *weft_relay_make(int owner, int nranks);

/* Takes over the owner's connection to rank `parent`, or with WEFT_NO_RANK, to the root. */
void weft_relay_attach(struct weft_meeting *meeting, int fd, int parent);

/* Acts on what that uplink has to read. */
void weft_relay_hear(struct weft_meeting *meeting);

#endif
