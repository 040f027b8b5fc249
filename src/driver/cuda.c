#include "driver/cuda.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

struct weft_cuda weft_cuda;

static pthread_once_t opened = PTHREAD_ONCE_INIT;
static PFN_cuGetProcAddress_v11030 get_address;
static bool found_gpu;
static char problem[200];

static bool resolve(PFN_cuGetProcAddress_v11030 find, const char *name, int version, void *slot)
{
    void **function = slot;

    if (find(name, function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM) == CUDA_SUCCESS &&
        *function)
        return true;
    snprintf(problem, sizeof problem, "the CUDA driver lacks %s: update the driver", name);
    return false;
}

static bool resolve_all(PFN_cuGetProcAddress_v11030 find)
{
#define LOOK_UP(name, version)                                                                     \
    find("cu" #name, (void **)&weft_cuda.name, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM);
    WEFT_CUDA_OPTIONAL_FUNCTIONS(LOOK_UP)
#undef LOOK_UP
#define RESOLVE(name, version) &&resolve(find, "cu" #name, version, &weft_cuda.name)
    return true WEFT_CUDA_FUNCTIONS(RESOLVE);
#undef RESOLVE
}

static void open_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);

    if (!library)
        return;
    PFN_cuInit_v2000 init = (PFN_cuInit_v2000)dlsym(library, "cuInit");
    PFN_cuDriverGetVersion_v2020 get_version =
        (PFN_cuDriverGetVersion_v2020)dlsym(library, "cuDriverGetVersion");
    PFN_cuGetProcAddress_v11030 find =
        (PFN_cuGetProcAddress_v11030)dlsym(library, "cuGetProcAddress");
    CUresult result = init && get_version ? init(0) : CUDA_ERROR_STUB_LIBRARY;
    int version = 0;

    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
        return;
    /* A toolkit's machine code runs on any driver of the same major version. */
    if (result != CUDA_SUCCESS)
        snprintf(problem, sizeof problem,
                 "the CUDA driver does not start (error %d): check nvidia-smi, and do not fork "
                 "after using CUDA",
                 (int)result);
    else if (get_version(&version) != CUDA_SUCCESS || version / 1000 < CUDA_VERSION / 1000 || !find)
        snprintf(problem, sizeof problem,
                 "the driver supports CUDA %d.%d, but this build needs %d.0: update the driver, or "
                 "build with an older toolkit",
                 version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
    else
        found_gpu = resolve_all(find);
    get_address = find;
}

weft_status weft_cuda_open(int rank, bool *has_gpu)
{
    pthread_once(&opened, open_driver);
    *has_gpu = found_gpu;
    if (problem[0])
        return weft_fail(WEFT_ERR_CUDA, rank, "%s (WEFT_DEVICE=host needs no GPU)", problem);
    return WEFT_OK;
}

void *weft_cuda_find(const char *name, int version)
{
    void *function = NULL;
    CUresult result = get_address(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM);

    return result == CUDA_SUCCESS ? function : NULL;
}

const char *weft_cuda_explain(CUresult result)
{
    const char *text = NULL;

    return weft_cuda.GetErrorString(result, &text) == CUDA_SUCCESS ? text : "unknown error";
}
