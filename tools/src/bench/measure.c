#include "measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* One library's turn at a call. */
struct turn {
    struct weft_rank *rank;
    const struct weft_library *library;
    struct weft_buffers *buffers;
    const struct weft_call *call;
    enum weft_placement placement;
};

/* With -m, each of the `calls` here and below stands for a group. */
static void enqueue_calls(const struct turn *turn, int calls)
{
    int grouped = turn->rank->options->group_calls;
    size_t index = 0;
    for (int i = 0; i < calls; i++) {
        if (grouped > 1)
            weft_library_begin_group(turn->library);
        for (int member = 0; member < grouped; member++) {
            struct weft_operands at =
                weft_buffers_place(turn->buffers, turn->call, turn->placement, index++);
            turn->call->collective->enqueue(turn->library, turn->call, at.send, at.recv);
        }
        if (grouped > 1)
            weft_library_end_group(turn->library);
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
    size_t grouped = (size_t)rank->options->group_calls;
    size_t wrong = 0;
    for (int i = 0; i < rank->options->checks; i++) {
        weft_buffers_fill_for_check(turn->buffers, turn->call, turn->placement, grouped);
        run_calls(turn, 1, MIN(rank->options->graph_launches, 1));
        wrong += weft_buffers_count_wrong(turn->buffers, turn->call, turn->placement, grouped);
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
    size_t most_calls =
        (size_t)MAX(options->iterations, options->warmups) * (size_t)options->group_calls;
    for (int repeat = 0; repeat < options->repeats; repeat++) {
        for (int i = 0; i < options->libraries; i++) {
            struct weft_buffers *previous = turn.buffers;
            turn.buffers = weft_rank_buffers(rank, i);
            /* Only in-place calls use up their input. */
            if (placement == WEFT_IN_PLACE || (repeat == 0 && turn.buffers != previous))
                weft_buffers_fill_for_timing(turn.buffers, call, placement, most_calls);
            turn.library = weft_rank_enter(rank, i);
            int calls = warm_up(&turn);
            results[i].iterations[repeat] = calls;
            results[i].samples[repeat] =
                run_calls(&turn, calls, options->graph_launches) / options->group_calls;
            weft_rank_leave(rank, i);
        }
    }
    for (int i = 0; i < options->libraries; i++) {
        results[i].seconds = median(results[i].samples, options->repeats);
        turn.library = weft_rank_enter(rank, i);
        turn.buffers = weft_rank_buffers(rank, i);
        results[i].wrong = check(&turn);
        weft_rank_leave(rank, i);
    }
}
