/*
 * The engine's interface. Every function checks its arguments, and logs the errors it returns.
 * Inside a group, init, finalize, destroy and communication calls take effect at its end. On a
 * non-blocking communicator, init and finalize give WEFT_IN_PROGRESS, and weft_comm_query() tells
 * when they are over.
 */
#ifndef WEFT_WEFT_H
#define WEFT_WEFT_H

#include "weft/call.h"
#include "weft/log.h"

/* Names a communicator, registration or window. Never 0. A stale handle is safely refused. */
typedef uintptr_t __attribute__((may_alias)) weft_handle;

struct weft_comm_options {
    int device;                          /* a CUDA ordinal, or WEFT_CURRENT_DEVICE */
    int min_blocks, max_blocks;          /* 0 when unset */
    int rma_contexts, rma_signals;       /* 0 when unset */
    int traffic_class;                   /* 0 when unset */
    char network[32];                    /* as NCCL_NET names one, or "" */
    char name[WEFT_COMM_NAME_BYTES + 1]; /* commName, or "" */
    bool nonblocking;
    bool orders_own_graphs; /* the program runs no graph beside another, or beside other calls */
    bool init_waits;        /* init blocks even if the communicator is non-blocking */
};

struct weft_comm_info {
    int rank, nranks;
    int device;           /* -1 on host memory */
    weft_status error;    /* or WEFT_IN_PROGRESS */
    uint64_t fingerprint; /* the same on all its ranks; 0 until its init has succeeded */
};

weft_status weft_make_id(struct weft_id *id);

/* Sets `*handle` at once, even in a group. It is 0 if the call fails. */
weft_status weft_comm_init(const struct weft_id *id, int rank, int nranks,
                           const struct weft_comm_options *options, weft_handle *handle);

/* Frees what this process keeps for an ID that it made and that will not be used. */
void weft_retire_id(const struct weft_id *id);

/* Makes all ranks of a communicator in this process. Without `devices`, rank r is on GPU r. */
weft_status weft_comm_init_all(int nranks, const int *devices, weft_handle *handles);

weft_status weft_comm_query(weft_handle handle, struct weft_comm_info *info);

/* weft_comm_query() for ncclCommGetAsyncError: also makes any diagnosis the latest error again. */
weft_status weft_comm_poll(weft_handle handle, struct weft_comm_info *info);

/* Waits for the calls made so far to finish, and refuses later ones. */
weft_status weft_comm_finalize(weft_handle handle);
weft_status weft_comm_destroy(weft_handle handle);

/* Ends the communicator's calls where they stand, and waits for no peer and no GPU. */
weft_status weft_comm_abort(weft_handle handle);

/* weft_premul_create() gives numbers below this, from one counter for the whole process. */
#define WEFT_PREMUL_MAX (1 << 30)

/* A `deferred` scalar is read when a call runs; any other is read now. */
weft_status weft_premul_create(weft_handle handle, weft_datatype datatype, const void *scalar,
                               bool deferred, int *premul);
weft_status weft_premul_destroy(weft_handle handle, int premul);

weft_status weft_submit(weft_handle handle, const struct weft_call *call);

void weft_group_start(void);
weft_status weft_group_end(void);

/* Ends the group that a call opened around itself. The call's own error, if any, comes first. */
weft_status weft_group_end_call(weft_status status);

/*
 * Ends a group, but estimates the time of its communication calls and does not run them. The end of
 * a nested group leaves `*microseconds` as it was.
 */
weft_status weft_group_simulate(float *microseconds);

/* An error `status` makes this thread's open group, if any, fail. Returns `status`. */
weft_status weft_group_set_error(weft_status status);

/* Allocates on the current GPU, or on the host if communicators would use host memory. */
weft_status weft_memory_alloc(size_t bytes, void **pointer);
weft_status weft_memory_free(void *pointer);

#endif
