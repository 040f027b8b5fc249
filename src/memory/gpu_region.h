/* Regions of GPU memory that other processes can map. Every call needs a current CUDA context. */
#ifndef WEFT_MEMORY_GPU_REGION_H
#define WEFT_MEMORY_GPU_REGION_H

#include "memory/region.h"

/* Allocates at least `bytes`, not cleared, which peers can map if the device allows. */
weft_status weft_gpu_region_create(int rank, const struct weft_device *device, size_t bytes,
                                   struct weft_region **region);

/* Allocates on the GPU `owner`, for `device` to use. On failure gives NULL, and no error. */
weft_status weft_gpu_region_borrow(int rank, const struct weft_device *device, CUdevice owner,
                                   size_t bytes, struct weft_region **region);

/* Gives a descriptor by which another process can map the region. The caller closes it. */
weft_status weft_gpu_region_export(int rank, const struct weft_region *region, int *fd);

/* A dmabuf descriptor for an RDMA adapter, to be closed; -1 if unsupported or disabled. */
int weft_gpu_region_dmabuf(const struct weft_region *region);

/*
 * Maps `count` allocations of a peer side by side. `*region` is NULL, with no error, if this GPU
 * cannot reach them.
 */
weft_status weft_gpu_region_import(int rank, const struct weft_device *device, const int *fds,
                                   const uint64_t *sizes, unsigned count,
                                   struct weft_region **region);

/*
 * Maps a peer's cudaMalloc allocation by CUDA IPC. Returns NULL if it cannot. Releasing the region
 * may wait for all kernels of the context, and keep other threads from launching meanwhile.
 */
struct weft_region *weft_gpu_region_import_legacy(int rank, CUipcMemHandle handle, size_t bytes);

/* Lets another GPU of this process reach the region, if it can. */
bool weft_gpu_region_grant(const struct weft_region *region, CUdevice ordinal);

#endif
