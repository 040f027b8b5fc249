/* NVIDIA's declarations, and the few that headers from 2.18 on may lack. */
#ifndef WEFT_COMPAT_ENTRY_H
#define WEFT_COMPAT_ENTRY_H

#pragma GCC visibility push(default)

/* nccl.h declares functions with empty parentheses. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wstrict-prototypes"
#include <nccl.h>
#pragma GCC diagnostic pop

ncclResult_t ncclGroupStart(void); /* NOLINT(readability-redundant-declaration) */
ncclResult_t ncclGroupEnd(void);   /* NOLINT(readability-redundant-declaration) */

#if NCCL_VERSION_CODE < NCCL_VERSION(2, 19, 0)
ncclResult_t ncclMemAlloc(void **ptr, size_t size);
ncclResult_t ncclMemFree(void *ptr);
#endif

#if NCCL_VERSION_CODE < NCCL_VERSION(2, 23, 0)
ncclResult_t ncclCommInitRankScalable(ncclComm_t *newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId *commIds, ncclConfig_t *config);
#endif

#if NCCL_VERSION_CODE < NCCL_VERSION(2, 28, 0)
ncclResult_t ncclAlltoAll(const void *sendbuff, void *recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclGather(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclScatter(const void *sendbuff, void *recvbuff, size_t count,
                         ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream);
#endif

#pragma GCC visibility pop

/* The release whose ABI this library has, whichever header built it. */
#define WEFT_NCCL_VERSION NCCL_VERSION(2, 32, 3)

/* Values of that release which older headers do not name. */
enum {
    WEFT_NCCL_BFLOAT16 = 9,
    WEFT_NCCL_FLOAT8E4M3 = 10,
    WEFT_NCCL_FLOAT8E5M2 = 11,
    WEFT_NCCL_TIMEOUT = 8,
};

/* Exports the profiling name of a function defined in this file. */
#define WEFT_PROFILING_ALIAS(name)                                                                 \
    extern __typeof__(name) p##name __attribute__((alias(#name), visibility("default")))

#endif
