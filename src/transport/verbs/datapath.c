/*
 * Posts and completes puts. A put is an RDMA WRITE whose immediate data is the tag. That uses up
 * one of the peer's receives, so each put takes a "credit", which here stands for a receive and not
 * a slot. The peer returns credits in batches, as empty writes, once it has reported the arrivals.
 * Those writes use receives too, but at most two at a time.
 */
#include "transport/verbs/link.h"

#include "base/bytes.h"
#include "base/sizes.h"

#include <endian.h>

#define CREDITS (WEFT_VERBS_DEPTH - 2)
#define CREDIT_BATCH (CREDITS / 2)
#define CREDIT_TAG (UINT32_C(1) << 31)

#define BROKEN_RULES "it sent what it may not; load the same Weft in every process"
#define POST_REFUSED "the adapter refused a request"

static const struct ibv_sge nothing;

static uint64_t make_wr_id(const struct weft_verbs_link *link,
                           const struct weft_verbs_data_qp *data_qp, enum weft_verbs_wr_kind kind)
{
    return (uint64_t)link->peer << 16 | (uint64_t)(data_qp - link->qps) << 8 | kind;
}

static bool post_receive(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp)
{
    return weft_verbs_qp_receive(&data_qp->pair, make_wr_id(link, data_qp, WEFT_WR_RECEIVE),
                                 nothing);
}

bool weft_verbs_datapath_open(struct weft_verbs_link *link, unsigned qp_index)
{
    struct weft_verbs_data_qp *data_qp = &link->qps[qp_index];
    struct ibv_sge id = {(uintptr_t)data_qp->pair.peer_id, WEFT_ID_BYTES, data_qp->pair.id_key};
    bool posted =
        weft_verbs_qp_receive(&data_qp->pair, make_wr_id(link, data_qp, WEFT_WR_RECEIVE_ID), id);

    for (int i = 1; i < WEFT_VERBS_DEPTH && posted; i++)
        posted = post_receive(link, data_qp);
    data_qp->credits = CREDITS;
    return posted;
}

bool weft_verbs_datapath_send_ids(struct weft_verbs_link *link)
{
    for (struct weft_verbs_data_qp *data_qp = link->qps; data_qp < link->qps + link->qp_count;
         data_qp++) {
        struct ibv_send_wr request = {.wr_id = make_wr_id(link, data_qp, WEFT_WR_SEND),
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
        link->verified_qps++;
    else
        weft_verbs_link_fail(link, "its unique ID differs from ours; give every rank the same one");
}

static void take_write(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp,
                       const struct ibv_wc *completion)
{
    uint32_t tag = le32toh(completion->imm_data);
    bool has_credit = data_qp->arrived < link->reported / link->qp_count + WEFT_VERBS_DEPTH;

    if (completion->opcode != IBV_WC_RECV_RDMA_WITH_IMM || tag > CREDIT_TAG ||
        (tag == CREDIT_TAG ? data_qp->credits > CREDITS - CREDIT_BATCH : !has_credit)) {
        weft_verbs_link_fail(link, BROKEN_RULES);
    } else if (tag == CREDIT_TAG) {
        data_qp->credits += CREDIT_BATCH;
    } else {
        uint64_t place = data_qp->arrived++ % WEFT_VERBS_DEPTH;
        data_qp->arrivals[place].tag = tag;
        data_qp->arrivals[place].flush =
            completion->byte_len ? weft_verbs_flush_ask(&link->verbs->flush) : 0;
    }
}

/* In a completion that failed, only wr_id and status are valid. */
void weft_verbs_datapath_complete(struct weft_verbs *verbs, const struct ibv_wc *completion)
{
    struct weft_verbs_link *link = verbs->links[completion->wr_id >> 16];
    uint8_t qp_index = (uint8_t)(completion->wr_id >> 8);
    enum weft_verbs_wr_kind kind = (uint8_t)completion->wr_id;

    if (qp_index >= link->qp_count)
        return;
    if (completion->status != IBV_WC_SUCCESS) {
        weft_verbs_link_suspect(link, weft_ibv.wc_status_str(completion->status));
        return;
    }
    struct weft_verbs_data_qp *data_qp = &link->qps[qp_index];
    weft_verbs_link_mark_busy(link);
    if (kind == WEFT_WR_SEND || kind == WEFT_WR_FINISH_PUT) {
        data_qp->pair.sending--;
        data_qp->delivered += kind == WEFT_WR_FINISH_PUT;
        return;
    }
    if (kind == WEFT_WR_RECEIVE_ID)
        check_id(link, data_qp, completion);
    else
        take_write(link, data_qp, completion);
    if (!link->is_ending && !post_receive(link, data_qp))
        weft_verbs_link_suspect(link, POST_REFUSED);
}

static struct weft_verbs_data_qp *qp_of(struct weft_verbs_link *link, uint64_t put)
{
    return &link->qps[put % link->qp_count];
}

/* Queue pairs overtake each other, so DELIVERED and ARRIVED wait for those of earlier puts. */
bool weft_verbs_datapath_report(struct weft_verbs_link *link)
{
    while (qp_of(link, link->delivered)->delivered > link->delivered / link->qp_count) {
        struct weft_net_put put = weft_put_queue_pop(&link->puts);
        link->delivered++;
        if (put.confirm)
            weft_verbs_link_report(link, WEFT_NET_DELIVERED, put.tag);
    }
    for (;; link->reported++) {
        struct weft_verbs_data_qp *data_qp = qp_of(link, link->reported);
        uint64_t index = link->reported / link->qp_count;
        if (data_qp->arrived <= index)
            return false;
        if (data_qp->arrivals[index % WEFT_VERBS_DEPTH].flush > link->verbs->flush.done)
            return true;
        data_qp->owed++;
        weft_verbs_link_report(link, WEFT_NET_ARRIVED,
                               data_qp->arrivals[index % WEFT_VERBS_DEPTH].tag);
    }
}

static bool can_send(const struct weft_verbs_link *link, const struct weft_verbs_data_qp *data_qp)
{
    return !link->fault && !link->is_ending && data_qp->pair.sending < WEFT_VERBS_DEPTH;
}

/* Sets the request's target, and returns its source. */
static struct ibv_sge address_write(const struct weft_verbs_link *link,
                                    const struct weft_net_put *part, struct ibv_send_wr *request)
{
    const struct weft_verbs *verbs = link->verbs;
    uint64_t target = part->key      ? weft_verbs_key_iova(part->key)
                      : part->pooled ? link->peer_info.pool_address
                                     : link->peer_info.range_address;

    request->wr.rdma.remote_addr = target + part->at;
    request->wr.rdma.rkey = part->key ? (uint32_t)part->key : link->peer_info.rkey;
    if (part->source)
        return (struct ibv_sge){weft_verbs_key_iova(part->source->key) + part->from, part->bytes,
                                ((const struct weft_verbs_region *)part->source)->mr->lkey};
    size_t from = part->pooled ? part->from : link->range.at + part->at;

    return (struct ibv_sge){(uintptr_t)verbs->outbox.base + from, part->bytes,
                            verbs->outbox_mr->lkey};
}

/* Posts one message of a put. Only the last carries the tag, and so completes at the peer. */
static void post_write(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp,
                       const struct weft_net_put *part, bool is_last)
{
    bool finishes_put = is_last && part->tag != CREDIT_TAG;
    /* The CPU copies inline data from the request's address, which must be a host address. */
    bool is_inline = part->bytes > 0 && part->bytes <= data_qp->pair.inline_bytes &&
                     !link->verbs->outbox.on_gpu && !part->source;
    struct ibv_send_wr request = {
        .wr_id = make_wr_id(link, data_qp, finishes_put ? WEFT_WR_FINISH_PUT : WEFT_WR_SEND),
        .opcode = is_last ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE,
        .send_flags = is_inline ? IBV_SEND_INLINE : 0,
        .imm_data = htole32(part->tag)};
    struct ibv_sge source = address_write(link, part, &request);

    link->verbs->moved = true;
    if (!weft_verbs_qp_send(&data_qp->pair, request, source))
        weft_verbs_link_suspect(link, POST_REFUSED);
}

static void post_message(struct weft_verbs_link *link, struct weft_verbs_data_qp *data_qp)
{
    struct weft_net_put part = *weft_put_queue_at(&link->puts, link->posted - link->delivered);
    uint32_t most = (uint32_t)weft_min(link->verbs->adapter.port.address.max_message,
                                       link->peer_info.address.max_message);
    bool is_last = part.bytes - link->posted_bytes <= most;

    part.at += link->posted_bytes;
    part.from += link->posted_bytes;
    part.bytes = is_last ? part.bytes - link->posted_bytes : most;
    post_write(link, data_qp, &part, is_last);
    link->posted_bytes = is_last ? 0 : link->posted_bytes + most;
    link->posted += is_last;
    data_qp->credits -= is_last;
}

/* Credits go first, so that a stream of our own puts cannot starve the peer's. */
void weft_verbs_datapath_post(struct weft_verbs_link *link)
{
    struct weft_verbs_data_qp *data_qp = link->qps;

    do {
        for (; data_qp->owed >= CREDIT_BATCH && can_send(link, data_qp);
             data_qp->owed -= CREDIT_BATCH)
            post_write(link, data_qp, &(struct weft_net_put){.tag = CREDIT_TAG}, true);
    } while (++data_qp < link->qps + link->qp_count);

    while (link->posted < link->delivered + link->puts.count) {
        data_qp = qp_of(link, link->posted);
        if (data_qp->credits == 0 || !can_send(link, data_qp))
            return;
        post_message(link, data_qp);
    }
}
