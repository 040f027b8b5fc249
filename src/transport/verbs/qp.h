/*
 * Reliable-connected queue pairs, and the completion queues that they share. Nothing here logs: a
 * failure is false, with errno set.
 */
#ifndef WEFT_TRANSPORT_VERBS_QP_H
#define WEFT_TRANSPORT_VERBS_QP_H

#include "transport/verbs/adapter.h"

/* The number of receives, and of signalled sends, that a queue pair may have posted. */
#define WEFT_VERBS_DEPTH 32

/*
 * A completion queue with room for every request of `room` queue pairs, and registered memory for
 * the unique IDs that they exchange. Each new queue has twice the room of the last, so a few peers
 * cost little and many need few polls.
 */
struct weft_verbs_cq {
    struct weft_verbs_cq *older;
    struct ibv_cq *completions;
    struct ibv_mr *mr;
    struct weft_id *ids; /* the job's ID, and then one for each queue pair to receive into */
    int room, taken;
    bool is_taken[]; /* by place in `ids` */
};

struct weft_verbs_qp {
    struct ibv_qp *qp;
    struct weft_verbs_cq *cq;
    struct weft_id *own_id, *peer_id;
    uint32_t id_key;
    uint32_t inline_bytes, adaptive_above;
    struct ibv_ece ece; /* our options for Enhanced Connection Establishment, or zeros */
    uint32_t first_psn; /* the sequence number of the first packet that we send */
    unsigned sending;   /* sends whose completions have not been polled */
};

struct weft_verbs_cqs {
    struct weft_id id;
    struct weft_verbs_cq *newest;
};

/* Adds a completion queue, unless one has room for another queue pair. */
bool weft_verbs_cqs_grow(struct weft_verbs_cqs *cqs, const struct weft_verbs_adapter *adapter);
void weft_verbs_cqs_free(struct weft_verbs_cqs *cqs);

/* Leaves the queue pair ready for receives to be posted. Asynchronous events give back `owner`. */
bool weft_verbs_qp_create(struct weft_verbs_qp *pair, struct weft_verbs_adapter *adapter,
                          struct weft_verbs_cqs *cqs, unsigned access, void *owner);

/* Asks for the peer's ECE options, of which the adapter keeps those that it has too. */
void weft_verbs_qp_agree_ece(struct weft_verbs_qp *pair, uint32_t vendor, uint32_t options);

/* Moves the queue pair to RTR and RTS, unless it is there. After ETIMEDOUT it may be retried. */
bool weft_verbs_qp_connect(struct weft_verbs_qp *pair, const struct weft_verbs_adapter *adapter,
                           const struct weft_verbs_address *peer, uint32_t number,
                           uint32_t first_psn);

/* Each call gives one completion if it succeeds. `sge` may be empty. */
bool weft_verbs_qp_send(struct weft_verbs_qp *pair, struct ibv_send_wr request, struct ibv_sge sge);
bool weft_verbs_qp_receive(struct weft_verbs_qp *pair, uint64_t wr_id, struct ibv_sge sge);

/* Accepts a queue pair that is all zeros, or destroyed already. */
void weft_verbs_qp_destroy(struct weft_verbs_qp *pair);

#endif
