#include "comm/comm.h"

#include "base/clock.h"
#include "base/config.h"
#include "base/fork.h"
#include "base/identity.h"
#include "io/tls_context.h"
#include "monitor/monitor.h"
#include "profiler/profiler.h"
#include "rma/windows.h"

#include <dirent.h>
#include <stdlib.h>
#include <strings.h>

/* A handle's low bits index `table`. The rest is a serial number, so no handle is ever reused. */
#define INDEX_BITS 16
#define MAX_COMMS ((size_t)1 << INDEX_BITS)

/* In comm->aborted, an abort sets ABORTED for good, and an interrupt adds INTERRUPTED briefly. */
#define ABORTED 1U
#define INTERRUPTED 2U

#define NAP_NS 200000

/* A background async job may write to the program's variables, so abort waits this long for it. */
#define ABORT_WAIT_NS (200 * WEFT_NS_PER_MS)

static struct weft_comm *table[MAX_COMMS];
static uintptr_t last_serial, last_inherited_serial;

/* A fork's child shares these communicators' inboxes but not their threads, so may not use them. */
WEFT_FORK_SAFE_MUTEX(lock, WEFT_FORK_LEVEL_HANDLES, last_inherited_serial = last_serial)

bool weft_comm_is_inherited(weft_handle handle)
{
    const struct weft_comm *comm =
        handle >> INDEX_BITS <= last_inherited_serial ? table[handle % MAX_COMMS] : NULL;

    return comm && comm->handle == handle;
}

static bool enter_in_table(struct weft_comm *comm)
{
    size_t index = 0;

    pthread_mutex_lock(&lock);
    while (index < MAX_COMMS && table[index])
        index++;
    if (index < MAX_COMMS) {
        comm->handle = ++last_serial << INDEX_BITS | index;
        table[index] = comm;
    }
    pthread_mutex_unlock(&lock);
    return index < MAX_COMMS;
}

/* The GPU's NVML index. NVML counts in bus order, and ignores CUDA_VISIBLE_DEVICES. */
static int nvml_index(const struct weft_device *device)
{
    DIR *gpus = opendir("/proc/driver/nvidia/gpus");
    int index = 0;

    if (!gpus)
        return device->ordinal;
    for (const struct dirent *entry; (entry = readdir(gpus));)
        index += entry->d_name[0] != '.' && strcasecmp(entry->d_name, device->bus) < 0;
    closedir(gpus);
    return index;
}

weft_status weft_comm_create(const struct weft_id *id, int rank, int nranks,
                             const struct weft_comm_options *options, struct weft_device *device,
                             struct weft_comm **created)
{
    int64_t blocking = weft_config_number(WEFT_SETTING_COMM_BLOCKING);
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
        .first_log_subject = {.rank = (int16_t)rank,
                              .gpu_plus_one = device ? (uint16_t)(nvml_index(device) + 1) : 0},
        .premuls.lock = PTHREAD_MUTEX_INITIALIZER,
    };
    weft_name_copy(comm->first_log_subject.name, WEFT_COMM_NAME_BYTES, options->name,
                   sizeof options->name);
    weft_comm_set_log_subject(comm);
    if (blocking >= 0)
        comm->options.nonblocking = !blocking;
    if (!enter_in_table(comm)) {
        free(comm);
        return weft_fail(WEFT_ERR_USAGE, rank, "this process has %zu communicators: destroy some",
                         MAX_COMMS);
    }
    weft_tls_pin_key();
    *created = comm;
    return WEFT_OK;
}

weft_status weft_comm_init_started(struct weft_comm *comm, weft_status status, weft_handle *handle)
{
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS) {
        *handle = 0;
        weft_comm_close(comm);
    }
    weft_comm_release(comm);
    return status;
}

weft_status weft_comm_find(weft_handle handle, struct weft_comm **comm)
{
    if (weft_comm_is_inherited(handle))
        return weft_fail(WEFT_ERR_USAGE, WEFT_NO_RANK,
                         "the communicator belongs to the process that forked this one: make a new "
                         "one here");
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
    weft_comm_set_log_subject(*comm);
    return WEFT_OK;
}

/* Tells peers that the rank has gone, and ends its waits for them. May be called again. */
static void stop_control(struct weft_comm *comm)
{
    if (comm->monitor)
        weft_monitor_leave(comm->monitor);
    if (comm->control)
        weft_control_stop(comm->control);
}

/* The last reference frees the rank. Its parts may be NULL, if its init failed. */
void weft_comm_release(struct weft_comm *comm)
{
    if (atomic_fetch_sub(&comm->references, 1) != 1)
        return;
    /* Waits for any thread that is still in weft_comm_release_busy(). */
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    stop_control(comm);
    weft_profiler_end(comm->profiler, atomic_load(&comm->aborted) || atomic_load(&comm->stopped));
    if (comm->registry)
        weft_registry_remove_all(comm->registry);
    if (comm->windows)
        weft_windows_close(comm->windows);
    weft_control_free(comm->control);
    weft_monitor_free(comm->monitor);
    if (comm->executor)
        comm->executor->destroy(comm);
    weft_premuls_free(&comm->premuls);
    weft_retire_id(&comm->grow_id);
    weft_retire_id(&comm->failed_child);
    weft_tls_unpin_key();
    free(comm);
}

void weft_comm_release_busy(struct weft_comm *comm)
{
    pthread_mutex_lock(&lock);
    int references = atomic_load(&comm->references);

    while (references > 1 &&
           !atomic_compare_exchange_weak(&comm->references, &references, references - 1))
        continue;
    atomic_fetch_sub(&comm->busy, 1);
    pthread_mutex_unlock(&lock);
    if (references == 1)
        weft_comm_release(comm);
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

static void leave_peers(struct weft_comm *comm)
{
    comm->executor->abort(comm);
    stop_control(comm);
}

/* This and weft_comm_abort_calls() each set a flag, then read the other's: at least one aborts. */
void weft_comm_set_ready(struct weft_comm *comm)
{
    atomic_store(&comm->ready, true);
    if (atomic_load(&comm->aborted) & ABORTED)
        leave_peers(comm);
}

/* Aborts the child of an aborted or interrupted parent. Call with `lock` held. */
static void cancel_child(const struct weft_comm *parent)
{
    if (parent->child && atomic_load(&parent->aborted))
        atomic_fetch_or(&parent->child->aborted, ABORTED);
}

void weft_comm_set_child(struct weft_comm *parent, struct weft_comm *child)
{
    pthread_mutex_lock(&lock);
    parent->child = child;
    cancel_child(parent);
    pthread_mutex_unlock(&lock);
}

void weft_comm_nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
}

void weft_comm_interrupt(struct weft_comm *comm)
{
    if (!atomic_load(&comm->busy))
        return;
    pthread_mutex_lock(&lock);
    atomic_fetch_add(&comm->aborted, INTERRUPTED);
    cancel_child(comm);
    pthread_mutex_unlock(&lock);
    while (atomic_load(&comm->busy))
        weft_comm_nap();
    atomic_fetch_sub(&comm->aborted, INTERRUPTED);
}

void weft_comm_abort_calls(struct weft_comm *comm)
{
    pthread_mutex_lock(&lock);
    atomic_fetch_or(&comm->aborted, ABORTED);
    cancel_child(comm);
    pthread_mutex_unlock(&lock);
    if (atomic_load(&comm->ready))
        leave_peers(comm);
}

weft_status weft_comm_abort(weft_handle handle)
{
    if (weft_comm_is_inherited(handle))
        return WEFT_OK;
    WEFT_FIND_COMM(comm, handle);
    weft_comm_abort_calls(comm);
    weft_comm_close(comm);
    int64_t deadline = weft_now_ns() + ABORT_WAIT_NS;
    while (weft_comm_is_in_progress(comm) && weft_now_ns() < deadline)
        weft_comm_nap();
    return WEFT_OK;
}

void weft_comm_restore_last_error(const struct weft_comm *comm, weft_status status)
{
    if (status != WEFT_OK && atomic_load(&comm->ready) &&
        status == weft_connections_fault(comm->connections) && comm->monitor)
        weft_monitor_explain(comm->monitor);
}

weft_status weft_comm_set_async_error(struct weft_comm *comm, weft_status status)
{
    weft_status none = WEFT_OK;

    weft_comm_restore_last_error(comm, status);
    atomic_compare_exchange_strong(&comm->error, &none, status);
    return status;
}

weft_status weft_comm_error(const struct weft_comm *comm)
{
    weft_status error = atomic_load(&comm->error);

    return error != WEFT_OK || !atomic_load(&comm->ready)
               ? error
               : weft_connections_fault(comm->connections);
}

weft_status weft_comm_check_made(const struct weft_comm *comm)
{
    if (atomic_load(&comm->aborted) & ABORTED)
        return weft_fail(WEFT_ERR_USAGE, comm->rank, "the communicator has been aborted");
    if (!atomic_load(&comm->ready) && atomic_load(&comm->error) != WEFT_OK)
        return weft_fail(atomic_load(&comm->error), comm->rank,
                         "the communicator's init failed: abort or destroy it");
    if (!atomic_load(&comm->ready))
        return weft_fail(WEFT_ERR_USAGE, comm->rank,
                         "the communicator's init has not finished: end its group first");
    if (atomic_load(&comm->finalized))
        return weft_fail(WEFT_ERR_USAGE, comm->rank, "the communicator has been finalized");
    return WEFT_OK;
}

weft_status weft_comm_check_healthy(const struct weft_comm *comm)
{
    WEFT_TRY(weft_comm_check_made(comm));
    weft_status error = weft_comm_error(comm);
    if (error == WEFT_OK || atomic_load(&comm->stopped))
        return WEFT_OK;
    if (comm->monitor && weft_monitor_explain(comm->monitor))
        return error;
    return weft_fail(error, comm->rank, "the communicator failed earlier: abort or destroy it");
}

weft_status weft_comm_check_unrevoked(const struct weft_comm *comm)
{
    WEFT_TRY(weft_comm_check_healthy(comm));
    if (atomic_load(&comm->stopped))
        return weft_fail(WEFT_ERR_USAGE, comm->rank,
                         "the communicator has been revoked, or shrunk after a failure: it can "
                         "only be split, shrunk, grown or destroyed");
    return WEFT_OK;
}

weft_status weft_comm_check_usable(const struct weft_comm *comm)
{
    WEFT_TRY(weft_comm_check_unrevoked(comm));
    if (atomic_load(&comm->suspended))
        return weft_fail(WEFT_ERR_USAGE, comm->rank,
                         "the communicator is suspended: call ncclCommResume on all ranks first");
    return WEFT_OK;
}

weft_status weft_comm_drain(struct weft_comm *comm)
{
    atomic_store(&comm->finalized, true);
    if (atomic_load(&comm->stopped))
        return WEFT_OK;
    WEFT_TRY(weft_comm_error(comm));
    if (!atomic_load(&comm->ready))
        return WEFT_OK;
    weft_status status = comm->executor->drain(comm);
    if (status == WEFT_OK) {
        if (comm->monitor)
            weft_monitor_final_check(comm->monitor, &comm->aborted);
        status = weft_comm_error(comm);
    }
    weft_comm_restore_last_error(comm, status);
    return status;
}

weft_status weft_comm_end(struct weft_comm *comm)
{
    weft_comm_interrupt(comm);
    bool had_failed = weft_comm_error(comm) != WEFT_OK;
    weft_status status = weft_comm_drain(comm);

    /* A failed rank's kernels block their streams until it is aborted, so abort it now. */
    if (weft_comm_error(comm) != WEFT_OK) {
        weft_comm_abort_calls(comm);
        status = !had_failed && status == WEFT_ERR_USAGE ? status : WEFT_OK;
    }
    weft_comm_close(comm);
    return status;
}

weft_status weft_premul_create(weft_handle handle, weft_datatype datatype, const void *scalar,
                               bool deferred, int *premul)
{
    WEFT_FIND_COMM(comm, handle);
    return weft_premuls_add(&comm->premuls, comm->rank, datatype, scalar, deferred, premul);
}

weft_status weft_premul_destroy(weft_handle handle, int premul)
{
    WEFT_FIND_COMM(comm, handle);
    return weft_premuls_remove(&comm->premuls, comm->rank, premul);
}
