/* What a profiler plugin sees of calls on host memory. */
#include "host_ranks.h"
#include "seen.h"

#include <pthread.h>
#include <stdlib.h>

#define NEWEST 7
#define MS UINT64_C(1000000)
#define LARGE (BUFFER_BYTES / 4)

static int version;

static void make_every_call(struct host_rank *rank)
{
    char *in = rank->input, *out = rank->output;
    ncclComm_t comm = rank->comm;

    all_reduce(rank, 2);
    OK(ncclReduceScatter(in, out, 3, ncclInt32, ncclMax, comm, NULL));
    OK(ncclAllGather(in, out, 4, ncclBfloat16, comm, NULL));
    OK(ncclReduce(in, out, 5, ncclFloat64, ncclProd, 1, comm, NULL));
    OK(ncclBroadcast(in, out, 6, ncclFloat16, 1, comm, NULL));
    OK(ncclAlltoAll(in, out, 7, ncclInt64, comm, NULL));
    OK(ncclGather(in, out, 8, ncclUint32, 1, comm, NULL));
    OK(ncclScatter(in, out, 9, ncclUint64, 1, comm, NULL));
    all_reduce(rank, LARGE);
    OK(ncclGroupStart());
    OK(ncclSend(in, 10, ncclInt8, 1 - rank->rank, comm, NULL));
    OK(ncclRecv(out, 10, ncclInt8, 1 - rank->rank, comm, NULL));
    OK(ncclGroupEnd());
}

static const struct expected {
    const char *function, *datatype;
    size_t count;
    int root;
    uint64_t sequence;
} every_call[] = {
    {"AllReduce", "ncclFloat32", 2, 0, 0},     {"ReduceScatter", "ncclInt32", 3, 0, 0},
    {"AllGather", "ncclBfloat16", 4, 0, 0},    {"Reduce", "ncclFloat64", 5, 1, 0},
    {"Broadcast", "ncclFloat16", 6, 1, 0},     {"AlltoAll", "ncclInt64", 7, 0, 0},
    {"Gather", "ncclUint32", 8, 1, 0},         {"Scatter", "ncclUint64", 9, 1, 0},
    {"AllReduce", "ncclFloat32", LARGE, 0, 1}, {"Send", "ncclInt8", 10, -1, 0},
    {"Recv", "ncclInt8", 10, -1, 0},
};

static void check_parents(const struct seen_event *call)
{
    const struct seen_event *api = call->parent;

    if (version < 5) {
        assert_int_equal(call->parent->type, GROUP);
        return;
    }
    assert_int_equal(call->group->type, GROUP);
    assert_int_equal(api->type, call->type == COLL ? COLL_API : P2P_API);
    assert_string_equal(api->function, call->function);
    assert_string_equal(api->datatype, call->datatype);
    assert_int_equal(api->count, call->count);
    assert_int_equal(api->peer, call->type == COLL ? call->peer : 0);
    assert_int_equal(api->parent->type, GROUP_API);
}

static void check_call(const struct host_rank *rank, int index, uint64_t before_ns)
{
    const struct seen_event *call = event_of(rank->rank, COLL | P2P, index);
    const struct seen_event *channel = channel_of(call);
    const struct expected *expected = &every_call[index];
    bool is_receive = index == COUNT(every_call) - 1;

    assert_int_equal(call->type, expected->root < 0 ? P2P : COLL);
    assert_string_equal(call->function, expected->function);
    assert_string_equal(call->datatype, expected->datatype);
    assert_int_equal(call->count, expected->count);
    assert_int_equal(call->peer, expected->root < 0 ? 1 - rank->rank : expected->root);
    assert_int_equal(call->sequence, expected->sequence);
    assert_ptr_equal(call->input, is_receive ? rank->output : rank->input);
    assert_ptr_equal(call->output, call->type == COLL ? rank->output : NULL);
    assert_int_equal(call->channels, call->type == COLL || version >= 4);
    assert_true(call->is_stopped);
    check_parents(call);
    assert_int_equal(channel && channel->is_stopped, version >= 3);
    if (!channel || version < 4)
        return;
    assert_in_range(channel->start_ns, before_ns - MS, channel->stop_ns);
    assert_in_range(channel->stop_ns, channel->start_ns, wall_clock_ns() + MS);
}

static void make_and_check_every_call(struct host_rank *rank)
{
    uint64_t before_ns = wall_clock_ns();

    make_every_call(rank);
    assert_int_equal(count_events(rank->rank, COLL | P2P), COUNT(every_call));
    assert_int_equal(count_events(rank->rank, GROUP), COUNT(every_call) - 1);
    assert_int_equal(count_events(rank->rank, LAUNCH), 0);
    for (int i = 0; i < (int)COUNT(every_call); i++)
        check_call(rank, i, before_ns);
}

static void check_one_host(int rank)
{
    const struct seen_event *small = event_of(rank, COLL, 0), *large = event_of(rank, COLL, 8);

    assert_string_equal(small->algorithm, version == 1 ? "undefined" : "ONE_SHOT");
    assert_string_equal(small->protocol, "LL");
    assert_string_equal(large->protocol, "SIMPLE");
    assert_true(small->comm->is_finalized);
    assert_true(small->comm->id != 0 && small->comm->id == seen->comms[0].id);
#if NCCL_VERSION_CODE >= 22700
    assert_string_equal(small->comm->name, "pair");
#endif
    if (version < 4)
        return;
    assert_int_equal(small->comm->rank, rank);
    assert_int_equal(small->comm->nranks, RANKS);
    assert_int_equal(small->comm->hosts, 1);
}

static void each_version_sees_every_call(void **state)
{
    (void)state;
    for (version = 1; version <= NEWEST; version++) {
        use_double(version, ALL_EVENTS);
        run_ranks(make_and_check_every_call);
        assert_int_equal(seen->comm_count, RANKS);
        check_one_host(0);
        check_one_host(1);
    }
}

/* There an AlltoAll, Gather or Scatter runs as several sends and receives, but is still one call.
 */
static void every_call_is_seen_between_hosts(void **state)
{
    (void)state;
    use_double(version = NEWEST, ALL_EVENTS);
    run_on_two_hosts(make_and_check_every_call);
    assert_int_equal(seen->comms[0].hosts, 2);
    assert_string_equal(event_of(0, COLL, 0)->algorithm, "TREE");
    assert_string_equal(event_of(0, COLL, 5)->algorithm, "SEND_RECV");
}

static void await_first_stop(int rank)
{
    for (int i = 0;; i++, pause_ms(1)) {
        int count = count_events(rank, CHANNEL);

        if (count && event_of(rank, CHANNEL, i % count)->is_stopped)
            return;
    }
}

/* Rank 1 sends only once rank 0's AllReduce has ended, and it has then slept. */
static void receive_late(struct host_rank *rank)
{
    if (rank->rank == 1) {
        all_reduce(rank, 2);
        await_first_stop(0);
        pause_ms(30);
        OK(ncclSend(rank->input, 1, ncclInt8, 0, rank->comm, NULL));
        return;
    }
    OK(ncclGroupStart());
    OK(ncclRecv(rank->output + 64, 1, ncclInt8, 1, rank->comm, NULL));
    all_reduce(rank, 2);
    OK(ncclGroupEnd());
}

static void each_call_of_a_group_has_its_own_time(void **state)
{
    (void)state;
    use_double(NEWEST, CHANNEL);
    run_ranks(receive_late);
    const struct seen_event *receive = channel_of(event_of(0, P2P, 0));
    const struct seen_event *collective = channel_of(event_of(0, COLL, 0));

    assert_true(receive->stop_ns >= collective->stop_ns + 30 * MS);
}

/* One thread has both ranks, and makes their communicator in the same group as their first calls.
 */
static void a_group_of_several_ranks_has_one_api_event(void **state)
{
    ncclComm_t comms[RANKS];
    ncclUniqueId id;
    float data[RANKS][2] = {{1}, {2}};

    (void)state;
    use_double(NEWEST, ALL_EVENTS);
    OK(ncclGetUniqueId(&id));
    for (int round = 0; round < 2; round++) {
        OK(ncclGroupStart());
        for (int rank = 0; rank < RANKS && round == 0; rank++)
            OK(ncclCommInitRank(&comms[rank], RANKS, id, rank));
        OK(ncclGroupStart());
        for (int rank = 0; rank < RANKS; rank++)
            OK(ncclAllReduce(data[rank], data[rank], 1, ncclFloat32, ncclSum, comms[rank], NULL));
        OK(ncclGroupEnd());
        assert_int_equal(count_events(1, COLL_API), 2 * round);
        assert_int_equal(count_events(1, COLL), round);
        OK(ncclGroupEnd());
        /* Destroying one rank must free no parent of another's events. */
        for (int rank = 0; rank < RANKS; rank++) {
            const struct seen_event *group = event_of(rank, GROUP_API, round);

            assert_ptr_equal(event_of(rank, COLL, round)->parent->parent, group);
            assert_true(group->is_stopped && group->states[0] == 23 && group->states[1] == 24);
        }
    }
    assert_int_equal(event_of(0, GROUP_API, 1)->depth, 3);
    assert_true(data[0][0] == 6 && data[1][0] == 6);
    OK(ncclCommDestroy(comms[0]));
    OK(ncclCommDestroy(comms[1]));
}

static void the_mask_may_change_between_calls(void **state)
{
    float value = 1;
    ncclComm_t comm;

    (void)state;
    use_double(NEWEST, 0);
    OK(ncclCommInitAll(&comm, 1, NULL));
    OK(ncclAllReduce(&value, &value, 1, ncclFloat32, ncclSum, comm, NULL));
    assert_int_equal(seen->event_count, 0);

    *seen->mask = COLL_API;
    OK(ncclAllReduce(&value, &value, 1, ncclFloat32, ncclSum, comm, NULL));
    assert_int_equal(count_events(0, COLL_API | GROUP_API), 2);
    assert_int_equal(seen->event_count, 2);

    *seen->mask = COLL;
    OK(ncclAllReduce(&value, &value, 1, ncclFloat32, ncclSum, comm, NULL));
    assert_int_equal(event_of(0, COLL, 0)->sequence, 2);
    assert_int_equal(count_events(0, CHANNEL), 0);

    /* The double aborts if it is given a NULL handle, or a channel with no parent. */
    *seen->mask = CHANNEL;
    seen->declines_calls = true;
    OK(ncclAllReduce(&value, &value, 1, ncclFloat32, ncclSum, comm, NULL));
    assert_int_equal(count_events(0, CHANNEL), 0);
    OK(ncclCommDestroy(comm));
}

static void make_odd_calls(struct host_rank *rank)
{
    struct weft_nccl_coll_config config = WEFT_NCCL_COLL_CONFIG_INITIALIZER;

    config.userProfilerTag = 0x1122334455667788;
    OK(ncclAllReduceConfig(rank->input, rank->output, 1, ncclInt32, ncclSum, rank->comm, NULL,
                           (void *)&config));
    all_reduce(rank, 0);
    OK(ncclGroupStart());
    OK(ncclSend(rank->input, 4, ncclInt8, rank->rank, rank->comm, NULL));
    OK(ncclRecv(rank->output, 4, ncclInt8, rank->rank, rank->comm, NULL));
    OK(ncclGroupEnd());

    OK(ncclGroupStart());
    all_reduce(rank, 1);
    OK(ncclGroupSimulateEnd(NULL));
    OK(ncclGroupStart());
    all_reduce(rank, 1);
    assert_int_equal(ncclSend(rank->input, 1, ncclInt8, RANKS, rank->comm, NULL),
                     ncclInvalidArgument);
    assert_int_equal(ncclGroupEnd(), ncclInvalidArgument);
    all_reduce(rank, 1);
}

static void only_calls_that_run_are_numbered(void **state)
{
    (void)state;
    use_double(NEWEST, ALL_EVENTS);
    begin_capture();
    run_ranks(make_odd_calls);
    end_capture();
    assert_int_equal(event_of(0, COLL, 0)->tag, 0x1122334455667788);
    assert_int_equal(event_of(0, COLL_API, 0)->tag, 0x1122334455667788);
    assert_string_equal(event_of(0, COLL, 1)->algorithm, "NONE");
    assert_int_equal(count_events(0, COLL_API), 5);
    assert_int_equal(count_events(0, COLL), 3);
    assert_int_equal(event_of(0, COLL, 2)->sequence, 2);
    for (int i = 0; i < 5; i++)
        assert_true(channel_of(event_of(0, COLL | P2P, i))->stop_ns > 0);
}

static void move_bytes(struct host_rank *rank)
{
    OK(ncclAllGather(rank->input, rank->output, 4, ncclUint8, rank->comm, NULL));
    OK(ncclAllReduce(rank->input, rank->output, 4, ncclUint8, ncclMax, rank->comm, NULL));
}

static void copied_bytes_have_a_type_that_the_inspector_knows(void **state)
{
    (void)state;
    use_double(NEWEST, COLL);
    run_ranks(move_bytes);
    assert_string_equal(event_of(0, COLL, 0)->datatype, "ncclInt8");
    assert_string_equal(event_of(0, COLL_API, 0)->datatype, "ncclUint8");
    assert_string_equal(event_of(0, COLL, 1)->datatype, "ncclUint8");
}

static void *abort_once_waiting(void *comm)
{
    while (count_events(0, CHANNEL) == 0)
        pause_ms(1);
    OK(ncclCommAbort(comm));
    return NULL;
}

static void receive_until_aborted(struct host_rank *rank)
{
    pthread_t aborter;

    if (rank->rank == 0) {
        assert_int_equal(pthread_create(&aborter, NULL, abort_once_waiting, rank->comm), 0);
        assert_int_not_equal(ncclRecv(rank->output, 1, ncclInt8, 1, rank->comm, NULL), ncclSuccess);
        pthread_join(aborter, NULL);
    } else {
        await_first_stop(0);
        OK(ncclCommAbort(rank->comm));
    }
    rank->comm = NULL;
}

static void an_aborted_call_has_a_start_but_no_end(void **state)
{
    (void)state;
    use_double(NEWEST, CHANNEL);
    begin_capture();
    run_ranks(receive_until_aborted);
    end_capture();
    assert_true(event_of(0, CHANNEL, 0)->start_ns > 0);
    assert_int_equal(event_of(0, CHANNEL, 0)->stop_ns, 0);
    assert_true(seen->comms[0].is_finalized && seen->comms[1].is_finalized);
}

int main(void)
{
    /* The first test forks, which ThreadSanitizer allows only while there are no threads. */
    const struct CMUnitTest tests[] = {
        HOST_TEST(every_call_is_seen_between_hosts),
        HOST_TEST(each_version_sees_every_call),
        HOST_TEST(each_call_of_a_group_has_its_own_time),
        HOST_TEST(a_group_of_several_ranks_has_one_api_event),
        HOST_TEST(the_mask_may_change_between_calls),
        HOST_TEST(only_calls_that_run_are_numbered),
        HOST_TEST(copied_bytes_have_a_type_that_the_inspector_knows),
        HOST_TEST(an_aborted_call_has_a_start_but_no_end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
