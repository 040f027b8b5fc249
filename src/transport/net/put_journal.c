#include "transport/net/put_journal.h"

#include <errno.h>

static uint64_t *count_for(const struct weft_put_journal *journal, const struct weft_net_put *put,
                           struct weft_put_counts *counts)
{
    return journal->has_overtaking && weft_net_put_may_overtake(put) ? &counts->overtaking
                                                                     : &counts->in_order;
}

void weft_journal_deliver(struct weft_put_journal *journal)
{
    while (journal->puts.count > 0) {
        struct weft_net_put put = weft_put_queue_pop(&journal->puts);

        ++*count_for(journal, &put, &journal->dropped);
        if (put.confirm)
            return;
    }
}

int weft_journal_settle(struct weft_put_journal *journal, struct weft_put_counts arrived,
                        struct weft_put_queue *delivered)
{
    for (size_t left = journal->puts.count; left > 0; left--) {
        struct weft_net_put put = weft_put_queue_pop(&journal->puts);
        uint64_t *dropped = count_for(journal, &put, &journal->dropped);
        bool has_arrived = *dropped < *count_for(journal, &put, &arrived);

        *dropped += has_arrived;
        if ((!has_arrived || put.confirm) &&
            !weft_put_queue_push(has_arrived ? delivered : &journal->puts, &put))
            return ENOMEM;
    }
    return journal->dropped.in_order == arrived.in_order &&
                   journal->dropped.overtaking == arrived.overtaking
               ? 0
               : EPROTO;
}
