#include "transport/verbs/gpudirect_flush.h"

bool weft_verbs_flush_open(struct weft_verbs_flush *flush, struct weft_verbs_adapter *adapter,
                           struct weft_verbs_cqs *cqs, uint64_t address, uint32_t key)
{
    struct weft_verbs_qp *pair = &flush->pair;

    flush->address = address;
    flush->key = key;
    flush->has_failed = !weft_verbs_qp_create(pair, adapter, cqs, IBV_ACCESS_REMOTE_READ, NULL) ||
                        !weft_verbs_qp_connect(pair, adapter, &adapter->port.address,
                                               pair->qp->qp_num, pair->first_psn);
    int error = errno;
    if (flush->has_failed)
        weft_verbs_qp_destroy(pair);
    errno = error;
    return !flush->has_failed;
}

uint64_t weft_verbs_flush_ask(struct weft_verbs_flush *flush)
{
    /* A read that is under way may have passed these bytes, so they need the read after it. */
    if (flush->address)
        flush->wanted = flush->done + flush->pair.sending + 1;
    return flush->wanted;
}

bool weft_verbs_flush_post(struct weft_verbs_flush *flush)
{
    struct weft_verbs_qp *pair = &flush->pair;

    if (flush->wanted <= flush->done || pair->sending > 0 || !pair->qp)
        return true;
    struct ibv_send_wr read = {.wr_id = WEFT_VERBS_FLUSH_WR_ID,
                               .opcode = IBV_WR_RDMA_READ,
                               .wr.rdma = {flush->address, flush->key}};
    /* No unique ID comes on this queue pair, so the buffer for one takes the byte that is read. */
    return weft_verbs_qp_send(pair, read,
                              (struct ibv_sge){(uintptr_t)pair->peer_id, 1, pair->id_key});
}

bool weft_verbs_flush_complete(struct weft_verbs_flush *flush, const struct ibv_wc *completion)
{
    if (!flush->pair.qp || completion->qp_num != flush->pair.qp->qp_num)
        return true;
    flush->pair.sending--;
    flush->done += completion->status == IBV_WC_SUCCESS;
    return completion->status == IBV_WC_SUCCESS;
}

void weft_verbs_flush_fail(struct weft_verbs_flush *flush)
{
    weft_verbs_qp_destroy(&flush->pair);
    flush->has_failed = true;
}
