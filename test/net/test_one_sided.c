/* Puts between windows in host memory, through the proxy. */
#include "window_pair.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static weft_status put(const char *from, size_t at, size_t bytes)
{
    return weft_one_sided_submit(comm, &(struct weft_one_sided){.kind = WEFT_PUT_SIGNAL,
                                                                .peer = peer,
                                                                .input = from,
                                                                .window = window,
                                                                .at = at,
                                                                .bytes = bytes});
}

static void wait_for(int signals)
{
    OK(weft_one_sided_submit(
        comm, &(struct weft_one_sided){.kind = WEFT_WAIT_SIGNAL, .peer = peer, .waits = signals}));
}

/* Unlike meet(), this orders our reads before the peer's next put in a way that TSan can see. */
static void exchange_signals(void)
{
    OK(put(NULL, 0, 0));
    wait_for(1);
}

/* These are all the buffers through which the CPU could pass a put. */
static bool has_copied(void)
{
    const struct weft_remote_links *remote = &windows->rma->proxy->remote;

    return !is_blank(windows->outbound.region) || !is_blank(windows->rma->staging.region) ||
           !is_blank(remote->inbox.region) || !is_blank(remote->outbox.region);
}

static void put_and_check(const char *from, char value)
{
    if (rank == 0) {
        OK(put(from, 7, BIG));
    } else {
        wait_for(1);
        assert_true(is_all(memory + 7, BIG, value));
        assert_true(memory[6] == 0 && memory[7 + BIG] == 0);
    }
    exchange_signals();
    meet();
}

static void a_put_between_windows_copies_nothing(void)
{
    static char outside[BIG];

    if (rank == 0)
        memset(memory + 100, 'w', BIG);
    put_and_check(memory + 100, 'w');
    assert_ptr_equal(windows->rma->proxy, windows->params.connections->proxy);
    assert_false(has_copied());
    exchange_signals();
    put_and_check(memset(outside, 's', BIG), 's');
    assert_true(has_copied());
}

static bool uses_verbs(void)
{
    return weft_net_is_rdma(windows->rma->proxy->net);
}

static char *map_private(char *at)
{
    return mmap(at, WINDOW_BYTES, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
}

/* Only a real adapter would use the old pages: the double reaches memory by its address. */
static void a_put_sees_new_memory_at_a_windows_address(void)
{
    memory = memset(map_private(NULL), 'o', WINDOW_BYTES);
    OK(weft_window_register(comm, memory, WINDOW_BYTES, &window));
    assert_ptr_equal(map_private(memory), memory);
    exchange_signals();
    if (rank == 0)
        memset(memory, 'n', BIG);
    put_and_check(memory, 'n');
    assert_int_equal(has_copied(), uses_verbs());
}

static int read_window(void *unused)
{
    (void)unused;
    signal(SIGSEGV, SIG_DFL);
    return memory[0];
}

/* Before Linux 5.12, libibverbs keeps the memory that it registers from children, as this does. */
static void a_forked_child_keeps_a_pinned_window(void)
{
    if (!uses_verbs())
        return;
    memory[0] = 7;
    assert_int_equal(
        madvise(windows->list->net_buffer->region->base - 3, WINDOW_BYTES, MADV_DONTFORK), 0);
    assert_int_equal(finish_child(start_child(read_window, NULL)), 7);
}

static void one_rank_can_turn_zero_copy_off(void)
{
    if (rank == 1)
        setenv("WEFT_ZERO_COPY", "0", 1);
    open_window(WINDOW_BYTES);
    if (rank == 0)
        memset(memory, 'w', BIG);
    put_and_check(memory, 'w');
    assert_true(has_copied());
}

static void a_communicator_whose_first_window_failed_can_end(void)
{
    struct weft_comm_options options = {.device = WEFT_CURRENT_DEVICE, .rma_signals = 1 + rank};
    weft_handle other = 0;

    if (rank == 0)
        OK(weft_make_id(&shared->id));
    meet();
    OK(weft_comm_init(&shared->id, rank, 2, &options, &other));
    begin_capture();
    weft_status status = weft_window_register(other, memory, 1, &window);
    assert_contains(end_capture(), "has another numRmaCtx or numRmaSig");
    assert_int_equal(status, WEFT_ERR_USAGE);
    meet();
    OK(weft_comm_abort(other));
}

/* The double's limit on locked memory is below the size of this window. */
static void a_window_that_cannot_be_registered_is_staged(void)
{
    open_window(64 * WEFT_MIB);
    if (rank == 0)
        memset(memory, 'w', BIG);
    put_and_check(memory, 'w');
    assert_int_equal(has_copied(), getenv("WEFT_VERBS_DOUBLE") && uses_verbs());
}

/* Long puts, staged and not, are each followed by a short one into their last bytes. */
static void a_later_put_wins_where_two_overlap(void)
{
    enum { LONG = 200 * WEFT_KIB, SHORT = WEFT_LEAST_VERBS_ZCOPY, PAIRS = 16 };
    static char outside[LONG];

    if (rank == 0) {
        memset(outside, 'l', LONG);
        memset(memory, 'l', LONG);
        memset(memory + LONG, 's', SHORT);
        weft_group_start();
        for (size_t i = 0; i < PAIRS; i++) {
            OK(put(i % 2 ? outside : memory, i * LONG, LONG));
            OK(put(memory + LONG, (i + 1) * LONG - SHORT, SHORT));
        }
        OK(weft_group_end());
        return;
    }
    wait_for(2 * PAIRS);
    for (size_t i = 0; i < PAIRS; i++) {
        assert_true(is_all(memory + i * LONG, LONG - SHORT, 'l'));
        assert_true(is_all(memory + (i + 1) * LONG - SHORT, SHORT, 's'));
    }
}

/* Rank 0 puts without a pause, while rank 1 ends its window with `end` and then watches it. */
static void end_window_under_puts(void (*end)(void))
{
    if (rank == 0) {
        memset(memory, 'w', BIG);
        while (!atomic_load(&shared->stop) && put(memory, 0, BIG) == WEFT_OK)
            atomic_fetch_add(&shared->puts, 1);
    } else {
        wait_for(2);
        end();
        memset(memory, 'x', WINDOW_BYTES);
        pause_ms(50);
        atomic_store(&shared->stop, true);
    }
    meet();
    assert_true(rank == 0 || is_all(memory, WINDOW_BYTES, 'x'));
}

static void deregister(void)
{
    OK(weft_window_deregister(comm, window));
}

static void a_late_put_is_dropped_and_harms_no_link(void)
{
    end_window_under_puts(deregister);
    if (rank == 1 && atomic_load(&shared->puts) > 2)
        wait_for(atomic_load(&shared->puts) - 2);
    all_reduce();
}

/* Rank 0 has put into the window before it stops, and puts again as soon as it is continued. */
static void deregistering_waits_for_no_stopped_peer(void)
{
    if (rank == 0) {
        shared->stopped = getpid();
        memset(memory, 'w', BIG);
    }
    put_and_check(memory, 'w');
    if (rank == 0) {
        raise(SIGSTOP);
        OK(put(memory, 0, BIG));
    } else {
        while (!is_stopped(shared->stopped))
            pause_ms(1);
        int64_t start = weft_now_ns();

        deregister();
        int64_t took = weft_now_ns() - start;

        memset(memory, 'x', WINDOW_BYTES);
        kill(shared->stopped, SIGCONT);
        assert_true(took < WEFT_NS_PER_S);
        wait_for(1);
        assert_true(is_all(memory, WINDOW_BYTES, 'x'));
    }
    all_reduce();
}

static void abort_comm(void)
{
    OK(weft_comm_abort(comm));
    comm = 0;
}

static void nothing_is_written_after_an_abort(void)
{
    end_window_under_puts(abort_comm);
}

static void a_put_to_a_rank_that_has_gone_ends_and_a_wait_fails(void)
{
    put_and_check(memory, 0);
    if (rank == 1)
        abort_comm();
    meet();
    if (rank == 1)
        return;
    begin_capture();
    put(memory, 0, BIG);
    weft_status status = weft_one_sided_submit(
        comm, &(struct weft_one_sided){.kind = WEFT_WAIT_SIGNAL, .peer = peer, .waits = 1});
    assert_contains(end_capture(), "rank 1 (host ");
    assert_int_equal(status, WEFT_ERR_REMOTE);
}

/* Rank 1's proxy reads nothing until rank 0's put has failed and its source has been reused. */
static void a_put_that_fails_stops_reading_its_source(void)
{
    pthread_t thread;

    OK(put(memory + BIG, BIG + 8, 8));
    wait_for(1);
    meet();
    if (rank == 1) {
        weft_proxy_call(windows->rma->proxy, block_proxy, NULL);
        pause_ms(200);
        abort_comm();
        assert_null(memchr(memory, 'x', BIG));
        return;
    }
    meet();
    assert_int_equal(pthread_create(&thread, NULL, revoke_soon, NULL), 0);
    assert_int_not_equal(put(memory, 0, BIG), WEFT_OK);
    memset(memory, 'x', BIG);
    meet();
    pthread_join(thread, NULL);
}

static size_t resident_bytes(void)
{
    char *rest = NULL;

    strtoul(read_file("/proc/self/statm"), &rest, 10);
    return strtoul(rest, NULL, 10) * (size_t)getpagesize();
}

static void a_host_target_that_never_waits_does_not_grow(void)
{
    static char outside[BIG];

    put_and_check(outside, 0);
    size_t before = resident_bytes();

    for (int i = 0; rank == 0 && i < 48; i++)
        OK(put(outside, 0, BIG));
    meet();
    assert_true(resident_bytes() < before + 32 * WEFT_MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENARIO(a_put_between_windows_copies_nothing),
        SCENARIO(a_put_sees_new_memory_at_a_windows_address),
        SCENARIO(a_forked_child_keeps_a_pinned_window),
        SCENARIO(one_rank_can_turn_zero_copy_off),
        SCENARIO(a_communicator_whose_first_window_failed_can_end),
        SCENARIO(a_window_that_cannot_be_registered_is_staged),
        SCENARIO(a_later_put_wins_where_two_overlap),
        SCENARIO(a_late_put_is_dropped_and_harms_no_link),
        SCENARIO(deregistering_waits_for_no_stopped_peer),
        SCENARIO(nothing_is_written_after_an_abort),
        SCENARIO(a_put_to_a_rank_that_has_gone_ends_and_a_wait_fails),
        SCENARIO(a_put_that_fails_stops_reading_its_source),
        SCENARIO(a_host_target_that_never_waits_does_not_grow),
    };

    return cmocka_run_group_tests(tests, set_up_pair, NULL);
}
