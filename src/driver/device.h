/* A GPU as this process uses it: one CUDA context, and our kernels in it. It is never freed. */
#ifndef WEFT_DRIVER_DEVICE_H
#define WEFT_DRIVER_DEVICE_H

#include "driver/cuda.h"

#include <pthread.h>
#include <stdatomic.h>

struct weft_gpu;

struct weft_device {
    struct weft_device *next;
    CUcontext context;
    unsigned long long context_id;
    CUdevice ordinal;
    CUuuid uuid;
    char name[64], bus[16];
    int sms; /* fewer than the GPU has, if MPS or a green context limits us */
    bool under_mps;
    bool exports_memory;     /* can share its memory as file descriptors */
    bool reaches_pageable;   /* can use any host memory, through HMM or ATS */
    bool has_gpudirect;      /* network adapters can reach its memory */
    bool orders_rdma_writes; /* what they have written needs no flush before kernels read it */
    bool overlaps_launches;  /* has programmatic dependent launch */
    bool has_clusters;       /* our kernels can be launched in clusters of blocks */
    bool has_kernels;        /* our kernels have been loaded into the context */
    CUfunction run, run_multihost, run_ll, announce, spinning_gate, begin_group, upload, arm,
        arm_p2p_queues, find_ready, prepare;
    CUfunction put, copy, wait, deliver, arm_signals;
    CUfunction engines_enter, engines_leave, engines_reduce;
    int top_priority; /* the highest stream priority, for short urgent kernels */
    /* The NUMA node for host memory that this GPU uses. Init sets it if a job has several GPUs. */
    atomic_int numa_node;
    atomic_bool has_numa_node;
    /* How many of our ranks, and how many MPS clients, may have kernels spinning here at once. */
    atomic_int ranks, processes;
    /* This process's ranks on the GPU, among which its SMs are divided. */
    pthread_mutex_t claims_lock;
    struct weft_gpu *claims;
    struct weft_gpu *_Atomic engine_user; /* the rank that has reserved the copy engines, or NULL */
    /* Communicators' launches overlapped, so dependent launch is off until this time; or 0. */
    _Atomic int64_t concurrent_until;
};

/*
 * Whether a launch may use programmatic dependent launch. With many streams in flight, a kernel
 * that used it was seen to wait for a later kernel of another stream, which deadlocks
 * communicators.
 */
static inline bool weft_device_may_overlap(const struct weft_device *device)
{
    return device->overlaps_launches &&
           !atomic_load_explicit(&device->concurrent_until, memory_order_relaxed);
}

/*
 * Opens the GPU `ordinal`, which may be WEFT_CURRENT_DEVICE. `*device` is NULL if the rank is to
 * use host memory, because WEFT_DEVICE says so or there is no GPU.
 */
weft_status weft_device_choose(int rank, int ordinal, struct weft_device **device);

/* Loads our kernels, unless that has been done. Call with the device's context current. */
weft_status weft_device_load(int rank, struct weft_device *device);

struct weft_grid {
    unsigned blocks, threads;
    bool overlaps; /* it may start before the previous kernel ends, and waits for that itself */
};

/*
 * From now on, puts the process's launches in the remote memory synchronisation domain, if the GPU
 * has domains. A fence waits only for the stores of its own domain, so ours and the program's then
 * do not wait for each other's. Kernels of different domains need fences of system scope between
 * them, which the driver supplies wherever a stream or a graph orders them.
 */
void weft_device_use_remote_domain(const struct weft_device *device);

/* Launches a kernel whose only parameter is `*args`. Call with the kernel's context current. */
weft_status weft_device_launch(int rank, CUfunction kernel, struct weft_grid grid, CUstream stream,
                               void *args);

/* Launches in clusters of two blocks. The GPU must have clusters, and the grid an even size. */
weft_status weft_device_launch_in_pairs(int rank, CUfunction kernel, struct weft_grid grid,
                                        CUstream stream, void *args);

/* Launches at the highest priority, for a short kernel that others should not keep waiting. */
weft_status weft_device_launch_urgent(int rank, const struct weft_device *device, CUfunction kernel,
                                      struct weft_grid grid, CUstream stream, void *args);

/*
 * Makes the device's context current, and relaxes the thread's capture mode, so that it may
 * allocate and wait while a graph is being captured. weft_device_leave() restores both.
 */
weft_status weft_device_enter(int rank, const struct weft_device *device,
                              CUstreamCaptureMode *saved);
void weft_device_leave(CUstreamCaptureMode saved);

/* Like weft_device_enter(), but logs nothing. False if the context or the driver is gone. */
bool weft_device_enter_quietly(const struct weft_device *device, CUstreamCaptureMode *saved);

#endif
