/* Sends and receives on host memory. */
#include "base/futex.h"
#include "exec/host/protocols.h"
#include "format/p2p_deps.h"
#include "format/p2p_slot_placement.h"
#include "format/p2p_zcopy.h"

#include <string.h>

/* Our end of the FIFO that a P2P op uses, at the op's next slice. */
struct end {
    const struct weft_host *host;
    const struct weft_p2p_op *p2p_op;
    const struct weft_link *link;
    uint32_t *count;
    uint32_t depth, index;
    uint64_t mark, offer_word;
    bool zcopy; /* the slice goes to the receiver's buffer, and not through its slot */
};

static struct end end_of(const struct weft_host *host, const struct weft_p2p_op *p2p_op,
                         uint32_t chunk)
{
    const struct weft_links *links = &host->dev_comm.protocols[WEFT_PROTOCOL_P2P];
    struct weft_counts *counts = weft_counts_of(links, 0, p2p_op->peer);
    uint32_t *count = p2p_op->receiving ? &counts->received : &counts->sent;
    uint64_t hash = weft_p2p_hash(p2p_op, *weft_calls_before_group(&host->dev_comm));

    return (struct end){.host = host,
                        .p2p_op = p2p_op,
                        .link = &links->of[p2p_op->peer],
                        .count = count,
                        .depth = links->depth,
                        .index = weft_slot_index(links->depth, *count),
                        .mark = weft_p2p_mark(hash, *count),
                        .offer_word = weft_p2p_offer_word(hash, *count, chunk)};
}

/* Whether the op offers its buffer to a local peer. */
static bool offers(const struct weft_link *link, const struct weft_p2p_op *p2p_op)
{
    return p2p_op->zcopy && p2p_op->receiving && !link->remote;
}

/* Publishes our offer of a buffer, or its end. The release pairs with the peer's is_offered(). */
static void set_offer(const struct weft_link *link, uint64_t word)
{
    __atomic_store_n(&link->out_flags->zcopy_state, word, __ATOMIC_RELEASE);
}

static bool is_offered(const struct end *end)
{
    return __atomic_load_n(&end->link->in_flags->zcopy_state, __ATOMIC_ACQUIRE) == end->offer_word;
}

static void begin(const struct end *end)
{
    const struct weft_p2p_op *p2p_op = end->p2p_op;

    weft_host_record(weft_p2p_entry_at(end->host->dev_comm.recorder, p2p_op, *end->count),
                     weft_p2p_entry(p2p_op, *end->count));
    if (p2p_op->pooled)
        weft_host_ask_proxy(end->host, weft_request_to_begin(end->link->remote, 0,
                                                             p2p_op->receiving, p2p_op->chunks));
    if (offers(end->link, p2p_op)) {
        end->link->out_flags->offer.output = weft_p2p_offer_address(p2p_op);
        set_offer(end->link, end->offer_word);
    } else if (p2p_op->zcopy && p2p_op->receiving) {
        /* Offers the buffer to a remote sender. Pairs with the proxy's acquire of this word. */
        __atomic_store_n(&end->link->out_flags->offer.output, weft_p2p_offer_place(p2p_op, 0),
                         __ATOMIC_RELEASE);
        weft_host_ask_proxy(end->host, (struct weft_proxy_request){.remote = end->link->remote,
                                                                   .kind = WEFT_REQUEST_OFFER,
                                                                   .mark = end->mark});
    }
}

/* The acquires here and in find_slot() pair with the releases in publish() or in the proxy. */
static bool fifo_is_ready(struct end *end)
{
    const struct weft_fifo_flags *in = end->link->in_flags;

    if (!end->p2p_op->receiving)
        return weft_count_reached(__atomic_load_n(&in->freed, __ATOMIC_ACQUIRE),
                                  weft_freed_for(end->depth, *end->count + 1));
    if (!weft_count_reached(__atomic_load_n(&in->filled, __ATOMIC_ACQUIRE), *end->count + 1))
        return false;
    end->zcopy = end->p2p_op->zcopy && weft_p2p_slice_is_zcopy(in->marks[end->index], end->mark);
    return in->marks[end->index] == weft_p2p_mark_of_slice(end->mark, end->zcopy);
}

/* Finds where the next slice lies, in a slot of its own or of the proxy's pool, if it can move. */
static bool find_slot(struct end *end, struct weft_placement *placement)
{
    const struct weft_p2p_op *p2p_op = end->p2p_op;
    const struct weft_fifo_flags *flags =
        p2p_op->receiving ? end->link->in_flags : end->link->out_flags;

    if (!fifo_is_ready(end))
        return false;
    if (p2p_op->pooled) {
        *placement =
            weft_placement_of(__atomic_load_n(&flags->slot_meta[end->index], __ATOMIC_ACQUIRE));
        return weft_placement_is_for(*placement, *end->count);
    }
    *placement = (struct weft_placement){
        .at = (int32_t)weft_slot_at(end->depth, end->link->slot_bytes, 0, *end->count),
        .chunks = 1};
    return true;
}

/* Writes a send's slice to the receiver's buffer, if that is on offer. Returns whether it did. */
static bool try_zcopy(const struct end *end, struct weft_slice slice)
{
    if (!end->p2p_op->zcopy || !is_offered(end) || !weft_host_try_move_lock(end->host))
        return false;
    /* Check again under the lock, since a receiver that aborts from now on waits for it. */
    bool stands = is_offered(end);

    if (stands && slice.bytes)
        memmove((char *)(uintptr_t)end->link->in_flags->offer.output + slice.at,
                end->p2p_op->input + slice.at, slice.bytes);
    weft_host_move_unlock(end->host);
    return stands;
}

static void publish(const struct end *end, enum weft_request_kind kind, uint32_t bytes)
{
    struct weft_fifo_flags *out = end->link->out_flags;
    bool receiving = end->p2p_op->receiving;
    uint32_t count = ++*end->count;

    if (end->link->remote) {
        weft_host_ask_proxy(end->host, (struct weft_proxy_request){.remote = end->link->remote,
                                                                   .kind = kind,
                                                                   .mark = end->mark,
                                                                   .bytes = bytes});
        return;
    }
    if (!receiving)
        out->marks[end->index] = weft_p2p_mark_of_slice(end->mark, end->zcopy);
    /* Pairs with the acquires in the peer's fifo_is_ready(). */
    __atomic_store_n(receiving ? &out->freed : &out->filled, count, __ATOMIC_RELEASE);
    if (end->link->doorbell)
        weft_futex_wake(end->link->doorbell);
}

/* How far a queue has got, for ops that wait for it. One thread runs both, so it needs no fence. */
static uint64_t *dep_progress_of(const struct weft_host *host, int peer, bool receiving)
{
    return weft_p2p_progress_at(&host->dev_comm.protocols[WEFT_PROTOCOL_P2P], 0, peer, receiving);
}

void weft_host_clear_p2p_deps(const struct weft_host *host, const struct weft_work *work)
{
    for (size_t i = 0; i < work->p2p_op_count; i++)
        if (work->p2p_ops[i].awaited)
            *dep_progress_of(host, work->p2p_ops[i].peer, work->p2p_ops[i].receiving) = 0;
}

static bool dep_is_met(const struct weft_host *host, const struct weft_p2p_op *p2p_op,
                       struct weft_slice slice)
{
    struct weft_p2p_dep_goal goal = weft_p2p_dep_goal_of(p2p_op, slice, 0);

    return *dep_progress_of(host, goal.peer, goal.receiving) >= goal.progress;
}

bool weft_host_try_p2p(const struct weft_host *host, const struct weft_p2p_op *p2p_op,
                       struct weft_host_p2p_progress *progress)
{
    struct end end = end_of(host, p2p_op, progress->chunk);
    struct weft_placement placement = {.chunks = 1};
    bool is_copy = p2p_op->peer == host->dev_comm.rank, sends = !is_copy && !p2p_op->receiving;

    if (!is_copy && !progress->begun)
        begin(&end);
    progress->begun = true;
    if (!is_copy && !find_slot(&end, &placement))
        return false;
    struct weft_slice slice = weft_p2p_run(p2p_op, progress->chunk, placement.chunks, 0);

    progress->awaits_dep = p2p_op->follows && !dep_is_met(host, p2p_op, slice);
    if (progress->awaits_dep)
        return false;
    if (sends && p2p_op->zcopy && end.link->remote) {
        end.link->out_flags->sources[end.index] =
            weft_p2p_source(p2p_op, slice.at, progress->chunk);
        end.zcopy = true;
    } else if (sends && try_zcopy(&end, slice)) {
        host->dev_comm.recorder->zcopy_sends += !progress->was_zcopy;
        end.zcopy = progress->was_zcopy = true;
    }
    /* An empty op may have NULL buffers. With WEFT_CHECK_OVERLAP=0 those of a copy may overlap. */
    if (slice.bytes && !end.zcopy)
        memmove(sends ? end.link->out_slots + placement.at : p2p_op->output + slice.at,
                p2p_op->receiving ? end.link->in_slots + placement.at : p2p_op->input + slice.at,
                slice.bytes);
    if (!is_copy)
        publish(&end, weft_p2p_request_kind(p2p_op, progress->chunk, placement.chunks),
                slice.bytes);
    progress->chunk += (uint32_t)weft_span(progress->chunk, placement.chunks, p2p_op->chunks);
    if (p2p_op->awaited)
        *dep_progress_of(host, p2p_op->peer, p2p_op->receiving) =
            weft_p2p_progress_after(p2p_op, progress->chunk, 0);
    if (offers(end.link, p2p_op) && progress->chunk == p2p_op->chunks)
        set_offer(end.link, WEFT_P2P_NO_OFFER);
    return true;
}

void weft_host_abandon_p2p(const struct weft_host *host, const struct weft_p2p_op *p2p_op,
                           const struct weft_host_p2p_progress *progress)
{
    const struct weft_link *link = &host->dev_comm.protocols[WEFT_PROTOCOL_P2P].of[p2p_op->peer];

    if (!offers(link, p2p_op) || !progress->begun)
        return;
    set_offer(link, WEFT_P2P_NO_OFFER);
    weft_host_await_move(host, p2p_op->peer);
}
