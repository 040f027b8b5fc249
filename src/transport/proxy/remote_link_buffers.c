#include "transport/proxy/remote_link_buffers.h"

#include "base/sizes.h"
#include "memory/gpu_region.h"
#include "memory/pinned_buffer.h"
#include "transport/proxy/p2p_slot_pool.h"

#include <stdlib.h>
#include <unistd.h>

weft_status weft_remote_create(struct weft_remote_links *remote, int rank, int nranks,
                               struct weft_device *device)
{
    *remote = (struct weft_remote_links){.rank = rank, .nranks = nranks, .device = device};
    remote->peers = calloc((size_t)nranks, sizeof *remote->peers);
    remote->links = calloc((size_t)nranks + 2 * (size_t)WEFT_MAX_LINKS, sizeof *remote->links);
    return remote->peers && remote->links ? WEFT_OK
                                          : weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory");
}

void weft_remote_add_pool(struct weft_remote_links *remote, uint32_t slots)
{
    remote->pool_slots = slots;
    remote->box_bytes = (size_t)slots * WEFT_POOL_SLOT_BYTES;
}

void weft_remote_add(struct weft_remote_links *remote, struct weft_remote_link link)
{
    struct weft_remote_peer *peer = &remote->peers[link.peer];
    size_t bytes = (size_t)link.lanes * link.depth * link.slot_bytes;

    if (peer->range.bytes == 0)
        peer->range.at = peer->out_at = remote->box_bytes;
    link.slots_at = peer->range.bytes;
    link.polled_at = link.slots_at + (link.bounces ? bytes : 0);
    link.first_fifo = remote->fifo_count;
    bytes *= link.bounces ? 2 : 1;
    peer->range.bytes += bytes;
    remote->box_bytes += bytes;
    /* A P2P link has one extra set of flags, which holds the announcements for gates. */
    remote->fifo_count += link.lanes + (link.protocol == WEFT_PROTOCOL_P2P);
    remote->links[++remote->link_count] = link;
    peer->links[link.protocol] = remote->link_count;
}

weft_status weft_remote_forward(struct weft_remote_links *remote, int peer, int gpu)
{
    struct weft_rail_outbox **box = &remote->rail_outboxes;

    while (*box && (*box)->gpu != gpu)
        box = &(*box)->next;
    if (!*box && !(*box = calloc(1, sizeof **box)))
        return weft_fail(WEFT_ERR_SYSTEM, remote->rank, "out of memory");
    (*box)->gpu = gpu;
    remote->peers[peer].rail_outbox = *box;
    return WEFT_OK;
}

static weft_status allocate_on_host(const struct weft_remote_links *remote, size_t bytes,
                                    struct weft_remote_memory *memory)
{
    WEFT_TRY(weft_pinned_buffer_create(remote->rank, remote->device, bytes, &memory->region,
                                       &memory->address));
    memory->base = memory->region->base;
    return WEFT_OK;
}

static weft_status allocate_box(const struct weft_remote_links *remote, bool on_gpu,
                                struct weft_remote_memory *box, struct weft_net_memory *memory)
{
    weft_region_release(box->region);
    box->region = NULL;
    if (on_gpu) {
        WEFT_TRY(
            weft_gpu_region_create(remote->rank, remote->device, remote->box_bytes, &box->region));
        box->base = box->address = box->region->base;
    } else {
        WEFT_TRY(allocate_on_host(remote, weft_max(remote->box_bytes, 1), box));
    }
    *memory =
        (struct weft_net_memory){.base = box->base,
                                 .bytes = box->region->bytes,
                                 .on_gpu = on_gpu,
                                 .dmabuf = on_gpu ? weft_gpu_region_dmabuf(box->region) : -1,
                                 .pool_bytes = (size_t)remote->pool_slots * WEFT_POOL_SLOT_BYTES};
    return WEFT_OK;
}

static weft_status try_boxes(struct weft_remote_links *remote, struct weft_net *net,
                             const struct weft_net_callbacks *callbacks, bool on_gpu,
                             bool *accepted)
{
    struct weft_net_memory inbox = {.dmabuf = -1}, outbox = {.dmabuf = -1};
    weft_status status = allocate_box(remote, on_gpu, &remote->inbox, &inbox);

    if (status == WEFT_OK)
        status = allocate_box(remote, on_gpu, &remote->outbox, &outbox);
    if (status == WEFT_OK)
        status = weft_net_start(net, &inbox, &outbox, callbacks, accepted);
    if (inbox.dmabuf >= 0)
        close(inbox.dmabuf);
    if (outbox.dmabuf >= 0)
        close(outbox.dmabuf);
    return status;
}

static void register_rail_outbox(struct weft_net *net, struct weft_rail_outbox *box, bool on_gpu)
{
    struct weft_region *region = box->memory.region;
    struct weft_net_memory memory = {.base = region->base,
                                     .bytes = region->bytes,
                                     .on_gpu = on_gpu,
                                     .dmabuf = on_gpu ? weft_gpu_region_dmabuf(region) : -1};

    box->registered = weft_net_register(net, &memory);
    if (memory.dmabuf >= 0)
        close(memory.dmabuf);
}

static weft_status allocate_rail_outbox(const struct weft_remote_links *remote,
                                        struct weft_net *net, struct weft_rail_outbox *box)
{
    struct weft_remote_memory *memory = &box->memory;

    if (box->gpu >= 0)
        WEFT_TRY(weft_gpu_region_borrow(remote->rank, remote->device, box->gpu, box->bytes,
                                        &memory->region));
    if (memory->region) {
        memory->base = memory->address = memory->region->base;
        register_rail_outbox(net, box, true);
    }
    if (box->registered) {
        weft_log_info(remote->rank, "sends to another rail pass through GPU %d", box->gpu);
        return WEFT_OK;
    }
    weft_region_release(memory->region);
    memory->region = NULL;
    WEFT_TRY(allocate_on_host(remote, box->bytes, memory));
    register_rail_outbox(net, box, false);
    if (!box->registered)
        return weft_fail(WEFT_ERR_SYSTEM, remote->rank,
                         "cannot register the outbox for another rail: %m; check `ulimit -l`");
    weft_log_info(remote->rank, "sends to another rail pass through host memory");
    return WEFT_OK;
}

static weft_status allocate_rail_outboxes(struct weft_remote_links *remote, struct weft_net *net)
{
    size_t pool_bytes = (size_t)remote->pool_slots * WEFT_POOL_SLOT_BYTES;

    for (struct weft_remote_peer *peer = remote->peers; peer < remote->peers + remote->nranks;
         peer++) {
        if (!remote->boxes_on_gpu)
            peer->rail_outbox = NULL;
        if (!peer->rail_outbox)
            continue;
        peer->out_at = weft_max(peer->rail_outbox->bytes, pool_bytes);
        peer->rail_outbox->bytes = peer->out_at + peer->range.bytes;
    }
    for (struct weft_rail_outbox *box = remote->rail_outboxes; box; box = box->next)
        if (box->bytes > 0)
            WEFT_TRY(allocate_rail_outbox(remote, net, box));
    return WEFT_OK;
}

weft_status weft_remote_allocate(struct weft_remote_links *remote, struct weft_net *net,
                                 const struct weft_net_callbacks *callbacks)
{
    size_t requests = 1;
    bool accepted = false;

    /* Room for a request for each slot in each direction, and for a pool's BEGIN requests. */
    size_t each = remote->pool_slots ? 3 * WEFT_MAX_DEPTH + 2 : 2 * WEFT_MAX_DEPTH;

    /* A receive may also make an OFFER for each slice that has come, and one for the next. */
    while (requests < remote->fifo_count * (each + WEFT_MAX_DEPTH + 1))
        requests *= 2;
    remote->queue_mask = (uint32_t)requests - 1;
    WEFT_TRY(allocate_on_host(remote,
                              2 * remote->fifo_count * sizeof(struct weft_fifo_flags) +
                                  requests * sizeof(struct weft_request_words),
                              &remote->flags));
    if (remote->device && remote->device->has_gpudirect && weft_net_reaches_gpu(net))
        WEFT_TRY(try_boxes(remote, net, callbacks, true, &accepted));
    remote->boxes_on_gpu = accepted;
    if (accepted)
        weft_log_info(remote->rank, "the adapter reads and writes GPU memory directly");
    else
        WEFT_TRY(try_boxes(remote, net, callbacks, false, &accepted));
    return allocate_rail_outboxes(remote, net);
}

struct weft_link weft_remote_describe(const struct weft_remote_links *remote, uint32_t number)
{
    const struct weft_remote_link *link = &remote->links[number];
    const struct weft_remote_peer *peer = &remote->peers[link->peer];
    char *outbox = peer->rail_outbox ? peer->rail_outbox->memory.address : remote->outbox.address;

    return (struct weft_link){
        .in_flags = weft_remote_in_flags(remote->flags.address, link),
        .out_flags = weft_remote_out_flags(remote, remote->flags.address, link),
        .in_slots = remote->inbox.address + peer->range.at + link->polled_at,
        .out_slots = outbox + peer->out_at + link->slots_at,
        .slot_bytes = link->slot_bytes,
        .remote = number,
        .depth = link->depth,
        .lanes = (uint16_t)link->lanes,
        .own_doorbell = link->own_doorbell,
    };
}

struct weft_placement weft_remote_placement(const struct weft_remote_links *remote,
                                            const struct weft_remote_link *link, uint32_t lane,
                                            uint32_t count, uint32_t slot, bool in_outbox)
{
    const struct weft_remote_peer *peer = &remote->peers[link->peer];
    size_t first = (in_outbox ? peer->out_at : peer->range.at) + link->slots_at;

    if (slot == WEFT_POOL_FIXED)
        return (struct weft_placement){
            .at = (int32_t)weft_slot_at(link->depth, link->slot_bytes, lane, count),
            .chunks = 1,
            .count = (uint16_t)count};
    return (struct weft_placement){.at = -(int32_t)(first - (size_t)slot * WEFT_POOL_SLOT_BYTES),
                                   .chunks = (uint16_t)(WEFT_POOL_SLOT_BYTES / link->slot_bytes),
                                   .count = (uint16_t)count};
}

struct weft_queue weft_remote_queue(const struct weft_remote_links *remote, uint32_t *tail)
{
    return (struct weft_queue){.requests = weft_remote_requests(remote, remote->flags.address),
                               .tail = tail,
                               .mask = remote->queue_mask,
                               .outbox_on_gpu = remote->boxes_on_gpu};
}

void weft_remote_deregister(const struct weft_remote_links *remote, struct weft_net *net)
{
    for (const struct weft_rail_outbox *box = remote->rail_outboxes; box; box = box->next)
        weft_net_deregister(net, box->registered);
}

void weft_remote_destroy(struct weft_remote_links *remote)
{
    for (struct weft_rail_outbox *box = remote->rail_outboxes, *next; box; box = next) {
        next = box->next;
        weft_region_release(box->memory.region);
        free(box);
    }
    weft_region_release(remote->outbox.region);
    weft_region_release(remote->inbox.region);
    weft_region_release(remote->flags.region);
    free(remote->links);
    free(remote->peers);
}
