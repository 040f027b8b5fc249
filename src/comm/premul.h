/* A communicator's PreMulSum ops. */
#ifndef WEFT_COMM_PREMUL_H
#define WEFT_COMM_PREMUL_H

#include "comm/comm.h"

/* Copies the scalar into the call, so that the op may be destroyed before the call runs. */
weft_status weft_premul_resolve(struct weft_comm *comm, struct weft_call *call);

void weft_premul_free_all(struct weft_comm *comm);

#endif
