/* Which memory kernels are given, and that it lasts for as long as they may run. */
#include "format/rma.h"
#include "job.h"

#include <pthread.h>

/* Long enough for a background thread that is free to unmap something to do so. */
#define GRACE_MS 100

/* Over NVLink, two ranks would gain nothing from zero-copy. */
#define MPS_CLIENTS .processes = 2, .share_a_gpu = true, .mock.under_mps = true

static const struct mock_op *launch_large(const struct rank *rank)
{
    all_reduce(rank, 16 * WEFT_MIB);
    return last_of(new_work());
}

static const struct weft_link *link_to_peer(const struct mock_op *launch)
{
    const struct weft_dev_comm *dev_comm = &launch->work_list->dev_comm;

    return mock_memory_at(&dev_comm->protocols[WEFT_PROTOCOL_SIMPLE].of[!dev_comm->own]);
}

static bool is_host_memory(const void *address)
{
    return mock_memory_at(address) == address;
}

JOB_TEST(peers_write_to_gpu_memory, .processes = 2)
{
    assert_false(is_host_memory(link_to_peer(launch_large(rank))->out_slots));
}

JOB_TEST(peers_write_to_host_memory_if_peer_access_loses_writes, .processes = 2,
         .mock.loses_peer_writes = true)
{
    assert_true(is_host_memory(link_to_peer(launch_large(rank))->out_slots));
}

JOB_TEST(pageable_memory_is_refused, .processes = 1)
{
    static float pageable[16];

    begin_capture();
    assert_int_equal(
        ncclAllReduce(pageable, rank->output, 16, ncclFloat, ncclSum, rank->comm, rank->stream),
        ncclInvalidArgument);
    end_capture();
    mock_check_thread();
    assert_int_equal(new_work()->count, 0);
}

static const struct weft_zcopy *zcopy_of(const struct mock_op *launch)
{
    return &((const struct weft_plan *)items_of(launch, 0))->zcopy;
}

static void *register_output(const struct rank *rank)
{
    void *handle = NULL;

    mock_forbid_allocation(false);
    OK(ncclCommRegister(rank->comm, rank->output, BUFFER_BYTES, &handle));
    barrier();
    mock_forbid_allocation(true);
    return handle;
}

static ncclWindow_t make_window(const struct rank *rank)
{
    ncclWindow_t window = NULL;

    mock_forbid_allocation(false);
    OK(ncclCommWindowRegister(rank->comm, rank->output, BUFFER_BYTES, &window, 0));
    mock_forbid_allocation(true);
    return window;
}

/* An all-reduce in place, on the buffer that those two functions register. */
static const struct work *launch_on_output(const struct rank *rank)
{
    struct rank in_place = *rank;

    in_place.input = rank->output;
    all_reduce(&in_place, BUFFER_BYTES);
    return new_work();
}

/* Launches, and returns where this process has mapped the output that the other offers. */
static void *offer_output(const struct rank *rank)
{
    const struct weft_zcopy *zcopy = zcopy_of(last_of(launch_on_output(rank)));

    assert_int_equal(zcopy->mode, WEFT_ZCOPY_OFFERS);
    const uint64_t *offsets = mock_memory_at(zcopy->output_offsets);

    return from_next_process((void *)((uintptr_t)rank->output + offsets[!rank->rank]));
}

/* The buffer starts with 100 in the process of rank 0, and with 101 in the other. */
static void expect_mapped_while_stalled(const struct rank *rank, void *peers_output)
{
    pause_ms(GRACE_MS);
    assert_non_null(mock_memory_at(peers_output));
    assert_int_equal(*(int *)mock_memory_at(peers_output), 100 + !rank->rank);
    barrier();
    mock_stall(false);
    EVENTUALLY(!mock_memory_at(peers_output));
}

JOB_TEST(a_registered_buffer_stays_mapped_at_the_peer_until_its_work_ends, MPS_CLIENTS)
{
    assert_int_equal(zcopy_of(last_of(launch_on_output(rank)))->mode, WEFT_ZCOPY_DECLINES);
    *(int *)mock_memory_at(rank->output) = 100 + rank->rank;
    void *handle = register_output(rank);

    mock_stall(true);
    void *peers_output = offer_output(rank);

    OK(ncclCommDeregister(rank->comm, handle));
    assert_int_equal(zcopy_of(last_of(launch_on_output(rank)))->mode, WEFT_ZCOPY_DECLINES);
    expect_mapped_while_stalled(rank, peers_output);
}

JOB_TEST(a_window_that_a_collective_has_used_is_unmapped_once_deregistered, MPS_CLIENTS)
{
    ncclWindow_t window = make_window(rank);
    void *peers_output = offer_output(rank);

    assert_non_null(mock_memory_at(peers_output));
    OK(ncclCommWindowDeregister(rank->comm, window));
    EVENTUALLY(!mock_memory_at(peers_output));
}

JOB_TEST(a_registered_buffer_stays_mapped_at_the_peer_while_a_graph_offers_it, MPS_CLIENTS)
{
    void *handle = register_output(rank);

    mock_begin_capture(rank->stream);
    void *peers_output = offer_output(rank);
    CUgraph graph = mock_end_capture(rank->stream);

    OK(ncclCommDeregister(rank->comm, handle));
    pause_ms(GRACE_MS);
    assert_non_null(mock_memory_at(peers_output));
    barrier();
    mock_destroy_graph(graph);
    EVENTUALLY(!mock_memory_at(peers_output));
}

/* Receives into the output from the first rank of the other process. */
static const struct weft_p2p_op *launch_receive(const struct rank *rank, size_t bytes)
{
    receive_from(rank, (rank->rank + rank->nranks / 2) % rank->nranks, 0, bytes);
    return items_of(last_of(new_work()), 0);
}

static void check_receive_keeps_its_buffer_mapped(const struct rank *rank)
{
    assert_false(launch_receive(rank, BUFFER_BYTES)->zcopy);
    *(int *)mock_memory_at(rank->output) = 100 + !!rank->rank;
    void *handle = register_output(rank);

    assert_false(launch_receive(rank, 256 * WEFT_KIB)->zcopy);
    mock_stall(true);
    const struct weft_p2p_op *receive = launch_receive(rank, BUFFER_BYTES);

    assert_true(receive->zcopy);
    const uint64_t *offset = mock_memory_at(receive->output_offset);
    void *peers_output = from_next_process((void *)((uintptr_t)rank->output + *offset));

    OK(ncclCommDeregister(rank->comm, handle));
    expect_mapped_while_stalled(rank, peers_output);
}

JOB_TEST(a_receive_buffer_stays_mapped_at_the_sender, MPS_CLIENTS)
{
    check_receive_keeps_its_buffer_mapped(rank);
}

JOB_TEST(a_receive_buffer_stays_mapped_for_the_internal_stream, MPS_CLIENTS, .ranks_in_process = 2)
{
    check_receive_keeps_its_buffer_mapped(rank);
}

JOB_TEST(a_time_sliced_zero_copy_call_waits_for_offers_and_then_for_the_end, .processes = 2,
         .share_a_gpu = true)
{
    void *handle = register_output(rank);
    const struct work *work = launch_on_output(rank);

    assert_string_equal(work->names, "run arm WAIT run arm WAIT run");
    for (uint32_t stage = 0; stage < WEFT_ZCOPY_PHASE_COUNT; stage++)
        assert_int_equal(work->of[(size_t)3 * stage]->work_list->begin, stage);
    /* A time-sliced rank offers only while every peer has a buffer registered too. */
    barrier();
    OK(ncclCommDeregister(rank->comm, handle));
}

JOB_TEST(a_put_writes_to_the_peers_window_and_a_wait_follows_it, .processes = 2,
         .share_a_gpu = true)
{
    ncclWaitSignalDesc_t wait = {.opCnt = 1, .peer = !rank->rank};

    *(int *)mock_memory_at(rank->output + 8) = 100 + rank->rank;
    ncclWindow_t window = make_window(rank);
    new_work();
    OK(ncclPutSignal(rank->input, 64, ncclChar, !rank->rank, window, 8, 0, 0, 0, rank->comm,
                     rank->stream));
    OK(ncclWaitSignal(1, &wait, rank->comm, rank->stream));
    const struct work *work = new_work();

    assert_string_equal(work->names, "put arm_signals WAIT wait");
    const struct weft_rma_op *put = ((const struct weft_rma_args *)work->of[0]->args)->of;

    assert_ptr_equal(put->from, rank->input);
    assert_int_equal(*(int *)mock_memory_at(put->to), 100 + !rank->rank);
    barrier();
    OK(ncclCommWindowDeregister(rank->comm, window));
}

/* The mock aborts if the rings are pinned with another GPU's context current. */
JOB_TEST(a_put_to_a_window_that_is_not_mapped_goes_through_the_rings, .processes = 2,
         .setting = "WEFT_ZERO_COPY=0")
{
    ncclWindow_t window = make_window(rank);

    new_work();
    OK(ncclPutSignal(rank->input, 64, ncclChar, !rank->rank, window, 8, 0, 0, 0, rank->comm,
                     rank->stream));
    const struct weft_rma_args *args = last_of(new_work())->args;

    assert_null(args->of->to);
    assert_non_null(mock_memory_at(args->outbound));
    assert_non_null(mock_memory_at(args->signal_table->inbound));
    barrier();
    OK(ncclCommWindowDeregister(rank->comm, window));
}

static void *destroy(void *rank)
{
    OK(ncclCommDestroy(((struct rank *)rank)->comm));
    return NULL;
}

JOB_TEST(destroy_waits_for_the_ranks_work, .processes = 2)
{
    pthread_t thread;

    mock_stall(true);
    const struct weft_host_flags *flags = launch_large(rank)->work_list->dev_comm.host_flags;

    assert_int_equal(pthread_create(&thread, NULL, destroy, rank), 0);
    EVENTUALLY(mock_queries_not_ready() > 10);
    assert_int_equal(flags->aborted, 0);
    mock_stall(false);
    pthread_join(thread, NULL);
    rank->comm = NULL;
}

JOB_TEST(abort_returns_at_once_and_frees_when_the_work_has_ended, .processes = 2)
{
    mock_stall(true);
    const struct weft_dev_comm *dev_comm = &launch_large(rank)->work_list->dev_comm;

    barrier();
    OK(ncclCommAbort(rank->comm));
    rank->comm = NULL;
    EVENTUALLY(mock_queries_not_ready() > 2);
    assert_int_equal(dev_comm->host_flags->aborted, 1);
    assert_non_null(mock_memory_at(dev_comm->op_counts));
    mock_stall(false);
    EVENTUALLY(!mock_memory_at(dev_comm->op_counts));
}

JOB_TEST(a_graph_keeps_a_destroyed_ranks_memory, .processes = 2)
{
    mock_begin_capture(rank->stream);
    const struct weft_dev_comm *dev_comm = &launch_large(rank)->work_list->dev_comm;
    CUgraph graph = mock_end_capture(rank->stream);

    OK(ncclCommDestroy(rank->comm));
    rank->comm = NULL;
    pause_ms(GRACE_MS);
    assert_non_null(mock_memory_at(dev_comm->op_counts));
    mock_destroy_graph(graph);
    EVENTUALLY(!mock_memory_at(dev_comm->op_counts));
}

/* Unpinning would wait for the other communicator's kernel, and the mock would abort. */
JOB_TEST(nothing_is_freed_while_another_communicator_has_work, .processes = 2)
{
    struct rank idle = *rank;

    mock_forbid_allocation(false);
    OK(ncclCommSplit(rank->comm, 0, rank->rank, &idle.comm, NULL));
    mock_forbid_allocation(true);
    const struct weft_dev_comm *dev_comm = &launch_large(&idle)->work_list->dev_comm;

    mock_stall(true);
    launch_large(rank);
    OK(ncclCommDestroy(idle.comm));
    EVENTUALLY(mock_queries_not_ready() > 2);
    assert_non_null(mock_memory_at(dev_comm->op_counts));
    mock_stall(false);
    EVENTUALLY(!mock_memory_at(dev_comm->op_counts));
}

/* A graph can be launched at any time, even while the inbox is gone. */
JOB_TEST(a_suspended_ranks_links_lead_to_memory_that_is_still_mapped, .processes = 2)
{
    const struct mock_op *launch = launch_large(rank);
    const struct weft_link *link = link_to_peer(launch), before = *link;
    const uint32_t *halted = mock_memory_at(launch->work_list->dev_comm.abort_latch);

    mock_forbid_allocation(false);
    OK(ncclCommSuspend(rank->comm, 1));
    assert_null(mock_memory_at(before.in_slots));
    assert_true(mock_memory_at(link->in_flags) && mock_memory_at(link->out_slots) && *halted);
    OK(ncclCommResume(rank->comm));
    assert_ptr_equal(link->in_slots, before.in_slots);
    assert_false(*halted);
    launch_large(rank);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(peers_write_to_gpu_memory),
        TEST(peers_write_to_host_memory_if_peer_access_loses_writes),
        TEST(pageable_memory_is_refused),
        TEST(a_registered_buffer_stays_mapped_at_the_peer_until_its_work_ends),
        TEST(a_window_that_a_collective_has_used_is_unmapped_once_deregistered),
        TEST(a_registered_buffer_stays_mapped_at_the_peer_while_a_graph_offers_it),
        TEST(a_receive_buffer_stays_mapped_at_the_sender),
        TEST(a_receive_buffer_stays_mapped_for_the_internal_stream),
        TEST(a_time_sliced_zero_copy_call_waits_for_offers_and_then_for_the_end),
        TEST(a_put_writes_to_the_peers_window_and_a_wait_follows_it),
        TEST(a_put_to_a_window_that_is_not_mapped_goes_through_the_rings),
        TEST(destroy_waits_for_the_ranks_work),
        TEST(abort_returns_at_once_and_frees_when_the_work_has_ended),
        TEST(a_graph_keeps_a_destroyed_ranks_memory),
        TEST(nothing_is_freed_while_another_communicator_has_work),
        TEST(a_suspended_ranks_links_lead_to_memory_that_is_still_mapped),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
