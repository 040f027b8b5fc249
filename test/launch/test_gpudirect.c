/*
 * Registered GPU memory between two hosts, over the verbs double. The mock runs no kernel, so these
 * tests post the pieces of a put themselves, from the arguments of its launch.
 */
#include "format/p2p_slot_placement.h"
#include "format/rma.h"
#include "job.h"

#include <stdlib.h>
#include <string.h>

#define GPUDIRECT .processes = 2, .hosts = 2, .mock.has_gpudirect = true, .has_adapters = true

#define SKEW 4099 /* of a window in its allocation */
#define WINDOW_BYTES (4 * WEFT_MIB)
#define LONG (3 * WEFT_MIB + 5)

static ncclWindow_t open_window(const struct rank *rank)
{
    ncclWindow_t window = NULL;

    mock_forbid_allocation(false);
    OK(ncclCommWindowRegister(rank->comm, rank->output + SKEW, WINDOW_BYTES, &window, 0));
    return window;
}

static uint32_t load(const uint32_t *counter)
{
    return __atomic_load_n(counter, __ATOMIC_ACQUIRE);
}

static const struct weft_rma_args *launch_put(const struct rank *rank, ncclWindow_t window,
                                              const char *from, size_t at, size_t bytes)
{
    OK(ncclPutSignal(from, bytes, ncclChar, 1, window, at, 0, 0, 0, rank->comm, rank->stream));
    return last_of(new_work())->args;
}

/* As the kernel weft_put, but for its last wait. */
static void post_pieces(const struct weft_rma_args *args)
{
    struct weft_signal_table *table = args->signal_table;

    for (uint64_t done = 0; done < args->of->bytes;) {
        struct weft_piece piece = weft_rma_piece(args->of, done, args->piece_bytes);

        EVENTUALLY(table->posted - load(&table->taken) < WEFT_RING_PIECES);
        if (!piece.source)
            memcpy(weft_ring_slot(args->outbound, args->piece_bytes, table->posted),
                   mock_memory_at(args->of->from + done), piece.bytes);
        table->outbound_pieces[table->posted % WEFT_RING_PIECES] = piece;
        __atomic_store_n(&table->posted, table->posted + 1, __ATOMIC_RELEASE);
        done += piece.bytes;
    }
}

static void run_put(const struct weft_rma_args *args)
{
    post_pieces(args);
    EVENTUALLY(load(&args->signal_table->accepted) == args->signal_table->posted);
}

/* Waits for that many signals from rank 0. No piece may have been left for a kernel to copy. */
static void await_signals(const struct rank *rank, uint32_t count)
{
    OK(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){.opCnt = 1}, rank->comm, rank->stream));
    const struct weft_rma_args *args = last_of(new_work())->args;

    EVENTUALLY(load(&args->of->counter->raised) - args->of->counter->awaited == count);
    assert_int_equal(load(&args->signal_table->received_pieces), args->signal_table->drained);
}

static bool is_all(const char *address, size_t bytes, char value)
{
    const char *memory = mock_memory_at(address);

    return memory[0] == value && memcmp(memory, memory + 1, bytes - 1) == 0;
}

/* The first put is from memory that is not registered, and the second overwrites most of it. */
JOB_TEST(puts_go_straight_into_a_window_in_order, GPUDIRECT)
{
    ncclWindow_t window = open_window(rank);
    char *base = rank->output + SKEW;

    if (rank->rank == 1) {
        await_signals(rank, 2);
        assert_true(is_all(base - SKEW, SKEW + 1, 0) && is_all(base + 1, 2, 's'));
        assert_true(is_all(base + 3, LONG, 'z') && is_all(base + 3 + LONG, SKEW, 0));
        return;
    }
    memset(mock_memory_at(rank->input), 's', LONG);
    memset(mock_memory_at(base + 7), 'z', LONG);
    const struct weft_rma_args *staged = launch_put(rank, window, rank->input, 1, LONG);
    const struct weft_rma_args *zcopy = launch_put(rank, window, base + 7, 3, LONG);

    assert_true(!staged->of->source && zcopy->of->source);
    post_pieces(staged);
    run_put(zcopy);
}

JOB_TEST(a_put_to_a_deregistered_window_is_dropped, GPUDIRECT)
{
    ncclWindow_t window = open_window(rank);

    if (rank->rank == 1)
        OK(ncclCommWindowDeregister(rank->comm, window));
    barrier();
    if (rank->rank == 1) {
        await_signals(rank, 1);
        assert_true(is_all(rank->output, WINDOW_BYTES, 0));
        return;
    }
    memset(mock_memory_at(rank->output), 'z', WINDOW_BYTES);
    run_put(launch_put(rank, window, rank->output + SKEW, 0, LONG));
}

JOB_TEST(a_graph_keeps_the_source_of_its_put_registered, GPUDIRECT)
{
    ncclWindow_t window = open_window(rank);
    void *handle = NULL;

    if (rank->rank == 1) {
        await_signals(rank, 1);
        assert_true(is_all(rank->output + SKEW, 9, 'z'));
        return;
    }
    memset(mock_memory_at(rank->input), 'z', 9);
    OK(ncclCommRegister(rank->comm, rank->input, 9, &handle));
    mock_begin_capture(rank->stream);
    const struct weft_rma_args *args = launch_put(rank, window, rank->input, 0, 9);
    CUgraph graph = mock_end_capture(rank->stream);

    OK(ncclCommDeregister(rank->comm, handle));
    assert_true(args->of->source && !launch_put(rank, window, rank->input, 0, 9)->of->source);
    run_put(args);
    mock_destroy_graph(graph);
}

/* The kernel has yet to notice the abort. Its source may be reused once the flag is clear. */
JOB_TEST(an_aborted_rank_starts_no_read_of_its_source, GPUDIRECT)
{
    ncclWindow_t window = open_window(rank);

    if (rank->rank == 0) {
        const struct weft_rma_args *args = launch_put(rank, window, rank->output + SKEW, 0, 9);

        memset(mock_memory_at(rank->output + SKEW), 'z', 9);
        OK(ncclCommRevoke(rank->comm, 0));
        run_put(args);
        assert_int_equal(load(&args->host_flags->proxy_has_access), 0);
    }
    barrier();
    assert_true(rank->rank == 0 || is_all(rank->output + SKEW, 9, 0));
    if (rank->rank == 1)
        OK(ncclCommWindowDeregister(rank->comm, window));
    OK(ncclCommAbort(rank->comm));
    rank->comm = NULL;
}

static const struct mock_op *all_gather(const struct rank *rank, size_t bytes)
{
    OK(ncclAllGather(rank->input, rank->output, bytes, ncclChar, rank->comm, rank->stream));
    return last_of(new_work());
}

static uint64_t input_place_of(const struct mock_op *launch)
{
    struct weft_plan plan;

    memcpy(&plan, items_of(launch, 0), sizeof plan);
    return plan.multihost.input_place;
}

/* A launch with a serial number may leave its wait for delivery to the next. */
JOB_TEST(a_collective_whose_input_is_read_waits_for_delivery, GPUDIRECT)
{
    void *handle = NULL;

    OK(ncclCommRegister(rank->comm, rank->input, 8 * WEFT_MIB, &handle));
    const struct mock_op *within = all_gather(rank, 8 * WEFT_MIB);
    const struct mock_op *beyond = all_gather(rank, 8 * WEFT_MIB + 1);

    assert_true(input_place_of(within) && !within->work_list->serial);
    assert_true(!input_place_of(beyond) && beyond->work_list->serial);
}

/* The last exchange is in place, so its receive must wait until the send's bytes have been read. */
JOB_TEST(large_sends_and_receives_use_their_registered_buffers, GPUDIRECT)
{
    struct rank in_place = *rank;
    void *handles[2] = {0};

    in_place.output = rank->input;
    OK(ncclCommRegister(rank->comm, rank->input, BUFFER_BYTES, &handles[0]));
    OK(ncclCommRegister(rank->comm, rank->output, BUFFER_BYTES, &handles[1]));
    for (int i = 0; i < 3; i++) {
        struct weft_p2p_op ops[2];

        shift(i == 2 ? &in_place : rank, i == 1 ? WEFT_KIB : LONG);
        memcpy(ops, items_of(last_of(new_work()), 0), sizeof ops);
        assert_true(ops[0].zcopy == (i == 0) && ops[1].zcopy == (i == 0));
        assert_true(i > 0 || (ops[0].input_place == WEFT_PLACE_OFFSET_LIMIT &&
                              ops[1].output_place == 2 * WEFT_PLACE_OFFSET_LIMIT));
    }
}

JOB_TEST(without_gpudirect_all_is_staged, .processes = 2, .hosts = 2, .has_adapters = true)
{
    ncclWindow_t window = open_window(rank);
    void *handle = NULL;

    OK(ncclCommRegister(rank->comm, rank->input, 8 * WEFT_MIB, &handle));
    assert_int_equal(input_place_of(all_gather(rank, 8 * WEFT_MIB)), 0);
    if (rank->rank == 0)
        assert_int_equal(launch_put(rank, window, rank->output + SKEW, 0, LONG)->of->key, 0);
}

#define RAILS                                                                                      \
    .processes = 4, .hosts = 2, .mock.has_gpudirect = true, .has_adapters = true,                  \
    .has_two_rails = true

/* The GPU that holds `address`, or -1 for host memory. */
static int gpu_of(const char *address)
{
    unsigned type = 0;
    int gpu = -1;

    if (mock_cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)address) ==
            CUDA_SUCCESS &&
        type == CU_MEMORYTYPE_DEVICE)
        mock_cuPointerGetAttribute(&gpu, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (CUdeviceptr)address);
    return gpu;
}

static void request(const struct weft_queue *queue, uint32_t place, struct weft_proxy_request what)
{
    struct weft_request_words words = weft_request_pack(what);

    __atomic_store_n(&queue->requests[place].mark, words.mark, __ATOMIC_RELEASE);
    __atomic_store_n(&queue->requests[place].what, words.what, __ATOMIC_RELEASE);
}

/* Where the proxy has put slice 0 of lane 0, if the op is pooled. */
static char *first_slot(char *slots, const struct weft_fifo_flags *flags, bool is_pooled)
{
    const uint64_t *meta = &flags->slot_meta[0];

    EVENTUALLY(!is_pooled || __atomic_load_n(meta, __ATOMIC_ACQUIRE) >> 32);
    char *slot = slots + (is_pooled ? weft_placement_of(*meta).at : 0);

    return gpu_of(slots) < 0 ? slot : mock_memory_at(slot);
}

/* As the kernels, swaps one slice with the rank of the other host and the other rail. */
static void swap_across_rails(const struct rank *rank, int outbox_gpu, bool is_pooled)
{
    enum { BYTES = 4096 };
    int peer = rank->rank ^ 3;

    mock_forbid_allocation(false);
    shift(rank, WEFT_KIB);
    const struct weft_dev_comm *comm = &last_of(new_work())->work_list->dev_comm;
    const struct weft_link *links = mock_memory_at(comm->protocols[WEFT_PROTOCOL_P2P].of);
    const struct weft_link *link = &links[peer];
    uint32_t place = 0;

    assert_int_equal(gpu_of(link->out_slots), outbox_gpu);
    assert_int_equal(gpu_of(links[rank->rank ^ 2].out_slots), rank->gpu);
    for (int receives = 0; is_pooled && receives <= 1; receives++)
        request(&comm->queue, place++, weft_request_to_begin(link->remote, 0, receives, 1));
    memset(first_slot(link->out_slots, link->out_flags, is_pooled), 'a' + rank->rank, BYTES);
    request(&comm->queue, place,
            (struct weft_proxy_request){.remote = link->remote, .bytes = BYTES});
    EVENTUALLY(load(&link->in_flags->filled) == 1);
    const char *slice = first_slot(link->in_slots, link->in_flags, is_pooled);

    assert_true(slice[0] == 'a' + peer && memcmp(slice, slice + 1, BYTES - 1) == 0);
    barrier();
}

JOB_TEST(a_send_to_another_rail_starts_from_that_rails_gpu, RAILS)
{
    swap_across_rails(rank, rank->gpu ^ 1, false);
}

JOB_TEST(a_pooled_send_does_too, RAILS, .setting = "WEFT_NET_SEND_MIB=2")
{
    swap_across_rails(rank, rank->gpu ^ 1, true);
}

JOB_TEST(without_pxn_it_starts_from_host_memory, RAILS, .setting = "NCCL_PXN_DISABLE=1")
{
    swap_across_rails(rank, -1, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(puts_go_straight_into_a_window_in_order),
        TEST(a_put_to_a_deregistered_window_is_dropped),
        TEST(a_graph_keeps_the_source_of_its_put_registered),
        TEST(an_aborted_rank_starts_no_read_of_its_source),
        TEST(a_collective_whose_input_is_read_waits_for_delivery),
        TEST(large_sends_and_receives_use_their_registered_buffers),
        TEST(without_gpudirect_all_is_staged),
        TEST(a_send_to_another_rail_starts_from_that_rails_gpu),
        TEST(a_pooled_send_does_too),
        TEST(without_pxn_it_starts_from_host_memory),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
