/* One rank of a communicator, and the table that turns handles into them. */
#ifndef WEFT_COMM_COMM_H
#define WEFT_COMM_COMM_H

#include "exec/gpu.h"
#include "exec/host.h"
#include "weft/weft.h"

#include <pthread.h>

struct weft_control;
struct weft_monitor;
struct weft_premul;
struct weft_registry;
struct weft_windows;

struct weft_comm {
    atomic_int references; /* its handle, and each call in progress */
    weft_handle handle;
    int rank, nranks;
    struct weft_id id;
    struct weft_comm_options options;
    struct weft_device *device; /* NULL on host memory */
    /* Init sets one of these, and then `ready`. */
    struct weft_gpu *gpu;
    struct weft_host *host;
    struct weft_control *control;
    struct weft_monitor *monitor;
    struct weft_registry *registry;
    struct weft_windows *windows;
    atomic_bool ready, finalized;
    atomic_uint aborted;
    _Atomic weft_status error; /* the first that left it unusable */
    pthread_mutex_t premuls_lock;
    struct weft_premul *premuls;
};

/* Makes a rank that has yet to connect, with a handle, and a reference for the caller. */
weft_status weft_comm_create(const struct weft_id *id, int rank, int nranks,
                             const struct weft_comm_options *options, struct weft_comm **created);

/* A new reference, or an error if the handle is not a live communicator's. */
weft_status weft_comm_find(weft_handle handle, struct weft_comm **comm);
void weft_comm_release(struct weft_comm *comm);

/* Takes the handle away. Harmless if that has been done. */
void weft_comm_close(struct weft_comm *comm);

/* Marks the end of a successful init. */
void weft_comm_set_ready(struct weft_comm *comm);

/* Keeps `status`, if it is the first error, for all later calls. Returns it. */
weft_status weft_comm_spoil(struct weft_comm *comm, weft_status status);

/* Says why the rank cannot take calls, if it cannot. */
weft_status weft_comm_check_usable(const struct weft_comm *comm);

/* Waits for the calls made so far, and refuses later ones. `for_good` ends those of a failed rank.
 */
weft_status weft_comm_drain(struct weft_comm *comm, bool for_good);

/* Once ready. */
const struct weft_wiring *weft_comm_wiring(const struct weft_comm *comm);

#endif
