/* Puts between GPU windows that the adapter cannot reach. The test plays the kernels' end. */
#include "window_pair.h"

#include <string.h>
#include <unistd.h>

/* A GPU with no references, so that the proxy does not try to launch weft_deliver. */
static void set_gpu(void *gpu)
{
    static struct weft_region inbound;
    static char ring[WEFT_RING_PIECES * WEFT_LARGEST_PIECE];

    inbound.base = ring;
    windows->params.gpu = gpu;
    windows->inbound.region = gpu ? &inbound : NULL;
    windows->rma->proxy->serves_gpu = gpu;
}

static uint32_t load(const uint32_t *counter)
{
    return __atomic_load_n(counter, __ATOMIC_ACQUIRE);
}

static void await_counter(const uint32_t *counter, uint32_t goal)
{
    while (!weft_count_reached(load(counter), goal))
        usleep(50);
}

/* As the kernel weft_put. Each piece has a target of its own, and starts with its number. */
static void kernel_put(uint32_t pieces, bool with_collectives)
{
    struct weft_signal_table *table = windows->signal_table;

    for (uint32_t i = 0; i < pieces; i++) {
        await_counter(&table->taken, table->posted + 1 - WEFT_RING_PIECES);
        memcpy(weft_ring_slot(windows->outbound.address, windows->piece_bytes, table->posted), &i,
               sizeof i);
        table->outbound_pieces[table->posted % WEFT_RING_PIECES] =
            (struct weft_piece){.window = windows->last_serial,
                                .at = 5 + (uint64_t)i * windows->piece_bytes,
                                .bytes = windows->piece_bytes,
                                .peer = (uint32_t)peer,
                                .signal = i + 1 == pieces ? 0 : WEFT_NO_SIGNAL};
        __atomic_store_n(&table->posted, table->posted + 1, __ATOMIC_RELEASE);
        if (with_collectives)
            all_reduce();
    }
    await_counter(&table->accepted, table->posted);
}

/* As the kernels weft_wait and weft_deliver. Returns the most pieces that were ever waiting. */
static uint32_t kernel_drain(uint32_t pieces, unsigned pause_us)
{
    struct weft_signal_table *table = windows->signal_table;
    uint32_t most = 0;

    for (uint32_t i = 0; i < pieces; i++) {
        await_counter(&table->pushed, table->drained + 1);
        const struct weft_piece *piece = &table->inbound_pieces[table->drained % WEFT_RING_PIECES];

        assert_int_equal(piece->at, (uintptr_t)memory + 5 + (uint64_t)i * windows->piece_bytes);
        assert_int_equal(piece->bytes, windows->piece_bytes);
        assert_memory_equal(
            weft_ring_slot(windows->inbound.region->base, windows->piece_bytes, table->drained), &i,
            sizeof i);
        await_counter(&table->received_pieces, table->drained + 1);
        most = (uint32_t)weft_max(most, load(&table->received_pieces) - table->drained);
        __atomic_store_n(&table->drained, table->drained + 1, __ATOMIC_RELEASE);
        /* Once the senders have had to wait for a while, there is no more to learn from pausing. */
        usleep(i < pieces / 4 ? pause_us : 0);
    }
    return most;
}

static uint32_t pieces_at_limit(void)
{
    return WEFT_OVERFLOW_LIMIT_BYTES / windows->piece_bytes;
}

static void a_gpu_target_that_never_waits_holds_its_sender_back(void)
{
    static struct weft_gpu gpu;
    uint32_t pieces = 2 * pieces_at_limit();

    open_window(5 + (size_t)pieces * windows->piece_bytes);
    weft_proxy_call(windows->rma->proxy, set_gpu, &gpu);
    meet();
    if (rank == 0)
        kernel_put(pieces, false);
    else
        assert_in_range(kernel_drain(pieces, 8000), 1,
                        pieces_at_limit() + WEFT_RING_PIECES + WEFT_RMA_DEPTH);
    meet();
    weft_proxy_call(windows->rma->proxy, set_gpu, NULL);
}

/* Neither rank drains anything until its own put has ended. Collectives go on meanwhile. */
static void gpus_that_put_to_each_other_first_do_not_deadlock(void)
{
    static struct weft_gpu gpu;
    uint32_t pieces = pieces_at_limit() + 4 * WEFT_RING_PIECES;
    const struct weft_counter *counter =
        weft_signal_table_counter(windows->signal_table, windows->signals, peer, 0);

    open_window(5 + (size_t)pieces * windows->piece_bytes);
    weft_proxy_call(windows->rma->proxy, set_gpu, &gpu);
    meet();
    kernel_put(pieces, true);
    await_counter(&counter->raised, counter->awaited + 1);
    assert_int_equal(kernel_drain(pieces, 0), pieces);
    meet();
    weft_proxy_call(windows->rma->proxy, set_gpu, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENARIO(a_gpu_target_that_never_waits_holds_its_sender_back),
        SCENARIO(gpus_that_put_to_each_other_first_do_not_deadlock),
    };

    return cmocka_run_group_tests(tests, set_up_pair, NULL);
}
