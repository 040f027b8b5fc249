#include "products.h"

#include "../fail.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/param.h>

#define MATRIX_BYTES (sizeof(uint16_t) * BENCH_PRODUCT_SIDE * BENCH_PRODUCT_SIDE)
#define CUBLAS(products, name, ...) check(#name, (products)->cublas.name(__VA_ARGS__))

static void check(const char *call, int status)
{
    if (status != 0)
        TOOL_FAIL("%s failed with cuBLAS status %d; check that cuBLAS is no newer than the driver",
                  call, status);
}

static void load(struct bench_cublas *cublas)
{
    void *handle = bench_toolkit_open("cublas");
    if (!handle || !BENCH_TOOLKIT_FIND(handle, *cublas, cublasCreate_v2) ||
        !BENCH_TOOLKIT_FIND(handle, *cublas, cublasDestroy_v2) ||
        !BENCH_TOOLKIT_FIND(handle, *cublas, cublasSetStream_v2) ||
        !BENCH_TOOLKIT_FIND(handle, *cublas, cublasGemmEx))
        TOOL_FAIL("--beside-compute needs cuBLAS; put the folder of libcublas.so.13 or "
                  "libcublas.so.12 in LD_LIBRARY_PATH");
}

/* Random values from -1 to 1. Constant ones would draw less power, and so run at a higher clock. */
static void fill(const struct tool_device *device, char *to, size_t bytes)
{
    size_t done = 65521 * sizeof(uint16_t);
    char *period = tool_device_alloc(device, TOOL_MEMORY_STAGING, done);
    uint32_t state = 1;
    for (size_t at = 0; at < done; at += sizeof(uint16_t)) {
        state = state * 1664525 + 1013904223;
        float value = (float)(state >> 16) / 32768 - 1;
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        memcpy(period + at, &(uint16_t){(uint16_t)(bits >> 16)}, sizeof(uint16_t));
    }
    tool_device_copy(device, to, period, done);
    for (; done < bytes; done *= 2)
        tool_device_copy(device, to + done, to, MIN(done, bytes - done));
    tool_device_wait(device);
    tool_device_free(device, TOOL_MEMORY_STAGING, period);
}

void bench_products_open(struct bench_products *products, const struct tool_device *device)
{
    load(&products->cublas);
    products->device = tool_device_with_new_stream(device);
    products->matrices = tool_device_alloc(device, TOOL_MEMORY_BUFFER, 3 * MATRIX_BYTES);
    fill(device, products->matrices, 2 * MATRIX_BYTES);
    CUBLAS(products, cublasCreate_v2, &products->handle);
    CUBLAS(products, cublasSetStream_v2, products->handle, products->device.stream);
    bench_products_enqueue(products);
    bench_products_wait(products);
}

void bench_products_close(const struct bench_products *products)
{
    if (!products->handle)
        return;
    CUBLAS(products, cublasDestroy_v2, products->handle);
    tool_device_free(&products->device, TOOL_MEMORY_BUFFER, products->matrices);
    tool_device_close(&products->device);
}

void bench_products_enqueue(const struct bench_products *products)
{
    const int side = BENCH_PRODUCT_SIDE, type = BENCH_CUDA_R_16BF;
    const float one = 1, zero = 0;
    char *a = products->matrices;
    for (int i = 0; products->handle && i < BENCH_PRODUCTS; i++)
        CUBLAS(products, cublasGemmEx, products->handle, BENCH_CUBLAS_OP_T, BENCH_CUBLAS_OP_N, side,
               side, side, &one, a, type, side, a + MATRIX_BYTES, type, side, &zero,
               a + 2 * MATRIX_BYTES, type, side, BENCH_CUBLAS_COMPUTE_32F,
               BENCH_CUBLAS_GEMM_DEFAULT);
}

void bench_products_wait(const struct bench_products *products)
{
    tool_device_wait(&products->device);
}

bool bench_products_are_done(const struct bench_products *products)
{
    return tool_device_is_idle(&products->device);
}
