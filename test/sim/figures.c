/* Prints a Markdown table of what a simulated all-reduce takes, with 8 GPUs on each host. */
#include "base/sizes.h"
#include "model.h"

#include <stdio.h>
#include <stdlib.h>

#define LOCAL_RANKS 8
#define BLOCKS 32

struct run {
    struct sim_costs costs;
    uint64_t ring_bytes, far_memory;
    uint32_t rounds;
    int connections;
};

static struct run simulate(int nranks, uint64_t bytes)
{
    struct sim_scenario scenario =
        sim_scenario_make_even(WEFT_PACE_CONCURRENT, nranks / LOCAL_RANKS, LOCAL_RANKS, BLOCKS);
    struct sim_operation operation = {
        .collective = WEFT_ALL_REDUCE, .datatype = WEFT_FLOAT32, .count = bytes / sizeof(float)};

    sim_scenario_add(&scenario, operation);
    struct sim_program program = sim_program_make(&scenario);
    struct sim_outcome outcome = sim_model_run(&program, (struct sim_schedule){.policy = SIM_FAIR});

    if (outcome.verdict.fault) {
        fprintf(stderr, "%d ranks: %s: %s\n", nranks, sim_fault_name(outcome.verdict.fault),
                outcome.verdict.detail);
        exit(EXIT_FAILURE);
    }
    struct run run = {.costs = outcome.costs,
                      .ring_bytes = sim_costs_of_ring(&scenario, &operation),
                      .far_memory = sim_costs_far_memory(&scenario),
                      .rounds = program.ranks[0].plans[0].rounds,
                      .connections = sim_costs_connections(&scenario)};

    sim_program_free(&program);
    sim_scenario_free(&scenario);
    return run;
}

static double mib(uint64_t bytes)
{
    return (double)bytes / WEFT_MIB;
}

static void print_row(int nranks)
{
    struct run small = simulate(nranks, 8), large = simulate(nranks, 256 * WEFT_MIB);

    printf("| %d | %u | %u | %.1f | %.1f | %.1f | %d | %.1f |\n", nranks, small.rounds,
           small.costs.hops, mib(large.costs.most_by_rank), mib(large.costs.bytes) / nranks,
           mib(large.ring_bytes) / nranks, large.connections, mib(large.far_memory));
}

int main(void)
{
    puts(
        "Simulated all-reduce, with 8 ranks on each host. Figures are for the rank with the most,\n"
        "except means. The ring's bytes are spread evenly over each host's ranks.\n\n"
        "| Ranks | 8 B: rounds | 8 B: network hops | 256 MiB: MiB sent | Mean | A ring's mean "
        "| Connections | Far mailboxes, MiB |\n"
        "|---:|---:|---:|---:|---:|---:|---:|---:|");
    print_row(16);
    print_row(512);
    print_row(4096);
    return EXIT_SUCCESS;
}
