#include "measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* One library's turn at a call. */
struct turn {
    struct weft_rank *rank;
    const struct weft_library *library;
    const struct weft_call *call;
    enum weft_placement placement;
};

static void enqueue_calls(const struct turn *turn, int calls)
{
    for (int i = 0; i < calls; i++) {
        struct weft_operands at =
            weft_buffers_place(&turn->rank->buffers, turn->call, turn->placement, i);
        turn->call->collective->enqueue(turn->library, turn->call, at.send, at.recv);
    }
}

/* Runs the calls back to back, or as a graph `launches` times. Returns mean seconds per call. */
static double run_calls(const struct turn *turn, int calls, int launches)
{
    const struct weft_team *team = turn->rank->team;
    const struct weft_device *device = &turn->rank->device;
    CUgraphExec graph = NULL;
    if (launches) {
        weft_device_begin_graph(device);
        enqueue_calls(turn, calls);
        graph = weft_device_end_graph(device);
    }
    double start = weft_team_start_clock(team);
    if (!launches)
        enqueue_calls(turn, calls);
    for (int i = 0; i < launches; i++)
        weft_device_launch_graph(device, graph);
    weft_library_wait(turn->library);
    /* No rank goes on to other GPU work until the slowest has stopped its clock. */
    double seconds = weft_team_mean(team, weft_team_clock() - start);
    if (launches)
        weft_device_free_graph(graph);
    return seconds / calls / MAX(launches, 1);
}

/* As many of the `wanted` calls as fit in the budget, but `least` even if they do not. */
static int fit(int wanted, int least, double budget, double seconds_each)
{
    return (int)fmin(wanted, fmax(least, budget / seconds_each));
}

/* Returns how many calls to time. Ranks agree on it, because they all see the same mean time. */
static int warm_up(const struct turn *turn)
{
    const struct weft_bench_options *options = turn->rank->options;
    if (options->max_seconds == 0) {
        if (options->warmups)
            run_calls(turn, options->warmups, 0);
        return options->iterations;
    }
    /* The first call may also set up connections, so any later ones give the better estimate. */
    double seconds = run_calls(turn, 1, 0);
    if (options->warmups > 1)
        seconds = run_calls(turn, fit(options->warmups - 1, 1, options->max_seconds, seconds), 0);
    seconds *= MAX(options->graph_launches, 1);
    return fit(options->iterations, 2, options->max_seconds, seconds);
}

static long long check(const struct turn *turn)
{
    struct weft_rank *rank = turn->rank;
    bool undefined =
        turn->placement == WEFT_IN_PLACE && (turn->call->collective->shape & WEFT_NO_IN_PLACE);
    if (undefined || !rank->options->checks)
        return WEFT_NOT_CHECKED;
    size_t wrong = 0;
    for (int i = 0; i < rank->options->checks; i++) {
        weft_buffers_fill_for_check(&rank->buffers, turn->call, turn->placement);
        run_calls(turn, 1, MIN(rank->options->graph_launches, 1));
        wrong += weft_buffers_count_wrong(&rank->buffers, turn->call, turn->placement);
    }
    return (long long)weft_team_sum(rank->team, (double)wrong);
}

static int compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a;
    double y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median(const double *samples, int count)
{
    double sorted[WEFT_BENCH_MAX_REPEATS];
    memcpy(sorted, samples, (size_t)count * sizeof *sorted);
    qsort(sorted, (size_t)count, sizeof *sorted, compare_doubles);
    return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

void weft_measure(struct weft_rank *rank, const struct weft_call *call,
                  enum weft_placement placement, struct weft_result *results)
{
    const struct weft_bench_options *options = rank->options;
    struct turn turn = {.rank = rank, .call = call, .placement = placement};
    for (int repeat = 0; repeat < options->repeats; repeat++) {
        for (int i = 0; i < options->libraries; i++) {
            /* Only in-place calls use up their input. */
            if (placement == WEFT_IN_PLACE || (repeat == 0 && i == 0))
                weft_buffers_fill_for_timing(&rank->buffers, call, placement,
                                             MAX(options->iterations, options->warmups));
            turn.library = weft_rank_enter(rank, i);
            int calls = warm_up(&turn);
            results[i].iterations[repeat] = calls;
            results[i].samples[repeat] = run_calls(&turn, calls, options->graph_launches);
            weft_rank_leave(rank, i);
        }
    }
    for (int i = 0; i < options->libraries; i++) {
        results[i].seconds = median(results[i].samples, options->repeats);
        turn.library = weft_rank_enter(rank, i);
        results[i].wrong = check(&turn);
        weft_rank_leave(rank, i);
    }
}
