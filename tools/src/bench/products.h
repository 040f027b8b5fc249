/* The matrix products of --beside-compute, which stand for a model's own kernels. */
#ifndef WEFT_BENCH_PRODUCTS_H
#define WEFT_BENCH_PRODUCTS_H

#include "../device.h"
#include "toolkit.h"

enum { BENCH_PRODUCTS = 8, BENCH_PRODUCT_SIDE = 6144 };

/* All zero on a rank that does not compute, where every call but the first below does nothing. */
struct bench_products {
    struct tool_device device; /* the rank's GPU, with a stream for the products alone */
    struct bench_cublas cublas;
    void *handle;
    char *matrices;
};

/* Runs the products once, so that their kernel is loaded. Any error fails the process. */
void bench_products_open(struct bench_products *products, const struct tool_device *device);
void bench_products_close(const struct bench_products *products);

void bench_products_enqueue(const struct bench_products *products);
void bench_products_wait(const struct bench_products *products);
bool bench_products_are_done(const struct bench_products *products);

#endif
