/* A rank's listener, and the callers that have yet to show the ID. It never sends them a byte. */
#ifndef WEFT_TRANSPORT_DOOR_H
#define WEFT_TRANSPORT_DOOR_H

#include "socket/listener.h"
#include "transport/net/net.h"

#include <sys/queue.h>

struct weft_door {
    const struct weft_net_self *self;
    struct weft_listener *listener;
    int epoll;                              /* readable when weft_door_serve() has work */
    TAILQ_HEAD(, weft_door_caller) callers; /* the oldest first */
    int caller_count;
    unsigned starved_checks; /* not 0 while there is no descriptor for the next caller */
};

/* Takes over the socket of a caller that has greeted us as `peer`. */
typedef void weft_door_admit(void *context, int peer, int socket);

/* Keeps `self`. Close the door even if this fails. */
weft_status weft_door_open(struct weft_door *door, const struct weft_net_self *self,
                           struct weft_endpoint *bound);

/* Does a bounded amount of work, and returns whether there was any. */
bool weft_door_serve(struct weft_door *door, weft_door_admit *admit, void *context);

/* Call this WEFT_TCP_CHECKS times in each timeout while `starved_checks` is not 0. */
void weft_door_check(struct weft_door *door);

void weft_door_close(struct weft_door *door);

#endif
