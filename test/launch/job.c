#include "job.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST_PROCESSES 8
#define WATCHDOG_S 60
#define UNUSED_GPU (MOCK_GPUS - 1)

static struct {
    pthread_barrier_t barrier;
    ncclUniqueId id;
    void *given[MOST_PROCESSES];
} * shared;

static struct job job;
static int process;
static void (*process_body)(void);
static void (*rank_body)(struct rank *);

void barrier(void)
{
    pthread_barrier_wait(&shared->barrier);
}

static ncclUniqueId shared_id(void)
{
    if (process == 0)
        OK(ncclGetUniqueId(&shared->id));
    barrier();
    ncclUniqueId id = shared->id;
    barrier();
    return id;
}

void *from_next_process(void *given)
{
    shared->given[process] = given;
    barrier();
    void *taken = shared->given[(process + 1) % job.processes];
    barrier();
    return taken;
}

/* With WEFT_TEST_TRACE=PATH, each process of the latest job writes its calls to PATH.NUMBER. */
static void start_trace(void)
{
    const char *prefix = getenv("WEFT_TEST_TRACE");
    char path[4096];

    if (!prefix)
        return;
    snprintf(path, sizeof path, "%s.%d", prefix, process);
    mock_trace_to(path);
}

/* Exits with 1 if the mock made a call fail, as the test asked it to. */
static int run_process(void *unused)
{
    static const int caught_by_cmocka[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};
    char host[16];

    (void)unused;
    for (size_t i = 0; i < COUNT(caught_by_cmocka); i++)
        signal(caught_by_cmocka[i], SIG_DFL);
    alarm(WATCHDOG_S);
    clear_settings();
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    setenv("WEFT_DEVICE", "gpu", 1);
    setenv("NCCL_IB_DISABLE", job.has_adapters ? "0" : "1", 1);
    if (job.has_adapters) {
        setenv("WEFT_VERBS_DOUBLE", "double0 gpu=1", 1);
        setenv("NCCL_NET", "IB", 1);
        setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
    }
    if (job.has_two_rails) {
        setenv("WEFT_VERBS_DOUBLE", "a gpu=1 rail=1; b gpu=1 rail=2", 1);
        setenv("NCCL_IB_HCA", "a::1,b::2", 1);
        setenv("NCCL_IB_MERGE_NICS", "0", 1);
    }
    snprintf(host, sizeof host, "host%d", process * job.hosts / job.processes);
    setenv("NCCL_HOSTID", host, 1);
    if (job.setting)
        putenv((char *)job.setting);
    mock_settings = job.mock;
    if (job.prepare)
        job.prepare();
    start_trace();
    process_body();
    for (int waited_ms = 0; mock_leak() && waited_ms < 10000; waited_ms++)
        pause_ms(1);
    if (mock_leak())
        fail_msg("the library did not free a %s", mock_leak());
    return mock_failed_call() != NULL;
}

/* Once a process has failed the others may wait for it, so they are killed. */
static bool wait_for_all(pid_t *children)
{
    bool a_call_failed = false;
    int failures = 0;

    for (int left = job.processes; left > 0; left--) {
        int status = 0;
        pid_t ended = wait(&status);
        bool failed = !WIFEXITED(status) || WEXITSTATUS(status) > 1;

        for (int i = 0; i < job.processes; i++) {
            children[i] = children[i] == ended ? 0 : children[i];
            if (failed && children[i])
                kill(children[i], SIGKILL);
        }
        if (failed && failures++ == 0)
            print_error("\na process ended with wait status %#x\n", (unsigned)status);
        a_call_failed |= !failed && WEXITSTATUS(status);
    }
    assert_int_equal(failures, 0);
    return a_call_failed;
}

bool run_processes(struct job shape, void (*body)(void))
{
    pid_t children[MOST_PROCESSES] = {0};
    pthread_barrierattr_t attributes;

    job = shape;
    job.processes += !job.processes;
    job.ranks_in_process += !job.ranks_in_process;
    job.hosts += !job.hosts;
    process_body = body;
    if (shared)
        munmap(shared, sizeof *shared);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(shared != MAP_FAILED && job.processes <= MOST_PROCESSES);
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &attributes, (unsigned)job.processes);
    fflush(NULL);
    for (process = 0; process < job.processes; process++)
        children[process] = start_child(run_process, NULL);
    return wait_for_all(children);
}

static void start_ranks(struct rank *ranks)
{
    ncclUniqueId id = shared_id();

    OK(ncclGroupStart());
    for (int i = 0; i < job.ranks_in_process; i++) {
        struct rank *rank = &ranks[i];

        rank->rank = process * job.ranks_in_process + i;
        rank->nranks = job.processes * job.ranks_in_process;
        rank->gpu = job.share_a_gpu ? process * job.hosts / job.processes : rank->rank;
        if (job.open_gpu)
            rank->gpu = job.open_gpu(rank->rank);
        rank->stream = mock_stream(rank->gpu);
        rank->next = i + 1 < job.ranks_in_process ? rank + 1 : NULL;
        mock_set_current(rank->gpu);
        OK(ncclMemAlloc((void **)&rank->input, BUFFER_BYTES));
        OK(ncclMemAlloc((void **)&rank->output, BUFFER_BYTES));
        OK(ncclCommInitRank(&rank->comm, rank->nranks, id, rank->rank));
    }
    OK(ncclGroupEnd());
}

static void run_ranks(void)
{
    struct rank ranks[MOST_RANKS_IN_PROCESS] = {0};

    start_ranks(ranks);
    mock_set_current(UNUSED_GPU);
    mock_forbid_allocation(true);
    new_work();
    barrier();
    rank_body(ranks);
    barrier();
    OK(ncclGroupStart());
    for (const struct rank *rank = ranks; rank; rank = rank->next)
        if (rank->comm)
            OK(ncclCommDestroy(rank->comm));
    OK(ncclGroupEnd());
    for (const struct rank *rank = ranks; rank; rank = rank->next) {
        OK(ncclMemFree(rank->input));
        OK(ncclMemFree(rank->output));
    }
}

bool run_job(struct job shape, void (*body)(struct rank *))
{
    rank_body = body;
    return run_processes(shape, run_ranks);
}

void all_reduce(const struct rank *rank, size_t bytes)
{
    OK(ncclAllReduce(rank->input, rank->output, bytes / sizeof(float), ncclFloat, ncclSum,
                     rank->comm, rank->stream));
}

void send_to(const struct rank *rank, int peer, size_t at, size_t bytes)
{
    OK(ncclSend(rank->input + at, bytes, ncclChar, peer, rank->comm, rank->stream));
}

void receive_from(const struct rank *rank, int peer, size_t at, size_t bytes)
{
    OK(ncclRecv(rank->output + at, bytes, ncclChar, peer, rank->comm, rank->stream));
}

void all_reduce_many(const struct rank *rank, size_t count, size_t bytes)
{
    struct rank each = *rank;

    OK(ncclGroupStart());
    for (size_t i = 0; i < count; i++, each.input += bytes, each.output += bytes)
        all_reduce(&each, bytes);
    OK(ncclGroupEnd());
}

void shift(const struct rank *rank, size_t bytes)
{
    OK(ncclGroupStart());
    send_to(rank, (rank->rank + 1) % rank->nranks, 0, bytes);
    receive_from(rank, (rank->rank + rank->nranks - 1) % rank->nranks, 0, bytes);
    OK(ncclGroupEnd());
}

const struct work *new_work(void)
{
    static struct work work;
    static size_t seen;
    char *end = work.names;

    *end = '\0';
    for (work.count = 0; seen < mock_op_count(); seen++) {
        const struct mock_op *op = mock_op(seen);

        if (!*op->kernel && op->kind != MOCK_WAIT_VALUES)
            continue;
        assert_true(work.count < MOST_WORK);
        end += sprintf(end, "%s%s", work.count ? " " : "",
                       *op->kernel ? op->kernel + strlen("weft_") : "WAIT");
        work.of[work.count++] = op;
    }
    return &work;
}
