/*
 * The little of cuBLAS and CUPTI that --beside-compute calls, as CUDA 12 and 13 declare it. Both
 * are opened at run time, so the build needs neither. Every function returns 0 for success.
 */
#ifndef WEFT_BENCH_TOOLKIT_H
#define WEFT_BENCH_TOOLKIT_H

#include <cuda.h>
#include <stdint.h>

/* Opens lib`name`.so.13 or .12 from the loader's path or from the CUDA toolkit. NULL if neither. */
void *bench_toolkit_open(const char *name);

/* Sets a member of one of the tables below, and is false if `handle` lacks the function. */
#define BENCH_TOOLKIT_FIND(handle, table, name)                                                    \
    (((table).name = (__typeof__((table).name))dlsym(handle, #name)) != NULL)

enum {
    BENCH_CUBLAS_OP_N = 0,
    BENCH_CUBLAS_OP_T = 1,
    BENCH_CUDA_R_16BF = 14,
    BENCH_CUBLAS_COMPUTE_32F = 68,
    BENCH_CUBLAS_GEMM_DEFAULT = -1,
    BENCH_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL = 10,
    BENCH_CUPTI_ACTIVITY_FLAG_FLUSH_FORCED = 1,
};

struct bench_cublas {
    int (*cublasCreate_v2)(void **handle);
    int (*cublasDestroy_v2)(void *handle);
    int (*cublasSetStream_v2)(void *handle, CUstream stream);
    int (*cublasGemmEx)(void *handle, int a_op, int b_op, int m, int n, int k, const void *alpha,
                        const void *a, int a_type, int a_stride, const void *b, int b_type,
                        int b_stride, const void *beta, void *c, int c_type, int c_stride,
                        int compute_type, int algorithm);
};

/* How CUpti_ActivityKernel9 and CUpti_ActivityKernel10 begin. Every record has `kind`. */
struct bench_cupti_kernel {
    uint32_t kind;
    uint32_t configuration[3];
    uint64_t start, end, completed; /* nanoseconds; 0 if unknown */
    uint32_t device, context, stream;
    int32_t grid[3];
};

struct bench_cupti {
    int (*cuptiActivityRegisterCallbacks)(void (*requested)(uint8_t **buffer, size_t *bytes,
                                                            size_t *most_records),
                                          void (*completed)(CUcontext context, uint32_t stream,
                                                            uint8_t *buffer, size_t bytes,
                                                            size_t filled));
    int (*cuptiActivityEnable)(int kind);
    int (*cuptiActivityDisable)(int kind);
    int (*cuptiActivityFlushAll)(uint32_t flags);
    int (*cuptiActivityGetNextRecord)(uint8_t *buffer, size_t filled,
                                      struct bench_cupti_kernel **record);
};

#endif
