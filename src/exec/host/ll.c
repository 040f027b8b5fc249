/*
 * The LL protocol on host memory. Each slot starts with a header word that says that it is full, so
 * a small slice crosses between cores as one cache line. The header also returns credits, so ranks
 * that exchange slices in both directions seldom touch the FIFO's counters.
 */
#include "base/futex.h"
#include "exec/host/protocols.h"

#include <string.h>

/*
 * Bits 0-47 of a slot's header are the call's mark, and bits 48-55 come from the slice's number.
 * Together they are the flag. Bits 56-63 are the credit: the low byte of the number of slices that
 * the writer has read from this peer.
 */
typedef uint64_t header;
#define CREDIT_AT (WEFT_MARK_BITS + 8)
#define FLAG_MASK (((header)1 << CREDIT_AT) - 1)

/*
 * If we send a peer no slices, we return its credits through the FIFO's `freed` counter, this many
 * at a time. That still leaves it the two slots that a plan can need.
 */
#define CREDIT_BATCH (WEFT_MAX_DEPTH / 2)

/* `freed` is also written after this many slices: counts wrap, so an old one could seem new. */
#define CREDIT_REFRESH 1024

struct exchange {
    struct weft_host *host;
    const struct weft_link *links;
    struct weft_counts *counts;
    int own;
    uint64_t mark;
    uint32_t to_wake; /* a bit for each link that we have written to, whose peer may be asleep */
};
_Static_assert(WEFT_MAX_LL_RANKS <= 32, "a bit of `to_wake` for each link");

static struct exchange exchange_for(struct weft_host *host, const struct weft_plan *plan)
{
    const struct weft_links *links = &host->dev_comm.protocols[WEFT_PROTOCOL_LL];
    uint64_t mark = weft_host_mark(host, plan);

    return (struct exchange){.host = host,
                             .links = links->of,
                             .counts = links->counts,
                             .own = host->dev_comm.own,
                             .mark = mark,
                             .to_wake = 0};
}

/* A flag differs from 0, which a new slot holds, and from the flag of the slot's last slice. */
static header flag_of(const struct exchange *exchange, uint32_t count)
{
    return (header)(uint8_t)(2 * count + 1) << WEFT_MARK_BITS | exchange->mark;
}

static header *slot_of(char *slots, const struct weft_link *link, uint32_t count)
{
    return (header *)(slots + weft_slot_at(WEFT_MAX_DEPTH, link->slot_bytes, 0, count));
}

static void raise_credits(struct weft_host_credits *credits, uint32_t freed)
{
    if (weft_count_reached(freed, credits->freed))
        credits->freed = freed;
}

/* The next slice from a link, or NULL. The acquire pairs with the release in the peer's send(). */
static inline const char *find_slice(const struct exchange *exchange, int index)
{
    const struct weft_link *link = &exchange->links[index];
    uint32_t count = exchange->counts[index].received;
    const header *slot = slot_of(link->in_slots, link, count);
    header word = __atomic_load_n(slot, __ATOMIC_ACQUIRE);

    if ((word & FLAG_MASK) != flag_of(exchange, count))
        return NULL;
    /* The peer is only a few slices behind `sent`, so its count follows from the low byte. */
    uint32_t sent = exchange->counts[index].sent;
    raise_credits(&exchange->host->credits[index], sent - (uint8_t)(sent - (word >> CREDIT_AT)));
    return (const char *)(slot + 1);
}

/* The next free slot, or NULL. The acquire pairs with the release in the peer's free_slot(). */
static inline char *find_slot(const struct exchange *exchange, int index)
{
    const struct weft_link *link = &exchange->links[index];
    struct weft_host_credits *credits = &exchange->host->credits[index];
    uint32_t count = exchange->counts[index].sent;
    uint32_t needed = weft_freed_for(WEFT_MAX_DEPTH, count + 1);

    if (!weft_count_reached(credits->freed, needed)) {
        raise_credits(credits, __atomic_load_n(&link->in_flags->freed, __ATOMIC_ACQUIRE));
        if (!weft_count_reached(credits->freed, needed))
            return NULL;
    }
    return (char *)(slot_of(link->out_slots, link, count) + 1);
}

static void free_slot(struct exchange *exchange, int index)
{
    struct weft_host_credits *credits = &exchange->host->credits[index];
    uint32_t received = ++exchange->counts[index].received;

    if (received - credits->returned < CREDIT_BATCH && received % CREDIT_REFRESH != 0)
        return;
    credits->returned = received;
    __atomic_store_n(&exchange->links[index].out_flags->freed, received, __ATOMIC_RELEASE);
    exchange->to_wake |= 1u << index;
}

static void send(struct exchange *exchange, int index, char *slice)
{
    struct weft_counts *counts = &exchange->counts[index];
    header word = flag_of(exchange, counts->sent++) | (header)counts->received << CREDIT_AT;

    exchange->host->credits[index].returned = counts->received;
    __atomic_store_n((header *)slice - 1, word, __ATOMIC_RELEASE);
    exchange->to_wake |= 1u << index;
}

static void move_parts(const struct exchange *exchange, const struct weft_plan *plan,
                       const struct weft_step *step, const char **sources, char **targets)
{
    for (int part = 0; part < step->parts; part++) {
        struct weft_slice slice = weft_step_slice(plan, step, step->lag, 0, part);
        int link = weft_set_member(step->kind == WEFT_STEP_GATHER ? step->from : step->to, part);
        bool own = step->kind == WEFT_STEP_KEEP || link == exchange->own;

        if (slice.bytes == 0 || (own && !weft_step_moves_own(step)))
            continue;
        /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): there is a member for each part */
        memmove(!own && step->kind == WEFT_STEP_SCATTER
                    ? targets[part]
                    : plan->output + (step->output_at + slice.at),
                !own && step->kind == WEFT_STEP_GATHER ? sources[part]
                                                       : plan->input + (step->input_at + slice.at),
                slice.bytes);
    }
}

static void reduce(const struct exchange *exchange, const struct weft_plan *plan,
                   const struct weft_step *step, const char **sources, char **targets)
{
    uint64_t weights[WEFT_MAX_LL_RANKS];

    for (int i = 0; step->op == WEFT_AVG && i < step->from.count; i++)
        weights[i] = 1;
    struct weft_reduction reduction =
        weft_host_step_reduction(plan, step, step->bytes, sources, targets, weights);
    weft_host_reduce(exchange->host->isa, &reduction);
}

/* An LL plan has one chunk, so a step moves all of its bytes. */
static bool try_step(struct exchange *exchange, const struct weft_plan *plan,
                     const struct weft_step *step)
{
    const char *sources[WEFT_MAX_LL_RANKS];
    char *targets[WEFT_MAX_LL_RANKS];
    struct weft_set from = step->from, to = step->to;
    int own = exchange->own;

    for (int i = 0, link; i < from.count; i++) {
        if ((link = weft_set_member(from, i)) == own)
            sources[i] = step->parts ? NULL : plan->input + step->input_at;
        else if (!(sources[i] = find_slice(exchange, link)))
            return false;
    }
    for (int i = 0, link; i < to.count; i++) {
        if ((link = weft_set_member(to, i)) == own)
            targets[i] = step->parts ? NULL : plan->output + step->output_at;
        else if (!(targets[i] = find_slot(exchange, link)))
            return false;
    }
    if (step->parts)
        move_parts(exchange, plan, step, sources, targets);
    else if (step->kind == WEFT_STEP_REDUCE)
        reduce(exchange, plan, step, sources, targets);
    else if (from.count == 1)
        for (int i = 0; i < to.count; i++)
            memmove(targets[i], sources[0], step->bytes);
    for (int i = 0, link; i < from.count; i++)
        if ((link = weft_set_member(from, i)) != own)
            free_slot(exchange, link);
    for (int i = 0, link; i < to.count; i++)
        if ((link = weft_set_member(to, i)) != own)
            send(exchange, link, targets[i]);
    return true;
}

uint32_t weft_host_try_ll(struct weft_host *host, const struct weft_plan *plan, uint32_t step)
{
    struct exchange exchange = exchange_for(host, plan);

    while (step < plan->step_count && try_step(&exchange, plan, &plan->steps[step]))
        step++;
    /* Peers are woken last, as a wake-up's fence would make our reads wait for our writes. */
    for (uint32_t to_wake = exchange.to_wake; to_wake; to_wake &= to_wake - 1)
        weft_futex_wake(exchange.links[__builtin_ctz(to_wake)].doorbell);
    if (step == plan->step_count)
        weft_host_finish_call(host, plan);
    return step;
}

bool weft_host_ll_awaits(struct weft_host *host, const struct weft_plan *plan, uint32_t step,
                         int link)
{
    struct exchange exchange = exchange_for(host, plan);

    return link != exchange.own &&
           ((weft_set_find(plan->steps[step].from, link) >= 0 && !find_slice(&exchange, link)) ||
            (weft_set_find(plan->steps[step].to, link) >= 0 && !find_slot(&exchange, link)));
}
