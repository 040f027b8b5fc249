#include "transport/verbs/qp.h"

#include "base/clock.h"
#include "base/sizes.h"

#include <stdlib.h>
#include <unistd.h>

/* Queue pairs per completion queue, chosen so that its entries nearly fill a power of two. */
#define FIRST_CQ_PAIRS 5
#define CQ_PAIRS_MAX 640
/* A send may be two requests, and after an error both complete. */
#define SEND_REQUESTS (2 * WEFT_VERBS_DEPTH)
#define COMPLETIONS_PER_PAIR (SEND_REQUESTS + WEFT_VERBS_DEPTH)

#define PSN_MASK 0xffffff
#define HOP_LIMIT 255
#define RNR_TIMER_640_US 12
#define RNR_RETRY_FOR_EVER 7

static bool succeeds(int error)
{
    if (error)
        errno = error;
    return error == 0;
}

static void free_cq(struct weft_verbs_cq *cq)
{
    if (cq->completions)
        weft_ibv.destroy_cq(cq->completions);
    if (cq->mr)
        weft_ibv.dereg_mr(cq->mr);
    free(cq->ids);
    free(cq);
}

static bool open_cq(struct weft_verbs_cq *cq, const struct weft_verbs_adapter *adapter)
{
    /* The IDs get whole pages, because a forked child loses every page that is registered. */
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t bytes = weft_round_up((size_t)(1 + cq->room) * sizeof *cq->ids, page);

    cq->ids = aligned_alloc(page, bytes);
    if (!cq->ids)
        return false;
    cq->mr = weft_ibv.reg_mr_iova2(adapter->domain, cq->ids, bytes, (uintptr_t)cq->ids,
                                   IBV_ACCESS_LOCAL_WRITE);
    if (!cq->mr)
        return false;
    cq->completions = weft_ibv.create_cq(adapter->context, cq->room * COMPLETIONS_PER_PAIR, NULL,
                                         adapter->channel, 0);
    return cq->completions != NULL;
}

static struct weft_verbs_cq *find_room(const struct weft_verbs_cqs *cqs)
{
    struct weft_verbs_cq *cq = cqs->newest;

    while (cq && cq->taken == cq->room)
        cq = cq->older;
    return cq;
}

bool weft_verbs_cqs_grow(struct weft_verbs_cqs *cqs, const struct weft_verbs_adapter *adapter)
{
    struct weft_verbs_cq *older = cqs->newest;

    if (find_room(cqs))
        return true;
    uint64_t most = weft_clamp(adapter->max_completions / COMPLETIONS_PER_PAIR, 1, CQ_PAIRS_MAX);
    size_t room = weft_min(older ? 2 * older->room : FIRST_CQ_PAIRS, most);
    struct weft_verbs_cq *cq = calloc(1, sizeof *cq + (1 + room) * sizeof *cq->is_taken);
    if (!cq)
        return false;
    cq->room = (int)room;
    if (!open_cq(cq, adapter)) {
        int error = errno;
        free_cq(cq);
        errno = error;
        return false;
    }
    cq->ids[0] = cqs->id;
    cq->older = older;
    cqs->newest = cq;
    return true;
}

void weft_verbs_cqs_free(struct weft_verbs_cqs *cqs)
{
    while (cqs->newest) {
        struct weft_verbs_cq *cq = cqs->newest;
        cqs->newest = cq->older;
        free_cq(cq);
    }
}

/* No query tells how much inline data an adapter takes, so this asks for less until it succeeds. */
static struct ibv_qp *create_qp(struct weft_verbs_adapter *adapter, struct ibv_cq *completions,
                                void *owner)
{
    for (uint32_t bytes = adapter->inline_bytes;; bytes /= 2) {
        struct ibv_qp_init_attr attr = {.qp_context = owner,
                                        .send_cq = completions,
                                        .recv_cq = completions,
                                        .cap = {.max_send_wr = SEND_REQUESTS,
                                                .max_recv_wr = WEFT_VERBS_DEPTH,
                                                .max_send_sge = 1,
                                                .max_recv_sge = 1,
                                                .max_inline_data = bytes},
                                        .qp_type = IBV_QPT_RC};
        struct ibv_qp *qp = weft_ibv.create_qp(adapter->domain, &attr);
        if (qp)
            adapter->inline_bytes = bytes;
        if (qp || bytes == 0)
            return qp;
    }
}

bool weft_verbs_qp_create(struct weft_verbs_qp *pair, struct weft_verbs_adapter *adapter,
                          struct weft_verbs_cqs *cqs, unsigned access, void *owner)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                               .pkey_index = adapter->pkey_index,
                               .port_num = adapter->port.number,
                               .qp_access_flags = access};

    if (!weft_verbs_cqs_grow(cqs, adapter))
        return false;
    struct weft_verbs_cq *cq = pair->cq = find_room(cqs);
    pair->qp = create_qp(adapter, cq->completions, owner);
    if (!pair->qp)
        return false;
    int place = 1;
    while (cq->is_taken[place])
        place++;
    cq->is_taken[place] = true;
    cq->taken++;
    pair->own_id = &cq->ids[0];
    pair->peer_id = &cq->ids[place];
    pair->sending = 0;
    pair->adaptive_above = adapter->adaptive_above;
    pair->id_key = cq->mr->lkey;
    pair->inline_bytes = adapter->inline_bytes;
    /* Varies, so that a late packet for an old queue pair of the same number is refused. */
    pair->first_psn = (uint32_t)weft_now_ns() & PSN_MASK;
    if (!succeeds(weft_ibv.modify_qp(
            pair->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)))
        return false;
    if (!adapter->uses_ece || weft_ibv.query_ece(pair->qp, &pair->ece) != 0)
        pair->ece = (struct ibv_ece){0};
    return true;
}

/* Enhanced Connection Establishment is optional, so a failure to set its options is no error. */
void weft_verbs_qp_agree_ece(struct weft_verbs_qp *pair, uint32_t vendor, uint32_t options)
{
    if (vendor != 0 && vendor == pair->ece.vendor_id)
        weft_ibv.set_ece(pair->qp, &(struct ibv_ece){.vendor_id = vendor, .options = options});
}

static struct ibv_ah_attr path_to(const struct weft_verbs_adapter *adapter,
                                  const struct weft_verbs_address *peer)
{
    const struct weft_verbs_address *own = &adapter->port.address;
    struct ibv_ah_attr path = {
        .dlid = peer->lid, .sl = adapter->service_level, .port_num = adapter->port.number};

    if (own->needs_grh || peer->needs_grh ||
        own->gid.global.subnet_prefix != peer->gid.global.subnet_prefix) {
        path.is_global = 1;
        path.grh = (struct ibv_global_route){.dgid = peer->gid,
                                             .sgid_index = adapter->port.gid_index,
                                             .hop_limit = HOP_LIMIT,
                                             .traffic_class = adapter->traffic_class};
    }
    return path;
}

bool weft_verbs_qp_connect(struct weft_verbs_qp *pair, const struct weft_verbs_adapter *adapter,
                           const struct weft_verbs_address *peer, uint32_t number,
                           uint32_t first_psn)
{
    struct ibv_qp_attr receiving = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = (enum ibv_mtu)weft_min(adapter->port.address.mtu, peer->mtu),
        .dest_qp_num = number & PSN_MASK,
        .rq_psn = first_psn & PSN_MASK,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = RNR_TIMER_640_US,
        .ah_attr = path_to(adapter, peer)};
    struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS,
                                  .timeout = adapter->timeout,
                                  .retry_cnt = adapter->retries,
                                  .rnr_retry = RNR_RETRY_FOR_EVER,
                                  .sq_psn = pair->first_psn,
                                  .max_rd_atomic = 1};
    int to_receive = IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_AV;
    int to_send = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                  IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;

    if (pair->qp->state == IBV_QPS_INIT &&
        !succeeds(weft_ibv.modify_qp(pair->qp, &receiving, to_receive)))
        return false;
    return pair->qp->state == IBV_QPS_RTS ||
           succeeds(weft_ibv.modify_qp(pair->qp, &sending, to_send));
}

/*
 * Some adapters read an SGE of length 0 as 2 GiB, so an empty one is left out. Switches route only
 * plain WRITEs adaptively, so a large one is followed by an empty one with the immediate data.
 */
bool weft_verbs_qp_send(struct weft_verbs_qp *pair, struct ibv_send_wr request, struct ibv_sge sge)
{
    struct ibv_send_wr empty, *refused, *last = &request;

    request.sg_list = &sge;
    request.num_sge = sge.length > 0;
    if (sge.length > pair->adaptive_above && request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
        empty = request;
        empty.num_sge = 0;
        empty.send_flags = 0;
        request.opcode = IBV_WR_RDMA_WRITE;
        request.next = last = &empty;
    }
    last->send_flags |= IBV_SEND_SIGNALED;
    if (!succeeds(ibv_post_send(pair->qp, &request, &refused)))
        return false;
    pair->sending++;
    return true;
}

bool weft_verbs_qp_receive(struct weft_verbs_qp *pair, uint64_t wr_id, struct ibv_sge sge)
{
    struct ibv_recv_wr request = {.wr_id = wr_id, .sg_list = &sge, .num_sge = sge.length > 0};
    struct ibv_recv_wr *refused;

    return succeeds(ibv_post_recv(pair->qp, &request, &refused));
}

void weft_verbs_qp_destroy(struct weft_verbs_qp *pair)
{
    if (!pair->qp)
        return;
    weft_ibv.destroy_qp(pair->qp);
    pair->qp = NULL;
    pair->cq->is_taken[pair->peer_id - pair->cq->ids] = false;
    pair->cq->taken--;
}
