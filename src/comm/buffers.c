#include "comm/buffers.h"

weft_status weft_buffers_start(struct weft_setup *setup)
{
    (void)setup;
    return WEFT_OK;
}

void weft_buffers_stop(struct weft_comm *comm)
{
    (void)comm;
}
