#include "fabric.h"

#include "../support.h"
#include "base/sizes.h"

#include <stdlib.h>

#define PACKETS_A_BATCH 4096

/* The links after the sender's adapter. Within a leaf switch there is only the last. */
enum hop { TO_SPINE, FROM_SPINE, TO_ADAPTER, HOPS };

/* A put travels as its own last packet. */
struct packet {
    struct sim_event event;
    struct sim_fabric *fabric;
    struct packet *next;
    struct sim_put put;
    uint32_t wire_bytes; /* at the adapter, all that is left of the put */
    uint8_t hop;
    bool is_last;
    uint64_t tail_at; /* when its last byte has passed all the links so far */
};

struct connection {
    struct packet *first, *last;
    struct connection *next;
    uint32_t unsent, in_flight; /* bytes */
    bool waits;                 /* for its turn at the adapter */
};

struct adapter {
    struct sim_event event; /* set while a connection waits */
    struct sim_fabric *fabric;
    struct connection *first, *last;
    uint64_t out_free_at, in_free_at;
    uint32_t leaf;
    int rank; /* the last that has it as its own, or -1 */
};

struct endpoint {
    struct adapter *adapter;
    struct connection *connections; /* by peer */
    uint64_t proxy_free_at;
    uint32_t rail;
    uint32_t host, spine; /* packets for this rank come down from that spine */
};

struct trunk {
    uint64_t up_free_at, down_free_at;
};

struct totals {
    uint64_t sent, received;
};

struct sim_fabric {
    struct sim_cluster cluster;
    struct sim_clock *clock;
    struct sim_fabric_user user;
    int nranks;
    struct endpoint *ranks;
    struct sim_local_link *local_links;
    struct adapter *adapters; /* by host, then rail */
    struct trunk *trunks;     /* by leaf, then spine */
    struct totals *hosts;
    struct packet *spare;
    void **batches;
    size_t batch_count;
};

static void recycle(struct packet *packet, struct sim_fabric *fabric)
{
    packet->next = fabric->spare;
    fabric->spare = packet;
}

static struct packet *new_packet(struct sim_fabric *fabric)
{
    if (!fabric->spare) {
        struct packet *batch = sim_allocate(PACKETS_A_BATCH, sizeof *batch);

        SIM_APPEND(fabric->batches, fabric->batch_count, batch);
        for (int i = 1; i < PACKETS_A_BATCH; i++)
            recycle(&batch[i], fabric);
        return batch;
    }
    struct packet *packet = fabric->spare;

    fabric->spare = packet->next;
    return packet;
}

static struct connection *connection_of(const struct packet *packet)
{
    return &packet->fabric->ranks[packet->put.from].connections[packet->put.to];
}

static struct adapter *adapter_between(const struct sim_fabric *fabric, int from, int to)
{
    const struct endpoint *sender = &fabric->ranks[from];

    if (!fabric->cluster.network.has_rails_apart)
        return sender->adapter;
    return sender->adapter - sender->rail + fabric->ranks[to].rail;
}

static struct adapter *adapter_of(const struct packet *packet)
{
    return adapter_between(packet->fabric, packet->put.from, packet->put.to);
}

int sim_fabric_forwarder(const struct sim_fabric *fabric, int from, int to)
{
    const struct adapter *adapter = adapter_between(fabric, from, to);

    return adapter == fabric->ranks[from].adapter || adapter->rank < 0 ? from : adapter->rank;
}

/* Gives the connection a turn, if it has something to send and its window is open. */
static void offer(struct adapter *adapter, struct connection *connection)
{
    struct sim_clock *clock = adapter->fabric->clock;

    if (connection->waits || !connection->first ||
        connection->in_flight >= adapter->fabric->cluster.network.window_bytes)
        return;
    if (!adapter->first)
        sim_clock_set(clock, weft_max(adapter->out_free_at, clock->now), &adapter->event);
    connection->waits = true;
    connection->next = NULL;
    *(adapter->first ? &adapter->last->next : &adapter->first) = connection;
    adapter->last = connection;
}

static void arrive(struct sim_event *event)
{
    struct packet *packet = (struct packet *)event;
    struct sim_fabric *fabric = packet->fabric;
    struct connection *connection = connection_of(packet);

    connection->in_flight -= packet->wire_bytes;
    offer(adapter_of(packet), connection);
    if (packet->is_last)
        fabric->user.arrive(fabric->user.context, &packet->put);
    recycle(packet, fabric);
}

static uint64_t *link_ahead(const struct sim_fabric *fabric, const struct packet *packet)
{
    const struct endpoint *to = &fabric->ranks[packet->put.to];
    struct trunk *trunks = fabric->trunks + to->spine;
    uint64_t spines = fabric->cluster.network.spines;

    if (packet->hop == TO_SPINE)
        return &trunks[adapter_of(packet)->leaf * spines].up_free_at;
    return packet->hop == FROM_SPINE ? &trunks[to->adapter->leaf * spines].down_free_at
                                     : &to->adapter->in_free_at;
}

static void cross_local_link(const struct sim_fabric *fabric, struct packet *packet,
                             uint64_t *free_at)
{
    const struct sim_processor *processor = &fabric->cluster.processor;

    if (!processor->shares_link)
        return;
    sim_reserve(free_at, fabric->clock->now,
                sim_duration(packet->wire_bytes, processor->local_rate));
    packet->tail_at = weft_max(packet->tail_at, *free_at);
}

/* Reserves a link for a packet, and returns when its head may go on. */
static uint64_t cross_link(const struct sim_fabric *fabric, struct packet *packet,
                           uint64_t *free_at)
{
    const struct sim_network *network = &fabric->cluster.network;
    uint64_t now = fabric->clock->now;
    uint64_t start = sim_reserve(free_at, now - weft_min(now, network->burst_ns),
                                 sim_duration(packet->wire_bytes, network->rate));

    packet->tail_at = weft_max(weft_max(packet->tail_at, now), *free_at);
    return start;
}

/* Takes the packet's head as far as links are free. All of the latency comes after the last. */
static void forward(struct sim_event *event)
{
    struct packet *packet = (struct packet *)event;
    struct sim_fabric *fabric = packet->fabric;
    const struct sim_network *network = &fabric->cluster.network;

    while (packet->hop < HOPS) {
        uint64_t start = cross_link(fabric, packet, link_ahead(fabric, packet));

        if (++packet->hop < HOPS && start > fabric->clock->now) {
            sim_clock_set(fabric->clock, start, event);
            return;
        }
    }
    cross_local_link(fabric, packet, &fabric->local_links[packet->put.to].in_free_at);
    event->fire = arrive;
    sim_clock_set(fabric->clock, packet->tail_at + network->hop_ns - network->put_ns, event);
}

static struct packet *cut_packet(struct sim_fabric *fabric, struct connection *connection)
{
    const struct sim_network *network = &fabric->cluster.network;
    struct packet *put = connection->first;

    if (put->wire_bytes <= network->packet_bytes + network->header_bytes) {
        connection->first = put->next;
        put->is_last = true;
        return put;
    }
    struct packet *packet = new_packet(fabric);

    *packet = *put;
    packet->wire_bytes = (uint32_t)network->packet_bytes;
    put->wire_bytes -= packet->wire_bytes;
    return packet;
}

static void transmit(struct sim_event *event)
{
    struct adapter *adapter = (struct adapter *)event;
    struct sim_fabric *fabric = adapter->fabric;
    struct connection *connection = adapter->first;
    struct packet *packet = cut_packet(fabric, connection);
    const struct sim_put *put = &packet->put;

    adapter->first = connection->next;
    cross_link(fabric, packet, &adapter->out_free_at);
    if (adapter->first)
        sim_clock_set(fabric->clock, packet->tail_at, event);
    if (fabric->user.note_room && sim_fabric_queued(fabric, put->from, put->to))
        fabric->user.note_room(fabric->user.context, put->from);
    connection->unsent -= packet->wire_bytes;
    connection->waits = false;
    connection->in_flight += packet->wire_bytes;
    offer(adapter, connection);
    cross_local_link(fabric, packet, &fabric->local_links[put->from].out_free_at);
    packet->hop = adapter->leaf == fabric->ranks[put->to].adapter->leaf ? TO_ADAPTER : TO_SPINE;
    packet->event.fire = forward;
    forward(&packet->event);
}

/* The put that a new one follows on its connection, which has some. */
static struct packet *put_before(const struct packet *packet, const struct connection *connection)
{
    uint64_t most = packet->fabric->cluster.network.socket_bytes;
    struct packet *before = connection->first;

    if (!packet->put.overtakes)
        return connection->last;
    for (uint64_t taken = before->wire_bytes;
         before->next && (taken < most || before->next->put.overtakes); taken += before->wire_bytes)
        before = before->next;
    return before;
}

/* The proxy has handed the put to the adapter. */
static void post(struct sim_event *event)
{
    struct packet *packet = (struct packet *)event;
    struct connection *connection = connection_of(packet);
    struct packet **place =
        connection->first ? &put_before(packet, connection)->next : &connection->first;

    packet->next = *place;
    *place = packet;
    if (!packet->next)
        connection->last = packet;
    offer(adapter_of(packet), connection);
}

void sim_fabric_put(struct sim_fabric *fabric, struct sim_put put)
{
    const struct sim_network *network = &fabric->cluster.network;
    struct endpoint *from = &fabric->ranks[put.from];
    struct packet *packet = new_packet(fabric);

    *packet = (struct packet){
        .event = {post},
        .fabric = fabric,
        .put = put,
        .wire_bytes = put.bytes + (uint32_t)(put.bytes * network->framing_permille / 1000 +
                                             network->header_bytes)};
    from->connections[put.to].unsent += packet->wire_bytes;
    fabric->hosts[from->host].sent += packet->wire_bytes;
    fabric->hosts[fabric->ranks[put.to].host].received += packet->wire_bytes;
    sim_reserve(&from->proxy_free_at, fabric->clock->now, network->put_ns);
    sim_clock_set(fabric->clock, from->proxy_free_at, &packet->event);
}

uint64_t sim_fabric_queued(const struct sim_fabric *fabric, int from, int to)
{
    uint64_t unsent = fabric->ranks[from].connections[to].unsent;

    return unsent - weft_min(unsent, fabric->cluster.network.socket_bytes);
}

static void attach_ranks(struct sim_fabric *fabric, const int *hosts, uint64_t host_count,
                         uint64_t leaves_a_rail)
{
    const struct sim_network *network = &fabric->cluster.network;
    uint32_t *attached = sim_allocate(fabric->nranks, sizeof *attached);

    for (uint64_t i = 0; i < host_count * network->adapters; i++)
        fabric->adapters[i] =
            (struct adapter){.event = {transmit},
                             .fabric = fabric,
                             .leaf = (uint32_t)(i % network->adapters * leaves_a_rail +
                                                i / network->adapters / network->leaf_hosts),
                             .rank = -1};
    for (int rank = 0; rank < fabric->nranks; rank++) {
        uint64_t host = hosts[rank], rail = attached[host]++ % network->adapters;
        uint64_t port = rail * leaves_a_rail * network->leaf_hosts + host;
        struct adapter *adapter = &fabric->adapters[host * network->adapters + rail];

        adapter->rank = rank;
        fabric->ranks[rank] = (struct endpoint){
            .adapter = adapter,
            .connections = sim_allocate(fabric->nranks, sizeof(struct connection)),
            .rail = (uint32_t)rail,
            .host = (uint32_t)host,
            .spine = (uint32_t)(port % network->spines)};
    }
    free(attached);
}

struct sim_fabric *sim_fabric_create(const struct sim_cluster *cluster, const int *hosts,
                                     int nranks, struct sim_clock *clock,
                                     struct sim_fabric_user user)
{
    const struct sim_network *network = &cluster->network;
    struct sim_fabric *fabric = sim_allocate(1, sizeof *fabric);
    uint64_t host_count = 0;

    for (int rank = 0; rank < nranks; rank++)
        host_count = weft_max(host_count, hosts[rank] + 1);
    uint64_t leaves_a_rail = weft_divide_up(host_count, network->leaf_hosts);

    *fabric = (struct sim_fabric){
        .cluster = *cluster,
        .clock = clock,
        .user = user,
        .nranks = nranks,
        .ranks = sim_allocate(nranks, sizeof(struct endpoint)),
        .local_links = sim_allocate(nranks, sizeof(struct sim_local_link)),
        .adapters = sim_allocate(host_count * network->adapters, sizeof(struct adapter)),
        .trunks =
            sim_allocate(network->adapters * leaves_a_rail * network->spines, sizeof(struct trunk)),
        .hosts = sim_allocate(nranks, sizeof(struct totals)),
    };
    attach_ranks(fabric, hosts, host_count, leaves_a_rail);
    return fabric;
}

void sim_fabric_destroy(struct sim_fabric *fabric)
{
    for (int rank = 0; rank < fabric->nranks; rank++)
        free(fabric->ranks[rank].connections);
    for (size_t i = 0; i < fabric->batch_count; i++)
        free(fabric->batches[i]);
    free(fabric->batches);
    free(fabric->ranks);
    free(fabric->local_links);
    free(fabric->adapters);
    free(fabric->trunks);
    free(fabric->hosts);
    free(fabric);
}

struct sim_local_link *sim_fabric_local_links(struct sim_fabric *fabric)
{
    return fabric->local_links;
}

uint64_t sim_fabric_busiest_host(const struct sim_fabric *fabric)
{
    uint64_t most = 0;

    for (int host = 0; host < fabric->nranks; host++)
        most = weft_max(most, weft_max(fabric->hosts[host].sent, fabric->hosts[host].received));
    return most;
}
