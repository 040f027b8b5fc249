#include "exec/host_lane.h"

#include <limits.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

struct lane {
    const struct weft_channel *channel;
    const struct weft_link *links;
    struct weft_counts *counts;
    int rank;
};

static struct lane lane_of(struct weft_host *host, int channel)
{
    return (struct lane){&host->layout.channels[channel], host->inbox->links, host->counts[channel],
                         host->inbox->shape.rank};
}

/* The acquires pair with the releases in the peer's publish(). */
static bool can_move(const struct lane *lane, int peer, struct weft_traffic traffic)
{
    struct weft_port *port = weft_port_of(lane->links[peer].in, lane->channel, 0);
    struct weft_counts counts = lane->counts[peer];

    if (traffic.receives && !weft_count_reached(__atomic_load_n(&port->filled, __ATOMIC_ACQUIRE),
                                                counts.received + traffic.receives))
        return false;
    return !traffic.sends ||
           weft_count_reached(__atomic_load_n(&port->freed, __ATOMIC_ACQUIRE),
                              weft_freed_for(lane->channel, counts.sent + traffic.sends));
}

static const char *take_slice(const struct lane *lane, int peer)
{
    return weft_slot_of(lane->links[peer].in, lane->channel, 0, lane->counts[peer].received++);
}

static char *take_slot(const struct lane *lane, int peer)
{
    return weft_slot_of(lane->links[peer].out, lane->channel, 0, lane->counts[peer].sent++);
}

static uint64_t *scalar_of(const struct lane *lane, char *mailbox, uint32_t count)
{
    return &weft_port_of(mailbox, lane->channel, 0)->scalars[weft_slot_index(lane->channel, count)];
}

void weft_host_wake(uint32_t *asleep)
{
    /* Pairs with the fence in doze(): we see that it sleeps, or it sees our news. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (__atomic_load_n(asleep, __ATOMIC_RELAXED) &&
        __atomic_exchange_n(asleep, 0, __ATOMIC_RELAXED))
        syscall(SYS_futex, asleep, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void publish(const struct lane *lane, int peer, struct weft_traffic traffic)
{
    struct weft_port *port = weft_port_of(lane->links[peer].out, lane->channel, 0);

    if (traffic.sends)
        __atomic_store_n(&port->filled, lane->counts[peer].sent, __ATOMIC_RELEASE);
    if (traffic.receives)
        __atomic_store_n(&port->freed, lane->counts[peer].received, __ATOMIC_RELEASE);
    if (traffic.sends || traffic.receives)
        weft_host_wake(lane->links[peer].bell);
}

/* An empty slice's pointer may be NULL. Buffers overlap only when the program makes them. */
static void copy(char *to, const char *from, size_t bytes)
{
    if (bytes)
        memmove(to, from, bytes);
}

static const char *input_of(const struct weft_plan *plan, const struct weft_step *step,
                            struct weft_slice slice)
{
    return slice.bytes ? plan->input + step->input_at + slice.at : NULL;
}

static char *output_of(const struct weft_plan *plan, const struct weft_step *step,
                       struct weft_slice slice)
{
    return slice.bytes ? plan->output + step->output_at + slice.at : NULL;
}

static void move_parts(const struct lane *lane, const struct weft_plan *plan,
                       const struct weft_step *step, uint32_t round)
{
    for (int part = 0; part < step->parts; part++) {
        struct weft_slice slice = weft_step_slice(plan, step, round, 0, part);
        int peer = weft_set_member(step->kind == WEFT_STEP_GATHER ? step->from : step->to, part);

        if (step->kind == WEFT_STEP_KEEP)
            copy(output_of(plan, step, slice), input_of(plan, step, slice), slice.bytes);
        else if (peer != lane->rank && step->kind == WEFT_STEP_GATHER)
            copy(output_of(plan, step, slice), take_slice(lane, peer), slice.bytes);
        else if (peer != lane->rank)
            copy(take_slot(lane, peer), input_of(plan, step, slice), slice.bytes);
    }
}

static void move_whole(const struct lane *lane, const struct weft_plan *plan,
                       const struct weft_step *step, uint32_t round, weft_isa isa, uint64_t scalar)
{
    struct weft_slice slice = weft_step_slice(plan, step, round, 0, 0);
    const char *sources[WEFT_MAX_RANKS];
    char *targets[WEFT_MAX_RANKS];
    uint64_t scalars[WEFT_MAX_RANKS];
    struct weft_fold fold = {plan->datatype, plan->op, slice.bytes, step->from.count,
                             step->to.count, sources,  targets,     scalars};

    for (int i = 0; i < fold.source_count; i++) {
        int peer = weft_set_member(step->from, i);

        scalars[i] = scalar;
        if (peer != lane->rank && plan->op == WEFT_PREMUL_SUM)
            scalars[i] = *scalar_of(lane, lane->links[peer].in, lane->counts[peer].received);
        sources[i] = peer == lane->rank ? input_of(plan, step, slice) : take_slice(lane, peer);
    }
    for (int i = 0; i < fold.target_count; i++) {
        int peer = weft_set_member(step->to, i);

        targets[i] = peer == lane->rank ? output_of(plan, step, slice) : take_slot(lane, peer);
        if (step->kind == WEFT_STEP_COPY && fold.source_count == 1)
            copy(targets[i], sources[0], slice.bytes);
    }
    if (step->kind == WEFT_STEP_FOLD && slice.bytes)
        weft_host_fold(isa, &fold);
}

static uint64_t own_scalar(const struct weft_plan *plan)
{
    uint64_t scalar = plan->scalar;

    if (plan->scalar_at)
        memcpy(&scalar, plan->scalar_at, weft_datatypes[plan->datatype].bytes);
    return scalar;
}

bool weft_host_try_round(struct weft_host *host, const struct weft_plan *plan, uint32_t round)
{
    struct lane lane = lane_of(host, plan->channel);
    struct weft_traffic traffic[WEFT_MAX_RANKS];
    int nranks = host->layout.nranks;

    for (int peer = 0; peer < nranks; peer++) {
        traffic[peer] = weft_plan_traffic(plan, round, peer);
        if (peer != lane.rank && !can_move(&lane, peer, traffic[peer]))
            return false;
    }
    uint64_t scalar = own_scalar(plan);
    for (int peer = 0; plan->op == WEFT_PREMUL_SUM && peer < nranks; peer++)
        for (uint32_t i = 0; peer != lane.rank && i < traffic[peer].sends; i++)
            *scalar_of(&lane, lane.links[peer].out, lane.counts[peer].sent + i) = scalar;
    for (const struct weft_step *step = plan->steps; step < plan->steps + plan->step_count;
         step++) {
        if (!weft_step_runs(plan, step, round))
            continue;
        if (step->parts)
            move_parts(&lane, plan, step, round);
        else
            move_whole(&lane, plan, step, round, host->isa, scalar);
    }
    for (int peer = 0; peer < nranks; peer++)
        if (peer != lane.rank)
            publish(&lane, peer, traffic[peer]);
    return true;
}

bool weft_host_try_chunk(struct weft_host *host, const struct weft_transfer *transfer,
                         uint32_t chunk)
{
    struct lane lane = lane_of(host, WEFT_CHANNEL_PAIR);
    struct weft_slice slice = weft_transfer_slice(transfer, chunk, 0);
    struct weft_traffic traffic = {!transfer->receiving, transfer->receiving};
    int peer = transfer->peer;
    bool remote = peer != lane.rank;

    if (remote && !can_move(&lane, peer, traffic))
        return false;
    const char *from = transfer->receiving ? take_slice(&lane, peer) : transfer->input;
    char *to = remote && !transfer->receiving ? take_slot(&lane, peer) : transfer->output;

    if (slice.bytes)
        copy(to + (transfer->output ? slice.at : 0), from + (transfer->input ? slice.at : 0),
             slice.bytes);
    if (remote)
        publish(&lane, peer, traffic);
    return true;
}
