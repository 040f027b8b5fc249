#include "exec/connections.h"

#include "base/sizes.h"
#include "memory/pinned_buffer.h"
#include "recorder/launch_log.h"

#include <stdlib.h>
#include <string.h>

/* Byte offsets in the executor's private memory. The tables that the CPU fills in come first. */
struct offsets {
    size_t links[WEFT_PROTOCOL_COUNT], addresses, roots, members;
    size_t exec_state, op_counts, counts[WEFT_PROTOCOL_COUNT], loops[WEFT_PROTOCOL_COUNT];
    size_t gate_counts, end;
};

static size_t link_count(const struct weft_connections *connections, int protocol)
{
    if (connections->layout.protocols[protocol].lanes == 0)
        return 0;
    return protocol == WEFT_PROTOCOL_P2P ? connections->route.nranks
                                         : (size_t)connections->neighbours.count;
}

/* In a multihost plan a rank's link to itself has real FIFOs. On one host that link is empty. */
static bool loops_back(const struct weft_connections *connections, int link)
{
    return connections->layout.has_tree && connections->neighbours.rank[link] == connections->rank;
}

static struct weft_protocol_layout tree_link(const struct weft_connections *connections,
                                             int protocol, int link)
{
    return weft_layout_tree_link(&connections->layout, protocol,
                                 connections->neighbours.level[link],
                                 loops_back(connections, link));
}

static size_t loop_flags_bytes(const struct weft_protocol_layout *shape)
{
    return weft_round_up(shape->lanes * sizeof(struct weft_fifo_flags), WEFT_KIB);
}

static size_t loop_bytes(const struct weft_connections *connections, int protocol, int link)
{
    struct weft_protocol_layout shape = tree_link(connections, protocol, link);

    return loops_back(connections, link) ? loop_flags_bytes(&shape) + weft_protocol_bytes(&shape)
                                         : 0;
}

/* The most lanes that any link of the protocol has. */
static size_t lane_count(const struct weft_connections *connections, int protocol)
{
    if (protocol == WEFT_PROTOCOL_P2P || !connections->layout.has_tree)
        return connections->layout.protocols[protocol].lanes;
    return weft_layout_tree_link(&connections->layout, protocol, 1, true).lanes;
}

static size_t reserve(size_t *end, size_t bytes)
{
    size_t at = *end;

    *end += weft_round_up(bytes, 128);
    return at;
}

static struct offsets lay_out_state(const struct weft_connections *connections)
{
    struct offsets offsets = {0};

    for (int i = 0; i < WEFT_PROTOCOL_COUNT; i++)
        offsets.links[i] =
            reserve(&offsets.end, link_count(connections, i) * sizeof(struct weft_link));
    offsets.addresses = reserve(&offsets.end, connections->route.nranks * sizeof(uint64_t));
    offsets.roots = reserve(&offsets.end, connections->route.nranks * sizeof(uint64_t));
    offsets.members = reserve(&offsets.end, sizeof connections->neighbours.members);
    /* Kernels find the weft_exec_state from the op counts, so those must lie right after it. */
    offsets.exec_state = reserve(&offsets.end, sizeof(struct weft_exec_state));
    offsets.op_counts = reserve(&offsets.end, weft_layout_most_teams(&connections->layout) *
                                                  sizeof(struct weft_op_count));
    for (int i = 0; i < WEFT_PROTOCOL_COUNT; i++) {
        size_t fifos = link_count(connections, i) * lane_count(connections, i);

        /* Ops that share a buffer publish their progress in words just before the P2P `counts`. */
        reserve(&offsets.end, i == WEFT_PROTOCOL_P2P ? 2 * fifos * sizeof(uint64_t) : 0);
        offsets.counts[i] = reserve(&offsets.end, fifos * sizeof(struct weft_counts));
    }
    offsets.gate_counts = reserve(&offsets.end, weft_connections_gate_bytes(connections));
    for (int i = 0; i < WEFT_PROTOCOL_P2P; i++) {
        offsets.loops[i] = offsets.end;
        for (int link = 0; link < (int)link_count(connections, i); link++)
            reserve(&offsets.end, loop_bytes(connections, i, link));
    }
    return offsets;
}

weft_status weft_connections_add_recorder(struct weft_connections *connections)
{
    size_t bytes = sizeof(struct weft_recorder) +
                   connections->route.nranks * sizeof(struct weft_recorder_peer);
    char *address = NULL;

    WEFT_TRY(weft_pinned_buffer_create(connections->rank, connections->inbox->params.device, bytes,
                                       &connections->recorder_region, &address));
    connections->recorder = (struct weft_recorder *)connections->recorder_region->base;
    connections->gpu_recorder = (struct weft_recorder *)address;
    /* Between hosts kernels record every call: only they know which one a P2P wait is part of. */
    if (connections->layout.exec_mode != WEFT_EXEC_CONCURRENT || connections->tree.hosts > 1)
        return WEFT_OK;
    connections->launch_log = calloc(1, sizeof *connections->launch_log);
    return connections->launch_log ? WEFT_OK
                                   : weft_fail(WEFT_ERR_SYSTEM, connections->rank, "out of memory");
}

size_t weft_connections_state_bytes(const struct weft_connections *connections)
{
    return lay_out_state(connections).end;
}

/* A local peer rings the same doorbell for all protocols. */
uint16_t weft_connections_doorbell(const struct weft_connections *connections, int protocol,
                                   int link)
{
    if (protocol != WEFT_PROTOCOL_P2P)
        return (uint16_t)link;
    return (uint16_t)(weft_connections_is_local(connections, link)
                          ? weft_position(connections->route.addresses[link], 0)
                          : WEFT_MAX_LINKS + link);
}

static void add_remote_link(struct weft_connections *connections, int peer,
                            enum weft_protocol protocol, int link,
                            const struct weft_protocol_layout *shape)
{
    weft_remote_add(&connections->proxy->remote,
                    (struct weft_remote_link){
                        .peer = peer,
                        .protocol = protocol,
                        .lanes = shape->lanes,
                        .depth = shape->depth,
                        .slot_bytes = shape->slot_bytes,
                        .bounces = weft_layout_bounces(&connections->layout, protocol),
                        .own_doorbell = weft_connections_doorbell(connections, protocol, link),
                    });
}

static void add_tree_links(struct weft_connections *connections, int link)
{
    for (int protocol = 0; protocol < WEFT_PROTOCOL_P2P; protocol++) {
        struct weft_protocol_layout shape = tree_link(connections, protocol, link);

        if (shape.lanes)
            add_remote_link(connections, connections->neighbours.rank[link], protocol, link,
                            &shape);
    }
}

void weft_connections_add_remote_links(struct weft_connections *connections)
{
    const struct weft_neighbours *neighbours = &connections->neighbours;

    weft_remote_add_pool(&connections->proxy->remote, connections->layout.pool_slots);
    for (int peer = 0; peer < connections->tree.nranks; peer++) {
        if (weft_connections_is_local(connections, peer))
            continue;
        add_remote_link(connections, peer, WEFT_PROTOCOL_P2P, peer,
                        &connections->layout.remote_p2p);
        for (int link = neighbours->local; link < neighbours->count; link++)
            if (neighbours->rank[link] == peer)
                add_tree_links(connections, link);
    }
}

static struct weft_link link_to(const struct weft_connections *connections, int protocol, int peer)
{
    const struct weft_protocol_layout *shape = &connections->layout.protocols[protocol];
    int position = weft_position(connections->route.addresses[peer], 0);

    if (connections->proxy && !weft_connections_is_local(connections, peer))
        return weft_remote_describe(&connections->proxy->remote,
                                    connections->proxy->remote.peers[peer].links[protocol]);
    if (peer == connections->rank)
        return (struct weft_link){0};
    const struct weft_inbox_peer *local = &connections->inbox->peers[position];
    return (struct weft_link){
        .in_flags = (struct weft_fifo_flags *)local->in + shape->first_lane,
        .out_flags = local->out ? (struct weft_fifo_flags *)local->out + shape->first_lane : NULL,
        .in_slots = local->in + shape->slots_at,
        .out_slots = local->out ? local->out + shape->slots_at : NULL,
        .doorbell = local->doorbell,
        .gate_doorbell = &local->host_flags->any_doorbell,
        .slot_bytes = shape->slot_bytes,
        .depth = shape->depth,
        .lanes = shape->lanes,
        .own_doorbell = (uint16_t)position,
    };
}

/* Makes the rank's link to itself, in which one mailbox serves both directions. */
static struct weft_link loop_back(const struct weft_connections *connections, int protocol,
                                  int index, char *mailbox)
{
    struct weft_protocol_layout shape = tree_link(connections, protocol, index);
    struct weft_link link = {.slot_bytes = shape.slot_bytes,
                             .depth = shape.depth,
                             .lanes = shape.lanes,
                             .own_doorbell = (uint16_t)index};

    link.in_flags = link.out_flags = (struct weft_fifo_flags *)mailbox;
    link.in_slots = link.out_slots = mailbox + loop_flags_bytes(&shape);
    return link;
}

static void fill_links(const struct weft_connections *connections, int protocol,
                       struct weft_link *links, char *loops)
{
    for (int i = 0; i < (int)link_count(connections, protocol); i++) {
        if (protocol == WEFT_PROTOCOL_P2P) {
            links[i] = link_to(connections, protocol, i);
            continue;
        }
        links[i] = loops_back(connections, i)
                       ? loop_back(connections, protocol, i, loops)
                       : link_to(connections, protocol, connections->neighbours.rank[i]);
        loops += loop_bytes(connections, protocol, i);
    }
}

/* Copies `table` to offset `at` of `tables`, and returns the address that the executor will use. */
static const void *add_table(const struct weft_connections *connections, const char *state,
                             size_t at, const void *table, size_t bytes)
{
    memcpy(connections->tables + at, table, bytes);
    return state + at;
}

weft_status weft_connections_dev_comm(struct weft_connections *connections, char *state,
                                      struct weft_dev_comm *dev_comm)
{
    struct offsets offsets = lay_out_state(connections);
    const struct weft_remote_links *remote =
        connections->proxy ? &connections->proxy->remote : NULL;
    struct weft_exec_state *exec_state = (struct weft_exec_state *)(state + offsets.exec_state);
    uint32_t *tail = &exec_state->queue_tail;

    free(connections->tables);
    connections->gate_counts = (struct weft_gate_counts *)(state + offsets.gate_counts);
    connections->table_bytes = offsets.exec_state;
    connections->tables = calloc(1, connections->table_bytes);
    if (!connections->tables)
        return weft_fail(WEFT_ERR_SYSTEM, connections->rank, "out of memory");
    *dev_comm = (struct weft_dev_comm){
        .host_flags = connections->inbox->gpu_host_flags,
        .recorder = connections->gpu_recorder,
        .op_counts = (struct weft_op_count *)(state + offsets.op_counts),
        .op_count_count = weft_layout_most_teams(&connections->layout),
        .ll_lanes = weft_layout_ll_lanes(&connections->layout),
        .abort_latch = &exec_state->abort_latch,
        .rank = (uint16_t)connections->rank,
        .own = (uint16_t)weft_position(connections->route.address, 0),
        .queue = remote ? weft_remote_queue(remote, tail) : (struct weft_queue){.tail = tail},
        .route = connections->route,
    };
    size_t rank_bytes = connections->route.nranks * sizeof(uint64_t);

    dev_comm->route.addresses =
        add_table(connections, state, offsets.addresses, connections->route.addresses, rank_bytes);
    dev_comm->route.roots =
        add_table(connections, state, offsets.roots, connections->route.roots, rank_bytes);
    dev_comm->route.members =
        add_table(connections, state, offsets.members, connections->route.members,
                  sizeof connections->neighbours.members);
    for (int i = 0; i < WEFT_PROTOCOL_COUNT; i++) {
        dev_comm->protocols[i] =
            (struct weft_links){.of = (struct weft_link *)(state + offsets.links[i]),
                                .counts = (struct weft_counts *)(state + offsets.counts[i]),
                                .count = (uint32_t)link_count(connections, i),
                                .depth = connections->layout.protocols[i].depth};
        fill_links(connections, i, (struct weft_link *)(connections->tables + offsets.links[i]),
                   state + offsets.loops[i]);
    }
    return WEFT_OK;
}

void weft_connections_record_wait(const struct weft_connections *connections, int protocol,
                                  int link, enum weft_await reason)
{
    __atomic_store_n(weft_wait_state_seen(connections->recorder,
                                          weft_connections_doorbell(connections, protocol, link),
                                          (int)reason),
                     1, __ATOMIC_RELAXED);
}

void weft_connections_record_late_ack(const struct weft_connections *connections)
{
    uint8_t *seen = weft_delivery_watch(
        connections->recorder,
        __atomic_load_n(&connections->inbox->host_flags->delivery.late, __ATOMIC_RELAXED));

    if (seen)
        __atomic_store_n(seen, 1, __ATOMIC_RELAXED);
}

void weft_connections_destroy(struct weft_connections *connections)
{
    if (!connections)
        return;
    for (struct weft_destructor_hook *hook; (hook = connections->destructor_hooks);) {
        connections->destructor_hooks = hook->next;
        hook->destroy(hook);
    }
    if (connections->recorder && connections->recorder->zcopy_calls)
        weft_log_info(connections->rank, "%u collectives worked on registered buffers directly",
                      connections->recorder->zcopy_calls);
    if (connections->recorder && connections->recorder->zcopy_sends)
        weft_log_info(connections->rank, "%u sends wrote to registered buffers directly",
                      connections->recorder->zcopy_sends);
    if (connections->recorder && connections->recorder->narrow_calls)
        weft_log_info(connections->rank,
                      "%u collectives took fewer SMs, since other kernels wanted them",
                      connections->recorder->narrow_calls);
    weft_proxy_destroy(connections->proxy);
    weft_inbox_destroy(connections->inbox);
    weft_region_release(connections->recorder_region);
    weft_host_tree_free(&connections->tree);
    free(connections->launch_log);
    free(connections->tables);
    free(connections);
}

uint32_t weft_count_unread(const struct weft_dev_comm *dev_comm, const char *state,
                           const char *copy)
{
    uint32_t surplus = 0;

    for (int protocol = 0; protocol < WEFT_PROTOCOL_COUNT; protocol++) {
        struct weft_links links = dev_comm->protocols[protocol];

        links.of = (const struct weft_link *)(copy + ((const char *)links.of - state));
        links.counts = (struct weft_counts *)(copy + ((const char *)links.counts - state));
        for (uint32_t link = 0; link < links.count; link++)
            for (uint32_t lane = 0; lane < links.of[link].lanes; lane++) {
                const struct weft_counts *counts = weft_counts_of(&links, lane, link);

                surplus += counts->sent - counts->received;
            }
    }
    return surplus;
}
