#include "inbox.h"

#include "base/sizes.h"
#include "support.h"

#include <stdlib.h>

#define FIFO "lane %u from rank %d to rank %d: "

struct slot {
    struct sim_data data;
    uint32_t count;
    bool unread;
};

/* One end's own count, and how far the other end has seen it rise. */
struct counter {
    struct sim_task courier; /* scheduled while the two differ */
    uint32_t own, seen;
    struct sim_task *waiter;
    struct sim_sender *sender; /* of the slices that it counts; NULL if it counts credits */
};

/*
 * A far FIFO has slots at both ends. One set stands for both here, which is stricter: a slot is
 * busy from when it is written on one host until it is read on the other.
 */
struct sim_fifo {
    struct counter filled, freed;
    int from, to;
    bool far;
    const struct weft_channel *channel;
    struct sim_fifo *older;
    uint32_t were_wide;
    struct slot slots[WEFT_MAX_DEPTH];
};

/* By the receiver's link. Most are never used, so rows and FIFOs are made on first use. */
struct sim_row {
    struct sim_fifo **fifos;
};

struct sim_sender {
    uint64_t far_bytes;
    uint32_t undelivered;
    struct sim_task *waiter;
};

static size_t row_count(const struct sim_scenario *scenario)
{
    return (size_t)scenario->shape.nranks * scenario->layout.lanes;
}

struct sim_inbox sim_inbox_make(const struct sim_scenario *scenario,
                                struct sim_scheduler *scheduler, struct sim_verdict *verdict)
{
    return (struct sim_inbox){
        .scenario = scenario,
        .scheduler = scheduler,
        .verdict = verdict,
        .rows = sim_allocate(row_count(scenario), sizeof(struct sim_row)),
        .senders = sim_allocate(scenario->shape.nranks, sizeof(struct sim_sender)),
    };
}

void sim_inbox_check_drained(const struct sim_inbox *inbox)
{
    for (const struct sim_fifo *fifo = inbox->newest; fifo; fifo = fifo->older)
        if (fifo->filled.own != fifo->freed.own)
            sim_fail(inbox->verdict, SIM_FAULT_LEFTOVER, "rank %d sent %d more to rank %d",
                     fifo->from, (int32_t)(fifo->filled.own - fifo->freed.own), fifo->to);
}

void sim_inbox_free(struct sim_inbox *inbox)
{
    for (struct sim_fifo *fifo = inbox->newest, *older = NULL; fifo; fifo = older) {
        older = fifo->older;
        free(fifo);
    }
    for (size_t i = 0; i < row_count(inbox->scenario); i++)
        free(inbox->rows[i].fifos);
    free(inbox->rows);
    free(inbox->senders);
}

struct sim_port sim_port_open(struct sim_inbox *inbox, struct sim_task *task, int channel,
                              uint32_t lane)
{
    return (struct sim_port){inbox,
                             task,
                             channel,
                             inbox->scenario->layout.channels[channel].first_lane + lane,
                             channel == WEFT_CHANNEL_PACKED,
                             false};
}

static int peer_of(const struct sim_port *port, int rank, int link)
{
    return port->channel == WEFT_CHANNEL_PAIR
               ? link
               : port->inbox->scenario->places[rank].neighbours.rank[link];
}

static struct sim_fifo *make_fifo(const struct sim_port *port, int from, int to)
{
    struct sim_inbox *inbox = port->inbox;
    struct sim_fifo *fifo = sim_allocate(1, sizeof *fifo);
    uint32_t epoch = inbox->scenario->first_epoch;

    fifo->filled = fifo->freed = (struct counter){{SIM_NETWORK, false}, epoch, epoch, NULL, NULL};
    fifo->filled.sender = &inbox->senders[from];
    fifo->from = from;
    fifo->to = to;
    fifo->far = sim_is_far(inbox->scenario, from, to);
    fifo->channel = sim_channel_between(inbox->scenario, port->channel, from, to);
    fifo->older = inbox->newest;
    return inbox->newest = fifo;
}

static struct sim_fifo *fifo_into(const struct sim_port *port, int rank, int link)
{
    const struct sim_scenario *scenario = port->inbox->scenario;
    struct sim_row *row = &port->inbox->rows[(size_t)rank * scenario->layout.lanes + port->lane];

    if (!row->fifos)
        row->fifos = sim_allocate(port->channel == WEFT_CHANNEL_PAIR
                                      ? scenario->shape.nranks
                                      : scenario->places[rank].neighbours.count,
                                  sizeof(void *));
    if (!row->fifos[link])
        row->fifos[link] = make_fifo(port, peer_of(port, rank, link), rank);
    return row->fifos[link];
}

static struct sim_fifo *fifo_from(const struct sim_port *port, int link)
{
    return fifo_into(port, port->task->rank, link);
}

static struct sim_fifo *fifo_to(const struct sim_port *port, int link)
{
    int rank = port->task->rank;
    int back =
        port->channel == WEFT_CHANNEL_PAIR ? rank : port->inbox->scenario->places[rank].back[link];

    return fifo_into(port, peer_of(port, rank, link), back);
}

/* A wide slice also takes the next one. */
static struct slot *slot_of(const struct sim_port *port, struct sim_fifo *fifo, uint32_t count)
{
    return &fifo->slots[weft_slot_at(fifo->channel->depth, 1, 0,
                                     weft_slot_count(count, port->wide))];
}

static bool holds(const struct slot *slot, uint32_t count)
{
    return slot->unread && slot->count == count;
}

static bool wait_unless(bool ready, struct sim_task *task, struct sim_task **waiter)
{
    task->asleep = !ready;
    if (!ready)
        *waiter = task;
    return ready;
}

static void wake(const struct sim_inbox *inbox, struct sim_task **waiter)
{
    if (*waiter && (*waiter)->asleep) {
        (*waiter)->asleep = false;
        sim_scheduler_add(inbox->scheduler, *waiter);
    }
    *waiter = NULL;
}

void sim_inbox_carry(struct sim_inbox *inbox, struct sim_task *task)
{
    struct counter *counter = (struct counter *)task;

    if (++counter->seen != counter->own)
        sim_scheduler_add(inbox->scheduler, task);
    wake(inbox, &counter->waiter);
    if (counter->sender && --counter->sender->undelivered == 0)
        wake(inbox, &counter->sender->waiter);
}

bool sim_inbox_await_delivery(struct sim_inbox *inbox, struct sim_task *task)
{
    struct sim_sender *sender = &inbox->senders[task->rank];

    return wait_unless(sender->undelivered == 0, task, &sender->waiter);
}

bool sim_port_await(const struct sim_port *port, int link, struct weft_traffic traffic)
{
    if (traffic.sends) {
        struct sim_fifo *out = fifo_to(port, link);
        uint32_t goal = weft_freed_for_wide(out->channel->depth, out->filled.own, out->were_wide,
                                            traffic.sends, port->wide);

        if (!wait_unless(weft_count_reached(out->freed.seen, goal), port->task, &out->freed.waiter))
            return false;
    }
    if (traffic.receives == 0)
        return true;
    struct sim_fifo *in = fifo_from(port, link);
    /* The packed channel never raises `filled`. */
    uint32_t filled = port->packed ? port->inbox->scenario->first_epoch : in->filled.seen;

    return wait_unless(weft_count_reached(filled, in->freed.own + traffic.receives), port->task,
                       &in->filled.waiter);
}

uint32_t sim_port_ready(const struct sim_port *port, int link, bool receiving)
{
    const struct sim_fifo *fifo = receiving ? fifo_from(port, link) : fifo_to(port, link);

    return receiving ? fifo->filled.seen - fifo->freed.own
                     : fifo->freed.seen - weft_freed_for(fifo->channel->depth, fifo->filled.own);
}

bool sim_port_await_packed(const struct sim_port *port, int link, uint32_t position)
{
    struct sim_fifo *fifo = fifo_from(port, link);
    uint32_t count = fifo->freed.own + position;

    return wait_unless(holds(slot_of(port, fifo, count), count), port->task, &fifo->filled.waiter);
}

static void count_costs(struct sim_costs *costs, struct sim_sender *sender, struct sim_data *data)
{
    sender->far_bytes += data->bytes;
    data->hops++;
    costs->bytes += data->bytes;
    costs->most_by_rank = weft_max(costs->most_by_rank, sender->far_bytes);
    costs->hops = (uint32_t)weft_max(costs->hops, data->hops);
}

void sim_port_put(const struct sim_port *port, int link, uint32_t position, struct sim_data data)
{
    struct sim_inbox *inbox = port->inbox;
    struct sim_fifo *fifo = fifo_to(port, link);
    uint32_t count = fifo->filled.own + position;
    struct slot *slot = slot_of(port, fifo, count);
    uint64_t stored = port->packed ? 2 * weft_round_up(data.bytes, 8) : data.bytes;

    if (stored > fifo->channel->slot_bytes << port->wide)
        sim_fail(inbox->verdict, SIM_FAULT_OVERSIZE, FIFO "%u bytes in a slot of %u", port->lane,
                 fifo->from, fifo->to, data.bytes, fifo->channel->slot_bytes);
    if (slot->unread || slot[port->wide].unread)
        sim_fail(inbox->verdict, SIM_FAULT_OVERWRITE, FIFO "slice %#x lands on slice %#x",
                 port->lane, fifo->from, fifo->to, count, slot->count);
    /* An empty packed slice leaves no flags, and its receiver may be past it already. */
    if (port->packed && data.bytes == 0)
        return;
    if (weft_count_reached(fifo->freed.own, count + 1))
        sim_fail(inbox->verdict, SIM_FAULT_LENGTH, FIFO "sent %u bytes, taken as empty", port->lane,
                 fifo->from, fifo->to, data.bytes);
    if (fifo->far)
        count_costs(&inbox->costs, fifo->filled.sender, &data);
    *slot = slot[port->wide] = (struct slot){data, count, true};
    if (port->packed)
        wake(inbox, &fifo->filled.waiter);
}

struct sim_data sim_port_get(const struct sim_port *port, int link, uint32_t position,
                             uint32_t bytes)
{
    struct sim_fifo *fifo = fifo_from(port, link);
    uint32_t count = fifo->freed.own + position;
    struct slot *slot = slot_of(port, fifo, count);
    struct sim_data data = {0};

    if (holds(slot, count)) {
        data = slot->data;
        slot->unread = slot[port->wide].unread = false;
    }
    if (data.bytes != bytes)
        sim_fail(port->inbox->verdict, SIM_FAULT_LENGTH, FIFO "sent %u bytes, taken as %u",
                 port->lane, fifo->from, fifo->to, data.bytes, bytes);
    return data;
}

static void raise_counter(const struct sim_inbox *inbox, struct counter *counter, uint32_t rise,
                          bool far)
{
    if (far && counter->seen == counter->own)
        sim_scheduler_add(inbox->scheduler, &counter->courier);
    counter->own += rise;
    if (!far) {
        counter->seen = counter->own;
        wake(inbox, &counter->waiter);
    } else if (counter->sender) {
        counter->sender->undelivered += rise;
    }
}

void sim_port_signal(const struct sim_port *port, int link, struct weft_traffic traffic)
{
    if (traffic.sends) {
        struct sim_fifo *out = fifo_to(port, link);

        out->were_wide = weft_were_wide(out->were_wide, traffic.sends, port->wide);
        raise_counter(port->inbox, &out->filled, traffic.sends, out->far);
    }
    if (traffic.receives) {
        struct sim_fifo *in = fifo_from(port, link);

        raise_counter(port->inbox, &in->freed, traffic.receives, in->far);
    }
}
