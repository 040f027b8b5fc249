#include "host_ranks.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define WATCHDOG_S 60

static ncclUniqueId id;
static void (*rank_body)(struct host_rank *);

int use_host_memory(void **state)
{
    (void)state;
    clear_settings();
    setenv("WEFT_DEVICE", "host", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    return 0;
}

static void *run_rank(void *argument)
{
    struct host_rank *rank = argument;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

#if NCCL_VERSION_CODE >= 22700
    config.commName = "pair";
#endif
    rank->input = calloc(1, BUFFER_BYTES);
    rank->output = calloc(1, BUFFER_BYTES);
    OK(ncclCommInitRankConfig(&rank->comm, RANKS, id, rank->rank, &config));
    rank_body(rank);
    OK(ncclCommDestroy(rank->comm));
    free(rank->input);
    free(rank->output);
    return NULL;
}

void run_ranks(void (*body)(struct host_rank *))
{
    struct host_rank ranks[RANKS] = {{.rank = 0}, {.rank = 1}};
    pthread_t second;

    rank_body = body;
    OK(ncclGetUniqueId(&id));
    assert_int_equal(pthread_create(&second, NULL, run_rank, &ranks[1]), 0);
    run_rank(&ranks[0]);
    pthread_join(second, NULL);
}

static int run_other_host(void *argument)
{
    alarm(WATCHDOG_S);
    setenv("NCCL_HOSTID", "other", 1);
    assert_int_equal(read(*(int *)argument, &id, sizeof id), sizeof id);
    run_rank(&(struct host_rank){.rank = 1});
    return 0;
}

void run_on_two_hosts(void (*body)(struct host_rank *))
{
    int ends[2];

    rank_body = body;
    assert_int_equal(pipe(ends), 0);
    pid_t other = start_child(run_other_host, &ends[0]);
    OK(ncclGetUniqueId(&id));
    assert_int_equal(write(ends[1], &id, sizeof id), sizeof id);
    run_rank(&(struct host_rank){.rank = 0});
    assert_int_equal(finish_child(other), 0);
    close(ends[0]);
    close(ends[1]);
}

void all_reduce(const struct host_rank *rank, size_t count)
{
    OK(ncclAllReduce(rank->input, rank->output, count, ncclFloat32, ncclSum, rank->comm, NULL));
}
