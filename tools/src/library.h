/* An NCCL library opened at run time, and its communicator. Any error fails the process. */
#ifndef WEFT_TOOL_LIBRARY_H
#define WEFT_TOOL_LIBRARY_H

#include "device.h"

#include <nccl.h>

#define WEFT_LIBRARY_FUNCTIONS(X)                                                                  \
    X(ncclGetVersion)                                                                              \
    X(ncclGetErrorString)                                                                          \
    X(ncclGetLastError)                                                                            \
    X(ncclGetUniqueId)                                                                             \
    X(ncclCommInitRank)                                                                            \
    X(ncclCommDestroy)                                                                             \
    X(ncclCommGetAsyncError)                                                                       \
    X(ncclGroupStart)                                                                              \
    X(ncclGroupEnd)                                                                                \
    X(ncclAllReduce)                                                                               \
    X(ncclReduceScatter)                                                                           \
    X(ncclAllGather)                                                                               \
    X(ncclReduce)                                                                                  \
    X(ncclBroadcast)                                                                               \
    X(ncclSend)                                                                                    \
    X(ncclRecv)

#define WEFT_LIBRARY_DECLARE(name) __typeof__(name) *(name);

struct weft_library {
    WEFT_LIBRARY_FUNCTIONS(WEFT_LIBRARY_DECLARE)
    /* New in NCCL 2.28, so NULL in older libraries and absent from older headers. */
    __typeof__(ncclAllGather) *ncclAlltoAll;
    __typeof__(ncclBroadcast) *ncclGather;
    __typeof__(ncclBroadcast) *ncclScatter;
    /* Likewise from 2.19, */
    ncclResult_t (*ncclMemAlloc)(void **memory, size_t bytes);
    ncclResult_t (*ncclMemFree)(void *memory);
    ncclResult_t (*ncclCommRegister)(ncclComm_t comm, void *memory, size_t bytes, void **handle);
    ncclResult_t (*ncclCommDeregister)(ncclComm_t comm, void *handle);
    /* and from 2.27. */
    ncclResult_t (*ncclCommWindowRegister)(ncclComm_t comm, void *memory, size_t bytes,
                                           void **window, int flags);
    ncclResult_t (*ncclCommWindowDeregister)(ncclComm_t comm, void *window);

    const char *path;
    int version;
    ncclComm_t comm;
    const struct weft_team *team;
    const struct weft_device *device;
};

/* Calls `function` of `library`, which must succeed. */
#define WEFT_NCCL(library, function, ...)                                                          \
    weft_library_check(library, #function, (library)->function(__VA_ARGS__))
void weft_library_check(const struct weft_library *library, const char *call, ncclResult_t result);

void weft_library_load(struct weft_library *library, const char *path, const struct weft_team *team,
                       const struct weft_device *device);

/* Joins a communicator of the whole team. Every rank calls it. */
void weft_library_join(struct weft_library *library);

void weft_library_begin_group(const struct weft_library *library);
void weft_library_end_group(const struct weft_library *library);

/* The values of nccl-tests' -R. */
enum weft_registration { WEFT_UNREGISTERED, WEFT_REGISTERED, WEFT_WINDOW };

struct weft_allocation {
    void *memory;
    void *handle; /* of its registration or window */
};

/* A buffer from the device, or else from the library's own allocator. Every rank calls these. */
struct weft_allocation weft_library_alloc(const struct weft_library *library,
                                          enum weft_registration registration, size_t bytes);
void weft_library_free(const struct weft_library *library, enum weft_registration registration,
                       struct weft_allocation allocation);

/* Fails unless the two are different files, and neither can call into the other. */
void weft_library_check_apart(const struct weft_library *one, const struct weft_library *other);

/* Waits for the device's stream, and fails if the communicator reports an error meanwhile. */
void weft_library_wait(const struct weft_library *library);

void weft_library_close(const struct weft_library *library);

#endif
