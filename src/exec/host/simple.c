/* The Simple protocol on host memory, and the helpers that the other protocols share with it. */
#include "base/futex.h"
#include "exec/host/protocols.h"

#include <string.h>

/* The rank's one lane during one call. `own` is the link that stands for our own buffers. */
struct lane {
    const struct weft_host *host;
    const struct weft_link *links;
    struct weft_counts *counts;
    uint32_t depth;
    int own;
    uint64_t mark;
};

static struct lane lane_of(const struct weft_host *host, const struct weft_plan *plan)
{
    const struct weft_links *links = &host->dev_comm.protocols[plan->protocol];

    return (struct lane){.host = host,
                         .links = links->of,
                         .counts = links->counts,
                         .depth = links->depth,
                         .own = host->dev_comm.own,
                         .mark = weft_host_mark(host, plan)};
}

/* The acquires pair with the releases in the peer's publish(), or the proxy's. */
static bool can_move(const struct lane *lane, int link, struct weft_traffic traffic)
{
    struct weft_fifo_flags *flags = lane->links[link].in_flags;
    struct weft_counts counts = lane->counts[link];

    if (traffic.receives && !weft_count_reached(__atomic_load_n(&flags->filled, __ATOMIC_ACQUIRE),
                                                counts.received + traffic.receives))
        return false;
    if (traffic.receives &&
        flags->marks[weft_slot_index(lane->depth, counts.received)] != lane->mark)
        return false;
    return !traffic.sends ||
           weft_count_reached(__atomic_load_n(&flags->freed, __ATOMIC_ACQUIRE),
                              weft_freed_for(lane->depth, counts.sent + traffic.sends));
}

bool weft_host_is_delivered(const struct weft_host *host)
{
    const struct weft_delivery *delivery = &host->dev_comm.host_flags->delivery;
    uint32_t requests = *host->dev_comm.queue.tail;

    /* The counts wrap and `wanted` may be very old, so compare distances from the last request. */
    return requests - __atomic_load_n(&delivery->delivered, __ATOMIC_ACQUIRE) <=
           requests - delivery->wanted;
}

/* Takes the next slice from a link, and the sender's PreMulSum scalar unless `scalar` is NULL. */
static const char *take_slice(const struct lane *lane, int index, uint64_t *scalar)
{
    const struct weft_link *link = &lane->links[index];
    uint32_t count = lane->counts[index].received++;

    if (scalar)
        *scalar = link->in_flags->slot_meta[weft_slot_index(lane->depth, count)];
    return link->in_slots + weft_slot_at(lane->depth, link->slot_bytes, 0, count);
}

/* Takes the next slot of a link, and writes its mark, and our PreMulSum scalar unless NULL. */
static char *take_slot(const struct lane *lane, int index, const uint64_t *scalar)
{
    const struct weft_link *link = &lane->links[index];
    uint32_t count = lane->counts[index].sent++;

    link->out_flags->marks[weft_slot_index(lane->depth, count)] = lane->mark;
    if (scalar)
        link->out_flags->slot_meta[weft_slot_index(lane->depth, count)] = *scalar;
    return link->out_slots + weft_slot_at(lane->depth, link->slot_bytes, 0, count);
}

void weft_host_ask_proxy(const struct weft_host *host, struct weft_proxy_request request)
{
    const struct weft_queue *queue = &host->dev_comm.queue;
    struct weft_request_words *entry = &queue->requests[(*queue->tail)++ & queue->mask];
    struct weft_request_words words = weft_request_pack(request);

    __atomic_store_n(&entry->mark, words.mark, __ATOMIC_RELAXED);
    /* Pairs with the acquire with which the proxy thread reads `what`. */
    __atomic_store_n(&entry->what, words.what, __ATOMIC_RELEASE);
    if (request.kind == WEFT_REQUEST_SLICE || request.kind == WEFT_REQUEST_ZCOPY ||
        request.kind == WEFT_REQUEST_OFFER)
        __atomic_store_n(&host->dev_comm.host_flags->delivery.wanted, *queue->tail,
                         __ATOMIC_RELAXED);
    weft_proxy_wake(host->connections->proxy);
}

static void publish(const struct lane *lane, int index, struct weft_traffic traffic)
{
    const struct weft_link *link = &lane->links[index];

    if (!traffic.sends && !traffic.receives)
        return;
    /* These pair with the acquires in the peer's can_move(). */
    if (traffic.sends)
        __atomic_store_n(&link->out_flags->filled, lane->counts[index].sent, __ATOMIC_RELEASE);
    if (traffic.receives)
        __atomic_store_n(&link->out_flags->freed, lane->counts[index].received, __ATOMIC_RELEASE);
    if (link->doorbell)
        weft_futex_wake(link->doorbell);
}

/* An empty slice has NULL for an address. The program's buffers may overlap, hence memmove. */
static void copy(char *to, const char *from, size_t bytes)
{
    if (to && from)
        memmove(to, from, bytes);
}

static const char *input_of(const char *input, uint64_t at, struct weft_slice slice)
{
    return slice.bytes ? input + (at + slice.at) : NULL;
}

static char *output_of(char *output, uint64_t at, struct weft_slice slice)
{
    return slice.bytes ? output + (at + slice.at) : NULL;
}

/* One step of one round. */
struct move {
    const struct lane *lane;
    const struct weft_plan *plan;
    const struct weft_step *step;
    uint32_t round;
    const uint64_t *scalar; /* our scalar in a PreMulSum, and otherwise NULL */
};

static void move_parts(const struct move *move)
{
    const struct weft_step *step = move->step;

    for (int part = 0; part < step->parts; part++) {
        struct weft_slice slice = weft_step_slice(move->plan, step, move->round, 0, part);
        int link = weft_set_member(step->kind == WEFT_STEP_GATHER ? step->from : step->to, part);
        bool own = step->kind == WEFT_STEP_KEEP || link == move->lane->own;

        if (own && !weft_step_moves_own(step))
            continue;
        copy(!own && step->kind == WEFT_STEP_SCATTER
                 ? take_slot(move->lane, link, move->scalar)
                 : output_of(move->plan->output, step->output_at, slice),
             !own && step->kind == WEFT_STEP_GATHER
                 ? take_slice(move->lane, link, NULL)
                 : input_of(move->plan->input, step->input_at, slice),
             slice.bytes);
    }
}

static void copy_or_reduce(const struct move *move)
{
    const struct lane *lane = move->lane;
    const struct weft_step *step = move->step;
    struct weft_slice slice = weft_step_slice(move->plan, step, move->round, 0, 0);
    const char *sources[WEFT_MAX_LOCAL_RANKS];
    char *targets[WEFT_MAX_LOCAL_RANKS];
    uint64_t scalars[WEFT_MAX_LOCAL_RANKS];
    struct weft_reduction reduction =
        weft_host_step_reduction(move->plan, step, slice.bytes, sources, targets, scalars);

    sources[0] = NULL;
    for (int i = 0; i < reduction.source_count; i++) {
        int link = weft_set_member(step->from, i);

        scalars[i] = move->scalar ? *move->scalar : 1;
        sources[i] = link == lane->own ? input_of(move->plan->input, step->input_at, slice)
                                       : take_slice(lane, link, move->scalar ? &scalars[i] : NULL);
    }
    for (int i = 0; i < reduction.target_count; i++) {
        int link = weft_set_member(step->to, i);

        targets[i] = link == lane->own ? output_of(move->plan->output, step->output_at, slice)
                                       : take_slot(lane, link, move->scalar);
        if (step->kind == WEFT_STEP_COPY)
            copy(targets[i], sources[0], slice.bytes);
    }
    if (step->kind == WEFT_STEP_REDUCE && slice.bytes)
        weft_host_reduce(lane->host->isa, &reduction);
}

void weft_host_record(struct weft_recorder_entry *record, struct weft_recorder_entry entry)
{
    __atomic_store_n(&record->what, entry.what, __ATOMIC_RELAXED);
    __atomic_store_n(&record->when, entry.when, __ATOMIC_RELAXED);
}

void weft_host_record_plan(const struct weft_host *host, const struct weft_plan *plan)
{
    uint64_t number = weft_host_call_number(host);

    weft_host_record(&host->dev_comm.recorder->calls[number % WEFT_RECORDER_CALLS],
                     weft_plan_entry(plan, number, false));
}

uint64_t weft_host_scalar(const struct weft_plan *plan)
{
    uint64_t scalar = plan->scalar;

    if (plan->scalar_at)
        memcpy(&scalar, plan->scalar_at, weft_datatypes[plan->datatype].bytes);
    return scalar;
}

bool weft_host_round_awaits(const struct weft_host *host, const struct weft_plan *plan,
                            uint32_t round, int link)
{
    struct lane lane = lane_of(host, plan);

    return link != lane.own && !can_move(&lane, link, weft_plan_traffic(plan, round, link));
}

bool weft_host_try_round(struct weft_host *host, const struct weft_plan *plan, uint32_t round)
{
    struct lane lane = lane_of(host, plan);
    struct weft_traffic traffic[WEFT_MAX_LINKS];
    int link_count = (int)host->dev_comm.protocols[plan->protocol].count;

    for (int link = 0; link < link_count; link++) {
        traffic[link] =
            link == lane.own ? (struct weft_traffic){0, 0} : weft_plan_traffic(plan, round, link);
        if (!can_move(&lane, link, traffic[link]))
            return false;
    }
    uint64_t scalar = weft_host_scalar(plan);
    for (const struct weft_step *step = plan->steps; step < plan->steps + plan->step_count;
         step++) {
        struct move move = {.lane = &lane,
                            .plan = plan,
                            .step = step,
                            .round = round,
                            .scalar = plan->op == WEFT_PREMUL_SUM ? &scalar : NULL};

        if (weft_step_runs(plan, step, round))
            (step->parts ? move_parts : copy_or_reduce)(&move);
    }
    for (int link = 0; link < link_count; link++)
        publish(&lane, link, traffic[link]);
    if (round + 1 == plan->rounds)
        weft_host_finish_call(host, plan);
    return true;
}
