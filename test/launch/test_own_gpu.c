/* What matters only to ranks that have a GPU each, and the probe that tests their links. */
#include "job.h"

#include "base/clock.h"

#include <stdlib.h>
#include <string.h>

/* Well below what the driver queues for a GPU before a launch blocks, and than any test's work. */
#define MOST_QUEUED 160
#define CHAIN 1000

static void expect_domain(struct rank *rank, bool is_remote)
{
    mock_begin_capture(rank->stream);
    all_reduce(rank, 64);
    mock_destroy_graph(mock_end_capture(rank->stream));
    all_reduce_many(rank, 100, 64);
    shift(rank, WEFT_MIB);
    const struct work *work = new_work();

    assert_true(work->count >= 4);
    for (size_t i = 0; i < work->count; i++)
        if (work->of[i]->kind == MOCK_LAUNCH)
            assert_int_equal(work->of[i]->is_remote, is_remote);
}

JOB_TEST(launches_are_in_the_remote_domain, .processes = 2)
{
    expect_domain(rank, true);
}

JOB_TEST(unless_the_setting_forbids_it, .processes = 2, .setting = "NCCL_MEM_SYNC_DOMAIN=0")
{
    expect_domain(rank, false);
}

JOB_TEST(or_the_ranks_time_slice_a_gpu, .processes = 2, .share_a_gpu = true)
{
    expect_domain(rank, false);
}

JOB_TEST(or_share_one_under_mps, .processes = 2, .share_a_gpu = true, .mock.under_mps = true)
{
    expect_domain(rank, false);
}

JOB_TEST(where_the_setting_can_ask_for_it, .processes = 2, .share_a_gpu = true,
         .setting = "NCCL_MEM_SYNC_DOMAIN=1")
{
    expect_domain(rank, true);
}

static size_t plans_in(const struct mock_op *op)
{
    if (op->work_list)
        return op->work_list->queue_count ? 0 : op->work_list->work_count;
    return strcmp(op->kernel, "weft_run_ll") == 0;
}

/*
 * Replays the launches since `first`. A kernel can end only once every GPU has been given its
 * collectives, and until then all later launches for its GPU stay queued.
 */
static void expect_short_queues(size_t first, int gpus, size_t plans)
{
    size_t given[MOCK_GPUS] = {0}, ended[MOCK_GPUS] = {0}, queued[MOCK_GPUS] = {0}, head[MOCK_GPUS];

    for (int gpu = 0; gpu < gpus; gpu++)
        head[gpu] = first;
    for (size_t at = first; at < mock_op_count(); at++) {
        const struct mock_op *op = mock_op(at);
        size_t given_to_all = SIZE_MAX;

        given[op->gpu] += plans_in(op);
        assert_true(++queued[op->gpu] < MOST_QUEUED);
        for (int gpu = 0; gpu < gpus; gpu++)
            given_to_all = weft_min(given_to_all, given[gpu]);
        for (int gpu = 0; gpu < gpus; gpu++)
            for (; head[gpu] <= at; head[gpu]++) {
                if ((op = mock_op(head[gpu]))->gpu != gpu)
                    continue;
                if (ended[gpu] + plans_in(op) > given_to_all)
                    break;
                ended[gpu] += plans_in(op);
                queued[gpu]--;
            }
    }
    for (int gpu = 0; gpu < gpus; gpu++)
        assert_int_equal(ended[gpu], plans);
}

/* Each reads the output of the one before, and so needs a launch of its own. */
static void reduce_in_a_chain(const struct rank *rank, size_t count)
{
    struct rank each = *rank;

    for (size_t i = 0; i < count; i++, each.input = each.output, each.output += 64)
        all_reduce(&each, 64);
}

static void expect_chain_in_order(const struct rank *rank, size_t first, size_t count)
{
    size_t seen = 0;

    for (size_t at = first; at < mock_op_count(); at++) {
        const struct mock_op *op = mock_op(at);

        if (op->gpu == rank->gpu && *op->kernel)
            assert_ptr_equal(((const struct weft_ll_args *)op->args)->plan.output,
                             rank->output + 64 * seen++);
    }
    assert_int_equal(seen, count);
}

JOB_TEST(a_thread_gives_its_gpus_their_launches_in_turn, .ranks_in_process = 3)
{
    size_t first = mock_op_count(), count = CHAIN;

    OK(ncclGroupStart());
    reduce_in_a_chain(rank, count);
    all_reduce_many(rank->next, count, 64);
    reduce_in_a_chain(rank->next->next, count);
    OK(ncclGroupEnd());
    expect_short_queues(first, 3, count);
    expect_chain_in_order(rank, first, count);
    expect_chain_in_order(rank->next->next, first, count);
}

static int all_but_one_on_gpu_0(int rank)
{
    return rank / 3;
}

JOB_TEST(so_it_does_when_colocated_ranks_each_announce_their_calls, .ranks_in_process = 4,
         .open_gpu = all_but_one_on_gpu_0)
{
    size_t first = mock_op_count(), count = 200;

    OK(ncclGroupStart());
    for (const struct rank *owner = rank; owner; owner = owner->next) {
        struct rank each = *owner;

        each.input = each.output;
        for (size_t i = 0; i < count; i++)
            all_reduce(&each, BUFFER_BYTES);
    }
    OK(ncclGroupEnd());
    expect_short_queues(first, 2, count);
}

JOB_TEST(sends_and_receives_go_with_the_last_launch, .ranks_in_process = 2)
{
    size_t first = mock_op_count(), count = CHAIN, with_queues = 0;
    const char *outputs[] = {rank->output, rank->next->output};

    OK(ncclGroupStart());
    for (const struct rank *each = rank; each; each = each->next) {
        reduce_in_a_chain(each, count);
        send_to(each, !each->rank, WEFT_MIB, 64);
        receive_from(each, !each->rank, WEFT_MIB, 64);
    }
    OK(ncclGroupEnd());
    expect_short_queues(first, 2, count);
    const struct work *work = new_work();
    for (size_t i = 0; i < work->count; i++)
        if (work->of[i]->work_list) {
            const struct weft_plan *plan = items_of(work->of[i], 0);

            assert_ptr_equal(plan->output, outputs[work->of[i]->gpu] + 64 * (count - 1));
            with_queues += work->of[i]->work_list[1].queue_count == 2;
        }
    assert_int_equal(with_queues, 2);
}

JOB_TEST(so_it_does_with_more_collectives_than_a_launch_holds, .ranks_in_process = 2)
{
    size_t first = mock_op_count(), count = 100 * 1024 + 1;

    OK(ncclGroupStart());
    all_reduce_many(rank, count, 64);
    all_reduce_many(rank->next, count, 64);
    OK(ncclGroupEnd());
    expect_short_queues(first, 2, count);
}

JOB_TEST(a_large_group_that_fits_one_launch_still_gets_one, .ranks_in_process = 2)
{
    size_t runs = 0;

    OK(ncclGroupStart());
    all_reduce_many(rank, 1000, 64);
    all_reduce_many(rank->next, 1000, 64);
    OK(ncclGroupEnd());
    const struct work *work = new_work();
    for (size_t i = 0; i < work->count; i++)
        runs += plans_in(work->of[i]) > 0;
    assert_int_equal(runs, 2);
}

#define COMMUNICATORS 12

/* No communicator's work is long, but the first GPU's calls are all listed before the second's. */
JOB_TEST(so_it_does_with_many_communicators, .ranks_in_process = 2)
{
    ncclComm_t comms[COMMUNICATORS][2];
    size_t each_count = 60;

    mock_forbid_allocation(false);
    for (int i = 0; i < COMMUNICATORS; i++)
        OK(ncclCommInitAll(comms[i], 2, NULL));
    size_t first = mock_op_count();

    OK(ncclGroupStart());
    for (const struct rank *owner = rank; owner; owner = owner->next) {
        struct rank each = *owner;

        for (int i = 0; i < COMMUNICATORS; i++, each.output += 64 * each_count) {
            each.comm = comms[i][owner->rank];
            reduce_in_a_chain(&each, each_count);
        }
    }
    OK(ncclGroupEnd());
    expect_short_queues(first, 2, COMMUNICATORS * each_count);
    expect_chain_in_order(rank, first, COMMUNICATORS * each_count);
    for (int i = 0; i < 2 * COMMUNICATORS; i++)
        OK(ncclCommAbort(comms[i / 2][i % 2]));
}

/* Another thread or process may have these communicators' peers, and list them in either order. */
JOB_TEST(so_it_does_when_the_peers_are_not_in_the_group, .ranks_in_process = 2)
{
    ncclComm_t comms[2][2];

    mock_forbid_allocation(false);
    for (int gpu = 0; gpu < 2; gpu++)
        OK(ncclCommInitAll(comms[gpu], 2, (int[]){gpu, gpu + 2}));
    size_t first = mock_op_count();

    OK(ncclGroupStart());
    for (const struct rank *owner = rank; owner; owner = owner->next) {
        struct rank each = *owner;

        each.comm = comms[owner->gpu][0];
        reduce_in_a_chain(&each, CHAIN);
    }
    OK(ncclGroupEnd());
    expect_short_queues(first, 2, CHAIN);
    for (int i = 0; i < 4; i++)
        OK(ncclCommAbort(comms[i / 2][i % 2]));
}

/* The thread that met this one would make all of one GPU's launches before any of the other's. */
JOB_TEST(a_long_chain_is_refused_if_other_threads_share_the_gpus, .ranks_in_process = 2)
{
    ncclComm_t comms[4];

    mock_forbid_allocation(false);
    OK(ncclCommInitAll(comms, 4, (int[]){0, 1, 0, 1}));
    new_work();
    OK(ncclGroupStart());
    for (const struct rank *owner = rank; owner; owner = owner->next) {
        struct rank each = *owner;

        each.comm = comms[owner->gpu];
        reduce_in_a_chain(&each, CHAIN);
    }
    begin_capture();
    ncclResult_t result = ncclGroupEnd();
    assert_contains(end_capture(), "needs 1000 launches");
    assert_int_equal(result, ncclInvalidUsage);
    assert_int_equal(new_work()->count, 0);
    for (int i = 0; i < 4; i++)
        OK(ncclCommAbort(comms[i]));
}

/* The mock aborts if the memory of the stalled probe is freed, and job.c if it never is. */
static void init_on_a_stalled_gpu(void)
{
    ncclComm_t comms[2] = {0};
    int64_t start = weft_now_ns();

    mock_stall(true);
    begin_capture();
    ncclResult_t result = ncclCommInitAll(comms, 2, NULL);
    assert_contains(end_capture(), "to its peers has not ended after 1 s");
    assert_int_equal(result, WEFT_NCCL_TIMEOUT);
    assert_true(weft_now_ns() - start >= WEFT_NS_PER_S);
    mock_stall(false);
}

static void a_probe_that_does_not_end_times_out(void **state)
{
    (void)state;
    run_processes((struct job){.setting = "WEFT_TIMEOUT=1"}, init_on_a_stalled_gpu);
}

static void abort_init_on_a_stalled_gpu(void)
{
    ncclComm_t comm = NULL;
    ncclUniqueId id;

    OK(ncclGetUniqueId(&id));
    mock_stall(true);
    begin_capture();
    assert_int_equal(ncclCommInitRankConfig(&comm, 1, id, 0, NULL), ncclInProgress);
    EVENTUALLY(mock_queries_not_ready() > 0);
    OK(ncclCommAbort(comm));
    assert_contains(end_capture(), "init was aborted while it waited for its GPU");
    mock_stall(false);
}

static void an_abort_ends_the_wait_for_it(void **state)
{
    (void)state;
    run_processes((struct job){.setting = "NCCL_COMM_BLOCKING=0"}, abort_init_on_a_stalled_gpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(launches_are_in_the_remote_domain),
        TEST(unless_the_setting_forbids_it),
        TEST(or_the_ranks_time_slice_a_gpu),
        TEST(or_share_one_under_mps),
        TEST(where_the_setting_can_ask_for_it),
        TEST(a_thread_gives_its_gpus_their_launches_in_turn),
        TEST(so_it_does_with_many_communicators),
        TEST(so_it_does_when_the_peers_are_not_in_the_group),
        TEST(a_long_chain_is_refused_if_other_threads_share_the_gpus),
        TEST(so_it_does_with_more_collectives_than_a_launch_holds),
        TEST(so_it_does_when_colocated_ranks_each_announce_their_calls),
        TEST(sends_and_receives_go_with_the_last_launch),
        TEST(a_large_group_that_fits_one_launch_still_gets_one),
        cmocka_unit_test(a_probe_that_does_not_end_times_out),
        cmocka_unit_test(an_abort_ends_the_wait_for_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
