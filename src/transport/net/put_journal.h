/*
 * The puts to one peer that may not have arrived, in the order in which they were made. They are
 * sent when a link starts, so also after a failover.
 *
 * A put stays until it or a later one is DELIVERED. Only a put that the peer has not seen is sent
 * again, and its source is still intact: a caller reuses that only after DELIVERED, or after an
 * answer that the peer made once the put had ARRIVED.
 */
#ifndef WEFT_TRANSPORT_NET_PUT_JOURNAL_H
#define WEFT_TRANSPORT_NET_PUT_JOURNAL_H

#include "transport/net/put_queue.h"

/* Puts that may overtake keep their order, as do the rest, so two counts say which have arrived. */
struct weft_put_counts {
    uint64_t in_order, overtaking;
};

/* Starts as zeros, but for `has_overtaking`. */
struct weft_put_journal {
    bool has_overtaking; /* the carrier lets puts overtake */
    struct weft_put_queue puts;
    struct weft_put_counts dropped; /* the puts that have left the journal */
    unsigned unconfirmed;           /* puts in a row, at the end, that ask for no DELIVERED */
};

/* Returns false if there is no memory. */
static inline bool weft_journal_add(struct weft_put_journal *journal,
                                    const struct weft_net_put *put)
{
    journal->unconfirmed = put->confirm ? 0 : journal->unconfirmed + 1;
    return weft_put_queue_push(&journal->puts, put);
}

/* Call on DELIVERED. Drops the oldest put that asked for it, and all before. */
void weft_journal_deliver(struct weft_put_journal *journal);

/*
 * Drops the puts that the peer counts as `arrived`, and appends those that want DELIVERED to
 * `*delivered`. Returns 0, ENOMEM, or EPROTO if the counts are impossible.
 */
int weft_journal_settle(struct weft_put_journal *journal, struct weft_put_counts arrived,
                        struct weft_put_queue *delivered);

#endif
