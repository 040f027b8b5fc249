/* What is particular to the plugin carrier: loading, devices, GPU memory and faults. */
#include "../net/ends.h"
#include "transport/plugin/load.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int use_double(void **state)
{
    (void)state;
    clear_settings();
    setenv("NCCL_IB_DISABLE", "1", 1);
    unsetenv("WEFT_TEST_DOUBLE");
    return setenv("NCCL_NET_PLUGIN", "double12", 1);
}

/* A process starts a plugin once, so these run in children of one that has loaded none. */
struct loading {
    const char *plugins, *network, *settings;
    const char *outcome; /* part of the transport's description, or "refused" */
    const char *message; /* part of the log, or NULL if that must be empty */
};

static int open_twice(void *argument)
{
    const struct loading *loading = argument;
    struct weft_net_self self = self_of(0, 1);

    setenv("NCCL_NET_PLUGIN", loading->plugins, 1);
    setenv("NCCL_NET", loading->network, 1);
    setenv("WEFT_TEST_DOUBLE", loading->settings, 1);
    if (!dlopen("libnccl-net-default.so", RTLD_NOW))
        return 1;
    for (int i = 0; i < 2; i++) {
        open_end(&self);
        if (weft_net_choose(ends[0].net, handles) != WEFT_OK)
            return strcmp(loading->outcome, "refused") != 0;
        if (!strstr(weft_net_describe(ends[0].net), loading->outcome))
            return 1;
        close_end(0);
    }
    return 0;
}

static void the_settings_choose_the_plugin(void **state)
{
    static struct loading loadings[] = {
        {"double8", "", "", "plugin (Double v8, double0)", NULL},
        {"libnccl-net-double9.so", "", "", "plugin (Double v9, double0)", NULL},
        {" , double10 ,double11", "dOUBLE", "", "plugin (Double v10, double0)", NULL},
        {"", "", "", "plugin (Double v11, double0)", NULL},
        {"", "", "hpcx=1", "tcp (", NULL},
        {"", "NCCL RDMA Plugin v11", "hpcx=1", "plugin (IBext_v11 v11", NULL},
        {"", "NCCL RDMA Plugin v8", "hpcx=1", "refused", "rank 0 cannot use verbs"},
        {"libnccl-net.so", "", "hpcx=1", "plugin (IBext_v11 v11", NULL},
        {"NONE", "", "", "tcp (", NULL},
        {"double12", "Socket", "broken=1", "tcp (", NULL},
        {"absent,double11", "", "", "v11", "plugin absent: libnccl-net-absent.so: cannot open"},
        {"libc.so.6", "", "", "tcp (", "it has none of versions 8 to 12"},
        {"STATIC_PLUGIN", "", "", "tcp (", "it has none of versions 8 to 12"},
        {"double8", "", "broken=1", "tcp (", "init gave error 2 (NET/Double has no provider)"},
        {"double12", "", "devices=0", "tcp (", "plugin double12: it finds no device"},
        {"double12", "AWS Libfabric", "", "refused", "the network of double12 is named Double"},
        {"none", "OFI", "", "refused", "NCCL_NET=OFI or netName names a plugin's network"},
        {"none", "gIB", "", "refused",
         "NCCL_NET=gIB or netName rules out TCP, but rank 0 cannot "
         "use verbs"},
        {"double12", "IBext_v8", "", "refused", "rank 0 cannot use verbs"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(loadings); i++) {
        begin_capture();
        int status = finish_child(start_child(open_twice, &loadings[i]));
        const char *log = end_capture();
        if (status != 0)
            fail_msg("loading %zu did not give \"%s\": %s", i, loadings[i].outcome, log);
        if (loadings[i].message) {
            assert_contains(log, loadings[i].message);
            log = strchr(log, '\n') + 1;
        }
        assert_string_equal(log, "");
    }
}

static int open_by_two_names(void *unused)
{
    (void)unused;
    return open_twice(&(struct loading){"double8", "", "", "v8", NULL}) ||
           open_twice(&(struct loading){"libnccl-net-double8.so", "", "", "v8", NULL});
}

static void a_plugin_starts_once_and_logs_through_weft(void **state)
{
    (void)state;
    setenv("NCCL_DEBUG", "INFO", 1);
    begin_capture();
    int status = finish_child(start_child(open_by_two_names, NULL));
    assert_contains(end_capture(), "weft: plugin: NET/Double has 1 devices\n");
    assert_int_equal(status, 0);
}

static struct weft_plugin_choice choose(int local_rank, const char *bus, bool reaches_gpu)
{
    struct weft_net_self self = {.local_rank = local_rank, .gpu_bus = bus};
    struct weft_plugin_choice choice;
    struct weft_carrier_offer offer;

    assert_true(weft_plugin_choose(&self, &choice, &offer));
    assert_int_equal(offer.reaches_gpu, reaches_gpu);
    return choice;
}

/* The GPU shares a switch with device 2. Device 0 is slow. */
static int choose_devices(void *version)
{
    static const char topology[] =
        "<system version=\"1\"><cpu numaid=\"0\"><pci busid=\"0000:e0:00.0\" class=\"0x060400\">"
        "<pci busid=\"0000:e1:00.0\" class=\"0x030200\"/>"
        "<pci busid=\"0000:f2:00.0\" class=\"0x020000\"/></pci></cpu></system>";
    char path[32];
    int file = memfd_create("topology", 0);

    setenv("CMOCKA_TEST_ABORT", "1", 1);
    assert_int_equal(write(file, topology, sizeof topology - 1), sizeof topology - 1);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    setenv("NCCL_TOPO_FILE", path, 1);
    setenv("NCCL_NET_PLUGIN", version, 1);
    setenv("WEFT_TEST_DOUBLE", "devices=3 slow=1 bus=0xf0 kinds=3 max=5000", 1);
    for (int rank = 0; rank < 4; rank++) {
        assert_int_equal(choose(rank, NULL, false).plugin.device, 1 + rank % 2);
        assert_int_equal(choose(rank, "0000:e1:00.0", true).plugin.device, 2);
    }
    assert_int_equal(choose(0, NULL, false).max_bytes, strcmp(version, "double8") ? 5000 : 1 << 30);
    choose(0, "0000:e7:00.0", false);
    setenv("WEFT_TEST_DOUBLE", "devices=3 bus=0xf0 kinds=3 offload=1", 1);
    choose(0, "0000:e1:00.0", false);
    setenv("WEFT_TEST_DOUBLE", "devices=3 bus=0xf0 kinds=5", 1);
    choose(0, "0000:e1:00.0", true);
    setenv("NCCL_DMABUF_ENABLE", "0", 1);
    choose(0, "0000:e1:00.0", false);
    return 0;
}

static void a_rank_takes_the_nearest_device_in_every_version(void **state)
{
    static char *const versions[] = {"double8", "double9", "double10", "double11", "double12"};

    (void)state;
    for (size_t i = 0; i < COUNT(versions); i++)
        assert_int_equal(finish_child(start_child(choose_devices, versions[i])), 0);
}

/* The double aborts on any other class. */
static void the_plugin_gets_the_traffic_class(void **state)
{
    (void)state;
    setenv("WEFT_TEST_DOUBLE", "class=5", 1);
    for (int has_context = 0; has_context < 2; has_context++) {
        setenv("NCCL_NET_PLUGIN", has_context ? "double11" : "double10", 1);
        for (int rank = 0; rank < 2; rank++) {
            struct weft_net_self self = self_of(rank, 2);

            self.traffic_class = 5;
            open_end(&self);
        }
        start_end(0);
        start_end(1);
        assert_contains(weft_net_describe(ends[0].net), "plugin (");
        assert_reaches(0, 1);
        close_job(NULL);
    }
}

static void start_pair(const char *settings, bool on_gpu)
{
    setenv("WEFT_TEST_DOUBLE", settings, 1);
    ends[0].on_gpu = ends[1].on_gpu = on_gpu;
    start_job(2);
}

static void gpu_memory_is_flushed_before_it_arrives(void **state)
{
    enum { PUTS = 64, STRIDE = RANGE_BYTES / PUTS };

    (void)state;
    start_pair("kinds=3 max=10000", true);
    fill(outbox_of(0, 1), RANGE_BYTES, 1);
    for (uint32_t tag = 0; tag < PUTS; tag++)
        put(0, 1, (size_t)tag * STRIDE, STRIDE, tag, false);
    for (size_t arrived = 0; arrived < PUTS; poll_all()) {
        arrived = told(1, WEFT_NET_ARRIVED, 0);
        assert_int_equal(memcmp(inbox_of(1, 0), outbox_of(0, 1), arrived * STRIDE), 0);
    }
}

/*
 * The double checks the descriptor when it is used, which here is after the caller has closed it.
 */
static void a_later_link_registers_a_dmabuf(void **state)
{
    static _Alignas(65536) char pages[2][65536];
    struct weft_net_region *regions[2];

    (void)state;
    start_pair("kinds=7", true);
    for (int rank = 0; rank < 2; rank++) {
        struct weft_net_memory memory = {pages[rank] + 5, 100, true, memfd_create("pages", 0), 0};

        assert_int_equal(ftruncate(memory.dmabuf, sizeof *pages), 0);
        regions[rank] = weft_net_register(ends[rank].net, &memory);
        assert_non_null(regions[rank]);
        close(memory.dmabuf);
    }
    assert_reaches(0, 1);
    setenv("WEFT_TEST_DOUBLE", "kinds=5", 1);
    fill(pages[0], sizeof *pages, 1);
    put_to_region(0, 1, regions[0], 0, regions[1]->key, 0, 100);
    await(0, WEFT_NET_DELIVERED, 1, 2);
    assert_memory_equal(pages[1] + 5, pages[0] + 5, 100);
    for (int rank = 0; rank < 2; rank++)
        weft_net_deregister(ends[rank].net, regions[rank]);
}

static void memory_that_cannot_be_pinned_is_declined(void **state)
{
    static char large[8 * RANGE_BYTES];

    (void)state;
    start_pair("memlock=5000000", false);
    assert_reaches(0, 1);
    assert_null(weft_net_register(
        ends[0].net,
        &(struct weft_net_memory){.base = large, .bytes = sizeof large, .dmabuf = -1}));
    assert_reaches(0, 1);
}

static void no_put_writes_to_a_region_that_has_gone(void **state)
{
    static char source[RANGE_BYTES], target[RANGE_BYTES];

    (void)state;
    start_pair("", false);
    struct weft_net_region *from = register_at(0, memset(source, 1, sizeof source), RANGE_BYTES);
    struct weft_net_region *to = register_at(1, target, RANGE_BYTES);

    put_to_region(0, 1, from, 0, to->key, 0, RANGE_BYTES);
    while (!target[0])
        poll_all();
    begin_capture();
    weft_net_deregister(ends[1].net, to);
    memset(target, 0, sizeof target);
    await(1, WEFT_NET_FAILED, 0, 1);
    assert_contains(end_capture(), "memory was deregistered while it was writing there");
    assert_null(memchr(target, 1, sizeof target));
    assert_int_equal(told(1, WEFT_NET_ARRIVED, 0), 0);
    close_end(1);
    weft_net_disconnect(ends[0].net, 1);
    weft_net_deregister(ends[0].net, from);
}

/* Closing the channels on which it waits for rank 2's headers would break the link to rank 1. */
static void a_peers_exit_harms_no_other_link(void **state)
{
    (void)state;
    start_job(3);
    assert_reaches(0, 1);
    assert_reaches(0, 2);
    close_end(2);
    setenv("WEFT_TEST_DOUBLE", "fragile=1", 1);
    begin_capture();
    await(0, WEFT_NET_CLOSED, 2, 1);
    assert_reaches(0, 1);
    assert_string_equal(end_capture(), "");
}

static void expect_failure(const char *settings, const char *message)
{
    struct footprint before = measure_footprint();

    start_pair(settings, false);
    begin_capture();
    put(0, 1, 0, 8, 0, true);
    while (!told(0, WEFT_NET_FAILED, 1) && !told(1, WEFT_NET_FAILED, 0))
        poll_all();
    assert_contains(end_capture(), message);
    assert_int_equal(told(1, WEFT_NET_ARRIVED, 0), 0);
    close_job(NULL);
    assert_footprint(before);
}

/* A channel's first message is the token. The second has an acknowledgement, and then a header. */
static void a_damaged_message_fails_the_link(void **state)
{
    (void)state;
    expect_failure("corrupt=2 at=0", "it sent what it may not");
    expect_failure("corrupt=2 at=4", "it put outside the memory");
    expect_failure("corrupt=2 at=19", "it put outside the memory");
    expect_failure("corrupt=2 at=20", "it sent what it may not");
    expect_failure("corrupt=2 at=23", "it sent what it may not");
    expect_failure("corrupt=2 at=27", "it sent what it may not");
    expect_failure("corrupt=2 at=28", "it sent what it may not");
}

static void a_fault_of_the_plugin_is_named(void **state)
{
    (void)state;
    setenv("WEFT_NET_TIMEOUT", "1", 1);
    expect_failure("memlock=100000",
                   "regMr gave error 2 (NET/Double cannot pin so much) for 4 MiB");
    expect_failure("corrupt=1 at=15", "what connected through the plugin is not that rank");
    expect_failure("deaf=1", "TCP reaches it, but the plugin does not");
    expect_failure("fail=2", "test gave error 6 (NET/Double lost its connection)");
}

/* The first links fail at their 40th send, with payloads in flight, and take others with them. */
static void puts_outlive_faults_of_the_plugin(void **state)
{
    enum { PUTS = 256, STRIDE = RANGE_BYTES / PUTS };

    (void)state;
    setenv("WEFT_TEST_DOUBLE", "fail=40 fragile=1", 1);
    start_job(3);
    begin_capture();
    for (int peer = 1; peer < 3; peer++) {
        fill(outbox_of(0, peer), RANGE_BYTES, (uint32_t)peer);
        for (uint32_t tag = 0; tag < PUTS; tag++)
            put(0, peer, (size_t)tag * STRIDE, STRIDE, tag, true);
    }
    while (told(0, WEFT_NET_DELIVERED, 1) < PUTS / 8)
        poll_all();
    setenv("WEFT_TEST_DOUBLE", "fragile=1", 1);
    for (int peer = 1; peer < 3; peer++) {
        await(0, WEFT_NET_DELIVERED, peer, PUTS);
        await(peer, WEFT_NET_ARRIVED, 0, PUTS);
        assert_memory_equal(inbox_of(peer, 0), outbox_of(0, peer), RANGE_BYTES);
        for (uint32_t tag = 0; tag < PUTS; tag++)
            assert_int_equal(ends[peer].from[0].arrived[tag], tag);
    }
    assert_contains(end_capture(), "has failed over: the plugin's test gave error 6");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, use_double, close_job)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_settings_choose_the_plugin),
        TEST(a_plugin_starts_once_and_logs_through_weft),
        TEST(a_rank_takes_the_nearest_device_in_every_version),
        TEST(the_plugin_gets_the_traffic_class),
        TEST(gpu_memory_is_flushed_before_it_arrives),
        TEST(a_later_link_registers_a_dmabuf),
        TEST(memory_that_cannot_be_pinned_is_declined),
        TEST(no_put_writes_to_a_region_that_has_gone),
        TEST(a_peers_exit_harms_no_other_link),
        TEST(a_damaged_message_fails_the_link),
        TEST(a_fault_of_the_plugin_is_named),
        TEST(puts_outlive_faults_of_the_plugin),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
