#include "ranks.h"

#include "base/thread.h"
#include "weft/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static struct footprint before;

static unsigned char pattern(size_t rank, size_t at, size_t bytes)
{
    return (unsigned char)(rank * 37 + at * 11 + at / 256 + bytes);
}

static weft_status gather(const struct rank *rank, struct weft_bootstrap *bootstrap, size_t bytes)
{
    unsigned char mine[WEFT_BOOTSTRAP_RECORD_MAX];
    unsigned char *all = calloc((size_t)rank->size, bytes);

    if (!all)
        return WEFT_ERR_SYSTEM;
    for (size_t at = 0; at < bytes; at++)
        mine[at] = pattern((size_t)rank->number, at, bytes);
    weft_status status = weft_bootstrap_allgather(bootstrap, mine, all, bytes);
    for (size_t at = 0; status == WEFT_OK && at < (size_t)rank->size * bytes; at++) {
        if (all[at] != pattern(at / bytes, at % bytes, bytes))
            status = weft_fail(WEFT_ERR_INTERNAL, rank->number, "byte %zu is wrong", at);
    }
    free(all);
    return status;
}

weft_status exchange_records(struct rank *rank, struct weft_bootstrap *bootstrap)
{
    WEFT_TRY(gather(rank, bootstrap, 3));
    WEFT_TRY(weft_bootstrap_allgather(bootstrap, NULL, NULL, 0));
    return gather(rank, bootstrap, WEFT_BOOTSTRAP_RECORD_MAX);
}

int run_rank(void *argument)
{
    struct rank *rank = argument;
    struct weft_bootstrap *bootstrap;

    rank->status = weft_bootstrap_join(
        &rank->id, &(struct weft_caller){.rank = rank->number, .cancel = &rank->cancel}, rank->size,
        &bootstrap);
    if (rank->status == WEFT_OK) {
        weft_bootstrap_instance(bootstrap, &rank->instance);
        rank->status = (rank->body ? rank->body : exchange_records)(rank, bootstrap);
    }
    snprintf(rank->error, sizeof rank->error, "%s", weft_thread_error());
    weft_bootstrap_leave(bootstrap, rank->status, rank->error);
    return (int)rank->status;
}

static void *run_thread(void *rank)
{
    run_rank(rank);
    return NULL;
}

void start_rank(struct rank *rank)
{
    assert_int_equal(weft_thread_start(&rank->thread, "rank", run_thread, rank), WEFT_OK);
}

void assert_rank(struct rank *rank, weft_status status, const char *words)
{
    pthread_join(rank->thread, NULL);
    assert_contains(rank->error, words);
    assert_int_equal(rank->status, status);
}

void assert_ranks_meet(const struct weft_id *id, int size)
{
    struct rank *ranks = test_malloc((size_t)size * sizeof *ranks);

    for (int i = 0; i < size; i++) {
        ranks[i] = (struct rank){.id = *id, .number = size - 1 - i, .size = size};
        start_rank(&ranks[i]);
    }
    for (int i = 0; i < size; i++)
        assert_rank(&ranks[i], WEFT_OK, "");
    test_free(ranks);
}

struct weft_id new_id(void)
{
    struct weft_id id;

    assert_int_equal(weft_bootstrap_make_id(&id, false), WEFT_OK);
    return id;
}

struct rank *share_ranks(const struct weft_id *id, int size)
{
    struct rank *ranks = mmap(NULL, (size_t)size * sizeof *ranks, PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    assert_true(ranks != MAP_FAILED);
    for (int i = 0; i < size; i++)
        ranks[i] = (struct rank){.id = *id, .number = i, .size = size};
    return ranks;
}

void free_ranks(struct rank *ranks, int size)
{
    munmap(ranks, (size_t)size * sizeof *ranks);
}

static int run_quietly(void *rank)
{
    return freopen("/dev/null", "w", stderr) ? run_rank(rank) : -1;
}

void fork_rank(struct rank *rank)
{
    pid_t child = start_child(run_quietly, rank);

    rank->process = child;
}

void assert_forked_rank(const struct rank *rank, weft_status status, const char *words)
{
    int exit_status = finish_child(rank->process);

    if (exit_status != (int)status)
        fail_msg("rank %d ended with %d: %s", rank->number, exit_status, rank->error);
    assert_contains(rank->error, words);
}

struct maker {
    struct rank *rank;
    int (*then)(void *);
    int ends[2];
};

static int make_and_tell(void *argument)
{
    struct maker *maker = argument;

    if (weft_bootstrap_make_id(&maker->rank->id, false) != WEFT_OK ||
        write(maker->ends[1], &maker->rank->id, WEFT_ID_BYTES) != WEFT_ID_BYTES)
        return -1;
    return maker->then(maker->rank);
}

pid_t start_maker(struct rank *rank, int (*then)(void *))
{
    struct maker maker = {.rank = rank, .then = then};

    assert_int_equal(pipe(maker.ends), 0);
    pid_t child = start_child(make_and_tell, &maker);
    close(maker.ends[1]);
    assert_int_equal(read(maker.ends[0], &rank->id, WEFT_ID_BYTES), WEFT_ID_BYTES);
    close(maker.ends[0]);
    return child;
}

int note_footprint(void **state)
{
    (void)state;
    before = measure_footprint();
    return 0;
}

int check_footprint(void **state)
{
    (void)state;
    assert_footprint(before);
    return 0;
}
