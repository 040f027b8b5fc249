/* Staged puts on their way into GPU windows, with the test in place of the wait kernel. */
#include "rma/internal.h"
#include "support.h"

#include <string.h>

enum { PIECE = 4, PIECES = 3 * WEFT_RING_PIECES, KEPT = 1, DROPPED = 2, UNKNOWN = 3 };

static void drain(struct weft_windows *windows)
{
    struct weft_signal_table *signal_table = windows->signal_table;

    for (; signal_table->drained != signal_table->received_pieces; signal_table->drained++) {
        const struct weft_piece *piece =
            &signal_table->inbound_pieces[signal_table->drained % WEFT_RING_PIECES];

        if (signal_table->drained == signal_table->pushed)
            assert_true(weft_inbound_refill(windows));
        memcpy((char *)piece->at,
               weft_ring_slot(windows->inbound.region->base, PIECE, signal_table->drained),
               piece->bytes);
    }
    assert_false(weft_inbound_refill(windows));
}

static weft_status put(struct weft_windows *windows, uint64_t serial, uint64_t at, char value)
{
    char bytes[PIECE];

    memset(bytes, value, sizeof bytes);
    return weft_inbound_accept(windows, (struct weft_piece){serial, at, PIECE, 0, 0, 0, 0}, bytes);
}

/* Each piece overlaps the one before, so any change of order shows. */
static void pieces_keep_their_order_and_skip_a_removed_window(void **state)
{
    static struct weft_gpu gpu;
    char ring[WEFT_RING_PIECES * PIECE], kept[PIECES + PIECE - 1] = "", dropped[PIECE] = "";
    struct weft_window second = {.serial = DROPPED, .base = dropped, .bytes = sizeof dropped};
    struct weft_window first = {
        .next = &second, .serial = KEPT, .base = kept, .bytes = sizeof kept};
    struct weft_signal_table signal_table = {.drained = -5U, .received_pieces = -5U, .pushed = -5U};
    struct weft_windows windows = {.params.gpu = &gpu,
                                   .piece_bytes = PIECE,
                                   .signal_table = &signal_table,
                                   .inbound.region = &(struct weft_region){.base = ring},
                                   .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .list = &first,
                                   .overflow_end = &windows.overflow};

    (void)state;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < PIECES; i++) {
            assert_int_equal(put(&windows, KEPT, (uint64_t)i, (char)(round + i + 1)), WEFT_OK);
            assert_int_equal(put(&windows, i % 2 ? DROPPED : UNKNOWN, 0, 1), WEFT_OK);
        }
        weft_inbound_discard(&windows, DROPPED);
        drain(&windows);
        for (int i = 0; i < PIECES; i++)
            assert_int_equal(kept[i], round + i + 1);
        assert_int_equal(dropped[0], 0);
    }
    assert_int_equal(put(&windows, KEPT, PIECES, 1), WEFT_ERR_REMOTE);
}

/* `overflow_bytes` starts at the limit, in place of that many queued pieces. */
static void a_stall_lets_senders_go_on_and_raises_the_limit(void **state)
{
    static struct weft_gpu gpu;
    char ring[WEFT_RING_PIECES * PIECE], memory[PIECE];
    struct weft_window window = {.serial = KEPT, .base = memory, .bytes = sizeof memory};
    struct weft_signal_table signal_table = {0};
    struct weft_windows windows = {.params.gpu = &gpu,
                                   .piece_bytes = PIECE,
                                   .signal_table = &signal_table,
                                   .inbound.region = &(struct weft_region){.base = ring},
                                   .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .list = &window,
                                   .overflow_bytes = WEFT_OVERFLOW_LIMIT_BYTES,
                                   .overflow_end = &windows.overflow};

    (void)state;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < PIECES; i++)
            assert_int_equal(put(&windows, KEPT, 0, 1), WEFT_OK);
        assert_int_equal(weft_inbound_is_congested(&windows), round == 0);
        windows.overflow_moved_at -= WEFT_OVERFLOW_STALL_NS;
        assert_false(weft_inbound_is_congested(&windows));
        drain(&windows);
    }
}

/* Two windows share some memory, and the GPU drains only after every thousand puts. */
static void the_queue_holds_each_byte_of_a_window_once(void **state)
{
    enum { BYTES = 64, SHIFT = 21 };
    static struct weft_gpu gpu;
    char ring[WEFT_RING_PIECES * PIECE], memory[BYTES + SHIFT] = "", expected[sizeof memory] = "";
    struct weft_window second = {.serial = 2, .base = memory + SHIFT, .bytes = BYTES};
    struct weft_window first = {.next = &second, .serial = 1, .base = memory, .bytes = BYTES};
    struct weft_signal_table signal_table = {0};
    struct weft_windows windows = {.params.gpu = &gpu,
                                   .piece_bytes = PIECE,
                                   .signal_table = &signal_table,
                                   .inbound.region = &(struct weft_region){.base = ring},
                                   .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .list = &first,
                                   .overflow_end = &windows.overflow};
    uint32_t random = 1;

    (void)state;
    for (int i = 1; i <= 100000; i++) {
        random = random * 1664525 + 1013904223;
        const struct weft_window *window = random >> 31 ? &first : &second;
        struct weft_piece piece = {window->serial,
                                   (random >> 16) % (BYTES - PIECE + 1),
                                   1 + (random >> 8) % PIECE,
                                   0,
                                   0,
                                   0,
                                   0};

        memcpy(expected + (window->base - memory) + piece.at, &random, piece.bytes);
        assert_int_equal(weft_inbound_accept(&windows, piece, (const char *)&random), WEFT_OK);
        assert_true(signal_table.received_pieces - signal_table.pushed <= 2 * BYTES);
        if (i % 1000 == 0) {
            drain(&windows);
            assert_memory_equal(memory, expected, sizeof memory);
            assert_int_equal(windows.overflow_bytes, 0);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_keep_their_order_and_skip_a_removed_window),
        cmocka_unit_test(a_stall_lets_senders_go_on_and_raises_the_limit),
        cmocka_unit_test(the_queue_holds_each_byte_of_a_window_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
