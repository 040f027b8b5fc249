/* Converts events for plugins of versions 1 to 3. */
#ifndef WEFT_PROFILER_OLD_EVENTS_H
#define WEFT_PROFILER_OLD_EVENTS_H

#include "profiler/abi.h"
#include "weft/call.h"

/* `call` is that of a collective's or a P2P op's event. The caller adds the communicator. */
struct weft_old_event weft_old_event_of(const struct weft_event *event,
                                        const struct weft_call *call, int version);

#endif
