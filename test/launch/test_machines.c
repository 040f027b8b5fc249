/* Init and launches on a described machine. The program `rig` runs this, once for each machine. */
#include "job.h"
#include "rig/job.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct rig_job described;

/* What a program of Weft's build gets when it asks the driver for a function. */
static void *function_named(const char *name)
{
    PFN_cuGetProcAddress_v11030 find =
        (PFN_cuGetProcAddress_v11030)dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress");
    void *function = NULL;

    assert_int_equal(find(name, &function, CUDA_VERSION, 0), CUDA_SUCCESS);
    return function;
}

/* A framework has the real primary context, and its launcher says which GPU that is. */
static int open_as_a_framework(int rank)
{
    char text[16];

    snprintf(text, sizeof text, "%d", rank);
    setenv(RIG_RANK_VARIABLE, text, 1);
    return 0;
}

/* The mock numbers the contexts of its one GPU in the order in which they are made. */
static int open_by_ordinal(int rank)
{
    static int contexts;
    CUcontext context = NULL;
    CUdevice ordinal = described.machine->view == RIG_SEES_ALL ? rank : 0;
    PFN_cuDevicePrimaryCtxRetain_v7000 retain = function_named("cuDevicePrimaryCtxRetain");

    assert_int_equal(retain(&context, ordinal), CUDA_SUCCESS);
    return contexts++;
}

/* These tests read the routes from the work lists of kernels. */
static void run_on_rig(int processes, int ranks_in_process, int (*open_gpu)(int),
                       void (*body)(struct rank *))
{
    run_job((struct job){.processes = processes,
                         .ranks_in_process = ranks_in_process,
                         .open_gpu = open_gpu,
                         .setting = "WEFT_COPY_ENGINES=0",
                         .mock = {.has_one_gpu = true, .under_mps = true}},
            body);
}

/* The CPU sees pinned memory at the GPU's address for it, and GPU memory elsewhere. */
static bool is_gpu_memory(const void *address)
{
    assert_non_null(mock_memory_at(address));
    return mock_memory_at(address) != address;
}

static void expect_routes(const struct rank *rank, const struct mock_op *launch)
{
    const struct weft_links *links = &launch->work_list->dev_comm.protocols[WEFT_PROTOCOL_SIMPLE];
    const struct weft_link *link = mock_memory_at(links->of);

    assert_int_equal(links->count, rank->nranks);
    for (int peer = 0; peer < rank->nranks; peer++) {
        bool expected = rig_job_expects_peer_stores(&described, rank->rank, peer);

        if (peer != rank->rank && (is_gpu_memory(link[peer].out_slots) != expected ||
                                   is_gpu_memory(link[peer].in_slots) != expected))
            fail_msg("on %s, ranks %d and %d should meet in %s memory", described.machine->name,
                     rank->rank, peer, expected ? "GPU" : "host");
    }
}

static void expect_launches(const struct rank *rank, const struct work *work)
{
    size_t runs = 0;

    for (size_t i = 0; i < work->count; i++) {
        const struct mock_op *launch = work->of[i];

        if (launch->stream != rank->stream || launch->kind == MOCK_WAIT_VALUES)
            continue;
        assert_int_equal(launch->is_remote, described.machine->compute_capability >= 90);
        /* While all ranks but one wait, half of the real GPU stays free. */
        assert_true(launch->blocks * (unsigned)(described.count - 1) <= MOCK_SMS / 2);
        if (!launch->work_list)
            continue;
        assert_int_equal(range_count_of(launch), 1);
        assert_true(launch->blocks > 1);
        expect_routes(rank, launch);
        runs++;
    }
    assert_int_equal(runs, 1);
}

static void reduce_and_shift(struct rank *first)
{
    for (int is_shift = 0; is_shift < 2; is_shift++) {
        OK(ncclGroupStart());
        for (const struct rank *rank = first; rank; rank = rank->next)
            (is_shift ? shift : all_reduce)(rank, 64 * WEFT_MIB);
        OK(ncclGroupEnd());
        const struct work *work = new_work();

        for (const struct rank *rank = first; rank; rank = rank->next)
            expect_launches(rank, work);
    }
}

static void expect_device(const struct rank *rank, int expected)
{
    int device = -1;

    OK(ncclCommCuDevice(rank->comm, &device));
    assert_int_equal(device, expected);
}

static void as_a_program(struct rank *rank)
{
    expect_device(rank, described.machine->view == RIG_SEES_ALL ? rank->rank : 0);
    reduce_and_shift(rank);
}

static void each_gpu_has_a_process(void **state)
{
    (void)state;
    run_on_rig(described.count, 1, open_by_ordinal, as_a_program);
}

/* Registering succeeds whether or not the peers can map the buffer. */
static void as_a_framework(struct rank *rank)
{
    void *registration = NULL;

    expect_device(rank, 0);
    reduce_and_shift(rank);
    mock_forbid_allocation(false);
    OK(ncclCommRegister(rank->comm, rank->input, BUFFER_BYTES, &registration));
    barrier();
    OK(ncclCommDeregister(rank->comm, registration));
}

static void each_process_takes_its_gpu_for_device_0(void **state)
{
    (void)state;
    run_on_rig(described.count, 1, open_as_a_framework, as_a_framework);
}

/* The rig opens a peer's handle where the machine would, and Weft asks only where peers store. */
static void share_cuda_malloc_memory(struct rank *rank)
{
    PFN_cuIpcGetMemHandle_v4010 get_handle = function_named("cuIpcGetMemHandle");
    PFN_cuIpcOpenMemHandle_v11000 open_handle = function_named("cuIpcOpenMemHandle");
    char *buffer = mock_malloc(MOCK_CUDA_MALLOC, rank->gpu, BUFFER_BYTES, NULL);
    union {
        CUipcMemHandle handle;
        void *words[sizeof(CUipcMemHandle) / sizeof(void *)];
    } passed;
    CUdeviceptr opened = 0;

    mock_set_current(rank->gpu);
    assert_int_equal(get_handle(&passed.handle, (CUdeviceptr)buffer), CUDA_SUCCESS);
    for (size_t i = 0; i < COUNT(passed.words); i++)
        passed.words[i] = from_next_process(passed.words[i]);
    CUresult result = open_handle(&opened, passed.handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    assert_int_equal(result == CUDA_SUCCESS, rig_can_map(described.machine, 0, 1));

    mock_begin_capture(rank->stream);
    OK(ncclAllGather(rank->input, buffer, BUFFER_BYTES / 2, ncclChar, rank->comm, rank->stream));
    const struct weft_plan *plan = items_of(last_of(new_work()), 0);
    CUgraph graph = mock_end_capture(rank->stream);

    assert_int_equal(plan->zcopy.mode == WEFT_ZCOPY_OFFERS,
                     plan->zcopy.mode != WEFT_ZCOPY_NEVER &&
                         rig_job_expects_peer_stores(&described, 0, 1));
    barrier();
    mock_destroy_graph(graph);
    if (opened)
        assert_int_equal(mock_cuIpcCloseMemHandle(opened), CUDA_SUCCESS);
    mock_free(buffer);
}

static void a_graph_registers_cuda_malloc_memory_where_gpus_can_share_it(void **state)
{
    (void)state;
    run_on_rig(2, 1, open_as_a_framework, share_cuda_malloc_memory);
}

/* Within a process there is only one mapping, so the rig cannot lose writes there. */
static void a_thread_drives_two_gpus(void **state)
{
    (void)state;
    if (described.machine->view != RIG_SEES_ALL ||
        described.machine->peer_access == RIG_PEER_ACCESS_LOSES_WRITES)
        skip();
    run_on_rig(described.count / 2, 2, open_by_ordinal, as_a_program);
}

static void sysfs_and_nvml_are_the_described_ones(void **state)
{
    const struct rig_machine *machine = described.machine;
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW), *gpu = NULL;
    int (*find_gpu)(const char *, void **) = dlsym(nvml, "nvmlDeviceGetHandleByPciBusId_v2");
    int (*link_state)(void *, unsigned, int *) = dlsym(nvml, "nvmlDeviceGetNvLinkState");
    char link[64], expected[128];
    int links = 0;

    (void)state;
    snprintf(link, sizeof link, "/sys/bus/pci/devices/%s", rig_bus_id(machine, 1));
    snprintf(expected, sizeof expected, "/sys/devices/%s", machine->gpus[1].path);
    char *folder = realpath(link, NULL);
    assert_string_equal(folder, expected);
    free(folder);

    assert_int_equal(((int (*)(void))dlsym(nvml, "nvmlInit_v2"))(), 0);
    assert_int_equal(find_gpu(rig_bus_id(machine, 1), &gpu) != 0, machine->view == RIG_SEES_ONE);
    assert_int_equal(find_gpu(rig_bus_id(machine, 0), &gpu), 0);
    for (int is_active = 0; link_state(gpu, (unsigned)links, &is_active) == 0 && is_active;)
        links++;
    assert_int_equal(links, machine->nvlinks);
}

/* If the rig's dlsym() called the real one, RTLD_NEXT would mean what follows the rig. */
static void look_ups_keep_their_caller(void **state)
{
    Dl_info info;

    (void)state;
    assert_true(dladdr(dlsym(RTLD_NEXT, "fopen64"), &info));
    assert_contains(info.dli_fname, "librig.so");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_gpu_has_a_process),
        cmocka_unit_test(each_process_takes_its_gpu_for_device_0),
        cmocka_unit_test(a_graph_registers_cuda_malloc_memory_where_gpus_can_share_it),
        cmocka_unit_test(a_thread_drives_two_gpus),
        cmocka_unit_test(sysfs_and_nvml_are_the_described_ones),
        cmocka_unit_test(look_ups_keep_their_caller),
    };

    if (!rig_job_of_process(&described)) {
        fputs("run this under test/rig/rig\n", stderr);
        return EXIT_FAILURE;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
