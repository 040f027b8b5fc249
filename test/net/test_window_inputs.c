/* Collectives whose input is a window, which the carrier reads where it lies. */
#include "window_pair.h"

#include <string.h>

static void hang_up(void *unused)
{
    (void)unused;
    weft_net_disconnect(windows->rma->proxy->net, peer);
}

static weft_status broadcast(void)
{
    return weft_submit(comm, &(struct weft_call){.collective = WEFT_BROADCAST,
                                                 .datatype = WEFT_INT8,
                                                 .count = BIG,
                                                 .input = memory,
                                                 .output = memory});
}

static void a_broadcast_from_a_window_leaves_the_outbox_alone(void)
{
    memset(memory, rank ? 0 : 'b', BIG);
    OK(broadcast());
    assert_true(is_all(memory, BIG, 'b'));
    assert_true(is_blank(windows->rma->proxy->remote.outbox.region));
}

/* Rank 1's proxy reads nothing until rank 0's call has failed and its input has been reused. */
static void a_collective_that_fails_stops_reading_its_input(void)
{
    const struct weft_region *inbox = windows->rma->proxy->remote.inbox.region;
    pthread_t thread;

    if (rank == 1) {
        weft_proxy_call(windows->rma->proxy, block_proxy, NULL);
        pause_ms(200);
        weft_proxy_call(windows->rma->proxy, hang_up, NULL);
        assert_null(memchr(inbox->base, 'x', inbox->bytes));
        return;
    }
    meet();
    assert_int_equal(pthread_create(&thread, NULL, revoke_soon, NULL), 0);
    assert_int_not_equal(broadcast(), WEFT_OK);
    memset(memory, 'x', BIG);
    meet();
    pthread_join(thread, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENARIO(a_broadcast_from_a_window_leaves_the_outbox_alone),
        SCENARIO(a_collective_that_fails_stops_reading_its_input),
    };

    return cmocka_run_group_tests(tests, set_up_pair, NULL);
}
