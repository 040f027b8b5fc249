/* The role of the meeting at the root: it checks the ranks, seats them, and gathers records. */
#ifndef WEFT_BOOTSTRAP_CHAIR_H
#define WEFT_BOOTSTRAP_CHAIR_H

#include "bootstrap/meeting.h"

/* Its ID is left for the caller to fill in. NULL if memory has run out. */
struct weft_meeting *weft_chair_make(void);

#endif
