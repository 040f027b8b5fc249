/* The library's entry points, the rules that every call passes, and devices and contexts. */
#include "internal.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_PUSHED_CONTEXTS 8

struct mock_settings mock_settings;
struct mock_object *mock_objects;
_Thread_local bool mock_in_destructor;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t at_thread_exit;
static bool allocation_is_forbidden;
static unsigned calls_until_failure;
static const char *failed_call, *current_call;

/* A context's handle is the address of its element. */
static char contexts[MOCK_GPUS];

static _Thread_local struct {
    CUcontext contexts[1 + MOST_PUSHED_CONTEXTS]; /* the program's, then the pushed ones */
    int pushed;
    CUstreamCaptureMode mode;
} thread;

void mock_abort(const char *format, ...)
{
    va_list arguments;

    fprintf(stderr, "mock CUDA driver: %s: ", current_call ? current_call : "outside a call");
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

static int gpu_of(CUcontext context)
{
    return context ? (int)((char *)context - contexts) : -1;
}

CUcontext mock_context_of(int gpu)
{
    return gpu < 0 ? NULL : (CUcontext)&contexts[gpu];
}

static int count_gpus(void)
{
    return mock_settings.has_one_gpu ? 1 : MOCK_GPUS;
}

void mock_check_gpu(CUdevice gpu)
{
    MOCK_REQUIRE(gpu >= 0 && gpu < count_gpus(), "there is no GPU %d", gpu);
}

int mock_current_gpu(void)
{
    return gpu_of(thread.contexts[thread.pushed]);
}

bool mock_enter(const char *function, int rules)
{
    pthread_mutex_lock(&lock);
    current_call = function;
    if (!function)
        return false;
    mock_trace_call(function);
    MOCK_REQUIRE(!mock_in_destructor, "called from a user object's destructor");
    MOCK_REQUIRE(!(rules & MOCK_NEEDS_CONTEXT) || mock_current_gpu() >= 0, "no context is current");
    MOCK_REQUIRE(!(rules & MOCK_ALLOCATES) || !allocation_is_forbidden,
                 "called after init, when it could wait for a spinning kernel");
    MOCK_REQUIRE(!(rules & MOCK_DISTURBS_CAPTURE) || mock_open_captures == 0 ||
                     thread.mode == CU_STREAM_CAPTURE_MODE_RELAXED,
                 "called during a capture, by a thread that is not in the relaxed mode");
    if (!(rules & MOCK_MAY_FAIL) || calls_until_failure == 0 || --calls_until_failure > 0)
        return false;
    failed_call = function;
    mock_trace(" fails");
    return true;
}

void mock_leave(const bool *unused)
{
    (void)unused;
    current_call = NULL;
    pthread_mutex_unlock(&lock);
}

void *mock_create(const char *kind, size_t bytes, int gpu)
{
    struct mock_object *object = calloc(1, bytes);

    MOCK_REQUIRE(object, "out of memory");
    *object = (struct mock_object){.next = mock_objects, .kind = kind, .is_live = true, .gpu = gpu};
    return mock_objects = object;
}

void *mock_use(const char *kind, const void *handle)
{
    struct mock_object *object = (struct mock_object *)handle;

    MOCK_REQUIRE(object && strcmp(object->kind, kind) == 0, "%p is no %s", handle, kind);
    MOCK_REQUIRE(object->is_live, "the %s has been destroyed", kind);
    mock_trace_object(object);
    return object;
}

void mock_destroy(const char *kind, const void *handle)
{
    struct mock_object *object = mock_use(kind, handle);

    MOCK_REQUIRE(!object->is_the_programs, "the %s is not the library's", kind);
    object->is_live = false;
}

const char *mock_leak(void)
{
    MOCK_LOCK();
    for (const struct mock_object *object = mock_objects; object; object = object->next)
        if (object->is_live && !object->is_the_programs)
            return object->kind;
    return NULL;
}

void mock_forbid_allocation(bool forbidden)
{
    MOCK_LOCK();
    allocation_is_forbidden = forbidden;
}

void mock_fail_call(unsigned count)
{
    MOCK_LOCK();
    calls_until_failure = count;
}

const char *mock_failed_call(void)
{
    MOCK_LOCK();
    return failed_call;
}

void mock_check_thread(void)
{
    MOCK_REQUIRE(thread.pushed == 0, "a context was pushed and not popped");
    MOCK_REQUIRE(thread.mode == CU_STREAM_CAPTURE_MODE_GLOBAL, "the capture mode was not restored");
}

static void check_exiting_thread(void *unused)
{
    (void)unused;
    mock_check_thread();
}

void mock_set_current(int gpu)
{
    mock_check_thread();
    thread.contexts[0] = mock_context_of(gpu);
}

CUresult mock_cuCtxPushCurrent(CUcontext context)
{
    MOCK_ENTER(0);
    MOCK_REQUIRE(context && thread.pushed < MOST_PUSHED_CONTEXTS, "no context, or too many");
    mock_trace(" gpu%d", gpu_of(context));
    thread.contexts[++thread.pushed] = context;
    pthread_setspecific(at_thread_exit, &thread);
    return CUDA_SUCCESS;
}

CUresult mock_cuCtxPopCurrent(CUcontext *context)
{
    MOCK_ENTER(0);
    MOCK_REQUIRE(thread.pushed > 0, "it would pop the program's context");
    *context = thread.contexts[thread.pushed--];
    return CUDA_SUCCESS;
}

CUresult mock_cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    MOCK_ENTER(0);
    CUstreamCaptureMode old = thread.mode;

    thread.mode = *mode;
    *mode = old;
    return CUDA_SUCCESS;
}

CUresult mock_cuCtxGetCurrent(CUcontext *context)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    *context = thread.contexts[thread.pushed];
    return CUDA_SUCCESS;
}

CUresult mock_cuCtxGetDevice(CUdevice *gpu)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_NEEDS_CONTEXT);
    *gpu = mock_current_gpu() % count_gpus();
    return CUDA_SUCCESS;
}

/* A failure would mean that the context is gone, and with it all that the library had to free. */
CUresult mock_cuCtxGetId(CUcontext context, unsigned long long *id)
{
    MOCK_ENTER(0);
    *id = 1 + (unsigned long long)gpu_of(context);
    return CUDA_SUCCESS;
}

CUresult mock_cuCtxGetExecAffinity(CUexecAffinityParam *affinity, CUexecAffinityType type)
{
    (void)affinity, (void)type;
    return CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY;
}

CUresult mock_cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice gpu)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    mock_check_gpu(gpu);
    *context = (CUcontext)&contexts[gpu];
    return CUDA_SUCCESS;
}

/* Only the rig calls this. */
static CUresult create_context(CUcontext *context, unsigned flags, CUdevice gpu)
{
    static int created;

    MOCK_REQUIRE(mock_settings.has_one_gpu && !gpu && !flags && ++created < MOCK_GPUS,
                 "not modelled");
    *context = (CUcontext)&contexts[created];
    return mock_cuCtxPushCurrent(*context);
}

CUresult mock_cuDevicePrimaryCtxRelease(CUdevice gpu)
{
    return gpu < MOCK_GPUS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult mock_cuDeviceGetCount(int *count)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    *count = count_gpus();
    return CUDA_SUCCESS;
}

CUresult mock_cuDeviceGet(CUdevice *gpu, int ordinal)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    mock_check_gpu(ordinal);
    *gpu = ordinal;
    return CUDA_SUCCESS;
}

CUresult mock_cuDeviceGetName(char *name, int room, CUdevice gpu)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    snprintf(name, (size_t)room, "Mock %d", gpu);
    return CUDA_SUCCESS;
}

CUresult mock_cuDeviceGetPCIBusId(char *bus, int room, CUdevice gpu)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    snprintf(bus, (size_t)room, "FFFF:%02X:00.0", (unsigned)gpu);
    return CUDA_SUCCESS;
}

CUresult mock_cuDeviceGetUuid(CUuuid *uuid, CUdevice gpu)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    memset(uuid, 1 + gpu, sizeof *uuid);
    return CUDA_SUCCESS;
}

CUresult mock_cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice gpu)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    mock_check_gpu(gpu);
    if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        *value = MOCK_SMS;
    else if (which == CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT)
        *value = 4;
    else if (which == WEFT_CUDA_MPS_ENABLED)
        *value = mock_settings.under_mps;
    else if (which == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)
        *value = mock_settings.has_gpudirect;
    else
        *value = which == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED ||
                 which == CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH;
    return CUDA_SUCCESS;
}

/* NVLink joins every pair of GPUs. */
CUresult mock_cuDeviceCanAccessPeer(int *can, CUdevice from, CUdevice to)
{
    *can = from != to;
    return CUDA_SUCCESS;
}

CUresult mock_cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute which, CUdevice from,
                                      CUdevice to)
{
    *value = which == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED && from != to;
    return CUDA_SUCCESS;
}

CUresult mock_cuGetErrorString(CUresult result, const char **text)
{
    *text = result == CUDA_ERROR_UNKNOWN ? "the test made it fail" : "the mock refused";
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned Flags)
{
    return Flags || pthread_key_create(&at_thread_exit, check_exiting_thread) != 0
               ? CUDA_ERROR_INVALID_VALUE
               : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    *driverVersion = CUDA_VERSION;
    return CUDA_SUCCESS;
}

/* The header gives this name to a later version. */
#undef cuGetProcAddress
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags);

/* The optional functions are missing, as in a driver that has no green contexts. */
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
#define ROW(name, version) {"cu" #name, (void *)mock_cu##name},
    static const struct {
        const char *name;
        void *function;
    } known[] = {{"cuCtxCreate", (void *)create_context},
                 ROW(EventElapsedTime, 2000) WEFT_CUDA_FUNCTIONS(ROW)};

    (void)version, (void)flags;
    *function = NULL;
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(name, known[i].name) == 0)
            *function = known[i].function;
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
