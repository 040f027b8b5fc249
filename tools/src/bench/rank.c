#include "rank.h"

#include "../fail.h"
#include "startup.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static char *copy_text(const char *text, size_t length)
{
    return memcpy(tool_alloc_or_fail(length + 1, 1), text, length);
}

/* Sets the variable that `assignment` names, or removes it for NULL. Returns its old value. */
static char *swap_variable(const char *assignment, const char *value)
{
    char *name = copy_text(assignment, strcspn(assignment, "="));
    const char *old = getenv(name);
    char *kept = old ? copy_text(old, strlen(old)) : NULL;
    if ((value ? setenv(name, value, 1) : unsetenv(name)) != 0)
        TOOL_FAIL("out of memory for the variable %s", name);
    free(name);
    return kept;
}

const struct tool_library *bench_rank_enter(struct bench_rank *rank, int library)
{
    for (int i = 0; library == BENCH_AGAINST && i < rank->options->variable_count; i++) {
        const char *assignment = rank->options->variables[i];
        rank->hidden_values[i] = swap_variable(assignment, strchr(assignment, '=') + 1);
    }
    return &rank->libraries[library];
}

void bench_rank_leave(struct bench_rank *rank, int library)
{
    /* Backwards, in case a name was given twice. */
    for (int i = rank->options->variable_count - 1; library == BENCH_AGAINST && i >= 0; i--) {
        free(swap_variable(rank->options->variables[i], rank->hidden_values[i]));
        free(rank->hidden_values[i]);
    }
}

static void open_library(struct bench_rank *rank, int index)
{
    struct tool_library *library = &rank->libraries[index];
    bench_rank_enter(rank, index);
    tool_library_load(library, rank->options->paths[index], rank->world, &rank->device);
    if (rank->options->time_init)
        rank->init_seconds[index] = bench_time_init(library);
    else
        tool_library_join(library);
    bench_rank_leave(rank, index);
}

static int count_buffers(const struct bench_options *options)
{
    return options->registration == TOOL_UNREGISTERED ? 1 : options->libraries;
}

struct bench_buffers *bench_rank_buffers(struct bench_rank *rank, int library)
{
    return &rank->buffers[library % count_buffers(rank->options)];
}

static void open_buffers(struct bench_rank *rank)
{
    const struct bench_options *options = rank->options;
    /* The calls of a group may run at once, so they must not overlap. */
    size_t capacity = options->max_bytes * (size_t)options->group_calls;
    size_t shift = options->misalign ? (size_t)(1 + rank->world->rank % 7) : 0;
    for (int i = 0; i < count_buffers(options); i++) {
        bench_buffers_open(&rank->buffers[i], bench_rank_enter(rank, i),
                           (enum tool_registration)options->registration, capacity, shift);
        bench_rank_leave(rank, i);
    }
}

void bench_rank_open(struct bench_rank *rank)
{
    const struct bench_options *options = rank->options;
    bench_hosts_pretend(&options->hosts, rank->world->rank);
    if (options->beside_compute && rank->world->rank == 0)
        bench_products_open(&rank->products, &rank->device);
    /* Without it, NVIDIA's library refuses ranks that share a GPU. */
    if (rank->device.gpus && rank->world->local_size > rank->device.gpus)
        setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
    /* The --against library loads first, so that its plugins find it as libnccl.so.2. */
    for (int i = options->libraries - 1; i >= 0; i--)
        open_library(rank, i);
    if (options->libraries > 1)
        tool_library_check_apart(&rank->libraries[BENCH_TESTED], &rank->libraries[BENCH_AGAINST]);
    if (options->time_copy && rank->world->rank == 0)
        rank->copy_bandwidth = bench_time_copy(&rank->libraries[BENCH_TESTED]);
    /* The other ranks leave the device alone meanwhile. */
    tool_world_barrier(rank->world);
    open_buffers(rank);
}

void bench_rank_close(struct bench_rank *rank)
{
    for (int i = 0; i < count_buffers(rank->options); i++)
        bench_buffers_close(&rank->buffers[i]);
    for (int i = 0; i < rank->options->libraries; i++)
        tool_library_close(&rank->libraries[i]);
    bench_products_close(&rank->products);
}
