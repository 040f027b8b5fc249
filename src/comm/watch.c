#include "comm/watch.h"

#include "control/service.h"

#include <stdlib.h>

weft_status weft_watch_start(struct weft_setup *setup)
{
    struct weft_comm *comm = setup->comm;
    struct weft_control_self self = {setup->instance, comm->rank, comm->nranks,
                                     setup->wiring->topology.hosts == 1};
    struct weft_control_card own, *cards = NULL;

    WEFT_TRY(weft_control_open(&self, &own, &comm->control));
    weft_status status = weft_setup_swap(setup, &own, sizeof own, &cards);
    if (status == WEFT_OK)
        weft_control_meet(comm->control, cards, NULL);
    else
        free(cards);
    return status;
}

void weft_watch_pause(struct weft_comm *comm, bool runs)
{
    (void)comm, (void)runs;
}

void weft_watch_stop(struct weft_comm *comm)
{
    if (comm->control)
        weft_control_stop(comm->control);
}

void weft_watch_free(struct weft_comm *comm)
{
    weft_control_free(comm->control);
}

bool weft_watch_explain(const struct weft_comm *comm)
{
    (void)comm;
    return false;
}
