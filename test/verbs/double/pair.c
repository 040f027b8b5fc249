/* Queue pairs and their states. */
#include "double.h"

#include <netinet/in.h>
#include <stdlib.h>

#define ECE_VENDOR 0x15b3

struct pair *double_find_pair(const struct adapter *adapter, uint32_t number)
{
    struct pair *pair = adapter->pairs;
    while (pair && pair->verbs.qp_num != number)
        pair = pair->next;
    return pair;
}

/* 0 if none is free. */
static uint32_t free_number(struct adapter *adapter)
{
    for (int i = 0; i < 1 << QP_INDEX_BITS; i++) {
        uint32_t number = double_wire_number(adapter) << QP_INDEX_BITS |
                          ++adapter->last_index % (1 << QP_INDEX_BITS);
        if (!double_find_pair(adapter, number))
            return number;
    }
    return 0;
}

static bool fits(const struct device *device, const struct ibv_qp_cap *cap)
{
    return cap->max_send_wr <= device->max_qp_wr && cap->max_recv_wr <= device->max_qp_wr &&
           cap->max_send_sge <= MAX_SGES && cap->max_recv_sge <= MAX_SGES &&
           cap->max_inline_data <= device->max_inline && cap->max_inline_data <= MAX_INLINE;
}

static struct queue make_queue(uint32_t size)
{
    return (struct queue){.slots = double_allocate(size, sizeof(struct request)), .size = size};
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    const struct ibv_qp_init_attr *init = qp_init_attr;
    double_require(init->qp_type == IBV_QPT_RC && !init->srq,
                   "only reliable-connected queue pairs with their own receives are provided");
    double_require(init->send_cq && init->send_cq->context == pd->context && init->recv_cq &&
                       init->recv_cq->context == pd->context,
                   "a queue pair needs completion queues of its own device");
    struct adapter *adapter = double_lock(pd->context);
    uint32_t number = free_number(adapter);
    if (!number || !fits(&adapter->device, &init->cap)) {
        double_unlock(adapter);
        return double_refuse(number ? EINVAL : ENOMEM);
    }
    struct pair *pair = double_allocate(1, sizeof *pair);
    *pair = (struct pair){
        .verbs = {pd->context, init->qp_context, pd, init->send_cq, init->recv_cq, .qp_num = number,
                  .state = IBV_QPS_RESET, .qp_type = IBV_QPT_RC},
        .next = adapter->pairs,
        .made_with = *init,
        .sends = make_queue(init->cap.max_send_wr),
        .receives = make_queue(init->cap.max_recv_wr),
        .socket = -1,
    };
    adapter->pairs = pair;
    double_unlock(adapter);
    return &pair->verbs;
}

static void reset(struct pair *pair)
{
    double_hang_up(pair);
    double_forget(pair->verbs.send_cq, pair);
    double_forget(pair->verbs.recv_cq, pair);
    for (; double_oldest(&pair->sends); pair->sends.finished++)
        free(double_oldest(&pair->sends)->inlined);
    pair->sends.freed = pair->sends.posted;
    pair->receives.freed = pair->receives.finished = pair->receives.posted;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    struct adapter *adapter = double_lock(qp->context);
    struct pair *pair = (struct pair *)qp, **link = &adapter->pairs;
    double_require(adapter->events_acknowledged == adapter->events_read,
                   "destroying a queue pair would block: an event is not acknowledged");
    reset(pair);
    while (*link != pair)
        link = &(*link)->next;
    *link = pair->next;
    double_unlock(adapter);
    free(pair->sends.slots);
    free(pair->receives.slots);
    free(pair);
    return 0;
}

static void check_transition(enum ibv_qp_state from, enum ibv_qp_state to, int mask)
{
    static const struct {
        int needed, optional;
    } steps[] = {
        [IBV_QPS_INIT] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, 0},
        [IBV_QPS_RTR] = {IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                         IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
        [IBV_QPS_RTS] = {IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_MAX_QP_RD_ATOMIC,
                         IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | IBV_QP_CUR_STATE},
        [IBV_QPS_ERR] = {0, 0},
    };
    double_require(to == IBV_QPS_RESET || to == IBV_QPS_ERR ||
                       (to == from + 1 && to <= IBV_QPS_RTS),
                   "a queue pair cannot go from state %d to %d", from, to);
    double_require((mask & ~steps[to].optional) == (steps[to].needed | IBV_QP_STATE),
                   "going to state %d takes the attributes %#x, not %#x", to,
                   steps[to].needed | IBV_QP_STATE, mask);
}

static bool is_ipv4(const union ibv_gid *gid)
{
    struct in6_addr address;
    memcpy(&address, gid, sizeof address);
    return IN6_IS_ADDR_V4MAPPED(&address);
}

static void check_path(const struct pair *pair, const struct ibv_qp_attr *attr)
{
    const struct ibv_ah_attr *path = &attr->ah_attr;
    const struct port *port = double_port((struct adapter *)pair->verbs.context, path->port_num);
    double_require(path->port_num == pair->attr.port_num, "the path leaves by another port");
    double_require(attr->path_mtu >= IBV_MTU_256 && attr->path_mtu <= double_mtu(port),
                   "the path's MTU (code %d) does not fit the port", attr->path_mtu);
    double_require(path->sl < 16 && attr->min_rnr_timer < 32 &&
                       attr->max_dest_rd_atomic <= MAX_READS,
                   "the service level, RNR timer or number of reads is out of range");
    double_require(path->is_global || !(port->ethernet || port->grh_required),
                   "this port needs a GRH");
    if (!path->is_global)
        return;
    double_require(path->grh.sgid_index < MAX_GIDS &&
                       port->gids[path->grh.sgid_index].presence == GID_PRESENT,
                   "there is no source GID %d", path->grh.sgid_index);
    double_require(is_ipv4(&port->gids[path->grh.sgid_index].value) == is_ipv4(&path->grh.dgid),
                   "the GIDs of a path are of different families");
    double_require(path->grh.hop_limit > 0, "a GRH has no hop limit");
}

static void enter(struct pair *pair, const struct ibv_qp_attr *attr)
{
    struct ibv_qp_attr *kept = &pair->attr;
    switch (attr->qp_state) {
    case IBV_QPS_INIT:
        kept->port_num = attr->port_num;
        break;
    case IBV_QPS_RTR:
        check_path(pair, attr);
        kept->ah_attr = attr->ah_attr;
        kept->path_mtu = attr->path_mtu;
        kept->dest_qp_num = attr->dest_qp_num;
        kept->rq_psn = attr->rq_psn;
        kept->max_dest_rd_atomic = attr->max_dest_rd_atomic;
        break;
    case IBV_QPS_RTS:
        double_require(attr->timeout < 32 && attr->retry_cnt < 8 && attr->rnr_retry < 8 &&
                           attr->max_rd_atomic <= MAX_READS,
                       "the timeout, a retry count or the number of reads is out of range");
        kept->sq_psn = attr->sq_psn;
        kept->timeout = attr->timeout;
        kept->retry_cnt = attr->retry_cnt;
        kept->rnr_retry = attr->rnr_retry;
        kept->max_rd_atomic = attr->max_rd_atomic;
        break;
    case IBV_QPS_ERR:
        double_break(pair);
        break;
    default:
        reset(pair);
    }
    pair->verbs.state = attr->qp_state;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    struct adapter *adapter = double_lock(qp->context);
    struct pair *pair = (struct pair *)qp;
    check_transition(qp->state, attr->qp_state, attr_mask);
    if (attr->qp_state == IBV_QPS_RTR && adapter->device.modify_timeouts > 0) {
        adapter->device.modify_timeouts--;
        double_unlock(adapter);
        return errno = ETIMEDOUT;
    }
    enter(pair, attr);
    if (attr_mask & IBV_QP_ACCESS_FLAGS)
        pair->attr.qp_access_flags = attr->qp_access_flags;
    if (attr_mask & IBV_QP_PKEY_INDEX) {
        const struct port *port = double_port(adapter, pair->attr.port_num);
        double_require(port->active, "port %d is down", pair->attr.port_num);
        double_require(attr->pkey_index < MAX_PKEYS && port->pkeys[attr->pkey_index],
                       "there is no partition key %d", attr->pkey_index);
        pair->attr.pkey_index = attr->pkey_index;
    }
    double_unlock(adapter);
    return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
                 struct ibv_qp_init_attr *init_attr)
{
    (void)attr_mask; /* only a hint */
    struct adapter *adapter = double_lock(qp->context);
    const struct pair *pair = (struct pair *)qp;
    *attr = pair->attr;
    attr->qp_state = attr->cur_qp_state = qp->state;
    attr->cap = pair->made_with.cap;
    *init_attr = pair->made_with;
    double_unlock(adapter);
    return 0;
}

int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    uint32_t options = ((struct adapter *)qp->context)->device.ece;
    *ece = (struct ibv_ece){.vendor_id = ECE_VENDOR, .options = options};
    return options ? 0 : (errno = EOPNOTSUPP);
}

int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    uint32_t options = ((struct adapter *)qp->context)->device.ece;
    double_require(options && ece->vendor_id == ECE_VENDOR && qp->state < IBV_QPS_RTR,
                   "ECE is set without support, for another vendor, or too late");
    ((struct pair *)qp)->ece = ece->options & options;
    return 0;
}
