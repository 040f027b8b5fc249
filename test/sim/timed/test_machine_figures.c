/* Holds the simulated figures that docs/simulator.md gives for the rig's machines, at 1 GiB. */
#include "../support.h"
#include "base/sizes.h"
#include "measure.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define GIB (1024 * WEFT_MIB)
#define AIM_PERCENT 90

struct miss {
    const char *machine;
    weft_collective collective;
    bool in_bfloat16;
    int root;
    uint64_t percent;
};

/* These miss the aim, for causes that the docs give, and are held where they are. */
static const struct miss misses[] = {
    {"nvlink-pairs", WEFT_ALL_REDUCE, true, 0, 66},
    {"nvlink-pairs", WEFT_REDUCE_SCATTER, false, 0, 65},
    {"nvlink-pairs", WEFT_REDUCE_SCATTER, true, 0, 49},
    {"nvlink-pairs", WEFT_REDUCE, true, 0, 74},
    {"pcie", WEFT_ALL_REDUCE, false, 0, 87},
    {"pcie", WEFT_ALL_REDUCE, true, 0, 77},
    {"pcie", WEFT_REDUCE_SCATTER, false, 0, 77},
    {"pcie", WEFT_REDUCE_SCATTER, true, 0, 58},
    {"pcie", WEFT_REDUCE, true, 0, 58},
    {"pcie", WEFT_REDUCE, false, 4, 58},
    {"containers", WEFT_REDUCE, false, 0, 74},
    {"containers", WEFT_REDUCE, false, 2, 74},
    {"containers", WEFT_REDUCE, true, 0, 74},
};

static struct sim_figures measure(const struct sim_job *job, struct sim_measurement measurement)
{
    struct sim_figures figures = sim_measure(job, measurement);

    if (figures.verdict.fault)
        fail_msg("%s: %s: %s", sim_collective_names[measurement.collective],
                 sim_fault_name(figures.verdict.fault), figures.verdict.detail);
    return figures;
}

static void hold(const struct rig_machine *machine, weft_collective collective, bool in_bfloat16,
                 int root)
{
    struct sim_job job = sim_job_on_machine(machine);
    struct sim_figures figures =
        measure(&job, (struct sim_measurement){.collective = collective,
                                               .bytes = GIB,
                                               .root = root,
                                               .calls = 1,
                                               .in_bfloat16 = in_bfloat16});
    uint64_t percent = 100 * figures.least_ns / figures.ns, least = AIM_PERCENT, most = 100;

    print_message("%s of %s, root %d: %.1f GB/s, %.1f%% of the links' limit\n",
                  sim_collective_names[collective], in_bfloat16 ? "bfloat16" : "float32", root,
                  figures.bus_gbs, 100 * (double)figures.least_ns / (double)figures.ns);
    for (const struct miss *miss = misses; miss < misses + SIM_LENGTH(misses); miss++)
        if (strcmp(miss->machine, machine->name) == 0 && miss->collective == collective &&
            miss->in_bfloat16 == in_bfloat16 && miss->root == root) {
            least = miss->percent;
            most = least + 2;
        }
    assert_true(figures.ns >= figures.least_ns);
    assert_in_range(percent, least, most);
    assert_in_range(figures.sms, 1, machine->nvlinks && machine->view == RIG_SEES_ALL ? 32 : 8);
    assert_in_range(figures.memory, 1, WEFT_INBOX_BYTES);
}

static void large_calls(void **state)
{
    const struct rig_machine *machine = *state;

    for (weft_collective collective = 0; collective <= WEFT_SEND; collective++)
        hold(machine, collective, false, 0);
    hold(machine, WEFT_ALL_REDUCE, true, 0);
    hold(machine, WEFT_REDUCE_SCATTER, true, 0);
    hold(machine, WEFT_REDUCE, true, 0);
    hold(machine, WEFT_REDUCE, false, machine->gpu_count / 2);
    hold(machine, WEFT_REDUCE, false, machine->gpu_count - 1);
    hold(machine, WEFT_BROADCAST, false, machine->gpu_count / 2);
}

static uint64_t all_to_all_ns(const struct rig_machine *machine)
{
    struct sim_job job = sim_job_on_machine(machine);

    return measure(&job, (struct sim_measurement){.collective = WEFT_ALL_TO_ALL,
                                                  .bytes = 64 * WEFT_MIB,
                                                  .calls = 1})
        .ns;
}

/* Each of these, made scarce, must set the time. 1,000 MB/s is a byte in each nanosecond. */
static void every_link_can_be_the_limit(void **state)
{
    const struct rig_machine *pairs = rig_machine_named("nvlink-pairs");
    struct rig_machine machine = *pairs;
    uint64_t block = 16 * WEFT_MIB;

    (void)state;
    machine.nvlink_rate = 1000 / 12;
    assert_true(all_to_all_ns(&machine) > block);
    machine = *pairs;
    machine.pcie_generation = 3;
    machine.pcie_lanes = 1;
    assert_true(all_to_all_ns(&machine) > 2 * block);
    machine = *pairs;
    machine.socket_link_rate = 1000;
    assert_true(all_to_all_ns(&machine) > 4 * block);
    machine = *pairs;
    machine.memory_rate = 1000;
    assert_true(all_to_all_ns(&machine) > 8 * block);
}

#define ON_MACHINE(name)                                                                           \
    {                                                                                              \
        name, large_calls, NULL, NULL, (void *)rig_machine_named(name)                             \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_MACHINE("nvswitch"),   ON_MACHINE("nvlink-pairs"),
        ON_MACHINE("pcie"),       ON_MACHINE("consumer"),
        ON_MACHINE("containers"), cmocka_unit_test(every_link_can_be_the_limit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
