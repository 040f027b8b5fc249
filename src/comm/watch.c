#include "comm/watch.h"

weft_status weft_watch_start(struct weft_setup *setup)
{
    (void)setup;
    return WEFT_OK;
}

void weft_watch_pause(struct weft_comm *comm, bool runs)
{
    (void)comm, (void)runs;
}

void weft_watch_stop(struct weft_comm *comm)
{
    (void)comm;
}

bool weft_watch_explain(const struct weft_comm *comm)
{
    (void)comm;
    return false;
}
