#include "comm/comm.h"

#include "comm/buffers.h"
#include "comm/premul.h"
#include "comm/watch.h"
#include "exec/clique.h"

#include <stdlib.h>

/* A handle is a serial number above a place in the table, so no two are ever alike. */
#define PLACE_BITS 16
#define MAX_COMMS ((size_t)1 << PLACE_BITS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_comm *table[MAX_COMMS];
static uintptr_t last_serial;

static bool enter_in_table(struct weft_comm *comm)
{
    size_t place = 0;

    pthread_mutex_lock(&lock);
    while (place < MAX_COMMS && table[place])
        place++;
    if (place < MAX_COMMS) {
        comm->handle = ++last_serial << PLACE_BITS | place;
        table[place] = comm;
    }
    pthread_mutex_unlock(&lock);
    return place < MAX_COMMS;
}

weft_status weft_comm_create(const struct weft_id *id, int rank, int nranks,
                             const struct weft_comm_options *options, struct weft_comm **created)
{
    struct weft_device *device = NULL;

    WEFT_TRY(weft_device_choose(rank, options->device, &device));
    struct weft_comm *comm = malloc(sizeof *comm);
    if (!comm)
        return weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory");
    *comm = (struct weft_comm){
        .references = 2,
        .rank = rank,
        .nranks = nranks,
        .id = *id,
        .options = *options,
        .device = device,
        .premuls_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (!enter_in_table(comm)) {
        free(comm);
        return weft_fail(WEFT_ERR_USAGE, rank, "this process has %zu communicators: destroy some",
                         MAX_COMMS);
    }
    *created = comm;
    return WEFT_OK;
}

weft_status weft_comm_find(weft_handle handle, struct weft_comm **comm)
{
    pthread_mutex_lock(&lock);
    *comm = table[handle % MAX_COMMS];
    if (*comm && (*comm)->handle == handle)
        atomic_fetch_add(&(*comm)->references, 1);
    else
        *comm = NULL;
    pthread_mutex_unlock(&lock);
    if (!*comm)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK, "the communicator is %s",
                         handle ? "destroyed, or was not made by this library" : "NULL");
    return WEFT_OK;
}

void weft_comm_release(struct weft_comm *comm)
{
    if (atomic_fetch_sub(&comm->references, 1) != 1)
        return;
    weft_watch_stop(comm);
    weft_buffers_stop(comm);
    weft_watch_free(comm);
    if (comm->gpu) {
        weft_clique_leave(comm->gpu);
        weft_gpu_release(comm->gpu);
    }
    weft_host_destroy(comm->host);
    weft_premul_free_all(comm);
    free(comm);
}

void weft_comm_close(struct weft_comm *comm)
{
    pthread_mutex_lock(&lock);
    bool open = table[comm->handle % MAX_COMMS] == comm;
    if (open)
        table[comm->handle % MAX_COMMS] = NULL;
    pthread_mutex_unlock(&lock);
    /* The caller's own reference keeps this from being the last. */
    if (open)
        atomic_fetch_sub(&comm->references, 1);
}

static void stop_executor(struct weft_comm *comm)
{
    if (comm->gpu) {
        weft_gpu_abort(comm->gpu);
        weft_clique_leave(comm->gpu);
    } else {
        weft_host_abort(comm->host);
    }
}

/* This and weft_comm_abort() each set their flag and then read the other's, so one of them acts. */
void weft_comm_set_ready(struct weft_comm *comm)
{
    atomic_store(&comm->ready, true);
    if (atomic_load(&comm->aborted))
        stop_executor(comm);
}

weft_status weft_comm_abort(weft_handle handle)
{
    struct weft_comm *comm = NULL;

    WEFT_TRY(weft_comm_find(handle, &comm));
    atomic_store(&comm->aborted, 1);
    if (atomic_load(&comm->ready))
        stop_executor(comm);
    weft_comm_close(comm);
    weft_comm_release(comm);
    return WEFT_OK;
}

weft_status weft_comm_spoil(struct weft_comm *comm, weft_status status)
{
    weft_status none = WEFT_OK;

    atomic_compare_exchange_strong(&comm->error, &none, status);
    return status;
}

const struct weft_wiring *weft_comm_wiring(const struct weft_comm *comm)
{
    return comm->gpu ? comm->gpu->wiring : comm->host->wiring;
}

static weft_status first_error(const struct weft_comm *comm)
{
    weft_status error = atomic_load(&comm->error);

    return error != WEFT_OK || !atomic_load(&comm->ready)
               ? error
               : weft_wiring_fault(weft_comm_wiring(comm));
}

weft_status weft_comm_check_usable(const struct weft_comm *comm)
{
    weft_status error = first_error(comm);

    if (atomic_load(&comm->aborted))
        return weft_fail(WEFT_ERR_USAGE, comm->rank, "the communicator has been aborted");
    if (error != WEFT_OK && weft_watch_explain(comm))
        return error;
    if (error != WEFT_OK)
        return weft_fail(error, comm->rank, "the communicator failed earlier: abort or destroy it");
    if (!atomic_load(&comm->ready))
        return weft_fail(WEFT_ERR_USAGE, comm->rank,
                         "the communicator's init has not finished: end its group first");
    if (atomic_load(&comm->finalized))
        return weft_fail(WEFT_ERR_USAGE, comm->rank, "the communicator has been finalized");
    return WEFT_OK;
}

weft_status weft_comm_drain(struct weft_comm *comm, bool for_good)
{
    atomic_store(&comm->finalized, true);
    weft_status status = first_error(comm);

    if (status == WEFT_OK && atomic_load(&comm->ready) && comm->gpu)
        status = weft_gpu_drain(comm->gpu);
    if (!for_good || first_error(comm) == WEFT_OK)
        return status;
    /* What was launched may wait for ever. Only now may its stream go on, with no result. */
    if (atomic_load(&comm->ready))
        stop_executor(comm);
    return WEFT_OK;
}

weft_status weft_comm_query(weft_handle handle, struct weft_comm_info *info)
{
    struct weft_comm *comm = NULL;

    WEFT_TRY(weft_comm_find(handle, &comm));
    *info = (struct weft_comm_info){comm->rank, comm->nranks,
                                    comm->device ? comm->device->ordinal : -1, first_error(comm)};
    weft_comm_release(comm);
    return WEFT_OK;
}
