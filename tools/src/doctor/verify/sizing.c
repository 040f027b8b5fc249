#include "sizing.h"

#include "../../bench/measure.h"
#include "watchdog.h"

#include <math.h>
#include <sys/param.h>

enum { MOST_GROWTH = 16, MOST_ITERATIONS = 20, REPEATS = 3 };

/* A longer repeat would be no more exact. */
#define REPEAT_SECONDS 0.01

/* A low guess at how many bytes a rank can fill and check in a second. */
#define CHECKING_RATE 2e9

/* Ranks must decide alike, so each figure that they go by is the highest of theirs. */
static double agree(const struct verify_sizing *sizing, double value)
{
    return tool_world_max(sizing->rank->world, value);
}

static double agreed_clock(const struct verify_sizing *sizing)
{
    return agree(sizing, tool_world_clock());
}

static bool has_failed(const struct verify_sizing *sizing)
{
    return agree(sizing, tool_library_has_failed(&sizing->rank->libraries[BENCH_TESTED])) != 0;
}

static double predict(const struct verify_sizing *sizing, size_t bytes)
{
    const struct tool_library *library = &sizing->rank->libraries[BENCH_TESTED];
    const struct bench_buffers *buffers = &sizing->rank->buffers[BENCH_TESTED];
    struct bench_call call = sizing->call;

    bench_call_set_size(&call, bytes, library->world->size);
    tool_library_begin_group(library);
    call.collective->enqueue(library, &call, buffers->send, buffers->recv);
    return agree(sizing, tool_library_simulate_group(library));
}

/* Times calls and checks one more. Keeps the least time, since other work can only add to it. */
static void measure(struct verify_sizing *sizing, int repeats, int iterations,
                    struct verify_result *result)
{
    struct bench_result measured;

    sizing->options->repeats = repeats;
    sizing->options->iterations = iterations;
    result->finished = false;
    verify_watchdog_allow(sizing->hang_seconds);
    bench_measure(sizing->rank, &sizing->call, BENCH_OUT_OF_PLACE, &measured);
    result->finished = !has_failed(sizing);
    result->wrong += measured.wrong;
    for (int i = 0; i < repeats; i++)
        result->seconds = fmin(result->seconds, measured.samples[i]);
}

static void try_size(struct verify_sizing *sizing, size_t bytes, struct verify_result *result)
{
    bench_call_set_size(&sizing->call, bytes, sizing->rank->world->size);
    *result = (struct verify_result){.bytes = sizing->call.bytes, .seconds = INFINITY};
    result->predicted = predict(sizing, bytes);
    measure(sizing, 1, 1, result);
}

/* Times the size that was tried last more exactly, if that can be done before `end`. */
static void refine(struct verify_sizing *sizing, double end, struct verify_result *result)
{
    double repeat_seconds = (end - agreed_clock(sizing)) / (REPEATS + 1);
    double iterations = fmin(repeat_seconds, REPEAT_SECONDS) / result->seconds;

    if (result->finished && !result->wrong && result->seconds < repeat_seconds)
        measure(sizing, REPEATS, (int)fmax(1, fmin(iterations, MOST_ITERATIONS)), result);
}

/*
 * The largest size that can be both tried and refined in `left` seconds, by the prediction and by
 * the last try, which was of `bytes` and took `took` seconds in all.
 */
static size_t next_size(const struct verify_sizing *sizing, const struct verify_result *last,
                        size_t bytes, double took, double left)
{
    size_t next = MIN(bytes * MOST_GROWTH, sizing->options->max_bytes);

    for (; next > bytes; next /= 2) {
        double call = fmax(last->seconds * (double)next / (double)bytes, predict(sizing, next));
        if (2 * (took + (double)next / CHECKING_RATE) + (REPEATS + 3) * call < left)
            break;
    }
    return next;
}

static void grow(struct verify_sizing *sizing, double end, struct verify_result *result)
{
    for (size_t bytes = 0, next = VERIFY_FIRST_LARGE_BYTES; next > bytes;) {
        double start = agreed_clock(sizing);

        bytes = next;
        try_size(sizing, bytes, result);
        if (!result->finished || result->wrong)
            return;
        double now = agreed_clock(sizing);
        next = next_size(sizing, result, bytes, now - start, end - now);
    }
}

void verify_sizing_run(struct verify_sizing sizing, struct verify_test *test)
{
    struct verify_test unused;
    struct verify_result *results = sizing.rank->world->rank == 0 ? test->results : unused.results;

    if (has_failed(&sizing))
        return;
    double start = agreed_clock(&sizing), seconds = agree(&sizing, sizing.seconds);
    try_size(&sizing, VERIFY_SMALL_BYTES, &results[VERIFY_SMALL]);
    refine(&sizing, start + seconds / 4, &results[VERIFY_SMALL]);
    if (!results[VERIFY_SMALL].finished)
        return;
    grow(&sizing, start + seconds, &results[VERIFY_LARGE]);
    refine(&sizing, start + seconds, &results[VERIFY_LARGE]);
}
