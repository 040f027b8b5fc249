/*
 * One-sided calls through the proxy, between two processes that count as two hosts. The carrier is
 * TCP, or the one that NCCL_NET names. For GPU windows the test plays the kernels' end of the
 * rings.
 */
#include "../unit/support.h"
#include "comm/comm.h"
#include "rma/proxy_puts.h"
#include "weft/lifecycle.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define WINDOW_BYTES (4 * WEFT_MIB)
#define BIG (3 * WEFT_MIB + 1001)
#define WATCHDOG_S 90

#define OK(call) assert_int_equal(call, WEFT_OK)

static struct shared {
    pthread_barrier_t barrier;
    struct weft_id id;
    atomic_bool stop;
    atomic_int puts;
    pid_t stopped;
} * shared;

/* Of this process. */
static int rank, peer;
static weft_handle comm, window;
static struct weft_windows *windows;
static char *memory;

static void meet(void)
{
    pthread_barrier_wait(&shared->barrier);
}

static void open_window(size_t bytes)
{
    void *allocated = NULL;

    OK(weft_memory_alloc(bytes + 3, &allocated));
    /* Misaligned on purpose. */
    memory = (char *)allocated + 3;
    OK(weft_window_register(comm, memory, bytes, &window));
}

static int run_rank(void *argument)
{
    void (**scenario)(void) = argument;
    struct weft_comm *found = NULL;

    alarm(WATCHDOG_S);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    setenv("NCCL_HOSTID", rank ? "b" : "a", 1);
    peer = !rank;
    if (rank == 0)
        OK(weft_make_id(&shared->id));
    meet();
    OK(weft_comm_init(&shared->id, rank, 2,
                      &(struct weft_comm_options){.device = WEFT_CURRENT_DEVICE}, &comm));
    OK(weft_comm_find(comm, &found));
    windows = found->windows;
    weft_comm_release(found);
    open_window(WINDOW_BYTES);
    (*scenario)();
    meet();
    if (comm)
        OK(weft_comm_abort(comm));
    return 0;
}

static void run_scenario(void **state)
{
    pthread_barrierattr_t attributes;
    pid_t children[2];
    siginfo_t ended = {0};

    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &attributes, 2);
    for (rank = 0; rank < 2; rank++)
        children[rank] = start_child(run_rank, *state);
    /* A rank that fails would leave the other at the barrier. */
    waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT);
    if (ended.si_status != 0)
        kill(children[ended.si_pid == children[0]], SIGKILL);
    int first = finish_child(children[0]), second = finish_child(children[1]);

    munmap(shared, sizeof *shared);
    assert_int_equal(first, 0);
    assert_int_equal(second, 0);
}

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

static void all_reduce(void)
{
    int32_t value = 1 + rank;

    OK(weft_submit(comm, &(struct weft_call){.collective = WEFT_ALL_REDUCE,
                                             .datatype = WEFT_INT32,
                                             .count = 1,
                                             .input = &value,
                                             .output = &value}));
    assert_int_equal(value, 3);
}

static bool is_all(const char *bytes, size_t count, char value)
{
    return count == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, count - 1) == 0);
}

static bool is_blank(const struct weft_region *region)
{
    return is_all(region->base, region->bytes, 0);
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

static void await_stop(pid_t process)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/%d/stat", (int)process);
    while (!strstr(read_file(path), ") T "))
        pause_ms(1);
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
        await_stop(shared->stopped);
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

static void block_proxy(void *unused)
{
    (void)unused;
    meet();
    meet();
}

static void hang_up(void *unused)
{
    (void)unused;
    weft_net_disconnect(windows->rma->proxy->net, peer);
}

static void *revoke_soon(void *unused)
{
    pause_ms(100);
    OK(weft_comm_revoke(comm));
    return unused;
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

#define SCENARIO(function)                                                                         \
    {                                                                                              \
        .name = #function, .test_func = run_scenario, .initial_state = &(void (*)(void))           \
        {                                                                                          \
            function                                                                               \
        }                                                                                          \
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
        SCENARIO(a_broadcast_from_a_window_leaves_the_outbox_alone),
        SCENARIO(a_collective_that_fails_stops_reading_its_input),
        SCENARIO(a_host_target_that_never_waits_does_not_grow),
        SCENARIO(a_gpu_target_that_never_waits_holds_its_sender_back),
        SCENARIO(gpus_that_put_to_each_other_first_do_not_deadlock),
    };

    unsetenv("NCCL_DEBUG");
    setenv("WEFT_DEVICE", "host", 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_NET", "Socket", 0);
    setenv("NCCL_IB_QPS_PER_CONNECTION", "4", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
