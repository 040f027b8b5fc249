/* The entry points behind ncclCommRegister and ncclCommDeregister. */
#include "base/config.h"
#include "comm/group/call_check.h"
#include "comm/group/group.h"
#include "exec/gpu/background_call.h"
#include "registry/registry.h"
#include "weft/buffers.h"

#include <stdlib.h>

/* The arguments of ncclCommRegister, as an async job in case the rank's init has not finished. */
struct registration_job {
    struct weft_async_job job;
    uint64_t number;
    const void *at;
    size_t bytes;
};

/* Registers even on a failed or suspended rank, since allocators register all their buffers. */
static weft_status run_registration(struct weft_comm *comm, struct weft_async_job *job)
{
    const struct registration_job *registration_job = (struct registration_job *)job;

    WEFT_TRY(weft_comm_check_made(comm));
    WEFT_TRY(weft_registry_add(comm->registry, registration_job->number, registration_job->at,
                               registration_job->bytes));
    if (comm->connections->proxy)
        weft_net_buffers_add(&comm->connections->proxy->buffers, registration_job->number,
                             registration_job->at, registration_job->bytes,
                             weft_background_call_start, NULL);
    return WEFT_OK;
}

static weft_status register_now_or_later(struct weft_comm *comm,
                                         struct registration_job registration_job)
{
    if (atomic_load(&comm->ready))
        return run_registration(comm, &registration_job.job);
    struct registration_job *later = malloc(sizeof *later);
    if (!later)
        return weft_fail(WEFT_ERR_SYSTEM, comm->rank, "out of memory");
    *later = registration_job;
    return weft_group_defer(comm->handle, &later->job);
}

weft_status weft_buffer_register(weft_handle handle, const void *at, size_t bytes,
                                 weft_handle *registration)
{
    struct registration_job registration_job = {.job = {.run = run_registration, .blocks = true},
                                                .number = weft_registry_new_number(),
                                                .at = at,
                                                .bytes = bytes};

    *registration = 0;
    WEFT_FIND_COMM(comm, handle);
    WEFT_TRY(weft_call_check_range("CommRegister", comm->rank, at, bytes));
    /* As in NCCL, a buffer that may not be registered gets no handle, and that is no error. */
    if (!weft_config_number(WEFT_SETTING_LOCAL_REGISTER))
        return WEFT_OK;
    WEFT_TRY(register_now_or_later(comm, registration_job));
    *registration = registration_job.number;
    return WEFT_OK;
}

weft_status weft_buffer_deregister(weft_handle handle, weft_handle registration)
{
    WEFT_FIND_COMM(comm, handle);
    if (!registration)
        return WEFT_OK;
    if (!atomic_load(&comm->ready) || !weft_registry_remove(comm->registry, registration))
        return weft_fail(WEFT_ERR_ARGUMENT, comm->rank,
                         "CommDeregister: the handle is deregistered already, or is not from "
                         "this communicator");
    if (comm->connections->proxy)
        weft_net_buffers_remove(&comm->connections->proxy->buffers, registration);
    if (comm->executor->release_buffers)
        comm->executor->release_buffers(comm);
    return WEFT_OK;
}
