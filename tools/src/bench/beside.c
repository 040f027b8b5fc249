/*
 * A GPU that computes without a pause throttles, so each repeat times the products alone as well,
 * and each timing follows the same rest.
 */
#include "beside.h"

#include "trace.h"

#include <math.h>
#include <sys/param.h>
#include <time.h>

#define REST_SECONDS 0.01

/* Long enough for a call's kernel to have started. */
#define HEAD_START_SECONDS 1e-3

enum {
    /* Peers are late, and calls go on, for this many times the products' time alone. */
    COVER = 3,
    /* A batch gets this fraction of --max-time: a repeat runs about four, and there are nine. */
    BATCHES_IN_BUDGET = 36,
    LEAST_REPEATS = 3,
};

/* Calls that are enqueued together. */
struct batch {
    const struct bench_turn *turn;
    int calls;
    CUgraphExec graph; /* with -G */
};

static void enqueue(const struct batch *batch)
{
    if (batch->graph)
        tool_device_launch_graph(&batch->turn->rank->device, batch->graph);
    else
        bench_turn_enqueue(batch->turn, batch->calls);
}

/* Returns the time from this rank's `start` until the slowest rank has finished. */
static double finish(const struct bench_turn *turn, double start)
{
    tool_library_wait(turn->library);
    bench_products_wait(&turn->rank->products);
    return tool_world_max(turn->rank->world, tool_world_clock() - start);
}

static double time_batch(const struct batch *batch)
{
    double start = tool_world_start_clock(batch->turn->rank->world);
    enqueue(batch);
    return finish(batch->turn, start);
}

/* Also runs it once, since a graph's first launch may be slow. */
static struct batch open_batch(const struct bench_turn *turn, int calls)
{
    struct batch batch = {.turn = turn, .calls = calls};
    if (turn->rank->options->graph_launches) {
        tool_device_begin_graph(&turn->rank->device);
        bench_turn_enqueue(turn, calls);
        batch.graph = tool_device_end_graph(&turn->rank->device);
        time_batch(&batch);
    }
    return batch;
}

static void close_batch(const struct batch *batch)
{
    if (batch->graph)
        tool_device_free_graph(batch->graph);
}

static void sleep_for(double seconds)
{
    nanosleep(&(struct timespec){(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)}, NULL);
}

static double start_after_rest(const struct bench_turn *turn)
{
    sleep_for(REST_SECONDS);
    return tool_world_start_clock(turn->rank->world);
}

/* Of the products and then the calls, until all have ended. Either may be NULL. */
static double time_together(const struct bench_turn *turn, const struct bench_products *products,
                            const struct batch *batch)
{
    double start = start_after_rest(turn);
    if (products)
        bench_products_enqueue(products);
    if (batch)
        enqueue(batch);
    return finish(turn, start);
}

/*
 * The peers come after a fixed time and not once the products have ended, because a call that holds
 * every SM would then wait for ever. A call that blocks rank 0's thread delays the products too.
 */
static double time_products_while_late(const struct batch *single, double alone)
{
    const struct bench_rank *rank = single->turn->rank;
    double start = start_after_rest(single->turn) + HEAD_START_SECONDS;
    if (rank->world->rank != 0)
        sleep_for(HEAD_START_SECONDS + COVER * alone);
    enqueue(single);
    while (tool_world_clock() < start)
        continue;
    bench_products_enqueue(&rank->products);
    bench_products_wait(&rank->products);
    double seconds = tool_world_clock() - start;
    finish(single->turn, start);
    return seconds;
}

/* Short calls end as fast as they are enqueued, so all but the first batch follow the products. */
static double time_products_during(const struct batch *batch, int batches, bool *outlasted)
{
    const struct bench_rank *rank = batch->turn->rank;
    start_after_rest(batch->turn);
    enqueue(batch);
    double start = tool_world_clock();
    bench_products_enqueue(&rank->products);
    for (; batches > 1 && !bench_products_are_done(&rank->products); batches--)
        enqueue(batch);
    bench_products_wait(&rank->products);
    double seconds = tool_world_clock() - start;
    *outlasted = batches > 1 || !tool_device_is_idle(&rank->device);
    for (; batches > 1; batches--)
        enqueue(batch);
    finish(batch->turn, start);
    return seconds;
}

/* One library's part in a row. */
struct series {
    struct bench_turn turn;
    struct batch single, batch;
    double products[BENCH_MAX_REPEATS], calls[BENCH_MAX_REPEATS], added[BENCH_MAX_REPEATS];
    double late[BENCH_MAX_REPEATS], beside[BENCH_MAX_REPEATS];
    int outlasted; /* in this many repeats */
};

static void take_turn(struct series *series, int repeat)
{
    const struct bench_turn *turn = &series->turn;
    const struct bench_products *products = &turn->rank->products;
    double alone = series->products[repeat] = time_together(turn, products, NULL);
    double calls = series->calls[repeat] = time_together(turn, NULL, &series->batch);
    series->added[repeat] = time_together(turn, products, &series->batch) - alone;
    series->late[repeat] = time_products_while_late(&series->single, alone) / alone;
    /* Every rank has the same two times, so they agree on the number of batches. */
    int batches = (int)ceil(COVER * alone / calls);
    bool outlasted;
    series->beside[repeat] = time_products_during(&series->batch, batches, &outlasted) / alone;
    series->outlasted += outlasted;
}

static struct bench_turn turn_of(struct bench_rank *rank, int library,
                                 const struct bench_call *call, enum bench_placement placement)
{
    return (struct bench_turn){.rank = rank,
                               .library = &rank->libraries[library],
                               .buffers = bench_rank_buffers(rank, library),
                               .call = call,
                               .placement = placement};
}

/* Returns how many calls a batch has time for. The first call may also set up connections. */
static int warm_up(const struct bench_turn *turn)
{
    const struct bench_options *options = turn->rank->options;
    bench_buffers_fill_for_timing(turn->buffers, turn->call, turn->placement,
                                  (size_t)options->iterations * (size_t)options->group_calls);
    time_batch(&(struct batch){.turn = turn, .calls = options->warmups});
    double seconds = INFINITY, budget = options->max_seconds / BATCHES_IN_BUDGET;
    /* A second try keeps one slow call from shortening the batch. */
    for (int i = 0; i < 2 && seconds * options->iterations > budget; i++)
        seconds = fmin(seconds, time_batch(&(struct batch){.turn = turn, .calls = 1}));
    return (int)fmin(options->iterations, fmax(1, budget / seconds));
}

static void summarise(const struct series *series, int repeats, struct bench_result *result)
{
    const struct bench_turn *turn = &series->turn;
    int calls = series->batch.calls;
    for (int i = 0; i < repeats; i++) {
        result->samples[i] = series->calls[i] / calls / turn->rank->options->group_calls;
        result->iterations[i] = calls;
    }
    result->repeats = repeats;
    result->seconds = bench_median(result->samples, repeats);
    result->beside = (struct bench_beside){.products = bench_median(series->products, repeats),
                                           .calls = bench_median(series->calls, repeats),
                                           .added = bench_median(series->added, repeats),
                                           .late = bench_median(series->late, repeats),
                                           .beside = bench_median(series->beside, repeats),
                                           .outlasted = 2 * series->outlasted > repeats,
                                           .sm_seconds = NAN};
    /* A library may run a call differently on a busy GPU, so both ways are checked. */
    result->wrong = bench_turn_check(turn, NULL);
    if (result->wrong != BENCH_NOT_CHECKED)
        result->wrong += bench_turn_check(turn, &turn->rank->products);
}

void bench_beside_measure(struct bench_rank *rank, const struct bench_call *call,
                          enum bench_placement placement, struct bench_result *results)
{
    const struct bench_options *options = rank->options;
    struct series all[BENCH_MAX_LIBRARIES] = {0};
    int calls = options->iterations;
    for (int i = 0; i < rank->options->libraries; i++) {
        bench_rank_enter(rank, i);
        all[i].turn = turn_of(rank, i, call, placement);
        int fitting = warm_up(&all[i].turn);
        calls = MIN(calls, fitting);
        bench_rank_leave(rank, i);
    }
    for (int i = 0; i < rank->options->libraries; i++) {
        bench_rank_enter(rank, i);
        all[i].single = open_batch(&all[i].turn, 1);
        all[i].batch = open_batch(&all[i].turn, calls);
        bench_rank_leave(rank, i);
    }
    double deadline = tool_world_clock() + options->max_seconds * options->libraries;
    int repeats = 0;
    for (bool more = true; more;) {
        for (int i = 0; i < rank->options->libraries; i++) {
            bench_rank_enter(rank, i);
            take_turn(&all[i], repeats);
            bench_rank_leave(rank, i);
        }
        bool has_time = tool_world_max(rank->world, tool_world_clock() - deadline) < 0;
        more = ++repeats < options->repeats && (has_time || repeats < LEAST_REPEATS);
    }
    for (int i = 0; i < rank->options->libraries; i++) {
        bench_rank_enter(rank, i);
        close_batch(&all[i].single);
        close_batch(&all[i].batch);
        summarise(&all[i], repeats, &results[i]);
        bench_rank_leave(rank, i);
    }
}

void bench_beside_trace(struct bench_rank *rank, const struct bench_call *call,
                        enum bench_placement placement, struct bench_result *results)
{
    for (int i = 0; i < rank->options->libraries; i++) {
        bench_rank_enter(rank, i);
        struct bench_turn turn = turn_of(rank, i, call, placement);
        struct batch batch = open_batch(&turn, results[i].iterations[0]);
        /* The first run only drains earlier records, and lets CUPTI prepare the kernels. */
        double sm_seconds = NAN;
        for (int run = 0; run < 2; run++) {
            time_batch(&batch);
            if (rank->world->rank == 0)
                sm_seconds = bench_trace_take_sm_seconds();
        }
        results[i].beside.sm_seconds = sm_seconds / batch.calls / rank->options->group_calls;
        close_batch(&batch);
        bench_rank_leave(rank, i);
    }
}
