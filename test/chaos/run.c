/* One run: make communicators, play a script with the mishap, recover, and play one without. */
#include "run.h"

#include "holdings.h"
#include "pool.h"
#include "script.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#define REGISTERED_BYTES (48 * MIB)

static struct plot plot;

/* Two circles, in a random order of ranks. */
static void split(struct script *script)
{
    struct circle *all = script->circles;
    int size = all->team.size, cut = 1 + script_draw(script, size - 1), order[MAX_PLAYERS] = {0};

    for (int i = 0; i < size; i++) {
        int other = script_draw(script, i + 1);

        order[i] = order[other];
        order[other] = all->processes[i];
    }
    struct circle *halves[] = {script_add_circle(script, order, cut),
                               script_add_circle(script, order + cut, size - cut)};
    int colour = halves[1]->rank >= 0;

    if (all->rank >= 0)
        NCCL(ncclCommSplit(*circle_comm(all), colour, halves[colour]->rank,
                           circle_comm(halves[colour]), NULL));
}

/* The survivors need not all fail in the same split. */
static void split_until_death(struct script *script)
{
    struct circle *all = script->circles;
    int delay = script_draw_scale(script, gpu.count ? 20 : 16);
    uint64_t colours = ref_random(&script->driver->random) + (uint64_t)all->rank;
    double earliest_death = seconds_now() + delay * 1e-6;
    ncclResult_t result = ncclSuccess;

    board_meet();
    if (all->rank == plot.victim)
        signal_self(SIGKILL, delay);
    for (int splits = 1; all->rank >= 0 && result == ncclSuccess; splits++) {
        ncclComm_t child = NULL;

        report_doing("in split %d", splits);
        result = ncclCommSplit(*circle_comm(all), (int)(ref_random(&colours) % 2), 0, &child, NULL);
        NCCL(ncclCommDestroy(child));
    }
    if (all->rank >= 0 &&
        (result != ncclRemoteError || all->rank == plot.victim || seconds_now() < earliest_death))
        report_fatal("a split gave %d on rank %d: %s", (int)result, all->rank,
                     ncclGetLastError(NULL));
}

static void register_arena(struct script *script)
{
    struct arena arena = script->driver->ranks->arena;

    for (int i = 0; plot.registers && i < script->circle_count; i++) {
        struct circle *circle = &script->circles[i];

        if (circle->rank >= 0)
            NCCL(ncclCommRegister(*circle_comm(circle), arena.base, arena.bytes,
                                  &circle->registration));
    }
}

static void perform(struct script *script, bool fateful)
{
    if (fateful && plot.mishap == KILLED_IN_SPLIT) {
        register_arena(script);
        split_until_death(script);
        /* Some programs shrink at once, and others first meet the error in a call. */
        if (script_draw(script, 2))
            return;
    } else {
        if (plot.splits && script->circles->team.size > 1)
            split(script);
        register_arena(script);
    }
    script_write(script, fateful);
    script_play(script);
}

/* Registrations are ended by hand on some, and with the communicator on others. */
static void close_circles(struct script *script, int first)
{
    for (int i = first; i < script->circle_count; i++) {
        struct circle *circle = &script->circles[i];

        if (circle->rank < 0)
            continue;
        if (circle->registration && !circle->error && circle->rank % 2)
            NCCL(ncclCommDeregister(*circle_comm(circle), circle->registration));
        if (circle->error)
            NCCL(ncclCommAbort(*circle_comm(circle)));
        else
            NCCL(ncclCommDestroy(*circle_comm(circle)));
    }
}

static void await_streams(const struct rank *rank)
{
    report_doing("waiting for the streams of communicators that have ended");
    for (int stream = 1; stream <= MAX_CIRCLES; stream++)
        rank_wait(rank, rank->streams[stream]);
}

/* Ends all circles. Returns the communicator of the survivors, to those. */
static ncclComm_t shrink(struct script *script)
{
    struct circle *all = script->circles;
    ncclComm_t smaller = NULL;

    close_circles(script, 1);
    if (all->rank >= 0 && all->rank != plot.victim)
        NCCL(ncclCommShrink(*circle_comm(all), &plot.victim, 1, &smaller, NULL, NCCL_SHRINK_ABORT));
    script->circle_count = 1;
    close_circles(script, 0);
    await_streams(script->driver->ranks);
    script_check(script);
    return smaller;
}

/* The newcomer has no communicator yet. */
static ncclComm_t grow(ncclComm_t comm, bool invites)
{
    ncclUniqueId id;
    ncclComm_t larger = NULL;

    if (invites) {
        NCCL(ncclCommGetUniqueId(comm, &id));
        memcpy(board->shared, &id, sizeof id);
        board->signal = true;
    } else if (!comm) {
        report_doing("waiting to be invited");
        while (!board->signal)
            usleep(10000);
        memcpy(&id, board->shared, sizeof id);
    }
    NCCL(ncclCommGrow(comm, plot.ranks, invites || !comm ? &id : NULL, comm ? -1 : plot.ranks - 1,
                      &larger, NULL));
    NCCL(ncclCommDestroy(comm));
    return larger;
}

static void recover(struct script *script)
{
    int process = script->driver->index, heirs[MAX_PLAYERS], count = 0;
    int inviter = (plot.victim + 1 + script_draw(script, plot.ranks - 1)) % plot.ranks;
    ncclComm_t comm = shrink(script);

    script->circle_count = script->step_count = 0;
    if (process == plot.victim)
        return;
    if (plot.world.processes > plot.ranks)
        comm = grow(comm, process == inviter);
    for (int heir = 0; heir < plot.world.processes; heir++)
        if (heir != plot.victim)
            heirs[count++] = heir;
    *circle_comm(script_add_circle(script, heirs, count)) = comm;
    perform(script, false);
}

static void open_first_circle(struct script *script)
{
    int processes[MAX_PLAYERS];

    for (int i = 0; i < plot.ranks; i++)
        processes[i] = i;
    driver_set(script->driver, "WEFT_STALL_REPORT", plot.reports_stalls ? "1" : "");
    team_open(script->driver, &script_add_circle(script, processes, plot.ranks)->team, 0,
              plot.ranks);
}

static void take_part(struct driver *driver)
{
    static struct script script;
    struct arena *arena = &driver->ranks->arena;

    script = (struct script){.driver = driver, .plot = &plot};
    driver_add_streams(driver, 1 + MAX_CIRCLES);
    team_close(driver, &driver->everyone);
    struct holdings before = holdings_at_rest();

    if (plot.registers) {
        arena_free(driver->ranks, *arena);
        arena->bytes = REGISTERED_BYTES;
        NCCL(ncclMemAlloc((void **)&arena->base, arena->bytes));
    }
    open_first_circle(&script);
    perform(&script, true);
    if (plot_loses_victim(&plot))
        recover(&script);
    close_circles(&script, 0);
    script_check(&script);
    if (plot.registers)
        NCCL(ncclMemFree(arena->base));
    holdings_expect(before, "the run");
}

crew_outcome run_chaos(const struct world *setting)
{
    plot_draw(&plot, setting, options.seed);
    const struct test_case job = {mishap_names[plot.mishap], take_part, 0, NULL,
                                  plot_kills(&plot) ? SOME_ARE_KILLED : EXITS};

    return pool_watch(&plot.world, &job);
}
