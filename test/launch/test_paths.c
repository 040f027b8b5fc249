/* What init makes of the topology: what it says, how it prices, and where threads run. */
#include "job.h"

#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Makes the communicator again under the present settings, and returns what its init logs. */
static const char *init_again(struct rank *rank)
{
    ncclComm_t again = NULL;

    mock_forbid_allocation(false);
    setenv("NCCL_DEBUG", "INFO", 1);
    begin_capture();
    ncclResult_t result = ncclCommSplit(rank->comm, 0, rank->rank, &again, NULL);
    const char *log = end_capture();
    unsetenv("NCCL_DEBUG");
    assert_int_equal(result, ncclSuccess);
    OK(ncclCommDestroy(rank->comm));
    rank->comm = again;
    return log;
}

JOB_TEST(one_ranks_setting_moves_only_its_own_links, .processes = 3)
{
    if (rank->rank == 2)
        setenv("NCCL_P2P_DISABLE", "1", 1);
    const char *log = init_again(rank);

    assert_contains(log, rank->rank == 2 ? "host memory for ranks 0-1, because NCCL_P2P_DISABLE"
                                         : "host memory for rank 2, because NCCL_P2P_DISABLE");
    assert_contains(log, rank->rank == 2 ? "transports shm\n" : "transports ipc, shm\n");
}

JOB_TEST(lost_writes_get_a_warning, .processes = 2, .mock.loses_peer_writes = true)
{
    const char *log = init_again(rank);

    assert_contains(log, "because peer access loses writes");
    assert_contains(log, rank->rank ? "offers peer access to rank 0" : "peer access to rank 1");
}

JOB_TEST(missing_sources_are_named, .processes = 2)
{
    const char *log = init_again(rank);

    assert_contains(log, "is neither in /sys/bus/pci nor in NCCL_TOPO_FILE");
    assert_contains(log, "so NVLink is found only to GPUs that this process sees");
    assert_null(strstr(log, "host memory"));
}

JOB_TEST(nothing_is_read_for_ranks_on_one_gpu, .processes = 2, .share_a_gpu = true)
{
    const char *log = init_again(rank);

    assert_null(strstr(log, "/sys/bus/pci"));
    assert_null(strstr(log, "NVLink"));
}

JOB_TEST(nvml_is_not_asked_on_a_host_of_one_gpu, .processes = 2, .hosts = 2)
{
    const char *log = init_again(rank);

    assert_contains(log, "/sys/bus/pci");
    assert_null(strstr(log, "NVLink"));
}

/*
 * Ranks 0 to 2 are the first host, and each lacks a path to another. The second host stays whole.
 */
JOB_TEST(without_shm_a_host_is_split, .processes = 5, .hosts = 2, .setting = "NCCL_SHM_DISABLE=1")
{
    if (rank->rank == 2)
        setenv("NCCL_P2P_DISABLE", "1", 1);
    const char *log = init_again(rank);

    assert_int_equal(strstr(log, "using the network within the host") != NULL, rank->rank < 3);
    assert_int_equal(strstr(log, "transports ipc") != NULL, rank->rank >= 3);
}

static unsigned blocks_of_large_call(const struct rank *rank)
{
    all_reduce(rank, 64 * WEFT_MIB);
    return last_of(new_work())->blocks;
}

JOB_TEST(host_memory_takes_fewer_blocks_than_nvlink, .processes = 2)
{
    unsigned over_nvlink = blocks_of_large_call(rank);

    setenv("NCCL_P2P_DISABLE", "1", 1);
    init_again(rank);
    assert_true(blocks_of_large_call(rank) < over_nvlink);
}

static float estimate_us(const struct rank *rank)
{
    struct weft_nccl_sim_info info = WEFT_NCCL_SIM_INFO_INITIALIZER;

    OK(ncclGroupStart());
    all_reduce(rank, 64 * WEFT_MIB);
    OK(ncclGroupSimulateEnd((ncclSimInfo_t *)&info));
    return info.estimatedTime;
}

/* The driver calls these GPUs' links NVLink, which would be over ten times as fast. */
JOB_TEST(links_that_fail_the_probe_are_priced_as_host_memory, .processes = 2,
         .mock.loses_peer_writes = true)
{
    float after_probe = estimate_us(rank);

    setenv("NCCL_P2P_DISABLE", "1", 1);
    init_again(rank);
    assert_true(after_probe > 0.8F * estimate_us(rank));
}

static cpu_set_t allowed;
static int near_cpu;

static pid_t thread_named(const char *name)
{
    DIR *threads = opendir("/proc/self/task");
    pid_t found = 0;
    char path[300];

    assert_non_null(threads);
    for (const struct dirent *entry; !found && (entry = readdir(threads));) {
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", entry->d_name);
        if (access(path, R_OK) == 0 && strcmp(read_file(path), name) == 0)
            found = (pid_t)strtol(entry->d_name, NULL, 10);
    }
    closedir(threads);
    assert_int_not_equal(found, 0);
    return found;
}

static void expect_only_the_proxy_to_move(struct rank *rank)
{
    cpu_set_t cpus;

    (void)rank;
    assert_int_equal(sched_getaffinity(thread_named("weft-proxy\n"), sizeof cpus, &cpus), 0);
    assert_true(CPU_COUNT(&cpus) == 1 && CPU_ISSET(near_cpu, &cpus));
    assert_int_equal(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    assert_true(CPU_EQUAL(&cpus, &allowed));
}

/* Runs a job whose two GPUs are spread over that many NUMA `nodes`, each of the same one CPU. */
static void run_near_one_cpu(struct job job, int nodes, void (*body)(struct rank *))
{
    char setting[] = "NCCL_TOPO_FILE=/tmp/weft-topo-XXXXXX", *path = strchr(setting, '/');

    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    if (CPU_COUNT(&allowed) < 2)
        skip();
    while (!CPU_ISSET(near_cpu, &allowed))
        near_cpu++;
    int fd = mkstemp(path);
    dprintf(fd, "<system>");
    for (int gpu = 0; gpu < 2; gpu++)
        dprintf(fd, "<cpu numaid='%d' affinity='%x%.*d'><pci busid='ffff:0%d:00.0'/></cpu>",
                gpu % nodes, 1 << near_cpu % 4, near_cpu / 4, 0, gpu);
    dprintf(fd, "</system>");
    close(fd);
    job.setting = setting;
    run_job(job, body);
    unlink(path);
}

static void the_proxy_runs_near_its_gpu(void **state)
{
    (void)state;
    run_near_one_cpu((struct job){.processes = 2, .hosts = 2}, 1, expect_only_the_proxy_to_move);
}

/* Without zero-copy no peer maps the window, so each rank starts a proxy for its puts. */
static void start_proxy_for_puts(struct rank *rank)
{
    ncclWindow_t window = NULL;

    setenv("WEFT_ZERO_COPY", "0", 1);
    init_again(rank);
    OK(ncclCommWindowRegister(rank->comm, rank->output, BUFFER_BYTES, &window, 0));
}

static void expect_the_proxy_for_puts_to_move(struct rank *rank)
{
    start_proxy_for_puts(rank);
    expect_only_the_proxy_to_move(rank);
}

static void so_does_one_that_only_puts_need(void **state)
{
    (void)state;
    run_near_one_cpu((struct job){.processes = 2}, 2, expect_the_proxy_for_puts_to_move);
}

/* How many of the library's regions of shared memory have no preferred NUMA node. */
static int count_unplaced(void)
{
    FILE *maps = fopen("/proc/self/numa_maps", "r");
    char line[512];
    int count = 0;

    assert_non_null(maps);
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "memfd:weft\\") && !strstr(line, " prefer");
    fclose(maps);
    return count;
}

static void expect_memory_for_puts_to_be_placed(struct rank *rank)
{
    start_proxy_for_puts(rank);
    /* A proxy that has no FIFOs leaves its three small buffers for them unplaced. */
    assert_in_range(count_unplaced(), 0, 3);
}

static void the_memory_for_puts_is_near_the_gpu(void **state)
{
    (void)state;
    if (access("/proc/self/numa_maps", R_OK) != 0 ||
        syscall(SYS_get_mempolicy, NULL, NULL, 0UL, NULL, 0UL) != 0)
        skip(); /* the kernel has no NUMA, or the container forbids such calls */
    run_near_one_cpu((struct job){.processes = 2}, 1, expect_memory_for_puts_to_be_placed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(one_ranks_setting_moves_only_its_own_links),
        TEST(lost_writes_get_a_warning),
        TEST(missing_sources_are_named),
        TEST(nothing_is_read_for_ranks_on_one_gpu),
        TEST(nvml_is_not_asked_on_a_host_of_one_gpu),
        TEST(without_shm_a_host_is_split),
        TEST(host_memory_takes_fewer_blocks_than_nvlink),
        TEST(links_that_fail_the_probe_are_priced_as_host_memory),
        cmocka_unit_test(the_proxy_runs_near_its_gpu),
        cmocka_unit_test(so_does_one_that_only_puts_need),
        cmocka_unit_test(the_memory_for_puts_is_near_the_gpu),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
