/* What the files of the preloaded library share. README.md describes it. */
#ifndef RIG_DOUBLE_H
#define RIG_DOUBLE_H

#include "job.h"

#include <cuda.h>
#include <cudaTypedefs.h>

/*
 * X(name, version, suffix) for each function of the driver that takes or gives a GPU, or that tells
 * whose memory is mapped where. The library exports that version as cuNAME and the suffix.
 */
#define RIG_DOUBLED_FUNCTIONS(X)                                                                   \
    X(CtxGetDevice, 2000, )                                                                        \
    X(DeviceCanAccessPeer, 4000, )                                                                 \
    X(DeviceGet, 2000, )                                                                           \
    X(DeviceGetAttribute, 2000, )                                                                  \
    X(DeviceGetCount, 2000, )                                                                      \
    X(DeviceGetName, 2000, )                                                                       \
    X(DeviceGetP2PAttribute, 8000, )                                                               \
    X(DeviceGetPCIBusId, 4010, )                                                                   \
    X(DeviceGetUuid, 11040, _v2)                                                                   \
    X(DevicePrimaryCtxRelease, 11000, _v2)                                                         \
    X(DevicePrimaryCtxRetain, 7000, )                                                              \
    X(DevicePrimaryCtxSetFlags, 11000, _v2)                                                        \
    X(IpcGetMemHandle, 4010, )                                                                     \
    X(IpcOpenMemHandle, 11000, _v2)                                                                \
    X(MemCreate, 10020, )                                                                          \
    X(MemExportToShareableHandle, 10020, )                                                         \
    X(MemGetAllocationGranularity, 10020, )                                                        \
    X(MemImportFromShareableHandle, 10020, )                                                       \
    X(MemMap, 10020, )                                                                             \
    X(MemRetainAllocationHandle, 11000, )                                                          \
    X(MemSetAccess, 10020, )                                                                       \
    X(MemUnmap, 10020, )                                                                           \
    X(PointerGetAttribute, 4000, )

/* Those, and the functions that the doubles only call. */
#define RIG_REAL_FUNCTIONS(X)                                                                      \
    RIG_DOUBLED_FUNCTIONS(X)                                                                       \
    X(CtxCreate, 3020, )                                                                           \
    X(CtxGetCurrent, 4000, )                                                                       \
    X(CtxPopCurrent, 4000, )                                                                       \
    X(MemRelease, 10020, )

#define RIG_DECLARE(name, version, suffix) __typeof__(*(PFN_cu##name##_v##version)0) rig_cu##name;
RIG_DOUBLED_FUNCTIONS(RIG_DECLARE)

#define RIG_MEMBER(name, version, suffix) PFN_cu##name##_v##version name;
extern struct rig_driver {
    RIG_REAL_FUNCTIONS(RIG_MEMBER)
} rig_real;

/* The real driver's number for the GPU that stands for all described ones. */
#define RIG_REAL_GPU 0

const struct rig_machine *rig_machine(void);

/* The described GPU that CUDA gives this number in this process, or RIG_NONE. */
int rig_gpu_of(CUdevice ordinal);

/* The described GPU for which a context stands. NULL means the real primary context. */
int rig_gpu_of_context(CUcontext context);

/* The double of a function of libnvidia-ml.so.1, or NULL. */
void *rig_nvml_function(const char *name);

#endif
