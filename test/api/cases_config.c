/* The Config forms of the collectives. test/abi checks what they refuse. */
#include "cases.h"

#include <stdatomic.h>

#define UNSET WEFT_NCCL_UNSET

static const struct {
    int min, max;
    const char *algorithms;
} wishes[] = {
    {UNSET, UNSET, NULL},       {UNSET, 1, "ring"}, {2, 3, "^TREE_LL, PAT"}, {16, UNSET, ""},
    {INT_MAX, INT_MAX, "SYMK"}, {8, 2, NULL},       {-5, 0, NULL},
};

static struct weft_nccl_coll_config *fresh_config(void)
{
    static _Thread_local struct weft_nccl_coll_config config;

    config = (struct weft_nccl_coll_config)WEFT_NCCL_COLL_CONFIG_INITIALIZER;
    return &config;
}

/* One past the last wish is no config at all. In a group, each call overwrites the one before. */
static const void *by_wish(const struct call *call, const struct rank *rank)
{
    struct weft_nccl_coll_config *config = fresh_config();

    (void)rank;
    if (call->parameter == LENGTH(wishes))
        return NULL;
    config->minCTAs = wishes[call->parameter].min;
    config->maxCTAs = wishes[call->parameter].max;
    config->algSelection = wishes[call->parameter].algorithms;
    return config;
}

static struct call wished(struct driver *driver, call_kind kind, size_t bytes, size_t wish)
{
    struct call call = varied(driver, NULL, kind, bytes);

    call.configure = by_wish;
    call.parameter = wish % (LENGTH(wishes) + 1);
    return call;
}

static void config_forms_give_the_plain_results(struct driver *driver)
{
    for (call_kind kind = 0; kind < COLLECTIVE_KINDS; kind++)
        for (size_t size = 0; kind != BCAST && size < LENGTH(path_sizes); size++)
            batch_queue(driver, wished(driver, kind, path_sizes[size], kind + 3 * size));
    batch_run(driver);
}

static void configs_differ_within_a_group(struct driver *driver)
{
    for (size_t wish = 0; wish <= LENGTH(wishes); wish++) {
        struct call call = wished(driver, wish % 2 ? ALL_REDUCE : ALL_GATHER, MEDIUM, wish);

        call.joins_group = wish > 0;
        batch_add(driver, call);
    }
    batch_add_ring(driver, (struct call){.bytes = SMALL, .joins_group = true}, 1);
    batch_add(driver, varied(driver, NULL, ALL_REDUCE, LARGE));
    batch_run(driver);
}

static const void *with_event(const struct call *call, const struct rank *rank)
{
    struct weft_nccl_coll_config *config = fresh_config();

    (void)call;
    config->launchCompletionEvent = rank->event;
    return config;
}

/* The call waits behind a delay. An event that it did not record would not hold stream 1 back. */
static void launch_after_delay(struct driver *driver, size_t bytes)
{
    static atomic_bool delay_is_over[MAX_RANKS];

    batch_add(driver, (struct call){.kind = ALL_REDUCE, .bytes = bytes, .configure = with_event});
    batch_start(driver);
    FOR_EACH_RANK (rank, driver) {
        atomic_store(&delay_is_over[rank->index], false);
        rank_delay(rank, rank->streams[0]);
        CU(cuLaunchHostFunc(rank->streams[0], raise_flag, &delay_is_over[rank->index]));
    }
    batch_issue(driver);
    FOR_EACH_RANK (rank, driver) {
        rank_select(rank);
        CU(cuStreamWaitEvent(rank->streams[1], rank->event, 0));
        rank_wait(rank, rank->streams[1]);
        EXPECT(atomic_load(&delay_is_over[rank->index]));
    }
    batch_finish(driver);
}

static void launch_event_is_recorded(struct driver *driver)
{
    driver_add_streams(driver, 2);
    launch_after_delay(driver, SMALL);
    launch_after_delay(driver, LARGE);
}

const struct test_case config_cases[] = {
    CASE(config_forms_give_the_plain_results, THOROUGH, NULL),
    CASE(configs_differ_within_a_group, BASIC, NULL),
    CASE(launch_event_is_recorded, BASIC, world_on_gpu),
    {0},
};
