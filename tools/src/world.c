#include "world.h"

#include "fail.h"
#include "rendezvous.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* How long ranks get to end after each signal. */
#define ENDING_SECONDS 3

/* Anonymous memory that the ranks and their parent share. One for each rank's pair follows it. */
struct tool_shared_memory {
    atomic_int arrived;
    atomic_int round;
    unsigned char message[TOOL_WORLD_MAX_MESSAGE];
    double values[TOOL_WORLD_MAX_RANKS];
    bool returned[TOOL_WORLD_MAX_RANKS]; /* tells a finished rank from a library's exit(0) */
};

double tool_world_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void tool_world_pause(const struct tool_world *world)
{
    if (world->oversubscribed)
        nanosleep(&(struct timespec){.tv_nsec = 10000}, NULL);
    else
        sched_yield();
}

/* Each arrival pairs with the last rank's, and its new `round` with the others' loads of it. */
static void barrier_in_shared_memory(const struct tool_world *world)
{
    struct tool_shared_memory *shared = world->shared;
    int round = atomic_load(&shared->round);
    if (atomic_fetch_add(&shared->arrived, 1) == world->size - 1) {
        atomic_store(&shared->arrived, 0);
        atomic_fetch_add(&shared->round, 1);
        syscall(SYS_futex, &shared->round, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
        return;
    }
    double spin_until = tool_world_clock() + TOOL_WORLD_SPIN_SECONDS;
    while (atomic_load(&shared->round) == round) {
        if (world->oversubscribed || tool_world_clock() > spin_until)
            syscall(SYS_futex, &shared->round, FUTEX_WAIT, round, NULL, NULL, 0);
    }
}

void tool_world_barrier(const struct tool_world *world)
{
    if (world->sockets)
        tool_rendezvous_all_reduce(world, 0, fmax);
    else
        barrier_in_shared_memory(world);
}

double tool_world_start_clock(const struct tool_world *world)
{
    /* Sleepers wake tens of microseconds apart; at the second barrier all are still spinning. */
    tool_world_barrier(world);
    tool_world_barrier(world);
    return tool_world_clock();
}

void tool_world_broadcast(const struct tool_world *world, void *message, size_t bytes)
{
    if (world->sockets) {
        tool_rendezvous_broadcast(world, message, bytes);
        return;
    }
    if (world->rank == 0)
        memcpy(world->shared->message, message, bytes);
    tool_world_barrier(world);
    memcpy(message, world->shared->message, bytes);
    tool_world_barrier(world);
}

static double all_reduce(const struct tool_world *world, double value, tool_world_op *op)
{
    if (world->sockets)
        return tool_rendezvous_all_reduce(world, value, op);
    world->shared->values[world->rank] = value;
    tool_world_barrier(world);
    double result = world->shared->values[0];
    for (int rank = 1; rank < world->size; rank++)
        result = op(result, world->shared->values[rank]);
    tool_world_barrier(world);
    return result;
}

static double add(double a, double b)
{
    return a + b;
}

double tool_world_sum(const struct tool_world *world, double value)
{
    return all_reduce(world, value, add);
}

double tool_world_max(const struct tool_world *world, double value)
{
    return all_reduce(world, value, fmax);
}

double tool_world_mean(const struct tool_world *world, double value)
{
    return tool_world_sum(world, value) / world->size;
}

static int count_cores(void)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        return (int)sysconf(_SC_NPROCESSORS_ONLN);
    return CPU_COUNT(&cores);
}

struct tool_world tool_world_pair(const struct tool_world *world, int other)
{
    struct tool_world pair = *world;
    pair.rank = pair.local_rank = world->rank > other;
    pair.size = pair.local_size = world->rank == other ? 1 : 2;
    pair.oversubscribed = pair.size > count_cores();
    pair.shared = world->shared + 1 + (pair.rank ? other : world->rank);
    return pair;
}

static _Noreturn void run_rank(const struct tool_world *world, pid_t parent, tool_world_body *body,
                               const void *context)
{
    /* A parent that is killed outright cannot end its ranks, so the kernel does. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        tool_fail_exit();
    tool_fail_set_rank(world->rank);
    int status = body(world, context);
    world->shared->returned[world->rank] = true;
    exit(status);
}

/* Collects the ranks that have ended and clears their pids. False if one did not finish. */
static bool reap(const struct tool_world *world, pid_t *pids, int *running, int *worst)
{
    for (int rank = 0; rank < world->size; rank++) {
        int status;
        if (!pids[rank] || waitpid(pids[rank], &status, WNOHANG) <= 0)
            continue;
        pids[rank] = 0;
        --*running;
        if (WIFSIGNALED(status)) {
            tool_print_error("rank %d died (%s); ending the run", rank,
                             strsignal(WTERMSIG(status)));
            return false;
        }
        if (!world->shared->returned[rank]) {
            tool_print_error("rank %d exited early with status %d; ending the run", rank,
                             WEXITSTATUS(status));
            return false;
        }
        if (WEXITSTATUS(status) > *worst)
            *worst = WEXITSTATUS(status);
    }
    return true;
}

static int supervise(const struct tool_world *world, pid_t *pids, const sigset_t *signals)
{
    int worst = TOOL_EXIT_OK;
    for (int running = world->size; running > 0;) {
        int received = sigwaitinfo(signals, NULL);
        if (received == SIGINT || received == SIGTERM) {
            tool_print_error("%s; ending the run", strsignal(received));
            return 128 + received;
        }
        if (!reap(world, pids, &running, &worst))
            return TOOL_EXIT_FAILED;
    }
    return worst;
}

/* A rank that is stuck in the GPU's driver outlasts even SIGKILL, so the wait has a limit. */
static void end_ranks(pid_t *pids, int size, int signal_number)
{
    double deadline = tool_world_clock() + ENDING_SECONDS;
    for (int rank = 0; rank < size; rank++) {
        if (pids[rank])
            kill(pids[rank], signal_number);
    }
    for (int rank = 0; rank < size; rank++) {
        while (pids[rank]) {
            if (waitpid(pids[rank], NULL, WNOHANG) != 0)
                pids[rank] = 0;
            else if (tool_world_clock() > deadline)
                break;
            else
                nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        }
    }
}

int tool_world_run(int size, tool_world_body *body, const void *context)
{
    struct tool_world world = {
        .size = size, .local_size = size, .hosts = 1, .oversubscribed = size > count_cores()};
    size_t shared_bytes = (1 + (size_t)size) * sizeof *world.shared;
    world.shared =
        mmap(NULL, shared_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (world.shared == MAP_FAILED)
        TOOL_FAIL("cannot map memory for the ranks to share: %s", strerror(errno));

    sigset_t signals, old_mask;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGCHLD);
    signal(SIGCHLD, SIG_DFL); /* an inherited SIG_IGN would hide how ranks end */
    sigprocmask(SIG_BLOCK, &signals, &old_mask);
    fflush(NULL);

    pid_t parent = getpid();
    pid_t pids[TOOL_WORLD_MAX_RANKS] = {0};
    for (; world.rank < size; world.rank++) {
        pid_t pid = fork();
        if (pid < 0) {
            tool_print_error("cannot start rank %d: %s; try fewer ranks", world.rank,
                             strerror(errno));
            break;
        }
        if (pid == 0) {
            sigprocmask(SIG_SETMASK, &old_mask, NULL);
            world.local_rank = world.rank;
            run_rank(&world, parent, body, context);
        }
        pids[world.rank] = pid;
    }
    int status = world.rank == size ? supervise(&world, pids, &signals) : TOOL_EXIT_FAILED;
    end_ranks(pids, size, SIGTERM);
    end_ranks(pids, size, SIGKILL);
    sigprocmask(SIG_SETMASK, &old_mask, NULL);
    munmap(world.shared, shared_bytes);
    return status;
}

int tool_world_join(const struct tool_launch_info *launch, tool_world_body *body,
                    const void *context)
{
    struct tool_world world = {.rank = launch->rank, .size = launch->size};
    tool_fail_set_rank(world.rank);
    tool_rendezvous_open(&world, launch);
    /* A launcher may bind each rank to cores of its own, so this process's share says nothing. */
    world.oversubscribed = world.local_size > sysconf(_SC_NPROCESSORS_ONLN);
    int status = body(&world, context);
    /* A launcher ends all ranks when one exits with a failure, which must not cut the output. */
    tool_world_barrier(&world);
    tool_rendezvous_close(&world);
    return status;
}
