/* The entry points for windows and one-sided calls: checks them and adds them to a group. */
#include "base/config.h"
#include "comm/group/call_check.h"
#include "comm/group/group.h"
#include "rma/windows.h"

#include <stdlib.h>

/* An async job of all ranks: registers a window, or if `window` is NULL, only sets up signals. */
struct registration_job {
    struct weft_async_job job;
    void *at;
    size_t bytes;
    weft_handle *window;
};

static const char *const names[] = {
    [WEFT_PUT_SIGNAL] = "PutSignal", [WEFT_SIGNAL] = "Signal", [WEFT_WAIT_SIGNAL] = "WaitSignal"};

const char *weft_one_sided_name(weft_one_sided_kind kind)
{
    return names[kind];
}

static weft_status run_registration(struct weft_comm *comm, struct weft_async_job *job)
{
    const struct registration_job *registration_job = (struct registration_job *)job;
    struct weft_rma_exchange exchange = {comm->control, &comm->aborted};

    /* Windows do not use the inbox, and an allocator may register one during a suspension. */
    WEFT_TRY(weft_comm_check_unrevoked(comm));
    if (!registration_job->window)
        return weft_windows_prepare(comm->windows, exchange);
    return weft_windows_add(comm->windows, exchange, registration_job->at, registration_job->bytes,
                            registration_job->window);
}

static weft_status defer(weft_handle handle, void *at, size_t bytes, weft_handle *window)
{
    struct registration_job *registration_job = malloc(sizeof *registration_job);

    if (!registration_job)
        return weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK, "out of memory");
    *registration_job = (struct registration_job){
        .job = {.run = run_registration}, .at = at, .bytes = bytes, .window = window};
    return weft_group_defer(handle, &registration_job->job);
}

weft_status weft_window_register(weft_handle handle, void *at, size_t bytes, weft_handle *window)
{
    *window = 0;
    if (bytes == 0)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "CommWindowRegister: a window cannot be empty");
    WEFT_TRY(weft_call_check_range("CommWindowRegister", WEFT_NO_RANK, at, bytes));
    WEFT_FIND_COMM(comm, handle);
    WEFT_TRY(
        weft_call_check_buffer("CommWindowRegister", "window's", at, comm->rank, comm->device));
    /* As in NCCL, a window that may not be made gets no handle, and that is no error. */
    return weft_config_number(WEFT_SETTING_WIN_ENABLE) ? defer(handle, at, bytes, window) : WEFT_OK;
}

static weft_status check_has_windows(const struct weft_comm *comm, const char *function)
{
    if (atomic_load(&comm->ready))
        return WEFT_OK;
    return weft_fail(WEFT_ERR_ARGUMENT, comm->rank,
                     "%s: the communicator has no window yet: its init has not finished", function);
}

weft_status weft_window_deregister(weft_handle handle, weft_handle window)
{
    WEFT_FIND_COMM(comm, handle);
    if (!window)
        return WEFT_OK;
    WEFT_TRY(check_has_windows(comm, "CommWindowDeregister"));
    WEFT_TRY(weft_windows_remove(comm->windows, window));
    if (comm->executor->release_buffers)
        comm->executor->release_buffers(comm);
    return WEFT_OK;
}

weft_status weft_window_locate(weft_handle handle, weft_handle window, void **at)
{
    WEFT_FIND_COMM(comm, handle);
    WEFT_TRY(check_has_windows(comm, "WinGetUserPtr"));
    return weft_windows_locate(comm->windows, window, at);
}

static weft_status check_index(const struct weft_comm *comm, const struct weft_one_sided *call,
                               const char *name, int value, int count)
{
    int last = count > 0 ? count - 1 : 0;

    if (value >= 0 && value <= last)
        return WEFT_OK;
    return weft_fail(WEFT_ERR_ARGUMENT, comm->rank,
                     "%s: %s is %d, but in this communicator it runs from 0 to %d",
                     names[call->kind], name, value, last);
}

static weft_status check_call(struct weft_comm *comm, const struct weft_one_sided *call)
{
    const char *function = names[call->kind];

    WEFT_TRY(check_index(comm, call, "peer", call->peer, comm->nranks));
    WEFT_TRY(check_index(comm, call, "ctx", call->context, comm->options.rma_contexts));
    WEFT_TRY(check_index(comm, call, "sigIdx", call->signal, comm->options.rma_signals));
    if (call->kind == WEFT_WAIT_SIGNAL && call->waits < 1)
        return weft_fail(WEFT_ERR_ARGUMENT, comm->rank, "%s: opCnt is %d, but must be at least 1",
                         function, call->waits);
    if (call->kind != WEFT_PUT_SIGNAL)
        return WEFT_OK;
    if (call->bytes > 0)
        WEFT_TRY(weft_call_check_buffer(function, "local", call->input, comm->rank, comm->device));
    if (!call->window && !weft_config_number(WEFT_SETTING_WIN_ENABLE))
        return weft_fail(WEFT_ERR_ARGUMENT, comm->rank,
                         "%s: the window is NULL, because NCCL_WIN_ENABLE is 0", function);
    WEFT_TRY(check_has_windows(comm, function));
    return weft_windows_check_put(comm->windows, call);
}

/* As in NCCL, a signal or wait before any window exists is collective: it sets up the signals. */
static weft_status add_call(weft_handle handle, const struct weft_one_sided *call)
{
    struct weft_rank_work *entry = NULL;

    WEFT_TRY(weft_group_work_for_call(handle, &entry));
    struct weft_comm *comm = entry->comm;
    WEFT_TRY(check_call(comm, call));
    if (!entry->init)
        WEFT_TRY(weft_comm_check_usable(comm));
    if (entry->one_sided_count == 0 && (entry->init || !weft_windows_are_prepared(comm->windows)))
        WEFT_TRY(defer(handle, NULL, 0, NULL));
    return weft_rank_work_add_one_sided(entry, call);
}

weft_status weft_one_sided_submit(weft_handle handle, const struct weft_one_sided *call)
{
    weft_group_start();
    return weft_group_end_call(add_call(handle, call));
}
