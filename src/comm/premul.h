/* A communicator's PreMulSum ops. Any thread may use them. */
#ifndef WEFT_COMM_PREMUL_H
#define WEFT_COMM_PREMUL_H

#include "weft/call.h"

#include <pthread.h>

struct weft_premuls {
    pthread_mutex_t lock;
    struct weft_premul *first;
};

/* Makes an op. If `deferred`, each call reads the scalar from its address when it runs. */
weft_status weft_premuls_add(struct weft_premuls *premuls, int rank, weft_datatype datatype,
                             const void *scalar, bool deferred, int *number);
weft_status weft_premuls_remove(struct weft_premuls *premuls, int rank, int number);

/* Copies the op's scalar into the call, so that the op may be destroyed before the call runs. */
weft_status weft_premuls_resolve(struct weft_premuls *premuls, int rank, struct weft_call *call);

void weft_premuls_free(struct weft_premuls *premuls);

#endif
