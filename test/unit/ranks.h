/* Ranks for the bootstrap's tests, as threads or as processes. */
#ifndef WEFT_TEST_UNIT_RANKS_H
#define WEFT_TEST_UNIT_RANKS_H

#include "support.h"

#include "bootstrap/bootstrap.h"

#include <pthread.h>

struct rank {
    struct weft_id id;
    int number;
    int size;
    weft_status (*body)(struct rank *, struct weft_bootstrap *); /* NULL: exchange_records */
    atomic_uint cancel;

    pthread_t thread;
    pid_t process;
    struct weft_id instance;
    size_t bytes_sent; /* by its whole process, in tests that count them */
    weft_status status;
    char error[1024];
};

/* Gathers records of several sizes. WEFT_ERR_INTERNAL if a byte is wrong. */
weft_status exchange_records(struct rank *rank, struct weft_bootstrap *bootstrap);

/* Joins, runs the body and leaves. Takes a struct rank, and returns its status. */
int run_rank(void *argument);

/* On a thread. */
void start_rank(struct rank *rank);

/* Waits for that thread, whose error must hold `words`. */
void assert_rank(struct rank *rank, weft_status status, const char *words);

/* Runs `size` ranks as threads, all of which must succeed. */
void assert_ranks_meet(const struct weft_id *id, int size);

struct weft_id new_id(void);

/* Zeroed ranks numbered 0 to `size` - 1, which forked processes share. */
struct rank *share_ranks(const struct weft_id *id, int size);
void free_ranks(struct rank *ranks, int size);

/* In a process of its own, which prints nothing. */
void fork_rank(struct rank *rank);

/* Waits for that process, whose error must hold `words`. */
void assert_forked_rank(const struct rank *rank, weft_status status, const char *words);

/* Forks a process that makes an ID, and exits with `then(rank)`. Both get the ID in `rank`. */
pid_t start_maker(struct rank *rank, int (*then)(void *));

/* Fixtures that fail a test if it leaves a thread or a descriptor behind. */
int note_footprint(void **state);
int check_footprint(void **state);
#define tidy_test(test) cmocka_unit_test_setup_teardown(test, note_footprint, check_footprint)

#endif
