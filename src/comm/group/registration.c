/* The entry points behind ncclCommRegister and ncclCommDeregister. */
#include "base/config.h"
#include "comm/group/call_check.h"
#include "comm/group/group.h"
#include "registry/registry.h"
#include "weft/buffers.h"

#include <stdlib.h>

/* The arguments of ncclCommRegister, kept until the rank's init has finished if it has not. */
struct registration_job {
    struct weft_async_job job;
    uint64_t number;
    const void *at;
    size_t bytes;
};

/* A failed or suspended rank still registers, since allocators register all that they make. */
static weft_status run_registration(struct weft_comm *comm, struct weft_async_job *job)
{
    const struct registration_job *registration_job = (struct registration_job *)job;

    WEFT_TRY(weft_comm_check_made(comm));
    return weft_registry_add(comm->registry, registration_job->number, registration_job->at,
                             registration_job->bytes);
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
    struct weft_comm *comm = NULL;

    *registration = 0;
    WEFT_TRY(weft_comm_find(handle, &comm));
    weft_status status = weft_call_check_range("CommRegister", comm->rank, at, bytes);
    /* As in NCCL, a buffer that may not be registered gets no handle, and that is no error. */
    if (!weft_config_number(WEFT_SETTING_LOCAL_REGISTER))
        registration_job.number = 0;
    else if (status == WEFT_OK)
        status = register_now_or_later(comm, registration_job);
    weft_comm_release(comm);
    if (status == WEFT_OK)
        *registration = registration_job.number;
    return status;
}

weft_status weft_buffer_deregister(weft_handle handle, weft_handle registration)
{
    struct weft_comm *comm = NULL;
    weft_status status = WEFT_OK;

    WEFT_TRY(weft_comm_find(handle, &comm));
    if (registration &&
        !(atomic_load(&comm->ready) && weft_registry_remove(comm->registry, registration)))
        status = weft_fail(WEFT_ERR_ARGUMENT, comm->rank,
                           "CommDeregister: the handle is deregistered already, or is not from "
                           "this communicator");
    else if (registration && comm->executor->release_buffers)
        comm->executor->release_buffers(comm);
    weft_comm_release(comm);
    return status;
}
