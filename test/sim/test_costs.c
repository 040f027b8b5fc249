/* What collectives on equal hosts take from the network. */
#include "base/sizes.h"
#include "trial.h"

#include <inttypes.h>

static void compare_with_ring(uint64_t *seed, int hosts, int local, weft_collective collective,
                              int root)
{
    weft_pace pace = (weft_pace)sim_random(seed, TRIAL_PACES);
    struct sim_scenario scenario = sim_scenario_make_even(pace, hosts, local, 2);
    bool whole =
        collective == WEFT_ALL_REDUCE || collective == WEFT_REDUCE || collective == WEFT_BROADCAST;
    struct sim_operation operation = {
        .collective = collective,
        .datatype = WEFT_UINT8,
        .root = root,
        .count = whole ? 4 * WEFT_MIB : weft_max(4 * WEFT_MIB / hosts / local, 32 * WEFT_KIB)};
    uint64_t ring = sim_costs_of_ring(&scenario, &operation);
    uint64_t most = ring + ring / 10;

    sim_scenario_add(&scenario, operation);
    uint64_t sent = trial_once(seed, &scenario).bytes;

    /* Nothing sends under half of what a ring does, so less would mean that bytes go uncounted. */
    if (sent > most || sent < ring / 2)
        fail_msg("collective %d, root %d, pace %d, %d hosts of %d: %" PRIu64
                 " bytes, where a ring sends %" PRIu64,
                 collective, root, pace, hosts, local, sent, ring);
}

/* The last rank is in the largest group of each level, and so furthest from the owners. */
static void compare_all(uint64_t *seed, int hosts, int local)
{
    for (weft_collective collective = 0; collective < TRIAL_COLLECTIVES; collective++)
        compare_with_ring(seed, hosts, local, collective, hosts * local - 1);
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
            compare_with_ring(&seed, hosts, 1, WEFT_REDUCE, root);
            compare_with_ring(&seed, hosts, 1, WEFT_BROADCAST, root);
        }
}

static void bytes_on_many_hosts(void **state)
{
    static const int hosts[] = {97, 128, 251, 509, 512, 521, 1031};
    uint64_t seed = 3;

    (void)state;
    for (size_t i = 0; i < SIM_LENGTH(hosts); i += TRIAL_STRIDE) {
        if (hosts[i] < 300) {
            compare_all(&seed, hosts[i], 1);
            continue;
        }
        compare_with_ring(&seed, hosts[i], 1, WEFT_ALL_REDUCE, 0);
        compare_with_ring(&seed, hosts[i], 1, WEFT_REDUCE, hosts[i] - 1);
        compare_with_ring(&seed, hosts[i], 1, WEFT_BROADCAST, hosts[i] - 1);
    }
}

/* Each eightfold growth of the job may add seven links, each as large as between two hosts. */
static void check_growth(weft_pace pace, int local)
{
    uint64_t link_memory = 0;

    for (int hosts = 2; hosts * local <= WEFT_MAX_JOB_RANKS;
         hosts += 1 + hosts * TRIAL_STRIDE / 2) {
        struct sim_scenario scenario = sim_scenario_make_even(pace, hosts, local, 32);
        int most = 0;

        for (int reach = 1; reach < hosts; reach *= 8)
            most += 7;
        if (hosts == 2)
            link_memory = sim_costs_far_memory(&scenario);
        assert_in_range(sim_costs_connections(&scenario), 1, most);
        assert_in_range(sim_costs_far_memory(&scenario), 1, most * link_memory);
        sim_scenario_free(&scenario);
    }
}

static void links_grow_with_the_logarithm(void **state)
{
    (void)state;
    for (weft_pace pace = 0; pace < TRIAL_PACES; pace++) {
        check_growth(pace, 1);
        check_growth(pace, 8);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_on_few_hosts),
        cmocka_unit_test(bytes_from_every_root),
        cmocka_unit_test(bytes_on_many_hosts),
        cmocka_unit_test(links_grow_with_the_logarithm),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
