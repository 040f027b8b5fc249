/* The gates in front of large launches, their narrow plans, and how many blocks they take. */
#include "job.h"

#include <string.h>

#define LARGE (128 * WEFT_MIB)

static const struct weft_announce_args *args_of(const struct mock_op *announce)
{
    assert_string_equal(announce->kernel, "weft_announce");
    return announce->args;
}

static void expect_entry(const struct mock_op *announce, unsigned index, int peer, int kind,
                         int calls)
{
    const struct weft_gate_entry *entry = &args_of(announce)->entries[index];

    assert_true(index < announce->threads);
    assert_int_equal(entry->peer, peer);
    assert_int_equal(entry->kind, kind);
    assert_int_equal(entry->calls, calls);
}

JOB_TEST(only_a_large_collective_waits_in_its_stream, .processes = 3)
{
    all_reduce(rank, 4 * WEFT_MIB);
    assert_string_equal(new_work()->names, "run");
    all_reduce(rank, LARGE);
    const struct work *work = new_work();

    assert_string_equal(work->names, "announce WAIT run");
    assert_int_equal(work->of[0]->threads, 2);
    expect_entry(work->of[0], 0, rank->rank == 0, WEFT_GATE_COLLECTIVES, 1);
    assert_int_equal(work->of[1]->word_count, 1);
    assert_ptr_equal(work->of[1]->words[0],
                     &args_of(work->of[0])->dev_comm.host_flags->any_doorbell);
    assert_int_equal(*work->of[1]->words[0], 1);
}

/* The peer may make the first call alone, and wait for its end before it makes the next. */
JOB_TEST(a_launch_that_starts_with_a_small_call_only_announces, .processes = 2)
{
    OK(ncclGroupStart());
    OK(ncclBroadcast(rank->input, rank->input, 8, ncclChar, 0, rank->comm, rank->stream));
    for (size_t at = WEFT_MIB; at < 200 * WEFT_MIB; at += 100 * WEFT_MIB)
        OK(ncclAllReduce(rank->input + at, rank->output + at, 100 * WEFT_MIB, ncclChar, ncclSum,
                         rank->comm, rank->stream));
    OK(ncclGroupEnd());
    const struct work *work = new_work();

    assert_null(strstr(work->names, "WAIT"));
    expect_entry(work->of[work->count - 2], 0, !rank->rank, WEFT_GATE_COLLECTIVES, 2);
}

JOB_TEST(p2p_ops_wait_only_if_none_could_move_meanwhile, .processes = 3)
{
    int next = (rank->rank + 1) % 3, previous = (rank->rank + 2) % 3;

    shift(rank, LARGE);
    const struct work *work = new_work();
    assert_string_equal(work->names, "announce WAIT run");
    expect_entry(work->of[0], 0, next, WEFT_GATE_SENDS, 1);
    expect_entry(work->of[0], 1, previous, WEFT_GATE_RECEIVES, 1);

    OK(ncclGroupStart());
    send_to(rank, previous, 0, 8);
    receive_from(rank, previous, 0, LARGE);
    OK(ncclGroupEnd());
    assert_string_equal(new_work()->names, "announce run");

    OK(ncclGroupStart());
    all_reduce(rank, LARGE);
    receive_from(rank, previous, LARGE, LARGE);
    OK(ncclGroupEnd());
    assert_null(strstr(new_work()->names, "WAIT"));
}

JOB_TEST(a_medium_receive_waits_once_its_peer_has_been_late, .processes = 2)
{
    receive_from(rank, !rank->rank, 0, 8 * WEFT_MIB);
    const struct work *work = new_work();
    assert_string_equal(work->names, "announce run");
    uint8_t *seen = weft_wait_state_seen(args_of(work->of[0])->dev_comm.recorder, !rank->rank,
                                         WEFT_AWAITS_SEND);

    EVENTUALLY((__atomic_store_n(seen, 1, __ATOMIC_RELAXED),
                receive_from(rank, !rank->rank, 0, 8 * WEFT_MIB),
                strcmp(new_work()->names, "announce WAIT run") == 0));
    barrier();
}

JOB_TEST(one_hardware_queue_is_never_blocked, .processes = 2,
         .setting = "CUDA_DEVICE_MAX_CONNECTIONS=1")
{
    all_reduce(rank, LARGE);
    assert_string_equal(new_work()->names, "announce run");
}

JOB_TEST(each_level_of_the_tree_has_a_gate, .processes = 6, .hosts = 3)
{
    all_reduce(rank, LARGE);
    const struct work *work = new_work();

    assert_string_equal(work->names, "announce WAIT announce WAIT run_multihost");
    assert_int_equal(work->of[0]->threads, 1);
    assert_int_equal(work->of[2]->threads, 2);
    assert_int_equal(work->of[3]->word_count, 2);
    assert_true(*work->of[3]->words[0] == 1 && *work->of[3]->words[1] == 1);
}

/* Does what weft_announce does for a remote peer that is late, and for its own announcement. */
JOB_TEST(the_proxy_opens_a_gate_for_a_remote_peer, .processes = 2, .hosts = 2)
{
    all_reduce(rank, LARGE);
    const struct work *work = new_work();
    const struct weft_dev_comm *dev_comm = &args_of(work->of[0])->dev_comm;
    const struct weft_link *link =
        mock_memory_at(&dev_comm->protocols[WEFT_PROTOCOL_P2P].of[!rank->rank]);
    const uint16_t *announced = weft_arrivals_in(link->in_flags, link->lanes)->announced.of;
    uint32_t *doorbell = (uint32_t *)work->of[1]->words[0];
    struct weft_request_words words = weft_request_pack((struct weft_proxy_request){
        link->remote, 0, WEFT_REQUEST_ANNOUNCE, 1, WEFT_GATE_COLLECTIVES});

    /* The monitor leaves a gate alone until it has seen the same time twice. */
    uint32_t closed_at = 1;
    __atomic_store_n(&dev_comm->host_flags->gate_closed_at, closed_at, __ATOMIC_RELAXED);
    __atomic_store_n(doorbell, 0, __ATOMIC_RELAXED);
    __atomic_store_n(weft_arrivals_in(link->out_flags, link->lanes)->awaited.of, 1,
                     __ATOMIC_SEQ_CST);
    barrier();
    __atomic_store_n(&dev_comm->queue.requests->mark, words.mark, __ATOMIC_RELAXED);
    __atomic_store_n(&dev_comm->queue.requests->what, words.what, __ATOMIC_RELEASE);
    EVENTUALLY(
        (__atomic_store_n(&dev_comm->host_flags->gate_closed_at, ++closed_at, __ATOMIC_RELAXED),
         __atomic_load_n(doorbell, __ATOMIC_RELAXED) &&
             __atomic_load_n(announced, __ATOMIC_RELAXED) == 1));
    barrier();
}

JOB_TEST(gates_that_stay_closed_are_opened_and_then_given_up, .processes = 2)
{
    all_reduce(rank, LARGE);
    struct weft_host_flags *host_flags = args_of(new_work()->of[0])->dev_comm.host_flags;

    for (uint32_t gate = 1; gate <= 3; gate++) {
        assert_false(__atomic_load_n(&host_flags->gates_are_off, __ATOMIC_RELAXED));
        __atomic_store_n(&host_flags->gate_closed_at, gate, __ATOMIC_RELAXED);
        __atomic_store_n(&host_flags->any_doorbell, 0, __ATOMIC_RELAXED);
        EVENTUALLY(__atomic_load_n(&host_flags->any_doorbell, __ATOMIC_RELAXED));
    }
    EVENTUALLY(__atomic_load_n(&host_flags->gates_are_off, __ATOMIC_RELAXED));
}

/* No monitor is left to open a gate that blocks a hardware queue. */
JOB_TEST(a_graph_closes_no_gate_once_its_communicator_is_destroyed, .processes = 2)
{
    mock_begin_capture(rank->stream);
    all_reduce(rank, LARGE);
    CUgraph graph = mock_end_capture(rank->stream);
    const struct work *work = new_work();
    assert_string_equal(work->names, "announce WAIT run");
    struct weft_host_flags *host_flags = args_of(work->of[0])->dev_comm.host_flags;

    __atomic_store_n(&host_flags->gate_closed_at, 1, __ATOMIC_RELAXED);
    __atomic_store_n(&host_flags->any_doorbell, 0, __ATOMIC_RELAXED);
    OK(ncclCommDestroy(rank->comm));
    rank->comm = NULL;
    assert_true(host_flags->gates_are_off && host_flags->any_doorbell);
    mock_destroy_graph(graph);
}

static const struct weft_plan *narrow_plan_of(const struct mock_op *launch)
{
    uint32_t at = launch->work_list->parallel_at;

    return at ? (const void *)((const char *)launch->work_list + at) : NULL;
}

JOB_TEST(a_large_collective_carries_a_narrow_plan, .processes = 2, .share_a_gpu = true,
         .mock.under_mps = true)
{
    struct weft_nccl_coll_config config = WEFT_NCCL_COLL_CONFIG_INITIALIZER;

    all_reduce(rank, LARGE);
    const struct work *work = new_work();
    assert_string_equal(work->names, "announce WAIT run");
    assert_false(args_of(work->of[0])->lacks_teams);
    assert_int_equal(last_of(work)->blocks, MOCK_SMS / 2);
    assert_false(last_of(work)->in_pairs);
    assert_int_equal(narrow_plan_of(last_of(work))->lanes, 48);

    config.maxCTAs = 30;
    OK(ncclAllReduceConfig(rank->input, rank->output, LARGE, ncclChar, ncclSum, rank->comm,
                           rank->stream, (const ncclCollConfig_t *)&config));
    assert_true(args_of(new_work()->of[0])->lacks_teams);
    config.minCTAs = 30;
    OK(ncclAllReduceConfig(rank->input, rank->output, LARGE, ncclChar, ncclSum, rank->comm,
                           rank->stream, (const ncclCollConfig_t *)&config));
    assert_null(narrow_plan_of(last_of(new_work())));
    all_reduce(rank, 4 * WEFT_MIB);
    assert_null(narrow_plan_of(last_of(new_work())));
}

JOB_TEST(tcp_takes_two_sms_in_one_cluster, .processes = 2, .hosts = 2)
{
    for (int is_shift = 0; is_shift < 2; is_shift++) {
        (is_shift ? shift : all_reduce)(rank, LARGE);
        const struct mock_op *launch = last_of(new_work());

        assert_int_equal(launch->blocks, 2);
        assert_true(launch->in_pairs);
    }
}

JOB_TEST(min_ctas_gives_tcp_more, .processes = 2, .hosts = 2, .setting = "NCCL_MIN_CTAS=6")
{
    all_reduce(rank, LARGE);
    assert_int_equal(last_of(new_work())->blocks, 6);
}

JOB_TEST(launches_do_not_overlap_once_two_communicators_are_in_flight, .processes = 2)
{
    struct rank other = *rank;

    mock_forbid_allocation(false);
    OK(ncclCommSplit(rank->comm, 0, 0, &other.comm, NULL));
    other.stream = mock_stream(rank->gpu);
    all_reduce(rank, 8);
    all_reduce(&other, 8);
    assert_true(last_of(new_work())->overlaps);
    mock_stall(true);
    all_reduce(rank, 8);
    all_reduce(&other, 8);
    assert_false(last_of(new_work())->overlaps);
    mock_stall(false);
    all_reduce(rank, 8);
    assert_false(last_of(new_work())->overlaps);
    OK(ncclCommDestroy(other.comm));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_a_large_collective_waits_in_its_stream),
        TEST(a_launch_that_starts_with_a_small_call_only_announces),
        TEST(p2p_ops_wait_only_if_none_could_move_meanwhile),
        TEST(a_medium_receive_waits_once_its_peer_has_been_late),
        TEST(one_hardware_queue_is_never_blocked),
        TEST(each_level_of_the_tree_has_a_gate),
        TEST(the_proxy_opens_a_gate_for_a_remote_peer),
        TEST(gates_that_stay_closed_are_opened_and_then_given_up),
        TEST(a_graph_closes_no_gate_once_its_communicator_is_destroyed),
        TEST(a_large_collective_carries_a_narrow_plan),
        TEST(tcp_takes_two_sms_in_one_cluster),
        TEST(launches_do_not_overlap_once_two_communicators_are_in_flight),
        TEST(min_ctas_gives_tcp_more),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
