#include "window_pair.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define WATCHDOG_S 90

struct shared *shared;
int rank, peer;
weft_handle comm, window;
struct weft_windows *windows;
char *memory;

void meet(void)
{
    pthread_barrier_wait(&shared->barrier);
}

void open_window(size_t bytes)
{
    void *allocated = NULL;

    OK(weft_memory_alloc(bytes + 3, &allocated));
    /* Misaligned on purpose. */
    memory = (char *)allocated + 3;
    OK(weft_window_register(comm, memory, bytes, &window));
}

static int run_rank(void *argument)
{
    void (**scenario)(void) = argument;
    struct weft_comm *found = NULL;

    alarm(WATCHDOG_S);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    setenv("NCCL_HOSTID", rank ? "b" : "a", 1);
    peer = !rank;
    if (rank == 0)
        OK(weft_make_id(&shared->id));
    meet();
    OK(weft_comm_init(&shared->id, rank, 2,
                      &(struct weft_comm_options){.device = WEFT_CURRENT_DEVICE}, &comm));
    OK(weft_comm_find(comm, &found));
    windows = found->windows;
    weft_comm_release(found);
    open_window(WINDOW_BYTES);
    (*scenario)();
    meet();
    if (comm)
        OK(weft_comm_abort(comm));
    return 0;
}

void run_scenario(void **state)
{
    pthread_barrierattr_t attributes;
    pid_t children[2];
    siginfo_t ended = {0};

    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &attributes, 2);
    for (rank = 0; rank < 2; rank++)
        children[rank] = start_child(run_rank, *state);
    /* A rank that fails would leave the other at the barrier. */
    waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT);
    if (ended.si_status != 0)
        kill(children[ended.si_pid == children[0]], SIGKILL);
    int first = finish_child(children[0]), second = finish_child(children[1]);

    munmap(shared, sizeof *shared);
    assert_int_equal(first, 0);
    assert_int_equal(second, 0);
}

void all_reduce(void)
{
    int32_t value = 1 + rank;

    OK(weft_submit(comm, &(struct weft_call){.collective = WEFT_ALL_REDUCE,
                                             .datatype = WEFT_INT32,
                                             .count = 1,
                                             .input = &value,
                                             .output = &value}));
    assert_int_equal(value, 3);
}

bool is_all(const char *bytes, size_t count, char value)
{
    return count == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, count - 1) == 0);
}

bool is_blank(const struct weft_region *region)
{
    return is_all(region->base, region->bytes, 0);
}

void block_proxy(void *unused)
{
    (void)unused;
    meet();
    meet();
}

void *revoke_soon(void *unused)
{
    pause_ms(100);
    OK(weft_comm_revoke(comm));
    return unused;
}

int set_up_pair(void **state)
{
    (void)state;
    unsetenv("NCCL_DEBUG");
    setenv("WEFT_DEVICE", "host", 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_NET", "Socket", 0);
    setenv("NCCL_IB_QPS_PER_CONNECTION", "4", 1);
    return 0;
}
