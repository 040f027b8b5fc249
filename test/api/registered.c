#include "registered.h"

#include "batch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void registered_open(struct driver *driver, struct registered *scene)
{
    team_open(driver, &scene->team, 0, driver->world_size);
    FOR_EACH_RANK (rank, driver) {
        scene->usual[rank->index] = rank->arena;
        scene->sends[rank->index] = 0;
        rank_select(rank);
        NCCL(ncclMemAlloc((void **)&rank->arena.base, rank->arena.bytes));
        NCCL(ncclCommRegister(team_comm(&scene->team, rank), rank->arena.base, rank->arena.bytes,
                              &scene->handles[rank->index]));
    }
    board_meet();
}

void registered_drop(struct driver *driver, struct registered *scene, int index)
{
    if (!driver_has(driver, index))
        return;
    NCCL(ncclCommDeregister(scene->team.comms[index], scene->handles[index]));
    scene->handles[index] = NULL;
}

/* A rank on a GPU logs this in the background. */
static void await_line(size_t log_start, const char *line)
{
    bool found = false;

    report_doing("waiting for the log to say \"%s\"", line);
    for (int waited_ms = 0; !found && waited_ms < options.watchdog_seconds * 250; waited_ms++) {
        char *log = read_whole_file(STDERR_FILENO);

        found = strstr(log + log_start, line);
        free(log);
        usleep(found ? 0 : 1000);
    }
    if (!found)
        report_wrong("the log does not say \"%s\"", line);
}

static void await_report(size_t log_start, int index, int count, const char *what)
{
    char line[64];

    snprintf(line, sizeof line, "rank %d: %d %s", index, count, what);
    await_line(log_start, line);
}

static void await_network_report(size_t log_start, int index, size_t *read, size_t *written)
{
    char line[64];

    snprintf(line, sizeof line, "rank %d: the network read ", index);
    await_line(log_start, line);
    char *log = read_whole_file(STDERR_FILENO),
         *rest = strstr(log + log_start, line) + strlen(line);

    *read = strtoull(rest, &rest, 10);
    *written = strtoull(rest + strcspn(rest, "0123456789"), NULL, 10);
    free(log);
}

/* Without NVLink between all GPUs, whether a call is zero-copy is up to the cost model. */
static bool all_go_direct(const struct driver *driver)
{
    for (int rank = 1; gpu.rig.machine && rank < driver->world_size; rank++)
        if (!rig_job_expects_peer_stores(&gpu.rig, 0, rank) ||
            rig_distance(gpu.rig.machine, gpu.rig.gpus[0], gpu.rig.gpus[rank % gpu.rig.count]) >
                RIG_NVLINK)
            return false;
    return true;
}

bool goes_direct(const struct driver *driver, call_kind kind)
{
    return !gpu.rig.machine || driver->world_size == 2 ||
           (kind != REDUCE && kind != BROADCAST && kind != BCAST);
}

size_t direct_send_size(void)
{
    return gpu.count ? 57 * MIB : LARGE;
}

bool send_goes_direct(const struct driver *driver, int from, int to)
{
    const struct world *world = driver->world;
    int per_process = driver->world_size / world->processes;

    if (from == to || world->mixed_executors || world->by_settings ||
        (gpu.count && world->processes > 1 && !gpu_under_mps()) ||
        (world->max_bytes && world->max_bytes < direct_send_size()))
        return false;
    return world->hosts ? world->hosts[from / per_process] == world->hosts[to / per_process]
                        : world_goes_direct(world);
}

void team_close_direct(struct driver *driver, struct team *team, int direct, const int *sends)
{
    char *log = read_whole_file(STDERR_FILENO);
    size_t log_start = strlen(log);

    free(log);
    team_close(driver, team);
    FOR_EACH_RANK (rank, driver) {
        if (direct >= 0 && all_go_direct(driver))
            await_report(log_start, rank->index, direct, "collectives worked");
        if (sends && sends[rank->index] && all_go_direct(driver))
            await_report(log_start, rank->index, sends[rank->index], "sends wrote");
    }
}

size_t team_close_counting_engines(struct driver *driver, struct team *team)
{
    size_t log_start = (size_t)lseek(STDERR_FILENO, 0, SEEK_END);
    char line[64];

    snprintf(line, sizeof line, "rank %d: copy engines carried ", driver->ranks->index);
    team_close(driver, team);
    await_line(log_start, line);
    char *log = read_whole_file(STDERR_FILENO);
    size_t calls = strtoull(strstr(log + log_start, line) + strlen(line), NULL, 10);

    free(log);
    return calls;
}

void registered_close(struct driver *driver, struct registered *scene, int direct)
{
    for (int index = 0; index < driver->world_size; index++)
        registered_drop(driver, scene, index);
    team_close_direct(driver, &scene->team, direct, scene->sends);
    FOR_EACH_RANK (rank, driver) {
        rank_select(rank);
        NCCL(ncclMemFree(rank->arena.base));
        rank->arena = scene->usual[rank->index];
    }
}

void registered_close_expecting(struct driver *driver, struct registered *scene, size_t least_read,
                                size_t least_written)
{
    size_t log_start = (size_t)lseek(STDERR_FILENO, 0, SEEK_END), read = 0, written = 0;

    registered_close(driver, scene, -1);
    FOR_EACH_RANK (rank, driver) {
        await_network_report(log_start, rank->index, &read, &written);
        if (read < least_read || written < least_written)
            report_wrong(
                "the network read %zu bytes of rank %d's buffers and wrote %zu slices, not %zu "
                "and %zu",
                read, rank->index, written, least_read, least_written);
    }
}

bool world_goes_direct(const struct world *world)
{
    return !world->hosts && !(world->settings[0] && strstr(world->settings[0], "P2P_DISABLE"));
}
