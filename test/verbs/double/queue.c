/* Work requests, from posting to completion. */
#include "double.h"

#include <stdlib.h>

struct request *double_oldest(const struct queue *queue)
{
    return queue->finished < queue->posted ? &queue->slots[queue->finished % queue->size] : NULL;
}

static struct request *append(struct queue *queue, const char *name, uint64_t id,
                              const struct ibv_sge *sges, int nsges, uint32_t max_sges)
{
    double_require(queue->posted - queue->freed < queue->size,
                   "a %s queue of %u slots is full: only polling a completion frees them", name,
                   queue->size);
    double_require((uint32_t)nsges <= max_sges, "a %s has %d segments of %u", name, nsges,
                   max_sges);
    struct request *request = &queue->slots[queue->posted++ % queue->size];
    *request = (struct request){.id = id, .nsges = nsges};
    for (int i = 0; i < nsges; i++) {
        request->sges[i] = sges[i];
        request->bytes += sges[i].length;
    }
    return request;
}

static void check_keys(const struct pair *pair, const struct request *request, unsigned access)
{
    for (const struct ibv_sge *sge = request->sges; sge < request->sges + request->nsges; sge++)
        double_require(!sge->length ||
                           double_reach(pair, sge->lkey, false, sge->addr, sge->length, access),
                       "local key %#x does not give access to %u bytes at %#llx", sge->lkey,
                       sge->length, (unsigned long long)sge->addr);
}

static void take_inline(const struct pair *pair, struct request *request)
{
    double_require(request->opcode != IBV_WR_RDMA_READ &&
                       request->bytes <= pair->made_with.cap.max_inline_data,
                   "these %u bytes cannot go inline", request->bytes);
    char *next = request->inlined = double_allocate(request->bytes, 1);
    for (int i = 0; i < request->nsges; i++)
        if (request->sges[i].length)
            next = mempcpy(next, (void *)(uintptr_t)request->sges[i].addr, request->sges[i].length);
}

static void inject_faults(struct adapter *adapter, struct pair *pair, struct request *request)
{
    const struct device *device = &adapter->device;
    if (device->jitter && rand_r(&adapter->seed) % 16 == 0)
        request->not_before =
            double_now() + (int64_t)(rand_r(&adapter->seed) % device->jitter) * 1000;
    request->lost = adapter->requests >= device->cut_after;
    if (adapter->requests == device->down_after)
        double_set_down(adapter, double_now() + (int64_t)device->down_ms * 1000000);
    if (adapter->requests++ != device->event_after || device->event < 0)
        return;

    struct ibv_async_event event = {.event_type = device->event};
    if (device->event == IBV_EVENT_CQ_ERR)
        event.element.cq = pair->verbs.send_cq;
    else if (device->event == IBV_EVENT_QP_FATAL)
        event.element.qp = &pair->verbs;
    else
        event.element.port_num = pair->attr.port_num;
    double_raise(adapter, event);
}

static void post_send(struct adapter *adapter, struct pair *pair, const struct ibv_send_wr *wr)
{
    struct request *request = append(&pair->sends, "send", wr->wr_id, wr->sg_list, wr->num_sge,
                                     pair->made_with.cap.max_send_sge);
    bool reads = wr->opcode == IBV_WR_RDMA_READ;
    request->opcode = wr->opcode;
    request->flags = wr->send_flags | (pair->made_with.sq_sig_all ? IBV_SEND_SIGNALED : 0);
    request->immediate = wr->imm_data;
    request->rkey = wr->wr.rdma.rkey;
    request->remote_address = wr->wr.rdma.remote_addr;

    double_require(wr->opcode <= IBV_WR_RDMA_READ, "opcode %d is not provided", wr->opcode);
    double_require(request->bytes <= double_port(adapter, pair->attr.port_num)->max_msg_sz,
                   "a message of %u bytes is above max_msg_sz", request->bytes);
    double_require(!reads || pair->attr.max_rd_atomic, "a read needs max_rd_atomic");
    if (wr->send_flags & IBV_SEND_INLINE)
        take_inline(pair, request);
    else
        check_keys(pair, request, reads ? IBV_ACCESS_LOCAL_WRITE : 0);
    adapter->reads += reads;
    adapter->plain_writes += wr->opcode == IBV_WR_RDMA_WRITE;
    adapter->written += wr->opcode <= IBV_WR_RDMA_WRITE_WITH_IMM ? request->bytes : 0;
    inject_faults(adapter, pair, request);
}

int double_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    struct adapter *adapter = double_lock(qp->context);
    double_require(bad, "posting with no place for the bad request");
    double_require(qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_ERR,
                   "posting a send before RTS");
    for (; wr; wr = wr->next)
        post_send(adapter, (struct pair *)qp, wr);
    if (qp->state == IBV_QPS_ERR)
        double_break((struct pair *)qp);
    double_unlock(adapter);
    double_ring(adapter);
    return 0;
}

int double_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    struct adapter *adapter = double_lock(qp->context);
    struct pair *pair = (struct pair *)qp;
    double_require(bad, "posting with no place for the bad request");
    double_require(qp->state != IBV_QPS_RESET, "posting a receive before INIT");
    for (; wr; wr = wr->next)
        check_keys(pair,
                   append(&pair->receives, "receive", wr->wr_id, wr->sg_list, wr->num_sge,
                          pair->made_with.cap.max_recv_sge),
                   IBV_ACCESS_LOCAL_WRITE);
    if (qp->state == IBV_QPS_ERR)
        double_break(pair);
    double_unlock(adapter);
    return 0;
}

static void finish(struct pair *pair, bool of_send, struct ibv_wc wc, bool solicited)
{
    struct queue *queue = of_send ? &pair->sends : &pair->receives;
    /* A failed completion defines only its ID, status and queue pair. */
    if (wc.status != IBV_WC_SUCCESS)
        wc = (struct ibv_wc){.status = wc.status, .opcode = 0x7f, .byte_len = UINT32_MAX};
    wc.wr_id = double_oldest(queue)->id;
    wc.qp_num = pair->verbs.qp_num;
    struct completion completion = {wc, pair, of_send, ++queue->finished};
    double_complete(of_send ? pair->verbs.send_cq : pair->verbs.recv_cq, &completion, solicited);
}

void double_finish_send(struct pair *pair, enum ibv_wc_status status)
{
    static const enum ibv_wc_opcode opcodes[] = {[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
                                                 [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
                                                 [IBV_WR_SEND] = IBV_WC_SEND,
                                                 [IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
                                                 [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ};
    const struct request *request = double_oldest(&pair->sends);
    free(request->inlined);
    pair->moved = 0;
    struct ibv_wc wc = {.status = status,
                        .opcode = opcodes[request->opcode],
                        .byte_len = request->opcode == IBV_WR_RDMA_READ ? request->bytes : 0};
    if (status != IBV_WC_SUCCESS || request->flags & IBV_SEND_SIGNALED)
        finish(pair, true, wc, false);
    else
        pair->sends.finished++;
}

void double_finish_receive(struct pair *pair, struct ibv_wc wc, bool solicited)
{
    finish(pair, false, wc, solicited);
}

/* Enters the error state, in which every request, signalled or not, completes as flushed. */
void double_break(struct pair *pair)
{
    pair->verbs.state = IBV_QPS_ERR;
    double_hang_up(pair);
    while (double_oldest(&pair->sends))
        double_finish_send(pair, IBV_WC_WR_FLUSH_ERR);
    while (double_oldest(&pair->receives))
        double_finish_receive(pair, (struct ibv_wc){.status = IBV_WC_WR_FLUSH_ERR}, false);
}
