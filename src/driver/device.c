#include "driver/device.h"

#include "base/config.h"
#include "driver/kernel_name.h"
#include "driver/sm_count.h"

#include <stdlib.h>

extern const unsigned char weft_kernels_fatbin[], weft_rma_fatbin[], weft_copy_engines_fatbin[];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_device *devices;
static atomic_bool uses_remote_domain;

static weft_status describe(int rank, struct weft_device *device)
{
    CUdevice ordinal = device->ordinal;

    WEFT_TRY(WEFT_CUDA(rank, DeviceGetUuid, &device->uuid, ordinal));
    WEFT_TRY(WEFT_CUDA(rank, DeviceGetName, device->name, sizeof device->name, ordinal));
    WEFT_TRY(WEFT_CUDA(rank, DeviceGetAttribute, &device->sms,
                       CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, ordinal));
    device->sms = (int)weft_sms_of_context(device->context, (uint32_t)device->sms);
    WEFT_TRY(WEFT_CUDA(rank, DeviceGetPCIBusId, device->bus, sizeof device->bus, ordinal));
    device->has_gpudirect =
        weft_cuda_attribute(ordinal, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    /* As in NCCL: from Hopper on, unless flags come by NVLink-C2C while the data comes by PCIe. */
    device->orders_rdma_writes =
        weft_cuda_attribute(ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 9 &&
        !weft_cuda_attribute(ordinal,
                             CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES);
    device->under_mps = weft_cuda_attribute(ordinal, WEFT_CUDA_MPS_ENABLED);
    device->exports_memory = weft_cuda_attribute(
        ordinal, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    device->reaches_pageable =
        weft_cuda_attribute(ordinal, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS);
    device->processes = 1;
    return WEFT_OK;
}

/*
 * Finds a device by context ID, since after a reset a new context may have the old one's address.
 */
static weft_status find_or_add(int rank, CUcontext context, CUdevice ordinal,
                               struct weft_device **found, bool *added)
{
    unsigned long long id = 0;

    WEFT_TRY(WEFT_CUDA(rank, CtxGetId, context, &id));
    for (*found = devices; *found; *found = (*found)->next)
        if ((*found)->context_id == id)
            return WEFT_OK;
    struct weft_device *device = malloc(sizeof *device);
    if (!device)
        return weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory");
    *device = (struct weft_device){.next = devices,
                                   .context = context,
                                   .context_id = id,
                                   .ordinal = ordinal,
                                   .claims_lock = PTHREAD_MUTEX_INITIALIZER};
    weft_status status = describe(rank, device);
    if (status != WEFT_OK) {
        free(device);
        return status;
    }
    *found = devices = device;
    *added = true;
    return WEFT_OK;
}

/* Like the CUDA runtime, uses the current context if there is one, else the GPU's primary one. */
static weft_status open_device(int rank, int ordinal, struct weft_device **device)
{
    CUcontext context = NULL;
    CUdevice current = 0;
    bool added = false;
    int count = 0;

    WEFT_TRY(WEFT_CUDA(rank, CtxGetCurrent, &context));
    if (context && ordinal == WEFT_CURRENT_DEVICE) {
        WEFT_TRY(WEFT_CUDA(rank, CtxGetDevice, &current));
        return find_or_add(rank, context, current, device, &added);
    }
    WEFT_TRY(WEFT_CUDA(rank, DeviceGetCount, &count));
    if (ordinal == WEFT_CURRENT_DEVICE)
        ordinal = 0;
    if (ordinal < 0 || ordinal >= count)
        return weft_fail(WEFT_ERR_ARGUMENT, rank, "there is no GPU %d: this process sees %d",
                         ordinal, count);
    WEFT_TRY(WEFT_CUDA(rank, DeviceGet, &current, ordinal));
    WEFT_TRY(WEFT_CUDA(rank, DevicePrimaryCtxRetain, &context, current));
    weft_status status = find_or_add(rank, context, current, device, &added);
    if (!added)
        weft_cuda.DevicePrimaryCtxRelease(current);
    return status;
}

weft_status weft_device_choose(int rank, int ordinal, struct weft_device **device)
{
    int64_t choice = weft_config_number(WEFT_SETTING_DEVICE);
    bool has_gpu = false;

    *device = NULL;
    if (choice == WEFT_DEVICE_HOST)
        return WEFT_OK;
    WEFT_TRY(weft_cuda_open(rank, &has_gpu));
    if (!has_gpu && choice == WEFT_DEVICE_GPU)
        return weft_fail(WEFT_ERR_CUDA, rank,
                         "WEFT_DEVICE is gpu, but there is no GPU or no driver");
    if (!has_gpu)
        return WEFT_OK;
    pthread_mutex_lock(&lock);
    weft_status status = open_device(rank, ordinal, device);
    pthread_mutex_unlock(&lock);
    return status;
}

struct kernel {
    const char *name; /* NULL ends a list */
    CUfunction *function;
};

/* Looking up a kernel loads it. Left to its first launch, that could wait on a spinning kernel. */
static weft_status load_module(int rank, const struct weft_device *device, const void *fatbin,
                               const struct kernel *kernels)
{
    CUmodule module = NULL;
    CUresult result = weft_cuda.ModuleLoadData(&module, fatbin);

    if (result != CUDA_SUCCESS)
        return weft_fail(WEFT_ERR_CUDA, rank,
                         "cannot load the kernels on %s: %s. This build needs its GPU among "
                         "gpu_archs, or a driver for CUDA %d.%d",
                         device->name, weft_cuda_explain(result), CUDA_VERSION / 1000,
                         CUDA_VERSION % 1000 / 10);
    for (; kernels->name; kernels++)
        WEFT_TRY(WEFT_CUDA(rank, ModuleGetFunction, kernels->function, module, kernels->name));
    return WEFT_OK;
}

static weft_status load_kernels(int rank, struct weft_device *device)
{
#define KERNEL(name)                                                                               \
    {                                                                                              \
        WEFT_KERNEL_PREFIX "weft_" #name, &device->name                                            \
    }
    const struct kernel engines[] = {
        KERNEL(engines_enter), KERNEL(engines_leave), KERNEL(engines_reduce), {0}};
    const struct kernel rma[] = {KERNEL(put),     KERNEL(copy),        KERNEL(wait),
                                 KERNEL(deliver), KERNEL(arm_signals), {0}};
    const struct kernel others[] = {
        KERNEL(run),         KERNEL(upload),        KERNEL(announce),       KERNEL(spinning_gate),
        KERNEL(begin_group), KERNEL(arm),           KERNEL(arm_p2p_queues), KERNEL(find_ready),
        KERNEL(prepare),     KERNEL(run_multihost), KERNEL(run_ll),         {0}};
#undef KERNEL
    int architecture = 0, lowest_priority = 0;

    WEFT_TRY(WEFT_CUDA(rank, CtxGetStreamPriorityRange, &lowest_priority, &device->top_priority));
    WEFT_TRY(load_module(rank, device, weft_copy_engines_fatbin, engines));
    WEFT_TRY(load_module(rank, device, weft_rma_fatbin, rma));
    WEFT_TRY(load_module(rank, device, weft_kernels_fatbin, others));
    /* Code built for GPUs before Hopper has no wait for the previous kernel, so cannot overlap. */
    WEFT_TRY(WEFT_CUDA(rank, FuncGetAttribute, &architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION,
                       device->run));
    device->overlaps_launches = architecture >= 90;
    device->has_clusters = architecture >= 90 &&
                           weft_cuda_attribute(device->ordinal, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH);
    device->has_kernels = true;
    return WEFT_OK;
}

weft_status weft_device_load(int rank, struct weft_device *device)
{
    pthread_mutex_lock(&lock);
    weft_status status = device->has_kernels ? WEFT_OK : load_kernels(rank, device);
    pthread_mutex_unlock(&lock);
    return status;
}

void weft_device_use_remote_domain(const struct weft_device *device)
{
    if (weft_cuda_attribute(device->ordinal, CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT) > 1)
        atomic_store(&uses_remote_domain, true);
}

/* A `priority` of 0 leaves the kernel at that of its stream. */
static weft_status launch(int rank, CUfunction kernel, struct weft_grid grid, CUstream stream,
                          void *args, int priority, bool in_pairs)
{
    CUlaunchAttribute attributes[4];
    CUlaunchConfig config = {.gridDimX = grid.blocks,
                             .gridDimY = 1,
                             .gridDimZ = 1,
                             .blockDimX = grid.threads,
                             .blockDimY = 1,
                             .blockDimZ = 1,
                             .hStream = stream,
                             .attrs = attributes};

    if (grid.overlaps)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                .value.programmaticStreamSerializationAllowed = 1};
    if (atomic_load_explicit(&uses_remote_domain, memory_order_relaxed))
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
                                .value.memSyncDomain = CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE};
    if (in_pairs)
        attributes[config.numAttrs++] = (CUlaunchAttribute){
            .id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {2, 1, 1}};
    if (priority)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PRIORITY, .value.priority = priority};
    return WEFT_CUDA(rank, LaunchKernelEx, &config, kernel, &args, NULL);
}

weft_status weft_device_launch(int rank, CUfunction kernel, struct weft_grid grid, CUstream stream,
                               void *args)
{
    return launch(rank, kernel, grid, stream, args, 0, false);
}

weft_status weft_device_launch_in_pairs(int rank, CUfunction kernel, struct weft_grid grid,
                                        CUstream stream, void *args)
{
    return launch(rank, kernel, grid, stream, args, 0, true);
}

weft_status weft_device_launch_urgent(int rank, const struct weft_device *device, CUfunction kernel,
                                      struct weft_grid grid, CUstream stream, void *args)
{
    return launch(rank, kernel, grid, stream, args, device->top_priority, false);
}

static CUresult enter(const struct weft_device *device, CUstreamCaptureMode *saved)
{
    CUresult result = weft_cuda.CtxPushCurrent(device->context);

    *saved = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (result == CUDA_SUCCESS)
        weft_cuda.ThreadExchangeStreamCaptureMode(saved);
    return result;
}

weft_status weft_device_enter(int rank, const struct weft_device *device,
                              CUstreamCaptureMode *saved)
{
    return weft_cuda_check(rank, "CtxPushCurrent", enter(device, saved));
}

bool weft_device_enter_quietly(const struct weft_device *device, CUstreamCaptureMode *saved)
{
    unsigned long long id = 0;

    return weft_cuda.CtxGetId(device->context, &id) == CUDA_SUCCESS && id == device->context_id &&
           enter(device, saved) == CUDA_SUCCESS;
}

void weft_device_leave(CUstreamCaptureMode saved)
{
    CUcontext context = NULL;

    weft_cuda.ThreadExchangeStreamCaptureMode(&saved);
    weft_cuda.CtxPopCurrent(&context);
}
