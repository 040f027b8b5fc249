#include "inbox.h"

#include "base/sizes.h"
#include "proxy.h"
#include "support.h"

#include <stdlib.h>

#define FIFO "lane %u from rank %d to rank %d: "
#define FIFO_NAME(fifo) (fifo)->lane, (fifo)->from, (fifo)->to

#define PAGE_FIFOS 32

struct sim_slot {
    struct sim_data data;
    uint32_t count;
    bool unread;
};

/* A rank's FIFOs of one channel, by lane and then link. Most are never used, and so never made. */
struct sim_box {
    struct sim_fifo **pages;
    uint32_t links, page_count;
};

static size_t box_count(const struct sim_inbox *inbox)
{
    return (size_t)inbox->scenario->shape.nranks * WEFT_PROTOCOL_COUNT;
}

struct sim_inbox sim_inbox_make(const struct sim_scenario *scenario, struct sim_medium medium,
                                bool checks_data, struct sim_verdict *verdict)
{
    struct sim_inbox inbox = {
        .scenario = scenario,
        .medium = medium,
        .verdict = verdict,
        .checks_data = checks_data,
        .proxies = sim_allocate(scenario->shape.nranks, sizeof(struct sim_proxy)),
        .remote_bytes = sim_allocate(scenario->shape.nranks, 2 * sizeof(uint64_t)),
    };

    inbox.boxes = sim_allocate(box_count(&inbox), sizeof(struct sim_box));
    return inbox;
}

static void visit_fifos(const struct sim_inbox *inbox,
                        void (*visit)(const struct sim_inbox *inbox, struct sim_fifo *fifo))
{
    for (const struct sim_box *box = inbox->boxes; box < inbox->boxes + box_count(inbox); box++)
        for (uint32_t page = 0; page < box->page_count; page++)
            for (int i = 0; box->pages[page] && i < PAGE_FIFOS; i++)
                visit(inbox, &box->pages[page][i]);
}

static void check_drained(const struct sim_inbox *inbox, struct sim_fifo *fifo)
{
    if (fifo->filled.own != fifo->freed.own)
        sim_fail(inbox->verdict, SIM_FAULT_LEFTOVER, "rank %d sent %d more to rank %d", fifo->from,
                 (int32_t)(fifo->filled.own - fifo->freed.own), fifo->to);
}

void sim_inbox_check_drained(const struct sim_inbox *inbox)
{
    visit_fifos(inbox, check_drained);
}

static void free_fifo(const struct sim_inbox *inbox, struct sim_fifo *fifo)
{
    (void)inbox;
    free(fifo->slots);
    free(fifo->carrier);
}

void sim_inbox_free(struct sim_inbox *inbox)
{
    visit_fifos(inbox, free_fifo);
    for (struct sim_box *box = inbox->boxes; box < inbox->boxes + box_count(inbox); box++) {
        for (uint32_t page = 0; page < box->page_count; page++)
            free(box->pages[page]);
        free(box->pages);
    }
    free(inbox->boxes);
    for (int rank = 0; rank < inbox->scenario->shape.nranks; rank++)
        sim_proxy_free(&inbox->proxies[rank]);
    free(inbox->proxies);
    free(inbox->remote_bytes);
}

static void open_box(const struct sim_scenario *scenario, int rank, int protocol,
                     struct sim_box *box)
{
    const struct weft_layout *layout = &scenario->layout;
    bool pair = protocol == WEFT_PROTOCOL_P2P;

    box->links = pair ? scenario->shape.nranks : scenario->places[rank].neighbours.count;
    uint64_t lanes = pair || !layout->has_tree
                         ? layout->protocols[protocol].lanes
                         : weft_layout_tree_link(layout, protocol, 1, true).lanes;
    box->page_count = (uint32_t)weft_divide_up(box->links * lanes, PAGE_FIFOS);
    box->pages = sim_allocate(box->page_count, sizeof(void *));
}

static void open_fifo(const struct sim_port *port, int rank, int link, struct sim_fifo *fifo)
{
    const struct sim_scenario *scenario = port->inbox->scenario;
    struct weft_protocol_layout shape = sim_link_shape(scenario, port->protocol, rank, link);
    int peer = sim_link_peer(scenario, port->protocol, rank, link);
    struct sim_counter start = {.own = scenario->first_epoch, .seen = scenario->first_epoch};

    *fifo = (struct sim_fifo){
        .filled = start,
        .freed = start,
        .slot_bytes = shape.slot_bytes,
        .from = (uint16_t)peer,
        .to = (uint16_t)rank,
        .protocol = (uint8_t)port->protocol,
        .depth = (uint8_t)shape.depth,
        .remote = sim_is_remote(scenario, rank, peer),
        .polled = port->protocol == WEFT_PROTOCOL_LL && !scenario->layout.has_tree,
        .lane = (uint16_t)port->lane,
    };
    if (port->inbox->checks_data)
        fifo->slots =
            sim_allocate(1, WEFT_MAX_DEPTH * sizeof *fifo->slots +
                                (port->protocol == WEFT_PROTOCOL_P2P) * sizeof(struct sim_offer));
    if (port->lane >= shape.lanes)
        sim_fail(port->inbox->verdict, SIM_FAULT_MALFORMED, FIFO "the link has only %u lanes",
                 FIFO_NAME(fifo), shape.lanes);
}

static struct sim_fifo *fifo_into(const struct sim_port *port, int rank, int link)
{
    struct sim_box *box = &port->inbox->boxes[rank * WEFT_PROTOCOL_COUNT + port->protocol];

    if (!box->pages)
        open_box(port->inbox->scenario, rank, port->protocol, box);
    uint32_t index = port->lane * box->links + (uint32_t)link;
    struct sim_fifo **page = &box->pages[index / PAGE_FIFOS];

    if (!*page)
        *page = sim_allocate_lines(PAGE_FIFOS, sizeof **page);
    struct sim_fifo *fifo = *page + index % PAGE_FIFOS;

    if (!fifo->depth)
        open_fifo(port, rank, link, fifo);
    return fifo;
}

struct sim_fifo *sim_port_in(const struct sim_port *port, int link)
{
    return fifo_into(port, port->task->rank, link);
}

struct sim_fifo *sim_port_out(const struct sim_port *port, int link)
{
    const struct sim_scenario *scenario = port->inbox->scenario;
    int rank = port->task->rank;

    return fifo_into(port, sim_link_peer(scenario, port->protocol, rank, link),
                     port->protocol == WEFT_PROTOCOL_P2P ? rank
                                                         : scenario->places[rank].back[link]);
}

struct sim_offer *sim_fifo_offer(const struct sim_fifo *fifo)
{
    return (struct sim_offer *)(fifo->slots + WEFT_MAX_DEPTH);
}

/* A wide slice also takes the next one. */
static struct sim_slot *slot_of(const struct sim_port *port, struct sim_fifo *fifo, uint32_t count)
{
    return &fifo->slots[weft_slot_at(fifo->depth, 1, 0, weft_slot_count(count, port->wide))];
}

static bool holds(const struct sim_slot *slot, uint32_t count)
{
    return slot->unread && slot->count == count;
}

static bool wait_unless(bool ready, struct sim_task *task, struct sim_fifo *fifo, bool for_room)
{
    task->asleep = !ready;
    if (ready)
        return true;
    (for_room ? &fifo->freed : &fifo->filled)->waiter = task;
    task->awaits = fifo;
    task->awaits_room = for_room;
    return false;
}

void sim_inbox_wake(const struct sim_inbox *inbox, struct sim_task **waiter)
{
    if (*waiter && (*waiter)->asleep) {
        (*waiter)->asleep = false;
        inbox->medium.wake(inbox->medium.context, *waiter);
    }
    *waiter = NULL;
}

void sim_inbox_arrive(struct sim_inbox *inbox, struct sim_news news)
{
    struct sim_counter *counter = sim_news_goes_back(news) ? &news.fifo->freed : &news.fifo->filled;

    counter->seen++;
    sim_inbox_wake(inbox, &counter->waiter);
}

bool sim_port_await_slices(const struct sim_port *port, struct sim_fifo *in, uint32_t slices)
{
    uint32_t filled = in->polled ? port->inbox->scenario->first_epoch : in->filled.seen;

    return wait_unless(weft_count_reached(filled, in->freed.own + slices), port->task, in, false);
}

bool sim_port_await_room(const struct sim_port *port, struct sim_fifo *out, uint32_t slices)
{
    uint32_t goal = weft_freed_for_double_slots(out->depth, out->filled.own, out->were_wide, slices,
                                                port->wide);

    return wait_unless(weft_count_reached(out->freed.seen, goal), port->task, out, true);
}

bool sim_port_await_flags(const struct sim_port *port, struct sim_fifo *in, uint32_t position)
{
    uint32_t count = in->freed.own + position;

    return wait_unless(holds(slot_of(port, in, count), count), port->task, in, false);
}

bool sim_port_await_placement(const struct sim_port *port, struct sim_fifo *out)
{
    return wait_unless(out->placed & sim_fifo_bit(out, out->filled.own), port->task, out, true);
}

bool sim_port_await(const struct sim_port *port, int link, struct weft_traffic traffic)
{
    return (!traffic.sends || sim_port_await_room(port, sim_port_out(port, link), traffic.sends)) &&
           (!traffic.receives ||
            sim_port_await_slices(port, sim_port_in(port, link), traffic.receives));
}

static void count_costs(struct sim_inbox *inbox, const struct sim_fifo *fifo, struct sim_data *data)
{
    const int *hosts = inbox->scenario->hosts;
    struct sim_costs *costs = &inbox->costs;
    uint64_t sent = inbox->remote_bytes[2 * hosts[fifo->from]] += data->bytes;
    uint64_t received = inbox->remote_bytes[2 * hosts[fifo->to] + 1] += data->bytes;

    costs->host_bytes = weft_max(costs->host_bytes, weft_max(sent, received));
    costs->hops = (uint32_t)weft_max(costs->hops, ++data->hops);
}

void sim_port_put(const struct sim_port *port, struct sim_fifo *out, uint32_t position,
                  struct sim_data data)
{
    struct sim_inbox *inbox = port->inbox;
    uint32_t count = out->filled.own + position;
    struct sim_slot *slot = slot_of(port, out, count);
    uint32_t room = port->pooled ? WEFT_POOL_SLOT_BYTES : out->slot_bytes << port->wide;

    if (sim_stored_bytes(out->protocol, data.bytes) > room)
        sim_fail(inbox->verdict, SIM_FAULT_OVERSIZE, FIFO "%u bytes in a slot of %u",
                 FIFO_NAME(out), data.bytes, room);
    if (slot->unread || slot[port->wide].unread)
        sim_fail(inbox->verdict, SIM_FAULT_OVERWRITE, FIFO "slice %#x lands on slice %#x",
                 FIFO_NAME(out), count, slot->count);
    /* An empty LL slice leaves no flags, and its receiver may be past it already. */
    if (out->polled && data.bytes == 0)
        return;
    if (weft_count_reached(out->freed.own, count + 1))
        sim_fail(inbox->verdict, SIM_FAULT_LENGTH, FIFO "sent %u bytes, taken as empty",
                 FIFO_NAME(out), data.bytes);
    if (out->remote)
        count_costs(inbox, out, &data);
    *slot = slot[port->wide] = (struct sim_slot){.data = data, .count = count, .unread = true};
    if (out->polled)
        sim_inbox_wake(inbox, &out->filled.waiter);
}

struct sim_data sim_port_get(const struct sim_port *port, struct sim_fifo *in, uint32_t position,
                             uint32_t bytes)
{
    uint32_t count = in->freed.own + position;
    struct sim_slot *slot = slot_of(port, in, count);
    struct sim_data data = {0};

    if (holds(slot, count)) {
        data = slot->data;
        slot->unread = slot[port->wide].unread = false;
    }
    if (data.bytes != bytes)
        sim_fail(port->inbox->verdict, SIM_FAULT_LENGTH, FIFO "sent %u bytes, taken as %u",
                 FIFO_NAME(in), data.bytes, bytes);
    return data;
}

void sim_port_fill(const struct sim_port *port, struct sim_fifo *out, uint32_t bytes)
{
    const struct sim_medium *medium = &port->inbox->medium;

    out->were_wide = (uint8_t)weft_recent_double_slots(out->were_wide, 1, port->wide);
    out->placed &= ~sim_fifo_bit(out, out->filled.own++);
    medium->signal(medium->context,
                   (struct sim_news){.fifo = out,
                                     .bytes = sim_stored_bytes(out->protocol, bytes),
                                     .kind = SIM_NEWS_SLICE});
}

void sim_port_free(const struct sim_port *port, struct sim_fifo *in, uint32_t bytes)
{
    const struct sim_medium *medium = &port->inbox->medium;

    in->freed.own++;
    medium->signal(
        medium->context,
        (struct sim_news){.fifo = in,
                          .bytes = in->remote ? 0 : sim_stored_bytes(in->protocol, bytes),
                          .kind = SIM_NEWS_CREDIT});
}
