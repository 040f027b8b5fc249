/* The functions that are exported only to fail, for the library and for `weft doctor`. */
#ifndef WEFT_COMPAT_REFUSED_H
#define WEFT_COMPAT_REFUSED_H

/* X(name, the feature that it belongs to) */
#define WEFT_NCCL_REFUSED(X)                                                                       \
    X(ncclDevCommCreate, "device communicators")                                                   \
    X(ncclDevCommDestroy, "device communicators")                                                  \
    X(ncclGetLsaDevicePointer, "device pointers")                                                  \
    X(ncclGetPeerDevicePointer, "device pointers")                                                 \
    X(ncclGetLsaMultimemDevicePointer, "multimem")                                                 \
    X(ncclGetMultimemDevicePointer, "multimem")                                                    \
    X(ncclGetMultimemDeviceLeInfo, "multimem")                                                     \
    X(ncclGetCftDeviceLeInfo, "CFT")                                                               \
    X(ncclGetPeerDeviceLeInfo, "CFT")                                                              \
    X(ncclGinBarrierCreateRequirement, "GIN")                                                      \
    X(ncclGinInboxA2ACreateRequirement, "GIN")                                                     \
    X(ncclGinOutboxCreateRequirement, "GIN")                                                       \
    X(ncclLsaBarrierCreateRequirement, "barriers in kernels")                                      \
    X(ncclLLA2ACreateRequirement, "all-to-all in kernels")

#endif
