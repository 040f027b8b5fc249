/* Runs, on background threads, frees and other calls that could block on GPU work. */
#ifndef WEFT_EXEC_GPU_BACKGROUND_CALL_H
#define WEFT_EXEC_GPU_BACKGROUND_CALL_H

#include <stdbool.h>

/* Calls `attempt` on a new thread until it returns true, or the process starts to exit. */
void weft_background_call_start(bool (*attempt)(void *), void *argument);

/* Starts an attempt that may be repeated for hours, and so runs only ten times a second. */
void weft_background_call_start_slow(bool (*attempt)(void *), void *argument);

/* Waits until none of those threads is inside an attempt, but for half a second at most. */
void weft_background_call_settle(void);

#endif
