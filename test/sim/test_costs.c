/* What collectives on equal hosts take from the network, and from a rank's memory. */
#include "base/sizes.h"
#include "trial.h"

#include <inttypes.h>

/* Large enough on host memory and TCP that the planner goes by bytes, and not by latency. */
#define LARGE (32 * WEFT_MIB)

static void compare_with_least(uint64_t *seed, int hosts, int local, weft_collective collective,
                               int root)
{
    struct sim_scenario scenario = sim_scenario_make_even(WEFT_EXEC_HOST, hosts, local, 1);
    bool whole =
        collective == WEFT_ALL_REDUCE || collective == WEFT_REDUCE || collective == WEFT_BROADCAST;
    /* The owners of all levels must each have some slices. */
    uint64_t bytes = weft_max(LARGE, hosts * WEFT_MIB / 2);
    struct sim_operation operation = {.collective = collective,
                                      .datatype = WEFT_UINT8,
                                      .root = root,
                                      .count = whole ? bytes : bytes / hosts / local};

    if (collective == WEFT_ALL_TO_ALL)
        operation.count /= 16;
    uint64_t least = sim_costs_least(&scenario, &operation, root / local).remote;
    /*
     * Where groups differ in size, the few slices of a host that owns none load only some owners.
     */
    uint64_t percent = weft_host_tree_is_even(&scenario.topology, 0) ? 10 : whole ? 15 : 30;

    sim_scenario_add(&scenario, operation);
    uint64_t busiest = trial_once(seed, &scenario).host_bytes;

    /* Less than the least would mean that bytes go uncounted. */
    if (busiest > least + least * percent / 100 || busiest < least)
        fail_msg("collective %d, root %d, %d hosts of %d: a host has %" PRIu64
                 " bytes, where the least is %" PRIu64,
                 collective, root, hosts, local, busiest, least);
}

/* The last rank is in the largest group of each level, and so furthest from the owners. */
static void compare_all(uint64_t *seed, int hosts, int local)
{
    for (weft_collective collective = 0; collective < TRIAL_COLLECTIVES; collective++)
        compare_with_least(seed, hosts, local, collective, hosts * local - 1);
}

static void bytes_on_few_hosts(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (int hosts = 2; hosts <= 73; hosts += TRIAL_STRIDE)
        compare_all(&seed, hosts, 1);
    for (int hosts = 2; hosts <= 13; hosts += TRIAL_STRIDE) {
        compare_all(&seed, hosts, 3);
        compare_all(&seed, hosts, 8);
    }
}

static void bytes_from_every_root(void **state)
{
    uint64_t seed = 2;

    (void)state;
    for (int hosts = 2; hosts <= 33; hosts += TRIAL_STRIDE)
        for (int root = 0; root < hosts; root++) {
            compare_with_least(&seed, hosts, 1, WEFT_REDUCE, root);
            compare_with_least(&seed, hosts, 1, WEFT_BROADCAST, root);
        }
}

static void bytes_on_many_hosts(void **state)
{
    static const int hosts[] = {97, 128, 521};
    uint64_t seed = 3;

    (void)state;
    for (size_t i = 0; i < SIM_LENGTH(hosts); i += TRIAL_STRIDE) {
        if (hosts[i] < 300) {
            compare_all(&seed, hosts[i], 1);
            continue;
        }
        compare_with_least(&seed, hosts[i], 1, WEFT_ALL_REDUCE, 0);
        compare_with_least(&seed, hosts[i], 1, WEFT_REDUCE, hosts[i] - 1);
        compare_with_least(&seed, hosts[i], 1, WEFT_BROADCAST, hosts[i] - 1);
    }
}

/* A slice crosses each level at most twice, however many ranks have blocks. */
static void small_calls_grow_with_the_levels(void **state)
{
    static const int hosts[] = {2, 16, 31, 33, 128};
    uint64_t seed = 4;

    (void)state;
    for (size_t i = 0; i < SIM_LENGTH(hosts) * TRIAL_EXEC_MODES * 3; i++) {
        struct sim_scenario scenario =
            sim_scenario_make_even(i / 3 % TRIAL_EXEC_MODES, hosts[i % SIM_LENGTH(hosts)], 4, 32);
        struct sim_operation operation = {
            .collective = i % 3, .datatype = WEFT_FLOAT32, .count = 2};
        int levels = scenario.topology.levels;

        sim_scenario_add(&scenario, operation);
        assert_in_range(trial_once(&seed, &scenario).hops, levels - 1, 2 * (levels - 1));
    }
}

/* Each level may add the links of one group. */
static void check_growth(weft_exec_mode exec_mode, int local)
{
    for (int hosts = 2; hosts * local <= WEFT_MAX_JOB_RANKS;
         hosts += 1 + hosts * TRIAL_STRIDE / 2) {
        struct sim_scenario scenario = sim_scenario_make_even(exec_mode, hosts, local, 32);
        int most = 30;

        for (int reach = 32; reach <= hosts; reach *= 16)
            most += 23;
        assert_in_range(sim_costs_connections(&scenario), 1, most);
        /* In larger jobs the least slots for sends, of which each peer has some, add up to more. */
        if (hosts * local <= 2048)
            assert_in_range(sim_costs_memory(&scenario), 1, 192 * WEFT_MIB);
        sim_scenario_free(&scenario);
    }
}

static void links_grow_with_the_logarithm(void **state)
{
    (void)state;
    for (weft_exec_mode exec_mode = 0; exec_mode < TRIAL_EXEC_MODES; exec_mode++) {
        check_growth(exec_mode, 1);
        check_growth(exec_mode, 8);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_on_few_hosts),
        cmocka_unit_test(bytes_from_every_root),
        cmocka_unit_test(bytes_on_many_hosts),
        cmocka_unit_test(small_calls_grow_with_the_levels),
        cmocka_unit_test(links_grow_with_the_logarithm),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
