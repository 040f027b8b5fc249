#include "measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Of one call, or with -m of one group. */
struct timing {
    double seconds; /* the mean over ranks */
    struct bench_link_cost cost;
};

/* With -m, each of the `calls` here and below stands for a group. */
void bench_turn_enqueue(const struct bench_turn *turn, int calls)
{
    int grouped = turn->rank->options->group_calls;
    size_t index = 0;
    for (int i = 0; i < calls; i++) {
        if (grouped > 1)
            tool_library_begin_group(turn->library);
        for (int member = 0; member < grouped; member++) {
            struct bench_operands at =
                bench_buffers_place(turn->buffers, turn->call, turn->placement, index++);
            turn->call->collective->enqueue(turn->library, turn->call, at.send, at.recv);
        }
        if (grouped > 1)
            tool_library_end_group(turn->library);
    }
}

/* For when every rank has finished. All are on one machine, so their clocks agree. */
static struct bench_link_cost cost_since(const struct tool_world *world,
                                         struct bench_traffic before, double start, double end)
{
    struct bench_traffic after = bench_network_traffic();
    double first_start = -tool_world_max(world, -start);
    double last_end = tool_world_max(world, end);
    double bytes = fmax(after.received - before.received, after.sent - before.sent);
    return (struct bench_link_cost){.seconds = last_end - first_start,
                                    .bytes = tool_world_max(world, bytes)};
}

/* Runs the calls back to back, or as a graph `launches` times. */
static struct timing run_calls(const struct bench_turn *turn, int calls, int launches)
{
    const struct tool_world *world = turn->rank->world;
    const struct tool_device *device = &turn->rank->device;
    CUgraphExec graph = NULL;
    if (launches) {
        tool_device_begin_graph(device);
        bench_turn_enqueue(turn, calls);
        graph = tool_device_end_graph(device);
    }
    bool linked = turn->rank->options->links.count;
    struct bench_traffic before = {0};
    if (linked)
        before = bench_network_traffic();
    double start = tool_world_start_clock(world);
    if (!launches)
        bench_turn_enqueue(turn, calls);
    for (int i = 0; i < launches; i++)
        tool_device_launch_graph(device, graph);
    tool_library_wait(turn->library);
    double end = tool_world_clock();
    /* No rank goes on to other GPU work until the slowest has stopped its clock. */
    double seconds = tool_world_mean(world, end - start);
    struct bench_link_cost cost = {0};
    if (linked)
        cost = cost_since(world, before, start, end);
    if (launches)
        tool_device_free_graph(graph);
    double runs = (double)calls * MAX(launches, 1);
    return (struct timing){.seconds = seconds / runs,
                           .cost = {.seconds = cost.seconds / runs, .bytes = cost.bytes / runs}};
}

/* As many of the `wanted` calls as fit in the budget, but `least` even if they do not. */
static int fit(int wanted, int least, double budget, double seconds_each)
{
    return (int)fmin(wanted, fmax(least, budget / seconds_each));
}

/*
 * The warm-up for --max-time on shaped links. There a long call gives a steady time by itself, and
 * needs a warm-up only to connect. `known` is a call's time in the previous repeat, or 0.
 */
static int warm_up_links(const struct bench_turn *turn, double known)
{
    const struct bench_options *options = turn->rank->options;
    double budget = options->max_seconds / MAX(options->graph_launches, 1);
    double least = bench_measure_least(options, turn->call).seconds * options->group_calls;
    if (known > budget / 2)
        return 1;
    double seconds = run_calls(turn, 1, 0).cost.seconds;
    if (options->warmups > 1 && least <= budget / 2) {
        int calls = fit(options->warmups - 1, 1, budget, fmax(seconds, least));
        seconds = run_calls(turn, calls, 0).cost.seconds;
    }
    /* A full token bucket lets a short warm-up beat the links' rate. */
    return fit(options->iterations, 1, budget, fmax(seconds, least));
}

/* Returns how many calls to time. Ranks agree on it, because they all see the same times. */
static int warm_up(const struct bench_turn *turn, double known)
{
    const struct bench_options *options = turn->rank->options;
    if (options->max_seconds == 0) {
        if (options->warmups)
            run_calls(turn, options->warmups, 0);
        return options->iterations;
    }
    if (options->links.count)
        return warm_up_links(turn, known);
    /* The first call may also set up connections, so any later ones give the better estimate. */
    double seconds = run_calls(turn, 1, 0).seconds;
    if (options->warmups > 1) {
        int calls = fit(options->warmups - 1, 1, options->max_seconds, seconds);
        seconds = run_calls(turn, calls, 0).seconds;
    }
    seconds *= MAX(options->graph_launches, 1);
    return fit(options->iterations, 2, options->max_seconds, seconds);
}

long long bench_turn_check(const struct bench_turn *turn, const struct bench_products *products)
{
    struct bench_rank *rank = turn->rank;
    bool undefined =
        turn->placement == BENCH_IN_PLACE && (turn->call->collective->shape & BENCH_NO_IN_PLACE);
    if (undefined || !rank->options->checks)
        return BENCH_NOT_CHECKED;
    size_t grouped = (size_t)rank->options->group_calls;
    size_t wrong = 0;
    for (int i = 0; i < rank->options->checks; i++) {
        bench_buffers_fill_for_check(turn->buffers, turn->call, turn->placement, grouped);
        if (products)
            bench_products_enqueue(products);
        run_calls(turn, 1, MIN(rank->options->graph_launches, 1));
        if (products)
            bench_products_wait(products);
        wrong += bench_buffers_count_wrong(turn->buffers, turn->call, turn->placement, grouped);
    }
    return (long long)tool_world_sum(rank->world, (double)wrong);
}

static int compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a;
    double y = *(const double *)b;
    return (x > y) - (x < y);
}

double bench_median(const double *samples, int count)
{
    double sorted[BENCH_MAX_REPEATS];
    memcpy(sorted, samples, (size_t)count * sizeof *sorted);
    qsort(sorted, (size_t)count, sizeof *sorted, compare_doubles);
    return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

static void summarise(const struct bench_options *options, const struct timing *timings,
                      struct bench_result *result)
{
    double slowest[BENCH_MAX_REPEATS], bytes[BENCH_MAX_REPEATS];
    for (int repeat = 0; repeat < options->repeats; repeat++) {
        result->samples[repeat] = timings[repeat].seconds / options->group_calls;
        slowest[repeat] = timings[repeat].cost.seconds / options->group_calls;
        bytes[repeat] = timings[repeat].cost.bytes / options->group_calls;
    }
    result->repeats = options->repeats;
    result->seconds = bench_median(result->samples, options->repeats);
    result->cost = (struct bench_link_cost){.seconds = bench_median(slowest, options->repeats),
                                            .bytes = bench_median(bytes, options->repeats)};
}

struct bench_link_cost bench_measure_least(const struct bench_options *options,
                                           const struct bench_call *call)
{
    if (!options->links.count)
        return (struct bench_link_cost){0};
    double bytes = bench_least_bytes(&options->hosts, call);
    return (struct bench_link_cost){.seconds = bench_links_seconds(&options->links, bytes),
                                    .bytes = bytes};
}

void bench_measure(struct bench_rank *rank, const struct bench_call *call,
                   enum bench_placement placement, struct bench_result *results)
{
    const struct bench_options *options = rank->options;
    struct bench_turn turn = {.rank = rank, .call = call, .placement = placement};
    struct timing timings[BENCH_MAX_LIBRARIES][BENCH_MAX_REPEATS];
    size_t most_calls =
        (size_t)MAX(options->iterations, options->warmups) * (size_t)options->group_calls;
    for (int repeat = 0; repeat < options->repeats; repeat++) {
        for (int i = 0; i < options->libraries; i++) {
            struct bench_buffers *previous = turn.buffers;
            turn.buffers = bench_rank_buffers(rank, i);
            /* Only in-place calls use up their input. */
            if (placement == BENCH_IN_PLACE || (repeat == 0 && turn.buffers != previous))
                bench_buffers_fill_for_timing(turn.buffers, call, placement, most_calls);
            turn.library = bench_rank_enter(rank, i);
            int calls = warm_up(&turn, repeat ? timings[i][repeat - 1].cost.seconds : 0);
            results[i].iterations[repeat] = calls;
            timings[i][repeat] = run_calls(&turn, calls, options->graph_launches);
            bench_rank_leave(rank, i);
        }
    }
    for (int i = 0; i < options->libraries; i++) {
        summarise(options, timings[i], &results[i]);
        turn.library = bench_rank_enter(rank, i);
        turn.buffers = bench_rank_buffers(rank, i);
        results[i].wrong = bench_turn_check(&turn, NULL);
        bench_rank_leave(rank, i);
    }
}
