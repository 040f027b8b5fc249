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

/* A signal takes no time here, so `sent` is also the port's `filled`, and `received` its `freed`.
 */
struct sim_fifo {
    uint32_t sent, received;
    struct sim_task *writer, *reader; /* while they wait */
    struct slot slots[WEFT_MAX_DEPTH];
};

/* By sender, then receiver. Most scenarios use few lanes, so each is made on first use. */
struct sim_lane_fifos {
    struct sim_fifo *fifos;
};

static size_t fifos_per_lane(const struct sim_inbox *inbox)
{
    return (size_t)inbox->scenario->shape.nranks * inbox->scenario->shape.nranks;
}

struct sim_inbox sim_inbox_make(const struct sim_scenario *scenario,
                                struct sim_scheduler *scheduler, struct sim_verdict *verdict)
{
    return (struct sim_inbox){scenario, scheduler, verdict,
                              sim_allocate(scenario->layout.lanes, sizeof(struct sim_lane_fifos))};
}

void sim_inbox_check_drained(const struct sim_inbox *inbox)
{
    int nranks = inbox->scenario->shape.nranks;

    for (uint32_t lane = 0; lane < inbox->scenario->layout.lanes; lane++) {
        const struct sim_fifo *fifos = inbox->lanes[lane].fifos;

        for (size_t i = 0; fifos && i < fifos_per_lane(inbox); i++)
            if (fifos[i].sent != fifos[i].received)
                sim_fail(inbox->verdict, SIM_FAULT_LEFTOVER, FIFO "%d more were sent", lane,
                         (int)(i / nranks), (int)(i % nranks),
                         (int32_t)(fifos[i].sent - fifos[i].received));
    }
}

void sim_inbox_free(struct sim_inbox *inbox)
{
    for (uint32_t lane = 0; lane < inbox->scenario->layout.lanes; lane++)
        free(inbox->lanes[lane].fifos);
    free(inbox->lanes);
}

struct sim_port sim_port_open(struct sim_inbox *inbox, struct sim_task *task, int channel,
                              uint32_t lane)
{
    struct sim_port port = {.inbox = inbox,
                            .task = task,
                            .channel = &inbox->scenario->layout.channels[channel],
                            .packed = channel == WEFT_CHANNEL_PACKED};

    port.lane = port.channel->first_lane + lane;
    port.fifos = inbox->lanes[port.lane].fifos;
    if (port.fifos)
        return port;
    port.fifos = sim_allocate(fifos_per_lane(inbox), sizeof *port.fifos);
    for (size_t i = 0; i < fifos_per_lane(inbox); i++)
        port.fifos[i].sent = port.fifos[i].received = inbox->scenario->first_epoch;
    inbox->lanes[port.lane].fifos = port.fifos;
    return port;
}

static struct sim_fifo *fifo_to(const struct sim_port *port, int peer)
{
    return &port->fifos[port->task->rank * port->inbox->scenario->shape.nranks + peer];
}

static struct sim_fifo *fifo_from(const struct sim_port *port, int peer)
{
    return &port->fifos[peer * port->inbox->scenario->shape.nranks + port->task->rank];
}

static struct slot *slot_of(const struct sim_port *port, struct sim_fifo *fifo, uint32_t count)
{
    return &fifo->slots[weft_slot_index(port->channel, count)];
}

static bool holds(const struct slot *slot, uint32_t count)
{
    return slot->unread && slot->count == count;
}

static bool wait_unless(bool ready, const struct sim_port *port, struct sim_task **waiter)
{
    if (!ready)
        *waiter = port->task;
    return ready;
}

static void wake(const struct sim_port *port, struct sim_task **waiter)
{
    if (*waiter)
        sim_scheduler_add(port->inbox->scheduler, *waiter);
    *waiter = NULL;
}

bool sim_port_await(const struct sim_port *port, int peer, struct weft_traffic traffic)
{
    struct sim_fifo *out = fifo_to(port, peer), *in = fifo_from(port, peer);

    if (traffic.sends) {
        uint32_t goal = weft_freed_for(port->channel, out->sent + traffic.sends);

        if (!wait_unless(weft_count_reached(out->received, goal), port, &out->writer))
            return false;
    }
    if (traffic.receives == 0)
        return true;
    /* The packed channel never raises `filled`. */
    uint32_t filled = port->packed ? port->inbox->scenario->first_epoch : in->sent;

    return wait_unless(weft_count_reached(filled, in->received + traffic.receives), port,
                       &in->reader);
}

bool sim_port_await_packed(const struct sim_port *port, int peer, uint32_t position)
{
    struct sim_fifo *fifo = fifo_from(port, peer);
    uint32_t count = fifo->received + position;

    return wait_unless(holds(slot_of(port, fifo, count), count), port, &fifo->reader);
}

void sim_port_put(const struct sim_port *port, int peer, uint32_t position, struct sim_data data)
{
    struct sim_verdict *verdict = port->inbox->verdict;
    struct sim_fifo *fifo = fifo_to(port, peer);
    uint32_t count = fifo->sent + position;
    struct slot *slot = slot_of(port, fifo, count);
    uint64_t stored = port->packed ? 2 * weft_round_up(data.bytes, 8) : data.bytes;
    int rank = port->task->rank;

    if (stored > port->channel->slot_bytes)
        sim_fail(verdict, SIM_FAULT_OVERSIZE, FIFO "%u bytes in a slot of %u", port->lane, rank,
                 peer, data.bytes, port->channel->slot_bytes);
    if (slot->unread)
        sim_fail(verdict, SIM_FAULT_OVERWRITE, FIFO "slice %#x lands on slice %#x", port->lane,
                 rank, peer, count, slot->count);
    /* An empty packed slice leaves no flags, and its receiver may be past it already. */
    if (port->packed && data.bytes == 0)
        return;
    if (weft_count_reached(fifo->received, count + 1))
        sim_fail(verdict, SIM_FAULT_LENGTH, FIFO "sent %u bytes, taken as empty", port->lane, rank,
                 peer, data.bytes);
    *slot = (struct slot){data, count, true};
    if (port->packed)
        wake(port, &fifo->reader);
}

struct sim_data sim_port_get(const struct sim_port *port, int peer, uint32_t position,
                             uint32_t bytes)
{
    struct sim_fifo *fifo = fifo_from(port, peer);
    uint32_t count = fifo->received + position;
    struct slot *slot = slot_of(port, fifo, count);
    struct sim_data data = {0};

    if (holds(slot, count)) {
        data = slot->data;
        slot->unread = false;
    }
    if (data.bytes != bytes)
        sim_fail(port->inbox->verdict, SIM_FAULT_LENGTH, FIFO "sent %u bytes, taken as %u",
                 port->lane, peer, port->task->rank, data.bytes, bytes);
    return data;
}

void sim_port_signal(const struct sim_port *port, int peer, struct weft_traffic traffic)
{
    struct sim_fifo *out = fifo_to(port, peer), *in = fifo_from(port, peer);

    if (traffic.sends) {
        out->sent += traffic.sends;
        wake(port, &out->reader);
    }
    if (traffic.receives) {
        in->received += traffic.receives;
        wake(port, &in->writer);
    }
}
