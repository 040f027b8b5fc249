/*
 * Doubles of the driver's functions for devices and contexts. Each described GPU that a process
 * uses is a context of its own on the real GPU, so that, as on separate GPUs, two of them share no
 * hardware queue, NULL stream or module.
 */
#include "double.h"

#include <ctype.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which headers before CUDA 12.3 lack. */
#define MPS_ENABLED ((CUdevice_attribute)133)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct rig_job job;
static atomic_int forks, number_among_forks;
static atomic_int first_gpu = RIG_NONE; /* the index in `job` of ordinal 0, once that is needed */

static _Atomic(CUcontext) contexts[RIG_MAX_GPUS]; /* by ordinal */
static atomic_int primary_ordinal = RIG_NONE;     /* whose context is the real primary one */

static void count_fork(void)
{
    forks++;
}

static void enter_child(void)
{
    number_among_forks = atomic_exchange(&forks, 0);
    first_gpu = RIG_NONE;
}

__attribute__((constructor)) static void start(void)
{
    if (!rig_job_of_process(&job))
        abort();
    pthread_atfork(NULL, count_fork, enter_child);
}

const struct rig_machine *rig_machine(void)
{
    return job.machine;
}

static int count_visible(void)
{
    return job.machine->view == RIG_SEES_ALL ? job.count : 1;
}

/* Ranks that see one GPU each, and were forked with no RIG_RANK, take them in order of birth. */
static int first_visible(void)
{
    if (first_gpu == RIG_NONE) {
        const char *rank = getenv(RIG_RANK_VARIABLE);

        first_gpu = rank                   ? (int)strtol(rank, NULL, 10)
                    : count_visible() == 1 ? number_among_forks
                                           : 0;
    }
    return first_gpu;
}

int rig_gpu_of(CUdevice ordinal)
{
    if (ordinal < 0 || ordinal >= count_visible())
        return RIG_NONE;
    return job.gpus[(first_visible() + ordinal) % job.count];
}

/* A context that the rig did not hand out, such as a framework's, is on the program's device 0. */
static CUdevice ordinal_of(CUcontext context)
{
    int unclaimed = RIG_NONE;

    for (CUdevice ordinal = 0; context && ordinal < count_visible(); ordinal++)
        if (contexts[ordinal] == context)
            return ordinal;
    atomic_compare_exchange_strong(&primary_ordinal, &unclaimed, 0);
    return primary_ordinal;
}

int rig_gpu_of_context(CUcontext context)
{
    return rig_gpu_of(ordinal_of(context));
}

#define REQUIRE_GPU(ordinal)                                                                       \
    if (rig_gpu_of(ordinal) == RIG_NONE)                                                           \
    return CUDA_ERROR_INVALID_DEVICE

static CUresult make_context(CUdevice ordinal, CUcontext *context)
{
    int unclaimed = RIG_NONE;

    atomic_compare_exchange_strong(&primary_ordinal, &unclaimed, ordinal);
    if (primary_ordinal == ordinal)
        return rig_real.DevicePrimaryCtxRetain(context, RIG_REAL_GPU);
    CUresult result = rig_real.CtxCreate(context, 0, RIG_REAL_GPU);
    return result == CUDA_SUCCESS ? rig_real.CtxPopCurrent(context) : result;
}

CUresult rig_cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal)
{
    CUresult result = CUDA_SUCCESS;

    REQUIRE_GPU(ordinal);
    pthread_mutex_lock(&lock);
    *context = contexts[ordinal];
    if (!*context && (result = make_context(ordinal, context)) == CUDA_SUCCESS)
        contexts[ordinal] = *context;
    pthread_mutex_unlock(&lock);
    return result;
}

/* The contexts last until the process exits. */
CUresult rig_cuDevicePrimaryCtxRelease(CUdevice ordinal)
{
    REQUIRE_GPU(ordinal);
    return CUDA_SUCCESS;
}

CUresult rig_cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags)
{
    REQUIRE_GPU(ordinal);
    return rig_real.DevicePrimaryCtxSetFlags(RIG_REAL_GPU, flags);
}

CUresult rig_cuCtxGetDevice(CUdevice *ordinal)
{
    CUcontext context = NULL;
    CUresult result = rig_real.CtxGetDevice(ordinal);

    if (result == CUDA_SUCCESS && (result = rig_real.CtxGetCurrent(&context)) == CUDA_SUCCESS)
        *ordinal = ordinal_of(context);
    return result;
}

CUresult rig_cuDeviceGetCount(int *count)
{
    CUresult result = rig_real.DeviceGetCount(count);

    if (result == CUDA_SUCCESS && *count > 0)
        *count = count_visible();
    return result;
}

CUresult rig_cuDeviceGet(CUdevice *device, int ordinal)
{
    REQUIRE_GPU(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult rig_cuDeviceGetName(char *name, int room, CUdevice ordinal)
{
    REQUIRE_GPU(ordinal);
    snprintf(name, (size_t)room, "%s", job.machine->gpu_name);
    return CUDA_SUCCESS;
}

CUresult rig_cuDeviceGetUuid(CUuuid *uuid, CUdevice ordinal)
{
    REQUIRE_GPU(ordinal);
    rig_uuid(rig_gpu_of(ordinal), (unsigned char *)uuid->bytes);
    return CUDA_SUCCESS;
}

CUresult rig_cuDeviceGetPCIBusId(char *bus, int room, CUdevice ordinal)
{
    REQUIRE_GPU(ordinal);
    snprintf(bus, (size_t)room, "%s", rig_bus_id(job.machine, rig_gpu_of(ordinal)));
    for (; *bus; bus++)
        *bus = (char)toupper((unsigned char)*bus);
    return CUDA_SUCCESS;
}

/* Without MPS, contexts take turns, and each has all SMs for its turn. */
static int share_of(int sms)
{
    const char *chosen = getenv(RIG_SMS_VARIABLE);
    int under_mps = 0;

    if (chosen)
        return (int)strtol(chosen, NULL, 10);
    rig_real.DeviceGetAttribute(&under_mps, MPS_ENABLED, RIG_REAL_GPU);
    return under_mps ? rig_job_share_of_sms(&job, sms) : sms;
}

CUresult rig_cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice ordinal)
{
    REQUIRE_GPU(ordinal);
    CUresult result = rig_real.DeviceGetAttribute(value, which, RIG_REAL_GPU);

    if (result != CUDA_SUCCESS)
        return result;
    if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        *value = share_of(*value);
    else if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *value = job.machine->compute_capability / 10;
    else if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        *value = job.machine->compute_capability % 10;
    else if (which == CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT &&
             job.machine->compute_capability < 90)
        *value = 1;
    else if (which == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)
        *value = (int)rig_bus_of(rig_bus_id(job.machine, rig_gpu_of(ordinal)));
    else if (which == CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID ||
             which == CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)
        *value = 0;
    return CUDA_SUCCESS;
}

CUresult rig_cuDeviceCanAccessPeer(int *can, CUdevice from, CUdevice to)
{
    REQUIRE_GPU(from);
    REQUIRE_GPU(to);
    *can = rig_has_peer_access(job.machine, rig_gpu_of(from), rig_gpu_of(to));
    return CUDA_SUCCESS;
}

CUresult rig_cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute which, CUdevice from,
                                     CUdevice to)
{
    int a = rig_gpu_of(from), b = rig_gpu_of(to);

    if (a == RIG_NONE || b == RIG_NONE || a == b)
        return CUDA_ERROR_INVALID_DEVICE;
    if (which == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)
        *value = rig_has_atomics(job.machine, a, b);
    else if (which == CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED)
        *value = rig_has_peer_access(job.machine, a, b);
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}
