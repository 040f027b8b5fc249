#include "transport/local/inbox.h"

#include "base/sizes.h"
#include "memory/gpu_region.h"
#include "memory/shm.h"

#include <stdlib.h>
#include <unistd.h>

/* Whole pages, since the host flags and each mailbox are pinned separately. */
#define HOST_FLAGS_BYTES weft_round_up(sizeof(struct weft_host_flags), WEFT_PAGE_BYTES)

/* The numbers under which peers fetch our regions' descriptors. */
enum { HOST_FD, GPU_FD };

const char *const weft_transport_names[WEFT_TRANSPORT_COUNT] = {
    [WEFT_TRANSPORT_PROCESS] = "process",
    [WEFT_TRANSPORT_IPC] = "ipc",
    [WEFT_TRANSPORT_SHM] = "shm",
};

/* The offset of `writer`'s mailbox in `owner`'s inbox, which has none for `owner` itself. */
static size_t mailbox_at(const struct weft_inbox *inbox, int owner, int writer)
{
    return (size_t)(writer - (writer > owner)) * inbox->params.mailbox_bytes;
}

static size_t mailboxes_bytes(const struct weft_inbox *inbox)
{
    return (size_t)(inbox->params.count - 1) * inbox->params.mailbox_bytes;
}

/* Where our executor sees part of `owner`'s host region. For a GPU, this pins that part. */
static weft_status executor_address(const struct weft_inbox *inbox, int owner, size_t at,
                                    size_t bytes, char **address)
{
    struct weft_region *region = inbox->peers[owner].host;

    if (inbox->params.device)
        return weft_shm_pin(inbox->params.rank, region, at, bytes, address);
    *address = region->base + at;
    return WEFT_OK;
}

weft_status weft_inbox_offer(struct weft_inbox *inbox, struct weft_fd_exchange_name *name)
{
    const struct weft_region *gpu = inbox->peers[inbox->params.position].gpu;

    WEFT_TRY(weft_fd_exchange_start(&inbox->id, inbox->params.rank, name, &inbox->fd_exchange));
    if (gpu)
        WEFT_TRY(weft_gpu_region_export(inbox->params.rank, gpu, &inbox->gpu_fd));
    weft_fd_exchange_offer(inbox->fd_exchange, HOST_FD, inbox->host_fd);
    weft_fd_exchange_offer(inbox->fd_exchange, GPU_FD, inbox->gpu_fd);
    return WEFT_OK;
}

static weft_status create_regions(struct weft_inbox *inbox, struct weft_inbox_address *address)
{
    int rank = inbox->params.rank;
    struct weft_inbox_peer *own = &inbox->peers[inbox->params.position];
    char *host_flags = NULL;

    WEFT_TRY(weft_shm_create(rank, HOST_FLAGS_BYTES + mailboxes_bytes(inbox), &own->host,
                             &inbox->host_fd));
    weft_shm_place(own->host, inbox->params.device);
    WEFT_TRY(executor_address(inbox, inbox->params.position, 0, HOST_FLAGS_BYTES, &host_flags));
    inbox->host_flags = (struct weft_host_flags *)own->host->base;
    inbox->gpu_host_flags = (struct weft_host_flags *)host_flags;
    address->host_serial = own->host->serial;
    if (inbox->params.count == 1)
        return WEFT_OK;
    if (inbox->params.in_gpu_memory) {
        WEFT_TRY(
            weft_gpu_region_create(rank, inbox->params.device, mailboxes_bytes(inbox), &own->gpu));
        address->gpu_serial = own->gpu->serial;
        address->gpu_bytes = own->gpu->bytes;
    }
    return weft_inbox_offer(inbox, &address->fd_exchange);
}

weft_status weft_inbox_create(const struct weft_inbox_params *params, const struct weft_id *id,
                              struct weft_inbox_address *address, struct weft_inbox **inbox)
{
    *inbox = malloc(sizeof **inbox);
    if (!*inbox)
        return weft_fail(WEFT_ERR_SYSTEM, params->rank, "out of memory");
    **inbox = (struct weft_inbox){.params = *params, .id = *id, .host_fd = -1, .gpu_fd = -1};
    *address = (struct weft_inbox_address){0};
    return create_regions(*inbox, address);
}

static weft_status share(int rank, int peer, uint64_t serial, struct weft_region **region)
{
    *region = weft_region_share(serial);
    if (!*region)
        return weft_fail(WEFT_ERR_REMOTE, rank, "rank %d gave up during init", peer);
    return WEFT_OK;
}

weft_status weft_inbox_fetch_gpu(const struct weft_inbox *inbox, int peer,
                                 const struct weft_fd_exchange_name *name, int *fd)
{
    return weft_fd_exchange_fetch(&inbox->id, inbox->params.rank, peer, name, GPU_FD,
                                  inbox->params.cancel, fd);
}

static weft_status map_host(struct weft_inbox *inbox, const struct weft_inbox_target *target)
{
    struct weft_region **region = &inbox->peers[target->position].host;
    int rank = inbox->params.rank, fd = -1;

    if (*region)
        return WEFT_OK;
    if (target->same_process)
        return share(rank, target->rank, target->address->host_serial, region);
    WEFT_TRY(weft_fd_exchange_fetch(&inbox->id, rank, target->rank, &target->address->fd_exchange,
                                    HOST_FD, inbox->params.cancel, &fd));
    weft_status status =
        weft_shm_import(rank, fd, HOST_FLAGS_BYTES + mailboxes_bytes(inbox), region);
    close(fd);
    return status;
}

static weft_status map_gpu(struct weft_inbox *inbox, const struct weft_device *device,
                           const struct weft_inbox_target *target)
{
    struct weft_inbox_peer *peer = &inbox->peers[target->position];
    const struct weft_inbox_address *address = target->address;
    int fd = -1;

    if (!target->same_process) {
        WEFT_TRY(weft_inbox_fetch_gpu(inbox, target->rank, &address->fd_exchange, &fd));
        weft_status status = weft_gpu_region_import(inbox->params.rank, device, &fd,
                                                    &address->gpu_bytes, 1, &peer->gpu);
        close(fd);
        return status;
    }
    WEFT_TRY(share(inbox->params.rank, target->rank, address->gpu_serial, &peer->gpu));
    peer->same_process = true;
    if (!weft_gpu_region_grant(peer->gpu, device->ordinal)) {
        weft_region_release(peer->gpu);
        peer->gpu = NULL;
    }
    return WEFT_OK;
}

static weft_status link_doorbell(struct weft_inbox *inbox, int position)
{
    char *address = NULL;

    WEFT_TRY(executor_address(inbox, position, 0, HOST_FLAGS_BYTES, &address));
    struct weft_host_flags *host_flags = (struct weft_host_flags *)address;
    struct weft_inbox_peer *peer = &inbox->peers[position];

    peer->host_flags = host_flags;
    if (!inbox->params.device)
        peer->doorbell = &host_flags->asleep;
    else if (inbox->params.has_doorbells)
        peer->doorbell = &host_flags->doorbells[inbox->params.position];
    return WEFT_OK;
}

weft_status weft_inbox_link(struct weft_inbox *inbox, const struct weft_inbox_target *target,
                            bool through_gpu)
{
    const struct weft_inbox_params *params = &inbox->params;
    const struct weft_device *device = params->device;
    struct weft_inbox_peer *peer = &inbox->peers[target->position];
    size_t in_at = mailbox_at(inbox, params->position, target->position);
    size_t out_at = mailbox_at(inbox, target->position, params->position);

    WEFT_TRY(map_host(inbox, target));
    WEFT_TRY(link_doorbell(inbox, target->position));
    if (device && through_gpu) {
        WEFT_TRY(map_gpu(inbox, device, target));
        peer->transport = target->same_process ? WEFT_TRANSPORT_PROCESS : WEFT_TRANSPORT_IPC;
        peer->in = inbox->peers[params->position].gpu->base + in_at;
        peer->out = peer->gpu ? peer->gpu->base + out_at : NULL;
        return WEFT_OK;
    }
    peer->transport = target->same_process && !device ? WEFT_TRANSPORT_PROCESS : WEFT_TRANSPORT_SHM;
    WEFT_TRY(executor_address(inbox, params->position, HOST_FLAGS_BYTES + in_at,
                              params->mailbox_bytes, &peer->in));
    return executor_address(inbox, target->position, HOST_FLAGS_BYTES + out_at,
                            params->mailbox_bytes, &peer->out);
}

void weft_inbox_stop_serving(struct weft_inbox *inbox)
{
    weft_fd_exchange_stop(inbox->fd_exchange);
    if (inbox->host_fd >= 0)
        close(inbox->host_fd);
    if (inbox->gpu_fd >= 0)
        close(inbox->gpu_fd);
    inbox->fd_exchange = NULL;
    inbox->host_fd = inbox->gpu_fd = -1;
}

void weft_inbox_destroy(struct weft_inbox *inbox)
{
    if (!inbox)
        return;
    weft_inbox_stop_serving(inbox);
    for (int position = 0; position < inbox->params.count; position++) {
        weft_region_release(inbox->peers[position].gpu);
        weft_region_release(inbox->peers[position].host);
    }
    free(inbox->saved_flags);
    free(inbox);
}
