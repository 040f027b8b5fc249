/* Collectives, sends and receives on registered buffers. */
#include "registered.h"
#include "trouble.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Enough to go direct at any pace. */
static size_t direct_size(void)
{
    return gpu.count ? 80 * MIB : LARGE;
}

static void direct_every_collective(struct driver *driver)
{
    struct registered scene;
    int direct = 0;

    registered_open(driver, &scene);
    for (call_kind kind = 0; kind < COLLECTIVE_KINDS; kind++) {
        struct call call = varied(driver, &scene.team, kind, direct_size());

        call.in_place &= kind != ALL_TO_ALL; /* that one is always staged */
        direct += goes_direct(driver, kind);
        batch_queue(driver, call);
        batch_add(driver, varied(driver, &scene.team, ALL_REDUCE, 8));
    }
    batch_run(driver);
    registered_close(driver, &scene, direct);
}

/* The reference is the same as for staged calls, so the bits are too. */
static void direct_every_op(struct driver *driver)
{
    struct registered scene;
    int direct = 0;

    registered_open(driver, &scene);
    for (ref_op op = 0; op < REF_OP_COUNT; op++) {
        struct call call =
            varied(driver, &scene.team, (call_kind)(op % REDUCING_KINDS), direct_size());

        call.op = op;
        direct += goes_direct(driver, call.kind);
        if (op == REF_SUM || op == REF_AVG)
            call.type = REF_BFLOAT16;
        call.joins_group = op % 2 && !gpu.count;
        batch_queue(driver, call);
    }
    batch_run(driver);
    registered_close(driver, &scene, direct);
}

/* The last rank deregisters with a call still in flight, and later ones are staged. */
static void direct_until_one_rank_deregisters(struct driver *driver)
{
    struct registered scene;
    int last = driver->world_size - 1;

    registered_open(driver, &scene);
    batch_add(driver, varied(driver, &scene.team, ALL_REDUCE, direct_size()));
    batch_start(driver);
    batch_issue(driver);
    registered_drop(driver, &scene, last);
    batch_finish(driver);
    for (call_kind kind = 0; kind < GATHER; kind += gpu.count ? 4 : 1)
        batch_queue(driver, varied(driver, &scene.team, kind, direct_size()));
    batch_run(driver);
    registered_close(driver, &scene, 1);
}

static void direct_among_random_calls(struct driver *driver)
{
    struct registered scene;

    registered_open(driver, &scene);
    for (int i = 0; i < 24; i++) {
        struct call call = varied(driver, &scene.team, (call_kind)draw(driver, KIND_COUNT),
                                  draw(driver, i % 3 ? LARGE : MEDIUM));

        call.joins_group = draw(driver, 2);
        batch_queue(driver, call);
    }
    batch_run(driver);
    registered_close(driver, &scene, -1);
}

/* Each queue has two large messages of odd sizes and alignments, and a small one between them. */
static void add_direct_rings(struct driver *driver, struct registered *scene, int unregistered)
{
    for (int i = 0; i < 3; i++) {
        struct call call = varied(driver, &scene->team, TRANSFER,
                                  i == 1 ? 8 : direct_send_size() + draw(driver, KIB));

        call.in_place = false;
        call.joins_group = i > 0;
        batch_add_ring(driver, call, 1);
    }
    FOR_EACH_RANK (rank, driver) {
        int next = (rank->index + 1) % driver->world_size;

        if (next != unregistered && send_goes_direct(driver, rank->index, next))
            scene->sends[rank->index] += 2;
    }
}

/* Only the receiver's registration counts, and a receive into a buffer that is being sent is
 * staged. */
static void direct_sends(struct driver *driver)
{
    struct registered scene;

    registered_open(driver, &scene);
    add_direct_rings(driver, &scene, -1);
    batch_run(driver);
    batch_add_ring_in_place(driver, varied(driver, &scene.team, TRANSFER, direct_send_size()), 1);
    batch_run(driver);
    registered_drop(driver, &scene, 0);
    add_direct_rings(driver, &scene, 0);
    batch_run(driver);
    registered_close(driver, &scene, -1);
}

/* As floats, any sum of these has another top byte. */
#define GUARD 0xa5

static void *revoke_soon(void *comm)
{
    usleep(100000);
    EXPECT(ncclCommRevoke(comm, 0) == ncclSuccess);
    return NULL;
}

/* A call in which the last rank writes to the buffer of rank 0. */
typedef ncclResult_t writing_call(const struct victim *victim, size_t floats);

static ncclResult_t send_from_last(const struct victim *victim, size_t floats)
{
    report_doing("in a send or receive of %zu floats", floats);
    if (victim->rank == victim->last)
        return ncclSend(victim->buffer, floats, ncclFloat32, 0, victim->comm, victim->stream);
    if (victim->rank == 0)
        return ncclRecv(victim->buffer, floats, ncclFloat32, victim->last, victim->comm,
                        victim->stream);
    return ncclSuccess;
}

static void give_up(const struct victim *victim, writing_call *call, size_t bytes)
{
    pthread_t revoker;

    start_thread(&revoker, revoke_soon, victim->comm);
    call(victim, bytes / sizeof(float));
    pthread_join(revoker, NULL);
}

/* The last rank has other bytes, so that they show if it sends them. */
static unsigned char guard_of(const struct victim *victim)
{
    return victim->rank == victim->last ? GUARD + 1 : GUARD;
}

static void fill_with_guards(const struct victim *victim, size_t bytes)
{
    unsigned char guard = guard_of(victim);

    if (gpu.count)
        CU(cuMemsetD8Async((CUdeviceptr)victim->buffer, guard, bytes, victim->stream));
    else
        memset(victim->buffer, guard, bytes);
    rank_wait(victim->driver->ranks, victim->stream);
}

static char byte_at(const struct victim *victim, size_t at)
{
    const struct rank *rank = victim->driver->ranks;

    if (!gpu.count)
        return victim->buffer[at];
    CU(cuMemcpyDtoHAsync(rank->mirror, (CUdeviceptr)victim->buffer + at, 1, victim->stream));
    rank_wait(rank, victim->stream);
    return rank->mirror[0];
}

/*
 * The last rank comes to the call once the others have revoked. Its share of a sum is the last
 * part, and a send begins with the first.
 */
static void check_call_given_up(struct driver *driver, writing_call *call)
{
    size_t bytes = direct_size() / (4 * KIB) * (4 * KIB);
    struct victim victim;
    void *handle = NULL;

    victim_open(driver, &victim);
    NCCL(ncclMemAlloc((void **)&victim.buffer, bytes));
    NCCL(ncclCommRegister(victim.comm, victim.buffer, bytes, &handle));
    board_meet();
    if (victim.rank != victim.last)
        give_up(&victim, call, bytes);
    fill_with_guards(&victim, bytes);
    board_meet();
    if (victim.rank == victim.last)
        abort_unfinished(&victim, call(&victim, bytes / sizeof(float)));
    board_meet();
    EXPECT(byte_at(&victim, 0) == (char)guard_of(&victim));
    EXPECT(byte_at(&victim, bytes - 1) == (char)guard_of(&victim));
    if (victim.rank != victim.last)
        NCCL(ncclCommDestroy(victim.comm));
    NCCL(ncclMemFree(victim.buffer));
}

static void direct_call_given_up_leaves_the_buffer_alone(struct driver *driver)
{
    check_call_given_up(driver, victim_sum);
}

static void direct_receive_given_up_leaves_the_buffer_alone(struct driver *driver)
{
    check_call_given_up(driver, send_from_last);
}

/* The send is a little shorter than the receive, and comes once that has offered its buffer. */
static void direct_receive_of_another_size_is_left_alone(struct driver *driver)
{
    size_t bytes = direct_send_size();
    struct victim victim;
    void *handle = NULL;

    victim_open(driver, &victim);
    bool sends = victim.rank == victim.last;
    NCCL(ncclMemAlloc((void **)&victim.buffer, bytes));
    NCCL(ncclCommRegister(victim.comm, victim.buffer, bytes, &handle));
    fill_with_guards(&victim, bytes);
    board_meet();
    victim.stderr_before = (size_t)lseek(STDERR_FILENO, 0, SEEK_END);
    board_meet();
    usleep(sends ? 20000 : 0);
    ncclResult_t result = send_from_last(&victim, bytes / sizeof(float) - sends);

    expect_failure(&victim, result, ncclInvalidUsage, "*a send and its receive differ*");
    if (sends || victim.rank == 0)
        abort_unfinished(&victim, result);
    else
        NCCL(ncclCommAbort(victim.comm));
    board_meet();
    EXPECT(byte_at(&victim, 0) == (char)guard_of(&victim));
    NCCL(ncclMemFree(victim.buffer));
}

#define LONG_CALL_BYTES (192 * MIB)

struct interruption {
    const struct victim *victim;
    pid_t writer;
};

static char *last_share(const struct victim *victim)
{
    return victim->buffer + LONG_CALL_BYTES / (size_t)(victim->last + 1) * (size_t)victim->last;
}

#define TRAP_BYTES (64 * KIB)

static struct sigaction usual_action;

static void linger_on_fault(int number, siginfo_t *info, void *context)
{
    (void)context;
    sigaction(number, &usual_action, NULL);
    mprotect((void *)((uintptr_t)info->si_addr / TRAP_BYTES * TRAP_BYTES), TRAP_BYTES,
             PROT_READ | PROT_WRITE);
    usleep(100000);
}

/* Has the last rank fault and linger early in its share, so that it is stopped within a slice. */
static void set_trap(const struct victim *victim)
{
    struct sigaction action = {.sa_sigaction = linger_on_fault, .sa_flags = SA_SIGINFO};
    uintptr_t at = ((uintptr_t)last_share(victim) + 8 * KIB) / TRAP_BYTES * TRAP_BYTES + TRAP_BYTES;

    EXPECT(sigaction(SIGSEGV, &action, &usual_action) == 0);
    EXPECT(mprotect((void *)at, TRAP_BYTES, PROT_NONE) == 0);
}

/* Stops the last rank once the first bytes of its share have come, aborts, and lets it go on. */
static void *abort_behind_a_stopped_writer(void *argument)
{
    const struct interruption *interruption = argument;
    const struct victim *victim = interruption->victim;
    const volatile char *share = last_share(victim);

    while (share[4 * KIB + 3] == (char)GUARD)
        sched_yield();
    kill(interruption->writer, SIGSTOP);
    EXPECT(ncclCommAbort(victim->comm) == ncclSuccess);
    usleep(300000);
    kill(interruption->writer, SIGCONT);
    return NULL;
}

static void *abort_at_once(void *argument)
{
    usleep(200);
    EXPECT(ncclCommAbort(((const struct interruption *)argument)->victim->comm) == ncclSuccess);
    return NULL;
}

static size_t count_unguarded(const struct victim *victim)
{
    struct rank rank = *victim->driver->ranks;
    size_t count = 0;

    rank.arena = (struct arena){victim->buffer, LONG_CALL_BYTES};
    for (size_t at = 16 * MIB; at < LONG_CALL_BYTES; at += VIEW_BYTES) {
        const char *view = arena_view(&rank, at, VIEW_BYTES);

        for (size_t i = 3; i < VIEW_BYTES; i += KIB)
            count += view[i] != (char)GUARD;
    }
    return count;
}

/* A stopped process's kernels run on, so on a GPU the abort just races with them. */
static void check_call_aborted_midway(struct driver *driver, writing_call *call)
{
    struct victim victim;
    pthread_t aborter;
    void *handle = NULL;

    victim_open(driver, &victim);
    struct interruption interruption = {&victim, pid_of(&victim, victim.last)};
    NCCL(ncclMemAlloc((void **)&victim.buffer, LONG_CALL_BYTES));
    NCCL(ncclCommRegister(victim.comm, victim.buffer, LONG_CALL_BYTES, &handle));
    fill_with_guards(&victim, LONG_CALL_BYTES);
    board_meet();
    bool aborts = victim.rank == 0, on_gpu = gpu.count > 0;
    if (victim.rank == victim.last && !on_gpu)
        set_trap(&victim);
    if (aborts && !on_gpu)
        start_thread(&aborter, abort_behind_a_stopped_writer, &interruption);
    call(&victim, LONG_CALL_BYTES / sizeof(float));
    if (aborts && on_gpu)
        start_thread(&aborter, abort_at_once, &interruption);
    if (aborts) {
        fill_with_guards(&victim, LONG_CALL_BYTES);
        pthread_join(aborter, NULL);
    }
    board_meet();
    if (victim.rank != 0) {
        NCCL(ncclCommAbort(victim.comm));
        rank_wait(driver->ranks, victim.stream);
    }
    board_meet();
    EXPECT(victim.rank != 0 || count_unguarded(&victim) == 0);
    NCCL(ncclMemFree(victim.buffer));
}

static void direct_call_aborted_midway_leaves_the_buffer_alone(struct driver *driver)
{
    check_call_aborted_midway(driver, victim_sum);
}

static void direct_receive_aborted_midway_leaves_the_buffer_alone(struct driver *driver)
{
    check_call_aborted_midway(driver, send_from_last);
}

static bool goes_direct_between_processes(const struct world *world)
{
    return world_goes_direct(world) && world_has_process_per_rank(world);
}

const struct test_case direct_cases[] = {
    CASE(direct_every_collective, BASIC, world_goes_direct),
    CASE(direct_every_op, ARITHMETIC, world_goes_direct),
    CASE(direct_until_one_rank_deregisters, THOROUGH, world_goes_direct),
    CASE(direct_among_random_calls, THOROUGH, NULL),
    CASE(direct_call_given_up_leaves_the_buffer_alone, TROUBLE, world_goes_direct),
    CASE(direct_call_aborted_midway_leaves_the_buffer_alone, TROUBLE,
         goes_direct_between_processes),
    CASE(direct_sends, BASIC | NETWORK_ZCOPY, NULL),
    CASE(direct_receive_of_another_size_is_left_alone, TROUBLE, world_goes_direct),
    CASE(direct_receive_given_up_leaves_the_buffer_alone, TROUBLE, world_goes_direct),
    CASE(direct_receive_aborted_midway_leaves_the_buffer_alone, TROUBLE,
         goes_direct_between_processes),
    {0},
};
