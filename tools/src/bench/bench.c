/* The order of a benchmark run: every rank walks through the same sweeps, and rank 0 reports. */
#include "bench.h"

#include "../fail.h"
#include "beside.h"
#include "command.h"
#include "report.h"
#include "trace.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

struct run {
    struct bench_rank rank;
    struct bench_report reports[2];
    int report_count;
    FILE *out;         /* the real stdout */
    FILE *json_stream; /* into `json`, so that a run that breaks off leaves no half document */
    char *json;
    size_t json_bytes;
    long long wrong;
    void (*fill_row)(struct run *run, struct bench_row *row);
    struct bench_row *kept; /* with --beside-compute, for the second pass */
    size_t kept_count, traced_count;
};

/* Takes one step of every report. Only rank 0 has any. */
#define REPORT(run, step, argument)                                                                \
    for (int i_ = 0; i_ < (run)->report_count; i_++)                                               \
    (run)->reports[i_].form->step(&(run)->reports[i_], argument)

static FILE *opened(FILE *stream)
{
    if (!stream)
        TOOL_FAIL("cannot open the output: %s", strerror(errno));
    return stream;
}

static void close_stream(FILE *stream)
{
    bool failed = ferror(stream);
    if (fclose(stream) != 0 || failed)
        TOOL_FAIL("cannot write the results to stdout; check that it is open and has room");
}

/* NCCL libraries log to stdout, so the results take it over and leave them stderr. */
static void take_stdout(struct run *run)
{
    run->out = opened(fdopen(dup(STDOUT_FILENO), "w"));
    dup2(STDERR_FILENO, STDOUT_FILENO);
}

static void add_report(struct run *run, const struct bench_report_format *form, FILE *out)
{
    struct bench_report *report = &run->reports[run->report_count++];
    *report = (struct bench_report){.form = form, .rank = &run->rank, .out = out};
    form->begin_run(report);
}

static void begin_reports(struct run *run)
{
    if (run->rank.world->rank != 0)
        return;
    bool json = run->rank.options->json;
    bool beside = run->rank.options->beside_compute;
    add_report(run, beside ? &bench_report_beside : &bench_report_table, json ? stdout : run->out);
    if (json) {
        run->json_stream = opened(open_memstream(&run->json, &run->json_bytes));
        add_report(run, &bench_report_json, run->json_stream);
    }
}

static void end_reports(struct run *run)
{
    REPORT(run, end_run, run->wrong);
    if (run->json_stream) {
        close_stream(run->json_stream);
        fwrite(run->json, 1, run->json_bytes, run->out);
        free(run->json);
    }
    fflush(stdout);
    close_stream(run->out);
}

static void measure_row(struct run *run, struct bench_row *row)
{
    const struct bench_options *options = run->rank.options;
    for (int p = options->placements.begin; p < options->placements.end; p++) {
        struct bench_result *results = row->results[p];
        if (options->beside_compute)
            bench_beside_measure(&run->rank, &row->call, (enum bench_placement)p, results);
        else
            bench_measure(&run->rank, &row->call, (enum bench_placement)p, results);
        for (int i = 0; i < options->libraries; i++)
            run->wrong += MAX(results[i].wrong, 0);
        row->ratios[p] = results[BENCH_AGAINST].seconds / results[BENCH_TESTED].seconds;
    }
    row->least = bench_measure_least(options, &row->call);
    if (run->json_stream)
        row->footprint = tool_device_footprint(&run->rank.device);
}

static size_t next_size(const struct bench_options *options, size_t bytes)
{
    for (int i = 0; i < options->size_count; i++) {
        if (options->sizes[i] == bytes)
            return i + 1 < options->size_count ? options->sizes[i + 1] : SIZE_MAX;
    }
    size_t factor = (size_t)options->step_factor;
    if (factor <= 1)
        return bytes + options->step_bytes;
    return bytes > SIZE_MAX / factor ? SIZE_MAX : bytes * factor;
}

static void sweep_sizes(struct run *run, struct bench_call call)
{
    const struct bench_options *options = run->rank.options;
    struct bench_row row = {.call = call};
    double mean_ratios[BENCH_PLACEMENTS] = {0};
    int compared = 0;
    REPORT(run, begin_sweep, &call);
    for (size_t bytes = options->min_bytes; bytes <= options->max_bytes;
         bytes = next_size(options, bytes)) {
        bench_call_set_size(&row.call, bytes, options->ranks);
        run->fill_row(run, &row);
        REPORT(run, add_row, &row);
        /* A call with no elements does nothing, so its ratio says nothing. */
        if (options->libraries == 1 || row.call.count == 0)
            continue;
        compared++;
        for (int p = options->placements.begin; p < options->placements.end; p++)
            mean_ratios[p] += log(row.ratios[p]);
    }
    for (int p = 0; compared && p < BENCH_PLACEMENTS; p++)
        mean_ratios[p] = exp(mean_ratios[p] / compared);
    REPORT(run, end_sweep, compared ? mean_ratios : NULL);
}

static void sweep_ops_and_roots(struct run *run, struct bench_call call)
{
    const struct bench_options *options = run->rank.options;
    const struct bench_range none = {-1, 0};
    struct bench_range ops = call.collective->origin == BENCH_FROM_REDUCTION ? options->ops : none;
    struct bench_range roots = bench_collective_has_root(call.collective) ? options->roots : none;
    for (int op = ops.begin; op < ops.end; op++) {
        call.op = op < 0 ? NULL : &bench_ops[op];
        for (call.root = roots.begin; call.root < roots.end; call.root++)
            sweep_sizes(run, call);
    }
}

/* `-d all` leaves out what a library is too old for. A type asked for by name is always tried. */
static bool is_left_out(const struct bench_rank *rank, const struct bench_type *type)
{
    for (int i = 0; i < rank->options->libraries; i++) {
        if (rank->libraries[i].version < type->since)
            return rank->options->types == (1U << BENCH_TYPES) - 1;
    }
    return false;
}

static void sweep_all(struct run *run)
{
    const struct bench_options *options = run->rank.options;
    for (int c = 0; c < BENCH_COLLECTIVES; c++) {
        for (int t = 0; t < BENCH_TYPES; t++) {
            struct bench_call call = {.collective = &bench_collectives[c], .type = &bench_types[t]};
            if (bench_set_has(options->collectives, c) && bench_set_has(options->types, t) &&
                !is_left_out(&run->rank, call.type))
                sweep_ops_and_roots(run, call);
        }
    }
}

static void measure_and_keep_row(struct run *run, struct bench_row *row)
{
    measure_row(run, row);
    struct bench_row *kept = realloc(run->kept, (run->kept_count + 1) * sizeof *row);
    if (!kept)
        TOOL_FAIL("out of memory for the results; try fewer sizes");
    run->kept = kept;
    run->kept[run->kept_count++] = *row;
}

static void trace_kept_row(struct run *run, struct bench_row *row)
{
    struct bench_range placements = run->rank.options->placements;
    *row = run->kept[run->traced_count++];
    for (int p = placements.begin; run->rank.is_traced && p < placements.end; p++)
        bench_beside_trace(&run->rank, &row->call, (enum bench_placement)p, row->results[p]);
}

/*
 * CUPTI may slow launches even once it is turned off, so it is loaded only for a second pass, after
 * every timing. Each pass prints a table, and the JSON report sees only the second.
 */
static void sweep_beside_compute(struct run *run)
{
    struct bench_rank *rank = &run->rank;
    bool reports = rank->world->rank == 0;
    int report_count = run->report_count;
    run->report_count = MIN(report_count, 1);
    run->fill_row = measure_and_keep_row;
    sweep_all(run);

    const char *refusal = reports ? bench_trace_start(rank->device.sms) : NULL;
    if (refusal)
        BENCH_PRINT(&run->reports[0], "#\n# SM-microseconds are left out: %s\n", refusal);
    rank->is_traced = tool_world_max(rank->world, refusal != NULL) == 0;
    run->reports[0].form = &bench_report_sm_times;
    run->report_count = report_count;
    run->fill_row = trace_kept_row;
    sweep_all(run);
    if (reports && rank->is_traced)
        bench_trace_stop();
    free(run->kept);
}

static int run_rank(const struct tool_world *world, const void *context)
{
    const struct bench_options *options = context;
    if (options->command) {
        bench_command_run(options, world);
        return TOOL_EXIT_OK;
    }
    struct run run = {.rank = {.options = options, .world = world}, .fill_row = measure_row};
    tool_device_open(&run.rank.device, world);
    if ((options->graph_launches || options->beside_compute) && !run.rank.device.gpus) {
        const char *flag = options->beside_compute ? "--beside-compute" : "-G";
        if (world->rank == 0)
            tool_print_error("%s needs a GPU, and this run is on host memory; leave %s out", flag,
                             flag);
        return TOOL_EXIT_USAGE;
    }
    take_stdout(&run);
    bench_rank_open(&run.rank);
    begin_reports(&run);
    if (options->beside_compute)
        sweep_beside_compute(&run);
    else
        sweep_all(&run);
    end_reports(&run);
    /* The results are out before any rank can fail in teardown and so end the run. */
    tool_world_barrier(world);
    bench_rank_close(&run.rank);
    tool_device_close(&run.rank.device);
    return run.wrong ? TOOL_EXIT_FAILED : TOOL_EXIT_OK;
}

struct linked_run {
    const struct bench_options *options;
    struct bench_network network;
};

static int run_linked_rank(const struct tool_world *world, const void *context)
{
    const struct linked_run *run = context;
    bench_network_enter(&run->network, bench_host_of(&run->options->hosts, world->rank));
    return run_rank(world, run->options);
}

/* Forked ranks meet in shared memory, so only the libraries' own traffic crosses the links. */
static int run_on_links(const struct bench_options *options)
{
    struct linked_run run = {.options = options};
    bench_network_build(&run.network, options->hosts.count, &options->links);
    return tool_world_run(options->ranks, run_linked_rank, &run);
}

int bench_main(int argc, char **argv)
{
    struct bench_options options;
    int status;
    if (!bench_options_parse(&options, argc, argv, &status))
        return status;
    if (options.launch.launcher)
        return tool_world_join(&options.launch, run_rank, &options);
    if (options.links.count)
        return run_on_links(&options);
    return tool_world_run(options.ranks, run_rank, &options);
}
