/* An NCCL library opened at run time, and its communicator. */
#ifndef WEFT_TOOL_LIBRARY_H
#define WEFT_TOOL_LIBRARY_H

#include "device.h"

#include <nccl.h>
#include <stdatomic.h>

#define TOOL_LIBRARY_FUNCTIONS(X)                                                                  \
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

#define TOOL_LIBRARY_DECLARE(name) __typeof__(name) *(name);

struct tool_library {
    TOOL_LIBRARY_FUNCTIONS(TOOL_LIBRARY_DECLARE)
    /* Only weft doctor needs this one, so a library for weft bench may lack it. */
    __typeof__(ncclCommAbort) *ncclCommAbort;
    /* New in NCCL 2.28, so NULL in older libraries and absent from older headers. */
    __typeof__(ncclAllGather) *ncclAlltoAll;
    __typeof__(ncclBroadcast) *ncclGather;
    __typeof__(ncclBroadcast) *ncclScatter;
    /* Likewise from 2.19, */
    ncclResult_t (*ncclMemAlloc)(void **memory, size_t bytes);
    ncclResult_t (*ncclMemFree)(void *memory);
    ncclResult_t (*ncclCommRegister)(ncclComm_t comm, void *memory, size_t bytes, void **handle);
    ncclResult_t (*ncclCommDeregister)(ncclComm_t comm, void *handle);
    /* from 2.22, */
    ncclResult_t (*ncclGroupSimulateEnd)(void *info);
    /* and from 2.27. */
    ncclResult_t (*ncclCommWindowRegister)(ncclComm_t comm, void *memory, size_t bytes,
                                           void **window, int flags);
    ncclResult_t (*ncclCommWindowDeregister)(ncclComm_t comm, void *window);

    const char *path;
    int version;
    ncclComm_t comm;
    const struct tool_world *world;
    const struct tool_device *device;
    /*
     * If this is NULL, any error fails the process. Otherwise it is an enum tool_failure that the
     * ranks share. Once that is set they skip their calls, but stay in step with each other.
     */
    atomic_int *failure;
};

enum tool_failure { TOOL_FAILURE_NONE, TOOL_FAILURE_ERROR, TOOL_FAILURE_HANG, TOOL_FAILURE_SIGNAL };

static inline bool tool_library_has_failed(const struct tool_library *library)
{
    return library->failure && atomic_load(library->failure) != TOOL_FAILURE_NONE;
}

/* Keeps only the first failure, which is the cause of any others. True if this is the first. */
bool tool_library_set_failure(const struct tool_library *library, enum tool_failure failure);

/* Calls `function` of `library`, which must succeed. */
#define TOOL_NCCL(library, function, ...)                                                          \
    (tool_library_has_failed(library)                                                              \
         ? (void)0                                                                                 \
         : tool_library_check(library, #function, (library)->function(__VA_ARGS__)))
void tool_library_check(const struct tool_library *library, const char *call, ncclResult_t result);

void tool_library_load(struct tool_library *library, const char *path,
                       const struct tool_world *world, const struct tool_device *device);

/* Joins a communicator of all ranks. Every rank calls it. */
void tool_library_join(struct tool_library *library);

void tool_library_begin_group(const struct tool_library *library);
void tool_library_end_group(const struct tool_library *library);

/* Ends a group without running it, and returns the seconds that the library predicts for it. */
double tool_library_simulate_group(const struct tool_library *library);

/* The values of nccl-tests' -R. */
enum tool_registration { TOOL_UNREGISTERED, TOOL_REGISTERED, TOOL_WINDOW };

struct tool_allocation {
    void *memory;
    void *handle; /* of its registration or window */
};

/* A buffer from the device, or else from the library's own allocator. Every rank calls these. */
struct tool_allocation tool_library_alloc(const struct tool_library *library,
                                          enum tool_registration registration, size_t bytes);
void tool_library_free(const struct tool_library *library, enum tool_registration registration,
                       struct tool_allocation allocation);

/* Fails unless the two are different files, and neither can call into the other. */
void tool_library_check_apart(const struct tool_library *one, const struct tool_library *other);

/* Waits for the device's stream, and fails if the communicator reports an error meanwhile. */
void tool_library_wait(const struct tool_library *library);

void tool_library_close(const struct tool_library *library);

#endif
