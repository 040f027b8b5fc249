/*
 * Stands in for the CUDA driver, cuBLAS, CUPTI and an NCCL library at once, with times that a test
 * can work out. A stream is the time at which its work ends. An all-reduce moves its data, through
 * the library at SHIM_TARGET on host memory, when its stream is next found to have ended.
 *
 * A call takes 2 ms in 6 blocks, and a product 2 ms. Calls wait for earlier products. A product
 * takes twice as long beside one unfinished call, and 2.5 times beside more. TIMED_FAULT names a
 * fault. Misuse aborts.
 */
#include <dlfcn.h>
#include <nccl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define REQUIRE(claim) ((claim) ? (void)0 : (fputs("timed GPU: not " #claim "\n", stderr), abort()))
#define EXPORT(name, ...)                                                                          \
    int name(__VA_ARGS__);                                                                         \
    int name(__VA_ARGS__)
#define SUCCEED(name)                                                                              \
    EXPORT(name, void)                                                                             \
    {                                                                                              \
        return 0;                                                                                  \
    }

#define STEP_SECONDS 2e-3
enum { MOST_CALLS = 256, NOT_READY = 600, SIDE = 6144, KERNEL = 10, RECORD_BYTES = 216 };

struct calls {
    int count;
    struct call {
        const void *send;
        void *recv;
        size_t count;
        ncclComm_t comm;
        bool is_spoilt;
    } each[MOST_CALLS];
};

static double streams[2], *products; /* the first stream is the calls' */
static int stream_count, traced_calls;
static struct calls unfinished, *capture;
static bool is_tracing;
static void (*request_buffer)(uint8_t **, size_t *, size_t *);
static void (*complete_buffer)(void *, uint32_t, uint8_t *, size_t, size_t);

static bool fault_is(const char *name)
{
    const char *fault = getenv("TIMED_FAULT");
    return fault && strcmp(fault, name) == 0;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void enqueue(struct call call)
{
    struct calls *list = capture ? capture : &unfinished;
    REQUIRE(list->count < MOST_CALLS);
    call.is_spoilt = fault_is("wrong-when-busy") && !capture && streams[1] > now();
    list->each[list->count++] = call;
    if (capture)
        return;
    streams[0] = MAX(MAX(streams[0], streams[1]), now()) + STEP_SECONDS;
    traced_calls += is_tracing;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    REQUIRE(datatype == ncclFloat && op == ncclSum && (void *)stream == streams);
    REQUIRE(capture || !is_tracing || !fault_is("graphs-only"));
    enqueue((struct call){.send = sendbuff, .recv = recvbuff, .count = count, .comm = comm});
    return ncclSuccess;
}

EXPORT(cuStreamQuery, const double *stream)
{
    if (now() < *stream)
        return NOT_READY;
    if (stream != streams)
        return 0;
    __typeof__(ncclAllReduce) *all_reduce =
        (__typeof__(all_reduce))dlsym(dlopen(SHIM_TARGET, RTLD_NOW), "ncclAllReduce");
    for (struct call *call = unfinished.each; unfinished.count; unfinished.count--, call++) {
        REQUIRE(
            !all_reduce(call->send, call->recv, call->count, ncclFloat, ncclSum, call->comm, NULL));
        if (call->is_spoilt)
            memset(call->recv, 0xff, sizeof(float));
    }
    return 0;
}

EXPORT(cuStreamSynchronize, const double *stream)
{
    while (cuStreamQuery(stream))
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    return 0;
}

EXPORT(cuStreamCreate, double **stream, unsigned flags)
{
    REQUIRE(stream_count < 2 && flags == 1);
    *stream = &streams[stream_count++];
    return 0;
}

EXPORT(cuStreamBeginCapture_v2, void)
{
    capture = calloc(1, sizeof *capture);
    return 0;
}

EXPORT(cuStreamEndCapture, const double *stream, struct calls **graph)
{
    REQUIRE(stream == streams);
    *graph = capture;
    capture = NULL;
    return 0;
}

EXPORT(cuGraphInstantiateWithFlags, struct calls **executable, struct calls *graph)
{
    *executable = graph;
    return 0;
}

EXPORT(cuGraphLaunch, const struct calls *graph)
{
    for (int i = 0; i < graph->count; i++)
        enqueue(graph->each[i]);
    return 0;
}

/* The command has read WEFT_DEVICE by now, and the library has not. */
EXPORT(cuInit, void)
{
    setenv("WEFT_DEVICE", "host", 1);
    /* This call keeps the library linked, so that dlsym finds its other functions through here. */
    return (int)ncclGetVersion(&(int){0});
}

EXPORT(cuDeviceGetCount, int *count)
{
    *count = 1;
    return 0;
}

EXPORT(cuDeviceGetAttribute, int *value)
{
    *value = 132;
    return 0;
}

EXPORT(cuMemAlloc_v2, void **memory, size_t bytes)
{
    return posix_memalign(memory, 4096, bytes);
}

EXPORT(cuMemFree_v2, void *memory)
{
    free(memory);
    return 0;
}

int cuMemAllocHost_v2(void **memory, size_t bytes) __attribute__((alias("cuMemAlloc_v2")));
int cuMemFreeHost(void *memory) __attribute__((alias("cuMemFree_v2")));
int cuGraphExecDestroy(void *graph) __attribute__((alias("cuMemFree_v2")));

EXPORT(cuMemcpyAsync, void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
    return 0;
}

EXPORT(cuMemsetD8Async, void *to, unsigned char byte, size_t bytes)
{
    memset(to, byte, bytes);
    return 0;
}

EXPORT(cublasCreate_v2, void **handle)
{
    *handle = &products;
    return fault_is("cublas");
}

EXPORT(cublasSetStream_v2, double **handle, double *stream)
{
    *handle = stream;
    return 0;
}

/* NOLINTNEXTLINE(readability-function-size): the parameters are those of cuBLAS. */
EXPORT(cublasGemmEx, double **handle, int a_op, int b_op, int m, int n, int k, const float *alpha,
       const uint16_t *a, int a_type, int a_stride, const uint16_t *b, int b_type, int b_stride,
       const float *beta, uint16_t *c, int c_type, int c_stride, int compute_type, int algorithm)
{
    const size_t elements = (size_t)SIDE * SIDE;
    REQUIRE(*handle == &streams[1] && !request_buffer && *alpha == 1 && *beta == 0);
    REQUIRE(a_op == 1 && b_op == 0 && compute_type == 68 && algorithm == -1);
    REQUIRE(a_type == 14 && b_type == 14 && c_type == 14 && m == SIDE && n == SIDE && k == SIDE);
    REQUIRE(a_stride == SIDE && b_stride == SIDE && c_stride == SIDE);
    REQUIRE(a[0] != a[1] && b[elements - 1] != b[elements - 2] && c >= b + elements);
    c[elements - 1] = 0;
    double slowdown = unfinished.count > 1 ? 2.5 : 1 + unfinished.count;
    **handle = MAX(**handle, now()) + slowdown * STEP_SECONDS;
    return 0;
}

EXPORT(cuptiActivityRegisterCallbacks, __typeof__(request_buffer) request,
       __typeof__(complete_buffer) complete)
{
    request_buffer = request;
    complete_buffer = complete;
    return 0;
}

EXPORT(cuptiActivityEnable, int kind)
{
    REQUIRE(kind == KERNEL);
    is_tracing = !fault_is("cupti");
    return is_tracing ? 0 : 35;
}

/* Each call gives a kernel's record and a copy's, with the offsets of CUpti_ActivityKernel10. */
EXPORT(cuptiActivityFlushAll, void)
{
    uint8_t *buffer;
    size_t bytes, most_records, filled = 0;
    REQUIRE(!unfinished.count);
    request_buffer(&buffer, &bytes, &most_records);
    for (int i = 0; i < 2 * traced_calls; i++, filled += RECORD_BYTES) {
        REQUIRE(filled + RECORD_BYTES <= bytes);
        memcpy(buffer + filled, &(uint32_t){i % 2 ? 1 : KERNEL}, 4);
        memcpy(buffer + filled + 16, (uint64_t[]){1000, fault_is("untimed") ? 0 : 2001000}, 16);
        memcpy(buffer + filled + 52, (int32_t[]){3, 2, fault_is("wide") ? 100 : 1}, 12);
    }
    traced_calls = 0;
    complete_buffer(NULL, 0, buffer, bytes, filled);
    return 0;
}

EXPORT(cuptiActivityGetNextRecord, uint8_t *buffer, size_t filled, uint8_t **record)
{
    *record = *record ? *record + RECORD_BYTES : buffer;
    return *record < buffer + filled ? 0 : 12;
}

SUCCEED(cuGetErrorString)
SUCCEED(cuDeviceGet)
SUCCEED(cuDeviceGetName)
SUCCEED(cuDevicePrimaryCtxSetFlags_v2)
SUCCEED(cuDevicePrimaryCtxRetain)
SUCCEED(cuCtxSetCurrent)
SUCCEED(cuStreamDestroy_v2)
SUCCEED(cuGraphUpload)
SUCCEED(cuGraphDestroy)
SUCCEED(cuMemGetInfo_v2)
SUCCEED(cublasDestroy_v2)
SUCCEED(cuptiActivityDisable)
