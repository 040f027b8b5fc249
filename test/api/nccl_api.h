/* nccl.h, and the calls that its older releases lack. */
#ifndef TEST_NCCL_API_H
#define TEST_NCCL_API_H

#include <nccl.h>

#if NCCL_VERSION_CODE < 21900
ncclResult_t ncclMemAlloc(void **ptr, size_t size);
ncclResult_t ncclMemFree(void *ptr);
#endif

#if NCCL_VERSION_CODE < 22800
ncclResult_t ncclAlltoAll(const void *, void *, size_t, ncclDataType_t, ncclComm_t, cudaStream_t);
ncclResult_t ncclGather(const void *, void *, size_t, ncclDataType_t, int, ncclComm_t,
                        cudaStream_t);
ncclResult_t ncclScatter(const void *, void *, size_t, ncclDataType_t, int, ncclComm_t,
                         cudaStream_t);
#endif

#endif
