/*
 * Posts and completes puts. A put is an RDMA WRITE whose immediate data is the tag, or an empty
 * SEND with it if the put has no bytes. That uses up one of the peer's receives, so each put takes
 * a "credit", which here stands for a receive and not a slot. The peer returns credits in batches,
 * as empty SENDs with no immediate data, once it has reported the arrivals. Those use receives too,
 * but at most two at a time.
 *
 * A link's queue pairs take turns. The last put of a turn says so in its immediate data, and from
 * that the receiver has the order of all puts.
 */
#include "transport/verbs/link.h"

#include "base/bytes.h"
#include "base/clock.h"
#include "base/sizes.h"

#include <endian.h>

#define CREDITS (WEFT_VERBS_DEPTH - 2)
#define CREDIT_BATCH (CREDITS / 2)
#define ENDS_TURN (UINT32_C(1) << 31)

/* How long a peer's rkey is cached: too short for it to reuse the key for another region. */
#define CACHE_KEY_NS (5 * WEFT_NS_PER_MS)

#define BROKEN_RULES "it sent what it may not; load the same Weft in every process"
#define POST_REFUSED "the adapter refused a request"

enum wr_kind { RECEIVE_ID, RECEIVE, SEND, FINISH_PUT, READ_KEY, PROBE };

static const struct ibv_sge nothing;

static uint64_t make_wr_id(const struct weft_verbs_link *link,
                           const struct weft_verbs_data_qp *data_qp, enum wr_kind kind)
{
    return (uint64_t)link->peer << 32 | (uint64_t)link->history.generation << 16 |
           (uint64_t)(data_qp - link->qps) << 8 | kind;
}

static bool post_receive(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp)
{
    return weft_verbs_qp_receive(&data_qp->pair, make_wr_id(link, data_qp, RECEIVE), nothing);
}

bool weft_verbs_datapath_open(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp)
{
    struct ibv_sge id = {(uintptr_t)data_qp->pair.peer_id, WEFT_ID_BYTES, data_qp->pair.id_key};
    bool posted = weft_verbs_qp_receive(&data_qp->pair, make_wr_id(link, data_qp, RECEIVE_ID), id);

    for (int i = 1; i < WEFT_VERBS_DEPTH && posted; i++)
        posted = post_receive(link, data_qp);
    data_qp->credits = CREDITS;
    return posted;
}

static struct weft_verbs_data_qp *next_turn(const struct weft_verbs_link *link,
                                            struct weft_verbs_data_qp *data_qp, bool to_send)
{
    do
        data_qp = data_qp + 1 < link->qps + link->qp_count ? data_qp + 1 : link->qps;
    while (!(to_send ? data_qp->sends : data_qp->receives));
    return data_qp;
}

bool weft_verbs_datapath_start(struct weft_verbs_link *link)
{
    struct weft_verbs_data_qp *last = &link->qps[link->qp_count - 1];

    link->sender = next_turn(link, last, true);
    link->receiver = next_turn(link, last, false);
    for (struct weft_verbs_data_qp *data_qp = link->qps; data_qp <= last; data_qp++) {
        struct ibv_send_wr request = {.wr_id = make_wr_id(link, data_qp, SEND),
                                      .opcode = IBV_WR_SEND};
        struct ibv_sge id = {(uintptr_t)data_qp->pair.own_id, WEFT_ID_BYTES, data_qp->pair.id_key};
        if (!weft_verbs_qp_send(&data_qp->pair, request, id))
            return false;
    }
    return true;
}

static void check_id(struct weft_verbs_link *link, const struct weft_verbs_data_qp *data_qp,
                     const struct ibv_wc *completion)
{
    if (completion->opcode == IBV_WC_RECV && completion->byte_len == WEFT_ID_BYTES &&
        weft_id_matches(data_qp->pair.own_id, data_qp->pair.peer_id->bytes))
        link->handshake->verified_qps++;
    else
        weft_verbs_link_fail(link, "its unique ID differs from ours; give every rank the same one");
}

/* Takes a put or credits. An empty WRITE needs a GPU flush too: it follows the put's bytes. */
static void take_message(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp,
                         const struct ibv_wc *completion)
{
    bool is_put = completion->wc_flags & IBV_WC_WITH_IMM;

    if (is_put ? !data_qp->receives || data_qp->arrived >= data_qp->reported + WEFT_VERBS_DEPTH
               : data_qp->credits > CREDITS - CREDIT_BATCH) {
        weft_verbs_link_fail(link, BROKEN_RULES);
    } else if (!is_put) {
        data_qp->credits += CREDIT_BATCH;
    } else {
        uint64_t place = data_qp->arrived++ % WEFT_VERBS_DEPTH;
        data_qp->arrivals[place].immediate = le32toh(completion->imm_data);
        data_qp->arrivals[place].flush = completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM
                                             ? weft_verbs_flush_ask(&data_qp->port->flush)
                                             : 0;
    }
}

static struct weft_verbs_cached_key *cached_key(struct weft_verbs_data_qp *data_qp, uint64_t key)
{
    return &data_qp->keys[weft_verbs_key_row(key) % WEFT_VERBS_CACHED_KEYS];
}

/* Caches an rkey that was read from the peer's table. The read reuses the `peer_id` buffer. */
static void take_key(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp)
{
    uint64_t key = data_qp->awaited_key;
    struct weft_verbs_table_row row;

    memcpy(&row, data_qp->pair.peer_id, sizeof row);
    if (le32toh(row.first_rkey) == (uint32_t)key)
        *cached_key(data_qp, key) = (struct weft_verbs_cached_key){key, 0, le32toh(row.rkey)};
    else
        weft_verbs_link_suspect(link, "a put names memory that it has deregistered");
    data_qp->awaited_key = 0;
}

/* Handles a failed completion. Asks for a new link, unless a key or address was wrong. */
static void take_error(struct weft_verbs_link *link, const struct weft_verbs_data_qp *data_qp,
                       enum ibv_wc_status status)
{
    const char *text = weft_ibv.wc_status_str(status);

    if (status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_LOC_PROT_ERR)
        weft_verbs_link_suspect(link, text);
    else
        weft_verbs_link_break_qp(link, data_qp, text, status == IBV_WC_RETRY_EXC_ERR);
}

/* In a completion that failed, only wr_id and status are valid. */
void weft_verbs_datapath_complete(struct weft_verbs *verbs, const struct ibv_wc *completion)
{
    struct weft_verbs_link *link = verbs->links[completion->wr_id >> 32];
    uint8_t qp_index = (uint8_t)(completion->wr_id >> 8);
    enum wr_kind kind = (uint8_t)completion->wr_id;

    if ((uint16_t)(completion->wr_id >> 16) != link->history.generation ||
        qp_index >= link->qp_count)
        return;
    struct weft_verbs_data_qp *data_qp = &link->qps[qp_index];
    if (completion->status != IBV_WC_SUCCESS) {
        take_error(link, data_qp, completion->status);
        return;
    }
    weft_verbs_link_mark_busy(link);
    if (kind >= SEND) {
        data_qp->pair.sending--;
        data_qp->completed += kind == FINISH_PUT;
        link->has_answered = true;
        link->is_probing &= kind != PROBE;
        if (kind == READ_KEY)
            take_key(link, data_qp);
        return;
    }
    if (kind == RECEIVE_ID)
        check_id(link, data_qp, completion);
    else
        take_message(link, data_qp, completion);
    if (!link->is_ending && !post_receive(link, data_qp))
        weft_verbs_link_break_qp(link, data_qp, POST_REFUSED, false);
}

/*
 * Queue pairs overtake each other, so DELIVERED and ARRIVED wait for those of earlier puts. A
 * report may detach the link.
 */
bool weft_verbs_datapath_report(struct weft_verbs_link *link)
{
    while (link->posted > 0 && link->qps[weft_put_queue_at(&link->puts, 0)->user_data].completed) {
        struct weft_net_put put = weft_put_queue_pop(&link->puts);
        link->qps[put.user_data].completed--;
        link->posted--;
        if (put.confirm)
            weft_verbs_link_report(link, WEFT_NET_DELIVERED, put.tag);
    }
    while (link->stage == WEFT_LINK_CONNECTED &&
           link->receiver->reported < link->receiver->arrived) {
        struct weft_verbs_data_qp *data_qp = link->receiver;
        uint64_t place = data_qp->reported % WEFT_VERBS_DEPTH;
        uint32_t immediate = data_qp->arrivals[place].immediate;

        if (data_qp->arrivals[place].flush > data_qp->port->flush.done &&
            !(link->has_settled && data_qp->port->flush.has_failed))
            return true;
        data_qp->reported++;
        data_qp->owed++;
        if (immediate & ENDS_TURN)
            link->receiver = next_turn(link, data_qp, false);
        weft_verbs_link_report(link, WEFT_NET_ARRIVED, immediate & ~ENDS_TURN);
    }
    return false;
}

static bool can_send(const struct weft_verbs_link *link, const struct weft_verbs_data_qp *data_qp)
{
    return !link->is_broken && !link->is_ending && data_qp->pair.sending < WEFT_VERBS_DEPTH;
}

static void post(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp,
                 struct ibv_send_wr request, struct ibv_sge sge)
{
    link->verbs->moved = true;
    if (!weft_verbs_qp_send(&data_qp->pair, request, sge))
        weft_verbs_link_break_qp(link, data_qp, POST_REFUSED, false);
}

/* Gives the rkey that the region has at the peer's port. False until that has been read. */
static bool find_rkey(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp,
                      uint64_t key, uint32_t *rkey)
{
    struct weft_verbs_cached_key *cached = cached_key(data_qp, key);
    size_t row_bytes = sizeof(struct weft_verbs_table_row);

    *rkey = (uint32_t)key;
    if (!data_qp->peer.table_address)
        return true;
    if (data_qp->awaited_key)
        return false;
    int64_t now = weft_now_ns();
    /* A fresh rkey's lifetime starts at its first use, or a slow thread might never send. */
    if (cached->key == key && (cached->until == 0 || now < cached->until)) {
        cached->until = cached->until ? cached->until : now + CACHE_KEY_NS;
        *rkey = cached->rkey;
        return true;
    }
    data_qp->awaited_key = key;
    post(link, data_qp,
         (struct ibv_send_wr){
             .wr_id = make_wr_id(link, data_qp, READ_KEY),
             .opcode = IBV_WR_RDMA_READ,
             .wr.rdma = {data_qp->peer.table_address + weft_verbs_key_row(key) * row_bytes,
                         data_qp->peer.table_rkey}},
         (struct ibv_sge){(uintptr_t)data_qp->pair.peer_id, (uint32_t)row_bytes,
                          data_qp->pair.id_key});
    return false;
}

static uint64_t target_of(const struct weft_verbs_link *link, const struct weft_net_put *part)
{
    return part->at + (part->key      ? weft_verbs_key_iova(part->key)
                       : part->pooled ? link->peer_pool_address
                                      : link->peer_range_address);
}

static struct ibv_sge source_of(const struct weft_verbs_link *link,
                                const struct weft_verbs_local_port *port,
                                const struct weft_net_put *part)
{
    if (part->source)
        return (struct ibv_sge){
            weft_verbs_key_iova(part->source->key) + part->from, part->bytes,
            ((const struct weft_verbs_region *)part->source)->mrs[port->place]->lkey};
    size_t from = part->pooled ? part->from : link->range.at + part->at;

    return (struct ibv_sge){(uintptr_t)link->verbs->outbox.base + from, part->bytes,
                            port->outbox_mr->lkey};
}

/*
 * Counts a put against the queue pair whose turn it is to send, and returns ENDS_TURN or 0. A turn
 * lasts until the pair's bytes, divided by its rate, have caught up with every other pair's.
 */
static uint32_t take_turn(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp,
                          struct weft_net_put *put)
{
    put->user_data = (uint32_t)(data_qp - link->qps);
    data_qp->credits--;
    link->posted++;
    if (link->qp_count == 1)
        return 0;
    data_qp->busy_until += ((uint64_t)put->bytes << 20) / data_qp->rate;
    /* The difference stays right when the sums wrap. */
    if ((int64_t)(data_qp->busy_until - link->busy_until) < 0)
        return 0;
    link->busy_until = data_qp->busy_until;
    link->sender = next_turn(link, data_qp, true);
    return ENDS_TURN;
}

/* Posts the next put, or one message of it. Only the last has the tag and completes at the peer. */
static bool post_message(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp)
{
    const struct weft_verbs_adapter *adapter = &data_qp->port->adapter;
    struct weft_net_put *put = (struct weft_net_put *)weft_put_queue_at(&link->puts, link->posted);
    struct weft_net_put part = *put;
    uint32_t most =
        (uint32_t)weft_min(adapter->port.address.max_message, data_qp->peer.address.max_message);
    bool is_last = part.bytes - link->posted_bytes <= most;

    part.at += link->posted_bytes;
    part.from += link->posted_bytes;
    part.bytes = is_last ? part.bytes - link->posted_bytes : most;
    struct ibv_send_wr request = {.wr_id = make_wr_id(link, data_qp, is_last ? FINISH_PUT : SEND),
                                  .opcode = part.bytes == 0 ? IBV_WR_SEND_WITH_IMM
                                            : is_last       ? IBV_WR_RDMA_WRITE_WITH_IMM
                                                            : IBV_WR_RDMA_WRITE,
                                  .wr.rdma = {target_of(link, &part), data_qp->peer.rkey}};

    if (part.key && part.bytes > 0 && !find_rkey(link, data_qp, part.key, &request.wr.rdma.rkey))
        return false;
    /* The CPU copies inline data from the request's address, which must be a host address. */
    if (part.bytes > 0 && part.bytes <= data_qp->pair.inline_bytes && !link->verbs->outbox.on_gpu &&
        !part.source)
        request.send_flags = IBV_SEND_INLINE;
    if (is_last)
        request.imm_data = htole32(part.tag | take_turn(link, data_qp, put));
    link->posted_bytes = is_last ? 0 : link->posted_bytes + most;
    post(link, data_qp, request, source_of(link, data_qp->port, &part));
    return true;
}

/* Credits go first, so that a stream of our own puts cannot starve the peer's. */
void weft_verbs_datapath_post(struct weft_verbs_link *link)
{
    for (unsigned i = 0; i < link->qp_count; i++) {
        struct weft_verbs_data_qp *data_qp = &link->qps[i];

        for (; data_qp->owed >= CREDIT_BATCH && can_send(link, data_qp);
             data_qp->owed -= CREDIT_BATCH)
            post(link, data_qp,
                 (struct ibv_send_wr){.wr_id = make_wr_id(link, data_qp, SEND),
                                      .opcode = IBV_WR_SEND},
                 nothing);
    }
    while (link->posted < link->puts.count && link->sender->credits > 0 &&
           can_send(link, link->sender) && post_message(link, link->sender))
        continue;
}

/* Tests that the peer lives, with an empty WRITE: its adapter acks only while its pair is open. */
void weft_verbs_datapath_probe(struct weft_verbs_link *link)
{
    if (link->is_probing || !can_send(link, link->sender))
        return;
    link->is_probing = true;
    post(link, link->sender,
         (struct ibv_send_wr){.wr_id = make_wr_id(link, link->sender, PROBE),
                              .opcode = IBV_WR_RDMA_WRITE,
                              .wr.rdma = {link->peer_range_address, link->sender->peer.rkey}},
         nothing);
}
