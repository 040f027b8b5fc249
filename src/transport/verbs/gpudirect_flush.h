/*
 * Makes RDMA writes visible to the GPU. A completion says that the adapter has sent a put's bytes
 * towards the GPU, not that they are there. PCIe does not let a read pass earlier writes, so they
 * are there once the adapter has read from that GPU, through a queue pair connected to itself. One
 * such read serves all arrivals before it.
 */
#ifndef WEFT_TRANSPORT_VERBS_GPUDIRECT_FLUSH_H
#define WEFT_TRANSPORT_VERBS_GPUDIRECT_FLUSH_H

#include "transport/verbs/qp.h"

/* The wr_id that marks the completion of a flush's read. */
#define WEFT_VERBS_FLUSH_WR_ID UINT64_MAX

/* All zeros if no flush is needed. The functions below fail with false, and set errno. */
struct weft_verbs_flush {
    struct weft_verbs_qp pair;
    uint64_t address;
    uint32_t key;
    uint64_t wanted, done; /* reads that must complete, and that have */
    bool has_failed;       /* no read completes until the flush is opened again */
};

bool weft_verbs_flush_open(struct weft_verbs_flush *flush, struct weft_verbs_adapter *adapter,
                           struct weft_verbs_cqs *cqs, uint64_t address, uint32_t key);

/* Returns the value that `done` must reach before the puts polled so far are visible to the GPU. */
uint64_t weft_verbs_flush_ask(struct weft_verbs_flush *flush);

/* Starts a read, if one is wanted and none is under way. */
bool weft_verbs_flush_post(struct weft_verbs_flush *flush);

/* Returns false if the read has failed. */
bool weft_verbs_flush_complete(struct weft_verbs_flush *flush, const struct ibv_wc *completion);

/* Gives up the reads that are wanted, and destroys the queue pair. */
void weft_verbs_flush_fail(struct weft_verbs_flush *flush);

#endif
