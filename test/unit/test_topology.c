/* What is read from sysfs, the paths that follow from it, and where memory and threads are put. */
#include "support.h"

#include "base/thread.h"
#include "driver/cuda.h"
#include "memory/shm.h"
#include "rig/sysfs.h"
#include "topology/topology.h"

#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SWITCH "pci0000:00/0000:00:01.0/0000:01:00.0"
#define GPU SWITCH "/0000:02:00.0/0000:03:00.0"

static char root[32];
static cpu_set_t cpus;

/* The current folder stands for /sys. */
static int enter_sysfs(void **state)
{
    (void)state;
    clear_settings();
    snprintf(root, sizeof root, "/tmp/weft-sysfs-XXXXXX");
    return mkdtemp(root) && chdir(root) == 0 ? 0 : -1;
}

static int leave_sysfs(void **state)
{
    (void)state;
    remove_tree(root);
    return 0;
}

static void put(const char *folder, const char *name, const char *line)
{
    char path[256];

    snprintf(path, sizeof path, "%s/%s", folder, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "%s\n", line);
    fclose(file);
}

static struct weft_pci_place locate(const char *folder, const struct weft_topo_file *file)
{
    struct weft_pci_place place;

    weft_pci_locate(folder, file, &place);
    return place;
}

static void distance_follows_the_pci_tree(void **state)
{
    static const struct {
        const char *folder, *node;
        enum weft_pci_distance distance;
    } others[] = {
        {SWITCH "/0000:02:01.0/0000:04:00.0", "0", WEFT_PCI_ONE_SWITCH},
        {SWITCH "/0000:02:02.0/0000:05:00.0/0000:06:00.0/0000:07:00.0", "0", WEFT_PCI_SWITCHES},
        {"pci0000:00/0000:00:02.0/0000:08:00.0", "0", WEFT_PCI_ONE_CPU},
        {"pci0000:40/0000:40:01.0/0000:41:00.0/0000:42:00.0/0000:43:00.0", "0", WEFT_PCI_ONE_CPU},
        {"VMBUS:01/47505500-0001/pci0001:00/0001:00:00.0", "0", WEFT_PCI_ONE_CPU},
        {"pci0000:80/0000:80:01.0/0000:81:00.0", "1", WEFT_PCI_ANYWHERE},
        {"virtual/nic", "0", WEFT_PCI_ANYWHERE},
    };

    (void)state;
    put(GPU, "numa_node", "0");
    assert_int_equal(symlink(GPU, "gpu"), 0);
    for (size_t i = 0; i < COUNT(others); i++) {
        put(others[i].folder, "numa_node", others[i].node);
        assert_int_equal(weft_pci_distance("gpu", others[i].folder), others[i].distance);
        assert_int_equal(weft_pci_distance(others[i].folder, "gpu"), others[i].distance);
    }
    assert_int_equal(weft_pci_distance("gpu", "missing"), WEFT_PCI_ANYWHERE);
}

static void set_port(const char *folder, const char *speed, const char *width)
{
    put(folder, "max_link_speed", speed);
    put(folder, "max_link_width", width);
}

static void the_speed_is_that_of_the_slowest_link(void **state)
{
    (void)state;
    set_port(GPU, "Unknown", "255");
    assert_int_equal(locate(GPU, NULL).mbs, 0);
    set_port(GPU, "32.0 GT/s PCIe", "16");
    assert_int_equal(locate(GPU, NULL).mbs, 51200);
    set_port(SWITCH "/0000:02:00.0", "2.5 GT/s PCIe", "1"); /* as an emulated port says */
    assert_int_equal(locate(GPU, NULL).mbs, 51200);
    set_port(SWITCH "/0000:02:00.0", "16.0 GT/s PCIe", "32"); /* as QEMU's root port says */
    assert_int_equal(locate(GPU, NULL).mbs, 51200);
    set_port(SWITCH, "16.0 GT/s PCIe", "8");
    set_port("pci0000:00/0000:00:01.0", "8 GT/s", "16");
    assert_int_equal(locate(GPU, NULL).mbs, 6400);
}

/* AWS's file for its P5 machines lists the switches, and not the GPUs. */
static void a_file_may_place_only_the_switch(void **state)
{
    (void)state;
    put(GPU, "numa_node", "0");
    set_port(GPU, "16 GT/s", "16");
    put(".", "topo.xml",
        "<system><cpu numaid='1'><pci busid='ffff:ff:01.0'><pci busid='0000:01:00.0'/></pci>"
        "</cpu></system>");
    struct weft_topo_file *file = weft_topo_file_read("topo.xml", true);
    struct weft_pci_place place = locate(GPU, file);

    assert_int_equal(place.numa_node, 1);
    assert_int_equal(place.mbs, 25600);
    assert_int_equal(place.switches[0], weft_pci_address(0, 1, 0, 0));
    assert_int_equal(place.switches[1], weft_pci_address(0xffff, 0xff, 1, 0));
    assert_int_equal(place.switches[2], 0);
    free(file);
}

/* The site of a GPU that NVML finds no NVLink on. */
static struct weft_site read_site(const char *bus)
{
    struct weft_site site;

    weft_site_read(".", NULL, bus, &site, &cpus);
    site.rules = weft_path_rules_read(true);
    site.lists_nvlinks = true;
    return site;
}

static void only_a_lone_pair_on_one_amd_socket_goes_through_the_cpu(void **state)
{
    static const char *const buses[] = {"0000:01:00.0", "0000:41:00.0", "0000:81:00.0"};
    struct weft_site sites[3];

    (void)state;
    put("bus/pci/devices/0000:01:00.0", "numa_node", "0");
    put("bus/pci/devices/0000:41:00.0", "numa_node", "1");
    put("bus/pci/devices/0000:81:00.0", "numa_node", "2");
    put("devices/system/node", "node0/cpumap", "00,00000003");
    put("devices/system/node", "node1/cpumap", "00,0000000c");
    put("devices/system/node", "node2/cpumap", "03,00000000");
    put("devices/system/cpu", "cpu0/topology/physical_package_id", "0");
    put("devices/system/cpu", "cpu2/topology/physical_package_id", "0");
    put("devices/system/cpu", "cpu32/topology/physical_package_id", "1");
    for (int is_amd = 0; is_amd < 2; is_amd++) {
        put("devices/system/cpu", "modalias",
            is_amd ? "cpu:type:x86,ven0002fam0019mod0001" : "cpu:type:x86,ven0000fam0006mod008F");
        for (int gpu = 0; gpu < 3; gpu++)
            sites[gpu] = read_site(buses[gpu]);
        assert_int_equal(weft_path_between(sites, 2, 0, 1).detour,
                         is_amd ? WEFT_DETOUR_NONE : WEFT_DETOUR_HOST_BRIDGE);
        assert_int_equal(weft_path_between(sites, 3, 0, 1).detour, WEFT_DETOUR_HOST_BRIDGE);
        assert_int_equal(weft_path_between(sites + 1, 2, 0, 1).detour, WEFT_DETOUR_SOCKETS);
    }
    assert_true(CPU_COUNT(&cpus) == 2 && CPU_ISSET(32, &cpus) && CPU_ISSET(33, &cpus));
}

static void join(struct weft_site *site, const struct weft_site *other, uint64_t fields)
{
    uint64_t *peer = site->peers;

    while (*peer)
        peer++;
    *peer = other->pci.address + fields;
}

/* Sysfs is read, and what NVML and the driver would add is taken from the description. */
static void describe(const struct rig_machine *machine, struct weft_site *sites)
{
    assert_true(rig_write_sysfs(machine, "."));
    for (int gpu = 0; gpu < machine->gpu_count; gpu++) {
        sites[gpu] = read_site(rig_bus_id(machine, gpu));
        sites[gpu].nvlink_mbs = 20000;
        sites[gpu].switch_nvlinks = machine->has_nvswitch ? (uint64_t)machine->nvlinks : 0;
    }
    for (int a = 0; a < machine->gpu_count; a++)
        for (int b = 0; b < machine->gpu_count; b++) {
            uint64_t fields = machine->gpus[a].nvlink_partner == b
                                  ? (uint64_t)machine->nvlinks * WEFT_PEER_NVLINK
                                  : 0;

            if (a != b && machine->view == RIG_SEES_ALL)
                fields |=
                    WEFT_PEER_VISIBLE | (rig_has_peer_access(machine, a, b) ? 0 : WEFT_PEER_DENIED);
            if (fields)
                join(&sites[a], &sites[b], fields);
        }
}

static void each_described_machine_gets_its_paths(void **state)
{
    static const struct {
        const char *name, *level;
        const char *from_first; /* to each GPU: by NVLink, PCIe or host memory */
        struct weft_machine machine;
    } cases[] = {
        {"nvswitch", "", "nnnnnnnn", {WEFT_REACH_NVLINK, 360000, 51200, 0, 0xfe, 0x10}},
        {"nvswitch", "LOC", "hhhhhhhh", {WEFT_REACH_STAGED, 0, 51200, 0xfe, 0xfe, 0x10}},
        {"containers", "NVL", "nnnn", {WEFT_REACH_NVLINK, 360000, 51200, 0, 0xe, 0}},
        {"nvlink-pairs", "", "nnhh", {WEFT_REACH_STAGED, 240000, 51200, 4, 0xe, 4}},
        {"nvlink-pairs", "SYS", "nnpp", {WEFT_REACH_PCIE, 240000, 51200, 4, 0xe, 4}},
        {"pcie", "", "nphhhhhh", {WEFT_REACH_STAGED, 0, 25600, 0xfe, 0x54, 0x10}},
        {"pcie", "NVL", "nhhhhhhh", {WEFT_REACH_STAGED, 0, 25600, 0xfe, 0x54, 0x10}},
        {"pcie", "PHB", "nppphhhh", {WEFT_REACH_STAGED, 0, 25600, 0xfe, 0x54, 0x10}},
        {"pcie", "SYS", "nppppppp", {WEFT_REACH_PCIE, 0, 25600, 0xfe, 0x54, 0x10}},
        {"masked", "", "nphhhhhh", {WEFT_REACH_STAGED, 0, 25600, 0xfe, 0x54, 0x10}},
        {"consumer", "SYS", "nh", {WEFT_REACH_STAGED, 0, 12800, 2, 2, 0}},
    };
    struct weft_site sites[RIG_MAX_GPUS];

    for (size_t i = 0; i < COUNT(cases); i++) {
        const struct rig_machine *described = rig_machine_named(cases[i].name);
        int count = described->gpu_count;

        assert_int_equal(leave_sysfs(state) + enter_sysfs(state), 0);
        setenv("NCCL_P2P_LEVEL", cases[i].level, 1);
        describe(described, sites);
        for (int a = 0; a < count; a++) {
            assert_int_equal("nph"[weft_path_between(sites, count, 0, a).reach],
                             cases[i].from_first[a]);
            for (int b = 0; b < a; b++) {
                assert_int_equal(weft_path_between(sites, count, a, b).detour,
                                 weft_path_between(sites, count, b, a).detour);
                assert_int_equal(weft_site_nvlinks(&sites[a], &sites[b]),
                                 rig_nvlinks_between(described, a, b));
            }
        }
        struct weft_machine machine = weft_sites_machine(sites, count);
        assert_memory_equal(&machine, &cases[i].machine, sizeof machine);
    }
}

/*
 * As in a DGX-1: two fully joined sets of four, and a link from each GPU to its twin in the other.
 */
static void a_mesh_has_islands_and_only_the_links_in_use_count(void **state)
{
    struct weft_site sites[8];

    (void)state;
    for (uint64_t gpu = 0; gpu < 8; gpu++)
        sites[gpu] = (struct weft_site){.rules = weft_path_rules_read(true),
                                        .pci.address = weft_pci_address(0, gpu, 0, 0),
                                        .lists_nvlinks = true,
                                        .nvlink_mbs = 1000};
    for (int a = 0; a < 8; a++)
        for (int b = 0; b < 8; b++)
            if (a != b && (a / 4 == b / 4 || a % 4 == b % 4))
                join(&sites[a], &sites[b], WEFT_PEER_NVLINK);
    assert_int_equal(weft_sites_machine(sites, 8).island_starts, 1 << 4);
    assert_int_equal(weft_sites_machine(sites, 4).nvlink_mbs, 3000);
    sites[2] = sites[1]; /* two ranks on one GPU */
    assert_int_equal(weft_sites_machine(sites, 3).nvlink_mbs, 1000);
}

static CUresult count_four(int *count)
{
    *count = 4;
    return CUDA_SUCCESS;
}

static CUresult give_one_of_two_buses(char *bus, int size, CUdevice gpu)
{
    snprintf(bus, (size_t)size, "ffff:0%d:00.0", gpu > 0);
    return CUDA_SUCCESS;
}

static CUresult deny_access(int *has_access, CUdevice gpu, CUdevice other)
{
    *has_access = gpu == other;
    return CUDA_SUCCESS;
}

static CUresult deny_atomics(int *value, CUdevice_P2PAttribute which, CUdevice gpu, CUdevice other)
{
    (void)which;
    return deny_access(value, gpu, other);
}

static CUresult give_attribute(int *value, CUdevice_attribute which, CUdevice gpu)
{
    (void)which, (void)gpu;
    *value = 1;
    return CUDA_SUCCESS;
}

/* The MIG instances of one GPU all have its PCI address. */
static void devices_with_one_address_do_not_add_up_to_an_nvlink(void **state)
{
    struct weft_site site;

    (void)state;
    weft_cuda = (struct weft_cuda){.DeviceGetCount = count_four,
                                   .DeviceGetPCIBusId = give_one_of_two_buses,
                                   .DeviceCanAccessPeer = deny_access,
                                   .DeviceGetP2PAttribute = deny_atomics,
                                   .DeviceGetAttribute = give_attribute};
    assert_int_equal(weft_site_describe(0, 0, false, &site, &cpus), WEFT_OK);
    assert_int_equal(site.peers[0],
                     weft_pci_address(0xffff, 1, 0, 0) | WEFT_PEER_VISIBLE | WEFT_PEER_DENIED);
}

static void *read_affinity(void *into)
{
    sched_getaffinity(0, sizeof(cpu_set_t), into);
    return NULL;
}

static void threads_keep_to_the_cpus_that_are_near_and_allowed(void **state)
{
    cpu_set_t all, near, before, got;
    pthread_t thread;
    int first = 0;

    (void)state;
    read_affinity(&all);
    if (CPU_COUNT(&all) < 2)
        skip();
    while (!CPU_ISSET(first, &all))
        first++;
    CPU_ZERO(&near);
    assert_false(weft_thread_confine(&near, 1, &before));
    CPU_SET(first, &near);
    assert_false(weft_thread_confine(&near, 2, &before));
    assert_true(weft_thread_confine(&near, 1, &before));
    assert_true(CPU_EQUAL(&before, &all));
    assert_int_equal(weft_thread_start(&thread, "proxy", read_affinity, &got), WEFT_OK);
    pthread_join(thread, NULL);
    assert_true(CPU_EQUAL(&got, &near));

    CPU_XOR(&near, &near, &all);
    assert_false(weft_thread_confine(&near, 1, &before));
    setenv("NCCL_IGNORE_CPU_AFFINITY", "1", 1);
    assert_true(weft_thread_confine(&near, 1, &before));
    read_affinity(&got);
    sched_setaffinity(0, sizeof all, &all);
    assert_true(CPU_EQUAL(&got, &near));
}

static int policy_at(const char *address)
{
    int policy = -1;

    return syscall(SYS_get_mempolicy, &policy, NULL, 0UL, address, MPOL_F_ADDR) == 0 ? policy : -1;
}

static void shared_memory_prefers_the_gpus_node_in_every_mapping(void **state)
{
    struct weft_device device = {0};
    struct weft_region *own = NULL, *peers = NULL;
    int fd = -1;

    (void)state;
    assert_int_equal(weft_shm_create(0, 1 << 16, &own, &fd), WEFT_OK);
    assert_int_equal(weft_shm_import(1, fd, 1 << 16, &peers), WEFT_OK);
    weft_shm_place(own, &device);
    int unplaced = policy_at(peers->base);
    device.has_numa_node = true;
    weft_shm_place(own, &device);
    int placed = policy_at(peers->base);
    weft_region_release(own);
    weft_region_release(peers);
    close(fd);
    if (unplaced < 0)
        skip(); /* the kernel has no NUMA, or the container forbids the call */
    assert_int_equal(unplaced, MPOL_DEFAULT);
    assert_int_equal(placed, MPOL_PREFERRED);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_sysfs, leave_sysfs)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(distance_follows_the_pci_tree),
        TEST(the_speed_is_that_of_the_slowest_link),
        TEST(a_file_may_place_only_the_switch),
        TEST(only_a_lone_pair_on_one_amd_socket_goes_through_the_cpu),
        TEST(each_described_machine_gets_its_paths),
        TEST(a_mesh_has_islands_and_only_the_links_in_use_count),
        TEST(devices_with_one_address_do_not_add_up_to_an_nvlink),
        TEST(threads_keep_to_the_cpus_that_are_near_and_allowed),
        TEST(shared_memory_prefers_the_gpus_node_in_every_mapping),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
