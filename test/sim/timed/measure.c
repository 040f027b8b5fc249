#include "measure.h"

#include "../costs.h"
#include "../support.h"
#include "base/sizes.h"
#include "clock.h"
#include "host_links.h"

#include <stdlib.h>

const char *const sim_collective_names[WEFT_SEND + 1] = {
    [WEFT_ALL_REDUCE] = "all_reduce",
    [WEFT_REDUCE_SCATTER] = "reduce_scatter",
    [WEFT_ALL_GATHER] = "all_gather",
    [WEFT_REDUCE] = "reduce",
    [WEFT_BROADCAST] = "broadcast",
    [WEFT_ALL_TO_ALL] = "alltoall",
    [WEFT_GATHER] = "gather",
    [WEFT_SCATTER] = "scatter",
    [WEFT_SEND] = "send",
};

struct sim_job sim_job_on_gpus(const int *host_ranks, int hosts, uint64_t adapters)
{
    return (struct sim_job){.host_ranks = host_ranks,
                            .hosts = hosts,
                            .exec_mode = WEFT_EXEC_CONCURRENT,
                            .over_verbs = true,
                            .blocks = 32,
                            .cluster = sim_cluster_of_gpus(adapters)};
}

struct sim_job sim_job_on_machine(const struct rig_machine *machine)
{
    struct weft_machine account = sim_host_links_account(machine);

    return (struct sim_job){.host_ranks = &machine->gpu_count,
                            .hosts = 1,
                            .exec_mode = WEFT_EXEC_CONCURRENT,
                            .blocks = weft_machine_blocks(&account, true),
                            .cluster = sim_cluster_of_machine(machine)};
}

struct sim_job sim_job_on_shaped_links(const int *host_ranks, int hosts, uint64_t bits_a_second)
{
    return (struct sim_job){.host_ranks = host_ranks,
                            .hosts = hosts,
                            .exec_mode = WEFT_EXEC_HOST,
                            .blocks = 1,
                            .cluster = sim_cluster_of_shaped_links(bits_a_second)};
}

static struct sim_scenario scenario_of(const struct sim_job *job)
{
    const struct rig_machine *machine = job->cluster.machine;
    int *labels = NULL;
    size_t nranks = 0;

    for (int host = 0; host < job->hosts; host++)
        for (int i = 0; i < job->host_ranks[host]; i++)
            SIM_APPEND(labels, nranks, host);
    struct sim_scenario scenario = sim_scenario_make((struct sim_shape){
        .exec_mode = job->exec_mode,
        .nranks = (int)nranks,
        .blocks = job->blocks,
        .sharers = 1,
        .hosts = labels,
        .over_verbs = job->over_verbs,
        .machine = machine ? sim_host_links_account(machine) : (struct weft_machine){0}});

    free(labels);
    return scenario;
}

static bool has_blocks(weft_collective collective)
{
    return collective != WEFT_ALL_REDUCE && collective != WEFT_REDUCE &&
           collective != WEFT_BROADCAST && collective != WEFT_SEND;
}

/* Takes the least that a host's links, and then its ranks' links, could carry into the figures. */
static void find_least(const struct sim_job *job, const struct sim_scenario *scenario,
                       struct sim_figures *figures)
{
    const struct sim_operation *operation = scenario->operations;
    const struct sim_cluster *cluster = &job->cluster;

    if (cluster->machine) {
        struct sim_bounds bounds = sim_host_links_bounds(cluster->machine, operation);

        figures->least_ns = bounds.least_ns;
        figures->ring_ns = bounds.ring_ns;
        return;
    }
    for (int host = 0; host < job->hosts; host++) {
        uint64_t ranks = job->host_ranks[host],
                 adapters = weft_clamp(ranks, 1, cluster->network.adapters);
        struct sim_least least = sim_costs_least(scenario, operation, host);

        figures->least_host_bytes = weft_max(figures->least_host_bytes, least.remote);
        /* These have one rank at an end, and so one adapter. */
        if (operation->collective >= WEFT_GATHER)
            adapters = 1;
        figures->least_ns = weft_max(figures->least_ns,
                                     sim_duration(least.remote, adapters * cluster->network.rate));
        if (cluster->processor.local_rate)
            figures->least_ns = weft_max(figures->least_ns,
                                         sim_duration(least.local, cluster->processor.local_rate));
    }
}

static double bus_bytes(const struct sim_operation *operation, int nranks)
{
    double bytes = (double)sim_bytes_of(operation);

    if (operation->collective == WEFT_ALL_REDUCE)
        return bytes * 2 * (nranks - 1) / nranks;
    return has_blocks(operation->collective) ? bytes * (nranks - 1) : bytes;
}

struct sim_figures sim_measure(const struct sim_job *job, struct sim_measurement measurement)
{
    struct sim_scenario scenario = scenario_of(job);
    int nranks = scenario.shape.nranks;
    uint64_t blocks = has_blocks(measurement.collective) ? nranks : 1;
    weft_datatype datatype = measurement.in_bfloat16 ? WEFT_BFLOAT16 : WEFT_FLOAT32;
    struct sim_operation operation = {
        .collective = measurement.collective,
        .datatype = datatype,
        .root = measurement.root,
        .receiver = nranks - 1,
        .count = weft_max(measurement.bytes / blocks / weft_datatypes[datatype].bytes, 1)};

    for (int call = 0; call < measurement.calls; call++) {
        sim_scenario_add(&scenario, operation);
        for (int rank = 0; rank < nranks; rank++)
            sim_scenario_end_group(&scenario, rank);
    }
    struct sim_program program = sim_program_make(&scenario);
    struct sim_timing timing = sim_timed_run(&program, &job->cluster);
    struct sim_figures figures = {.verdict = timing.verdict,
                                  .ns = timing.ns / measurement.calls,
                                  .host_bytes = timing.host_bytes / measurement.calls,
                                  .sms = timing.sms,
                                  .memory = sim_costs_memory(&scenario)};

    figures.bus_gbs = bus_bytes(&operation, nranks) / (double)figures.ns;
    find_least(job, &scenario, &figures);
    sim_program_free(&program);
    sim_scenario_free(&scenario);
    return figures;
}
