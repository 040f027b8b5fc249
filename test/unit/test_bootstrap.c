/* Ranks that meet, and the life of the root. */
#include "ranks.h"

#include <signal.h>
#include <sys/resource.h>

#define MANY_RANKS 128

static void threads_meet_within_1024_descriptors(void **state)
{
    static const int sizes[] = {1, 2, 7, MANY_RANKS, 2 * MANY_RANKS};
    struct rlimit limit;

    (void)state;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 1024;
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        struct weft_id id = new_id();
        assert_ranks_meet(&id, sizes[i]);
    }
}

static void a_thousand_cycles_leave_nothing(void **state)
{
    (void)state;
    for (int cycle = 0; cycle < 1000; cycle++) {
        struct weft_id id;
        assert_int_equal(weft_bootstrap_make_id(&id, cycle % 2), WEFT_OK);
        assert_ranks_meet(&id, 2);
    }
}

static void unused_ids_share_one_thread_and_port(void **state)
{
    static struct weft_id ids[500];

    (void)state;
    ids[0] = new_id();
    struct footprint with_one = measure_footprint();
    for (size_t i = 1; i < COUNT(ids); i++)
        ids[i] = new_id();
    assert_footprint(with_one);

    assert_ranks_meet(&ids[250], 3);
    for (size_t i = 0; i < COUNT(ids); i++)
        weft_bootstrap_retire_id(&ids[i]);
}

static void retiring_other_bytes_does_nothing(void **state)
{
    struct weft_id id = new_id();
    struct weft_id other = id;

    (void)state;
    other.bytes[WEFT_ID_BYTES - 1] ^= 1;
    begin_capture();
    weft_bootstrap_retire_id(&other);
    weft_bootstrap_retire_id(&(struct weft_id){{0}});
    assert_string_equal(end_capture(), "");
    assert_ranks_meet(&id, 2);
}

static weft_status retire_then_exchange(struct rank *rank, struct weft_bootstrap *bootstrap)
{
    weft_bootstrap_retire_id(&rank->id);
    return exchange_records(rank, bootstrap);
}

static void retiring_spares_ranks_that_have_met(void **state)
{
    struct rank only = {.id = new_id(), .size = 1, .body = retire_then_exchange};

    (void)state;
    assert_int_equal(run_rank(&only), WEFT_OK);
}

static int run_rank_then_make_an_id(void *rank)
{
    struct rank own = {.size = 1};

    if (run_rank(rank) != WEFT_OK || weft_bootstrap_make_id(&own.id, true) != WEFT_OK)
        return 1;
    return run_rank(&own);
}

static void forked_ranks_meet_and_make_their_own_ids(void **state)
{
    struct weft_id id = new_id();
    pid_t children[4];

    (void)state;
    for (int i = 0; i < 4; i++)
        children[i] =
            start_child(run_rank_then_make_an_id, &(struct rank){.id = id, .number = i, .size = 4});
    for (int i = 0; i < 4; i++)
        assert_int_equal(finish_child(children[i]), 0);
}

static void the_maker_may_exit_as_soon_as_it_has_finished(void **state)
{
    static struct rank ranks[MANY_RANKS];

    (void)state;
    for (int round = 0; round < 5; round++) {
        ranks[0] = (struct rank){.size = MANY_RANKS};
        pid_t maker = start_maker(&ranks[0], run_rank);
        for (int i = 1; i < MANY_RANKS; i++) {
            ranks[i] = (struct rank){.id = ranks[0].id, .number = i, .size = MANY_RANKS};
            start_rank(&ranks[i]);
        }
        for (int i = 1; i < MANY_RANKS; i++)
            assert_rank(&ranks[i], WEFT_OK, "");
        assert_int_equal(finish_child(maker), WEFT_OK);
    }
}

static void a_stopped_maker_may_go_on(void **state)
{
    struct rank first = {.size = 2};
    pid_t maker = start_maker(&first, run_rank);
    struct rank second = {.id = first.id, .number = 1, .size = 2};

    (void)state;
    kill(maker, SIGSTOP);
    start_rank(&second);
    pause_ms(300);
    kill(maker, SIGCONT);
    assert_rank(&second, WEFT_OK, "");
    assert_int_equal(finish_child(maker), WEFT_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        tidy_test(threads_meet_within_1024_descriptors),
        tidy_test(a_thousand_cycles_leave_nothing),
        tidy_test(unused_ids_share_one_thread_and_port),
        tidy_test(retiring_other_bytes_does_nothing),
        tidy_test(retiring_spares_ranks_that_have_met),
        tidy_test(forked_ranks_meet_and_make_their_own_ids),
        tidy_test(the_maker_may_exit_as_soon_as_it_has_finished),
        tidy_test(a_stopped_maker_may_go_on),
    };

    clear_settings();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
