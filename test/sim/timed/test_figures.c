/*
 * Holds the simulated figures that the docs give. They are exact, and take no timing. Given a
 * number of hosts and of adapters, it runs the large collectives on that cluster, and otherwise all
 * the rest.
 */
#include "../support.h"
#include "base/sizes.h"
#include "measure.h"
#include "parse.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define MOST_HOSTS 128
#define GIB (1024 * WEFT_MIB)

struct cluster_case {
    int hosts, adapters;
};

static struct sim_figures measure(const struct sim_job *job, weft_collective collective,
                                  uint64_t bytes, int root)
{
    struct sim_figures figures =
        sim_measure(job, (struct sim_measurement){
                             .collective = collective, .bytes = bytes, .root = root, .calls = 1});

    if (figures.verdict.fault)
        fail_msg("%s: %s: %s", sim_collective_names[collective],
                 sim_fault_name(figures.verdict.fault), figures.verdict.detail);
    /* To beat the links, the simulator would have to leave some of the work out. */
    assert_true(figures.ns >= figures.least_ns && figures.host_bytes >= figures.least_host_bytes);
    return figures;
}

static struct sim_job hosts_of_8_gpus(int hosts, int adapters)
{
    static int host_ranks[MOST_HOSTS];

    for (int host = 0; host < hosts; host++)
        host_ranks[host] = 8;
    return sim_job_on_gpus(host_ranks, hosts, adapters);
}

static void expect_full_speed(const struct sim_job *job, weft_collective collective)
{
    struct sim_figures figures = measure(job, collective, GIB, 0);

    print_message("%s: %.1f GB/s, %.1f%% of the links' limit, %u SMs, %.1f MiB\n",
                  sim_collective_names[collective], figures.bus_gbs,
                  100 * (double)figures.least_ns / (double)figures.ns, figures.sms,
                  (double)figures.memory / WEFT_MIB);
    assert_in_range(figures.ns, figures.least_ns, figures.least_ns * 100 / 90);
    assert_in_range(figures.sms, 1, 32);
    assert_in_range(figures.memory, 1, 192 * WEFT_MIB);
}

static void large_collectives(void **state)
{
    const struct cluster_case *cluster = *state;
    struct sim_job job = hosts_of_8_gpus(cluster->hosts, cluster->adapters);

    expect_full_speed(&job, WEFT_ALL_REDUCE);
    expect_full_speed(&job, WEFT_ALL_GATHER);
    expect_full_speed(&job, WEFT_REDUCE_SCATTER);
    expect_full_speed(&job, WEFT_BROADCAST);
    expect_full_speed(&job, WEFT_ALL_TO_ALL);
}

static void one_large_send_among_1024_ranks(void **state)
{
    struct sim_job job = hosts_of_8_gpus(128, 8);

    (void)state;
    expect_full_speed(&job, WEFT_SEND);
}

static void rails_that_are_not_joined(void **state)
{
    static const int unequal[] = {8, 5, 3, 1};
    struct sim_job job = hosts_of_8_gpus(16, 8);

    (void)state;
    job.cluster.network.has_rails_apart = true;
    struct sim_figures figures = measure(&job, WEFT_ALL_TO_ALL, GIB, 0);

    print_message("%.1f GB/s, %.1f%% of the adapters' limit\n", figures.bus_gbs,
                  100 * (double)figures.least_ns / (double)figures.ns);
    assert_in_range(figures.ns, figures.least_ns, figures.least_ns * 100 / 85);
    /* A message between rails needs the local link, and one within a rail does not. */
    job = hosts_of_8_gpus(2, 8);
    job.cluster.network.has_rails_apart = true;
    job.cluster.processor.local_rate = SIM_GB_S;
    struct sim_measurement send = {.collective = WEFT_SEND, .bytes = 16 * WEFT_MIB, .calls = 1};
    assert_true(sim_measure(&job, send).ns > send.bytes);
    send.root = 7;
    assert_true(sim_measure(&job, send).ns < send.bytes / 16);

    job = sim_job_on_gpus(unequal, SIM_LENGTH(unequal), 8);
    job.cluster.network.has_rails_apart = true;
    for (send.collective = 0; send.collective <= WEFT_SEND; send.collective++)
        assert_int_equal(sim_measure(&job, send).verdict.fault, 0);
}

/* The blocks have 8 bytes from each rank. */
static void small_blocks_among_1024_ranks(void **state)
{
    struct sim_job job = hosts_of_8_gpus(128, 8);
    uint64_t all_reduce = measure(&job, WEFT_ALL_REDUCE, 8, 0).ns;

    (void)state;
    assert_in_range(measure(&job, WEFT_ALL_GATHER, 8 * 1024, 0).ns, 1, 2 * all_reduce);
    assert_in_range(measure(&job, WEFT_REDUCE_SCATTER, 8 * 1024, 0).ns, 1, 2 * all_reduce);
}

/* A request, a hop to the receiver, its pass, and for the sender an acknowledgement. */
static void a_small_send_takes_the_sum_of_its_parts(void **state)
{
    struct sim_job job = hosts_of_8_gpus(2, 8);
    const struct sim_processor *gpu = &job.cluster.processor;
    uint64_t parts = gpu->launch_ns + gpu->pass_ns + 2 * job.cluster.network.hop_ns;

    (void)state;
    assert_in_range(measure(&job, WEFT_SEND, 8, 0).ns, parts, parts + 10);
}

/* Each of these, made scarce, must set the time. */
static void every_resource_can_be_the_limit(void **state)
{
    const struct sim_job usual = hosts_of_8_gpus(2, 8);
    uint64_t bytes = 64 * WEFT_MIB, block = bytes / 16;
    struct sim_job job = usual;

    (void)state;
    job.cluster.processor.write_rate = SIM_GB_S;
    assert_true(measure(&job, WEFT_ALL_GATHER, bytes, 0).ns > bytes / 32);
    job = usual;
    job.cluster.processor.read_rate = SIM_GB_S;
    assert_true(measure(&job, WEFT_REDUCE_SCATTER, bytes, 0).ns > bytes / 32);
    job = usual;
    sim_cluster_use_pcie(&job.cluster);
    assert_true(measure(&job, WEFT_ALL_GATHER, bytes, 0).ns > 15 * block / 52);
    job = usual;
    job.cluster.network.put_ns = job.cluster.network.hop_ns = 1000000;
    /* No slot is over 256 KiB, and a slice from the peer takes a credit. */
    assert_true(measure(&job, WEFT_ALL_GATHER, bytes, 0).ns >
                2 * block / (256 * WEFT_KIB) * 1000000);
    job.cluster.network.put_ns = 0;
    /* A pair has at most 4 MiB of slots, which are free again only after two hops. */
    assert_true(measure(&job, WEFT_SEND, bytes, 0).ns > 2 * bytes / (4 * WEFT_MIB) * 1000000);
}

static void runs_repeat_exactly(void **state)
{
    static const int host_ranks[] = {4, 2, 1, 1, 3};
    struct sim_job job = sim_job_on_gpus(host_ranks, SIM_LENGTH(host_ranks), 2);

    (void)state;
    for (weft_collective collective = 0; collective <= WEFT_SEND; collective++)
        assert_int_equal(measure(&job, collective, 16 * WEFT_MIB, 1).ns,
                         measure(&job, collective, 16 * WEFT_MIB, 1).ns);
}

/* The time may be that percentage of the least. Returns how many collectives take over 115. */
static int try_shaped_links(const int *host_ranks, int hosts, int root, uint64_t percent)
{
    struct sim_job job = sim_job_on_shaped_links(host_ranks, hosts, 1000000000);
    int slow = 0;

    for (weft_collective collective = 0; collective < WEFT_SEND; collective++) {
        struct sim_figures figures = measure(&job, collective, 128 * WEFT_MIB, root);

        if (figures.ns > figures.least_ns * percent / 100 ||
            figures.host_bytes > figures.least_host_bytes * 110 / 100)
            fail_msg("%s on %d hosts, from those of %d and %d ranks: %.3f of the least time, and "
                     "%.3f of the least bytes",
                     sim_collective_names[collective], hosts, host_ranks[0], host_ranks[1],
                     (double)figures.ns / (double)figures.least_ns,
                     (double)figures.host_bytes / (double)figures.least_host_bytes);
        slow += figures.ns > figures.least_ns * 115 / 100;
    }
    return slow;
}

static void shaped_links_of_even_hosts(void **state)
{
    int host_ranks[17];

    (void)state;
    for (int local = 1; local <= 4; local++)
        for (int hosts = 2; hosts <= 17; hosts++) {
            for (int host = 0; host < hosts; host++)
                host_ranks[host] = local;
            try_shaped_links(host_ranks, hosts, hosts % 2 ? 0 : hosts * local - 1, 115);
        }
}

/*
 * These miss the aim of 1.15, and are held where they are. TCP shares a link among connections, so
 * a host with more ranks takes more of a receiver's link than the plan has for it.
 */
static void shaped_links_of_uneven_hosts(void **state)
{
    int host_ranks[17] = {4, 2, 1, 1};
    uint64_t seed = 1;
    int slow = 0;

    (void)state;
    try_shaped_links(host_ranks, 4, 0, 115);
    try_shaped_links(host_ranks, 4, 7, 115);
    for (int i = 0; i < 32; i++) {
        int hosts = 2 + i % 16;

        for (int host = 0; host < hosts; host++)
            host_ranks[host] = 1 + (int)sim_random(&seed, 4);
        slow += try_shaped_links(host_ranks, hosts, (int)sim_random(&seed, hosts), 135);
    }
    print_message("%d of 256 take over 1.15 of the least time\n", slow);
    assert_in_range(slow, 0, 48);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_small_send_takes_the_sum_of_its_parts),
        cmocka_unit_test(every_resource_can_be_the_limit),
        cmocka_unit_test(runs_repeat_exactly),
        cmocka_unit_test(one_large_send_among_1024_ranks),
        cmocka_unit_test(rails_that_are_not_joined),
        cmocka_unit_test(small_blocks_among_1024_ranks),
        cmocka_unit_test(shaped_links_of_even_hosts),
        cmocka_unit_test(shaped_links_of_uneven_hosts),
    };
    struct cluster_case cluster = {0};
    const struct CMUnitTest large[] = {cmocka_unit_test_prestate(large_collectives, &cluster)};

    if (argc == 2)
        cmocka_set_test_filter(argv[1]);
    if (argc <= 2)
        return cmocka_run_group_tests(tests, NULL, NULL);
    if (argc == 3 && tool_parse_int(argv[1], 2, MOST_HOSTS, &cluster.hosts) &&
        tool_parse_int(argv[2], 1, 8, &cluster.adapters))
        return cmocka_run_group_tests(large, NULL, NULL);
    print_error("usage: test_figures [TEST | HOSTS ADAPTERS], with up to %d hosts\n", MOST_HOSTS);
    return 2;
}
