/* NCCL's variables that forbid a path or set a limit. */
#include "fake_driver.h"
#include "support.h"

#include "bootstrap/dial.h"
#include "comm/init/setup.h"
#include "weft/buffers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* How each GPU stands to the first. Sysfs has none of them. */
enum gpu { SAME, OVER_NVLINK, OVER_PCIE, UNREACHABLE, HIDDEN };

static struct weft_device *device;

/* Replaces all settings with a list like "A=1 B=2". */
static void use_settings(const char *list)
{
    char name[64], value[16];

    clear_settings();
    setenv("WEFT_DEVICE", "host", 1);
    for (int used = 0; sscanf(list, " %63[^=]=%15s%n", name, value, &used) == 2; list += used)
        setenv(name, value, 1);
}

static CUresult count_gpus(int *count)
{
    *count = HIDDEN;
    return CUDA_SUCCESS;
}

static CUresult get_attribute(int *value, CUdevice_attribute which, CUdevice gpu)
{
    (void)gpu;
    *value = which == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
    return CUDA_SUCCESS;
}

static CUresult get_bus(char *bus, int room, CUdevice gpu)
{
    snprintf(bus, (size_t)room, "FFFF:%02X:00.0", gpu);
    return CUDA_SUCCESS;
}

static CUresult get_p2p_attribute(int *value, CUdevice_P2PAttribute which, CUdevice from,
                                  CUdevice to)
{
    *value = which == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED && from + to == OVER_NVLINK;
    return CUDA_SUCCESS;
}

static CUresult can_access(int *can, CUdevice from, CUdevice to)
{
    *can = from != to && to != UNREACHABLE;
    return CUDA_SUCCESS;
}

static int start_gpus(void **state)
{
    (void)state;
    device = fake_driver_start();
    device->exports_memory = true;
    weft_cuda.DeviceGetCount = count_gpus;
    weft_cuda.DeviceGetAttribute = get_attribute;
    weft_cuda.DeviceGetPCIBusId = get_bus;
    weft_cuda.DeviceGetP2PAttribute = get_p2p_attribute;
    weft_cuda.DeviceCanAccessPeer = can_access;
    return 0;
}

static struct weft_peer_info card_with(const char *settings, struct weft_comm_options options)
{
    struct weft_comm comm = {.device = device, .options = options};
    struct weft_peer_info card;

    use_settings(settings);
    assert_int_equal(weft_peer_info_make(&comm, &card), WEFT_OK);
    return card;
}

static void protocol_limits_tighten_the_limits_on_blocks(void **state)
{
    static const struct {
        const char *settings;
        int configured_most, least, most;
    } cases[] = {
        {"NCCL_MIN_NCHANNELS=2 NCCL_MAX_NCHANNELS=4", 0, 2, 4},
        {"NCCL_MIN_NRINGS=2 NCCL_MAX_NRINGS=4", 0, 2, 4},
        {"NCCL_MAX_NCHANNELS=8 NCCL_MAX_NRINGS=4", 0, 0, 8},
        {"NCCL_MAX_NCHANNELS=8 NCCL_MAX_CTAS=4 NCCL_MIN_NCHANNELS=1 NCCL_MIN_CTAS=2", 0, 2, 4},
        {"NCCL_MAX_NCHANNELS=4 NCCL_MAX_CTAS=8 NCCL_MIN_NCHANNELS=2 NCCL_MIN_CTAS=1", 0, 2, 4},
        {"NCCL_MAX_NCHANNELS=8", 4, 0, 4},
        {"NCCL_MAX_CTAS=8", 4, 0, 8},
        {"NCCL_MIN_NCHANNELS=32 NCCL_MAX_NCHANNELS=-2", 4, 4, 4},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct weft_peer_info card = card_with(
            cases[i].settings, (struct weft_comm_options){.max_blocks = cases[i].configured_most});

        assert_int_equal(card.min_blocks, cases[i].least);
        assert_int_equal(card.max_blocks, cases[i].most);
    }
}

static void more_retries_lengthen_the_timeout(void **state)
{
    static const struct {
        const char *settings;
        int seconds;
    } cases[] = {
        {"", 30},
        {"NCCL_SOCKET_RETRY_CNT=100", 505},
        {"NCCL_SOCKET_RETRY_SLEEP_MSEC=200", 119},
        {"NCCL_SOCKET_RETRY_CNT=1", 30},
        {"NCCL_SOCKET_RETRY_CNT=1000000 NCCL_SOCKET_RETRY_SLEEP_MSEC=1000000", 900},
        {"NCCL_SOCKET_RETRY_CNT=100 WEFT_NET_TIMEOUT=40", 40},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        use_settings(cases[i].settings);
        assert_int_equal(weft_dial_timeout_s(), cases[i].seconds);
    }
}

/* The first GPU as the driver shows it, with no NVML, and another that says nothing of itself. */
static void describe_pair(const char *own, const char *other, enum gpu gpu,
                          struct weft_site sites[2])
{
    cpu_set_t cpus;

    use_settings(other);
    sites[1] = (struct weft_site){.rules = weft_path_rules_read(true),
                                  .pci.address = weft_pci_address(0xffff, gpu, 0, 0)};
    use_settings(own);
    assert_int_equal(weft_site_describe(0, SAME, false, &sites[0], &cpus), WEFT_OK);
}

static void peer_access_goes_as_far_as_both_ranks_allow(void **state)
{
    static const struct {
        const char *own, *other;
        const char *allowed; /* for each GPU */
    } cases[] = {
        {"", "", "yynny"},
        {"NCCL_P2P_LEVEL=SYS", "NCCL_P2P_LEVEL=SYS", "yyyny"},
        {"NCCL_P2P_LEVEL=SYS", "", "yynny"},
        {"NCCL_P2P_LEVEL=SYS", "NCCL_P2P_LEVEL=PHB", "yynnn"},
        {"NCCL_P2P_LEVEL=NVL", "", "yynnn"},
        {"NCCL_P2P_LEVEL=LOC", "", "nnnnn"},
        {"", "NCCL_P2P_LEVEL=0", "nnnnn"},
        {"NCCL_P2P_LEVEL=SYS NCCL_P2P_DISABLE=1", "NCCL_P2P_LEVEL=SYS", "nnnnn"},
    };
    struct weft_site sites[2];

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++)
        for (int gpu = SAME; gpu <= HIDDEN; gpu++) {
            describe_pair(cases[i].own, cases[i].other, gpu, sites);
            weft_detour detour = weft_path_between(sites, 2, 0, 1).detour;
            assert_int_equal(detour ? 'n' : 'y', cases[i].allowed[gpu]);
            assert_int_equal(weft_path_between(sites, 2, 1, 0).detour, detour);
        }
}

static void without_shm_ranks_that_lack_peer_access_leave_the_host(void **state)
{
    static const struct {
        const char *own, *other;
        enum gpu gpu;
        bool leaves;
    } cases[] = {
        {"", "", UNREACHABLE, false},
        {"NCCL_SHM_DISABLE=1", "", SAME, false},
        {"NCCL_SHM_DISABLE=1", "", OVER_PCIE, true},
        {"NCCL_SHM_DISABLE=1 NCCL_P2P_LEVEL=SYS", "NCCL_P2P_LEVEL=SYS", OVER_PCIE, false},
        {"NCCL_SHM_DISABLE=1", "", HIDDEN, false},
        {"NCCL_SHM_DISABLE=1", "", UNREACHABLE, true},
        {"", "NCCL_SHM_DISABLE=1", UNREACHABLE, true},
        {"NCCL_SHM_DISABLE=1", "NCCL_P2P_DISABLE=1", OVER_NVLINK, true},
        {"NCCL_SHM_DISABLE=1 NCCL_P2P_DISABLE=1", "", OVER_NVLINK, true},
        {"NCCL_SHM_DISABLE=1 NCCL_P2P_DISABLE=1", "NCCL_HOSTID=other", OVER_NVLINK, false},
        {"NCCL_SHM_DISABLE=1 NCCL_P2P_LEVEL=NVL", "", OVER_NVLINK, false},
        {"NCCL_SHM_DISABLE=1 NCCL_P2P_LEVEL=NVL", "", OVER_PCIE, true},
    };
    struct weft_peer_info peers[2];
    struct weft_site sites[2];
    struct weft_setup setup = {
        .comm = &(struct weft_comm){.device = device}, .peers = {2, peers}, .sites = sites};

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        peers[1] = card_with(cases[i].other, (struct weft_comm_options){0});
        peers[1].process++;
        peers[0] = card_with(cases[i].own, (struct weft_comm_options){0});
        describe_pair(cases[i].own, cases[i].other, cases[i].gpu, sites);
        setup.site_count = peers[0].host == peers[1].host ? 2 : 1;
        assert_int_equal(weft_setup_must_leave_host(&setup), cases[i].leaves);
    }
}

static char buffer[4096];

static void open_pair(const char *settings, weft_handle comms[2])
{
    use_settings(settings);
    assert_int_equal(weft_comm_init_all(2, NULL, comms), WEFT_OK);
}

static void close_pair(const weft_handle comms[2])
{
    for (int rank = 0; rank < 2; rank++)
        assert_int_equal(weft_comm_destroy(comms[rank]), WEFT_OK);
}

static void a_buffer_is_shared_only_where_that_is_allowed(void **state)
{
    static const struct {
        const char *settings;
        bool has_handle, is_shared;
    } cases[] = {{"", true, true},
                 {"NCCL_WIN_ENABLE=0", true, true},
                 {"NCCL_P2P_DIRECT_DISABLE=1", true, false},
                 {"NCCL_LOCAL_REGISTER=0", false, false}};
    weft_handle comms[2], handle;

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        open_pair(cases[i].settings, comms);
        setenv("NCCL_DEBUG", "INFO", 1);
        begin_capture();
        weft_status status = weft_buffer_register(comms[0], buffer, sizeof buffer, &handle);
        assert_int_equal(strstr(end_capture(), "for zero-copy") != NULL, cases[i].is_shared);
        assert_int_equal(status, WEFT_OK);
        assert_int_equal(handle != 0, cases[i].has_handle);
        assert_int_equal(weft_buffer_deregister(comms[0], handle), WEFT_OK);
        close_pair(comms);
    }
}

static void windows_can_be_turned_off(void **state)
{
    weft_handle comms[2], windows[2];

    (void)state;
    open_pair("NCCL_WIN_ENABLE=0", comms);
    weft_group_start();
    for (int rank = 0; rank < 2; rank++)
        weft_window_register(comms[rank], buffer, sizeof buffer, &windows[rank]);
    assert_int_equal(weft_group_end(), WEFT_OK);
    assert_int_equal(windows[0] | windows[1], 0);

    begin_capture();
    weft_status status = weft_one_sided_submit(
        comms[0], &(struct weft_one_sided){WEFT_PUT_SIGNAL, 1, .input = buffer, .bytes = 1});
    assert_contains(end_capture(), "NCCL_WIN_ENABLE is 0");
    assert_int_equal(status, WEFT_ERR_ARGUMENT);
    close_pair(comms);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(protocol_limits_tighten_the_limits_on_blocks),
        cmocka_unit_test(more_retries_lengthen_the_timeout),
        cmocka_unit_test(peer_access_goes_as_far_as_both_ranks_allow),
        cmocka_unit_test(without_shm_ranks_that_lack_peer_access_leave_the_host),
        cmocka_unit_test(a_buffer_is_shared_only_where_that_is_allowed),
        cmocka_unit_test(windows_can_be_turned_off),
    };

    return cmocka_run_group_tests(tests, start_gpus, NULL);
}
