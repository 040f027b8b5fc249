#ifndef WEFT_COMM_CONNECT_H
#define WEFT_COMM_CONNECT_H

#include "comm/comm.h"

/* Meets the other ranks, links to them and makes the rank ready. If one rank fails, all do. */
weft_status weft_comm_connect(struct weft_comm *comm);

#endif
