/* Ranks that are mistaken, give up or die. */
#include "ranks.h"

#include "weft/log.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* Rank 1 of 3 runs `body` on a thread, and the others must fail as told. */
static void assert_others_fail(weft_status (*body)(struct rank *, struct weft_bootstrap *),
                               weft_status status, const char *words)
{
    struct weft_id id = new_id();
    struct rank ranks[3];

    for (int i = 0; i < 3; i++) {
        ranks[i] = (struct rank){.id = id, .number = i, .size = 3, .body = i == 1 ? body : NULL};
        start_rank(&ranks[i]);
    }
    assert_rank(&ranks[0], status, words);
    assert_rank(&ranks[2], status, words);
    pthread_join(ranks[1].thread, NULL);
}

static void two_ranks_claim_one_number(void **state)
{
    struct rank first = {.number = 1, .size = 3};
    pid_t maker = start_maker(&first, run_rank);
    struct rank twin = {.id = first.id, .number = 1, .size = 3};
    struct rank late = {.id = first.id, .number = 2, .size = 3};

    (void)state;
    start_rank(&twin);
    assert_rank(&twin, WEFT_ERR_USAGE, "both claim to be rank 1 of 3");
    start_rank(&late);
    assert_rank(&late, WEFT_ERR_USAGE, "both claim to be rank 1 of 3");
    assert_int_equal(finish_child(maker), WEFT_ERR_USAGE);
}

static void ranks_disagree_on_the_size(void **state)
{
    struct weft_id id = new_id();
    struct rank ranks[] = {{.id = id, .number = 0, .size = 2}, {.id = id, .number = 2, .size = 3}};

    (void)state;
    start_rank(&ranks[0]);
    start_rank(&ranks[1]);
    assert_rank(&ranks[0], WEFT_ERR_USAGE, "rank 2 says 3");
    assert_rank(&ranks[1], WEFT_ERR_USAGE, "rank 0 says 2");
    weft_bootstrap_retire_id(&id);
}

static void a_rank_outside_the_size_is_refused(void **state)
{
    struct rank wrong = {.id = new_id(), .number = 2, .size = 2};

    (void)state;
    assert_int_equal(run_rank(&wrong), WEFT_ERR_ARGUMENT);
    assert_ranks_meet(&wrong.id, 2);
}

static weft_status give_up(struct rank *rank, struct weft_bootstrap *bootstrap)
{
    (void)bootstrap;
    return weft_fail(WEFT_ERR_CUDA, rank->number, "out of GPU memory");
}

static weft_status leave_early(struct rank *rank, struct weft_bootstrap *bootstrap)
{
    (void)rank;
    (void)bootstrap;
    return WEFT_OK;
}

static weft_status skip_a_step(struct rank *rank, struct weft_bootstrap *bootstrap)
{
    (void)rank;
    return weft_bootstrap_allgather(bootstrap, NULL, NULL, 0);
}

static void a_rank_leaves_or_falls_out_of_step(void **state)
{
    (void)state;
    assert_others_fail(give_up, WEFT_ERR_REMOTE, "rank 1 failed during init: out of GPU memory");
    assert_others_fail(leave_early, WEFT_ERR_REMOTE, "rank 1 failed during init: it left");
    assert_others_fail(skip_a_step, WEFT_ERR_USAGE, "out of step");
}

/* Rank 0 of 2 runs `body` in a process of its own, which ends with `exit_status`. */
static void assert_survivor_fails(bool is_maker,
                                  weft_status (*body)(struct rank *, struct weft_bootstrap *),
                                  int exit_status, const char *words)
{
    struct rank victim = {.size = 2, .body = body};

    if (!is_maker)
        victim.id = new_id();
    pid_t child = is_maker ? start_maker(&victim, run_rank) : start_child(run_rank, &victim);
    struct rank survivor = {.id = victim.id, .number = 1, .size = 2};
    start_rank(&survivor);
    assert_rank(&survivor, WEFT_ERR_REMOTE, words);
    assert_int_equal(finish_child(child), exit_status);
}

static void the_reason_outlives_its_process(void **state)
{
    (void)state;
    for (int is_maker = 0; is_maker < 2; is_maker++)
        assert_survivor_fails(is_maker, give_up, WEFT_ERR_CUDA,
                              "rank 0 failed during init: out of GPU memory");
}

/* Stays open until the test closes it. */
static int lifeline[2];

static weft_status fork_and_die(struct rank *rank, struct weft_bootstrap *bootstrap)
{
    (void)rank;
    (void)bootstrap;
    if (fork() == 0) {
        close(lifeline[1]);
        _exit(!hangs_up_in_silence(lifeline[0]));
    }
    raise(SIGKILL);
    return WEFT_ERR_INTERNAL;
}

static void a_rank_is_killed_and_leaves_a_child(void **state)
{
    (void)state;
    assert_int_equal(pipe(lifeline), 0);
    assert_survivor_fails(false, fork_and_die, 128 + SIGKILL, "rank 0 failed during init");
    assert_survivor_fails(true, fork_and_die, 128 + SIGKILL, "rank 0, which made the unique ID");

    /* Only the orphans hold this end now, so the write shows that they outlasted the errors. */
    close(lifeline[0]);
    assert_int_equal(write(lifeline[1], "", 1), 1);
    close(lifeline[1]);
}

static void a_wait_can_be_cancelled(void **state)
{
    struct rank waiting = {.id = new_id(), .size = 2};
    struct rank late = {.id = waiting.id, .number = 1, .size = 2};

    (void)state;
    start_rank(&waiting);
    pause_ms(100);
    atomic_store(&waiting.cancel, 1);
    assert_rank(&waiting, WEFT_ERR_USAGE, "aborted");
    start_rank(&late);
    assert_rank(&late, WEFT_ERR_REMOTE, "rank 0 failed during init: init was aborted");
    weft_bootstrap_retire_id(&waiting.id);
}

static void a_late_rank_is_reported_and_then_welcome(void **state)
{
    struct rank early = {.id = new_id(), .size = 2};
    struct rank late = {.id = early.id, .number = 1, .size = 2};

    (void)state;
    setenv("WEFT_STALL_REPORT", "1", 1);
    begin_capture();
    start_rank(&early);
    pause_ms(1700);
    start_rank(&late);
    assert_rank(&early, WEFT_OK, "");
    assert_rank(&late, WEFT_OK, "");
    unsetenv("WEFT_STALL_REPORT");
    assert_contains(end_capture(),
                    "rank 0: init of 2 ranks has waited 1 s (WEFT_STALL_REPORT) for rank 1;");
}

static void retiring_an_id_releases_its_ranks(void **state)
{
    struct rank waiting = {.id = new_id(), .size = 2};

    (void)state;
    start_rank(&waiting);
    pause_ms(100);
    weft_bootstrap_retire_id(&waiting.id);
    assert_rank(&waiting, WEFT_ERR_REMOTE, "make a new ID");
}

static weft_status let_an_extra_rank_try(struct rank *rank, struct weft_bootstrap *bootstrap)
{
    struct rank extra = {.id = rank->id, .size = 1};

    assert_int_equal(run_rank(&extra), WEFT_ERR_USAGE);
    assert_contains(extra.error, "already used");
    return exchange_records(rank, bootstrap);
}

static void an_id_serves_once(void **state)
{
    struct weft_id keeps_the_port = new_id();
    struct rank rank = {.id = new_id(), .size = 1, .body = let_an_extra_rank_try};

    (void)state;
    assert_int_equal(run_rank(&rank), WEFT_OK);
    assert_int_not_equal(run_rank(&rank), WEFT_OK);
    assert_contains(rank.error, "already used");
    weft_bootstrap_retire_id(&keeps_the_port);
}

static int exit_at_once(void *rank)
{
    (void)rank;
    return 0;
}

static void the_maker_has_gone(void **state)
{
    struct rank rank = {.size = 2};

    (void)state;
    assert_int_equal(finish_child(start_maker(&rank, exit_at_once)), 0);
    assert_int_equal(run_rank(&rank), WEFT_ERR_REMOTE);
    assert_contains(rank.error, "has gone");
    assert_contains(rank.error, "tried 127.0.0.1:");
}

/* The rank's call takes the last descriptors, and the root has none to accept it with. */
static int starve_the_root(void *rank)
{
    leave_descriptors(2);
    return run_rank(rank);
}

static int starve_the_rank(void *rank)
{
    leave_descriptors(0);
    return run_rank(rank);
}

static void descriptors_run_out(void **state)
{
    struct rank rank = {.size = 1};

    (void)state;
    begin_capture();
    int root_status = finish_child(start_maker(&rank, starve_the_root));
    assert_contains(end_capture(), "out of file descriptors");
    assert_int_equal(root_status, WEFT_ERR_REMOTE);

    begin_capture();
    int rank_status = finish_child(start_maker(&rank, starve_the_rank));
    assert_contains(end_capture(), "ulimit -n");
    assert_int_equal(rank_status, WEFT_ERR_SYSTEM);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        tidy_test(two_ranks_claim_one_number),
        tidy_test(ranks_disagree_on_the_size),
        tidy_test(a_rank_outside_the_size_is_refused),
        tidy_test(a_rank_leaves_or_falls_out_of_step),
        tidy_test(the_reason_outlives_its_process),
        tidy_test(a_rank_is_killed_and_leaves_a_child),
        tidy_test(a_wait_can_be_cancelled),
        tidy_test(a_late_rank_is_reported_and_then_welcome),
        tidy_test(retiring_an_id_releases_its_ranks),
        tidy_test(an_id_serves_once),
        tidy_test(the_maker_has_gone),
        tidy_test(descriptors_run_out),
    };

    clear_settings();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
