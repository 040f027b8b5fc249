/* Frees GPU resources in the background, since that can block on other work. */
#ifndef WEFT_EXEC_REAPER_H
#define WEFT_EXEC_REAPER_H

#include <stdbool.h>

/* Calls `try_free` on a new thread until it returns true, or the process starts to exit. */
void weft_reaper_start(bool (*try_free)(void *), void *argument);

/* Waits until all such threads are done, but only for as long as freeing takes when unblocked. */
void weft_reaper_settle(void);

#endif
