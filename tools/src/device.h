/*
 * One rank's memory and stream: on a GPU through the CUDA driver, or else on the host, where every
 * operation finishes before it returns. Any error fails the process.
 */
#ifndef WEFT_TOOL_DEVICE_H
#define WEFT_TOOL_DEVICE_H

#include "team.h"

#include <cuda.h>

struct weft_device {
    int gpus;        /* how many are visible; 0 means host memory */
    bool mps;        /* processes run on the GPU concurrently */
    char name[128];  /* of this rank's GPU */
    CUstream stream; /* NULL on the host */
};

/* Local rank r takes GPU r % gpus, and makes its primary context current. */
void weft_device_open(struct weft_device *device, const struct weft_team *team);
void weft_device_close(const struct weft_device *device);

/* A buffer is for the library to work on. Staging is host memory that copies to and from it fast.
 */
enum weft_memory { WEFT_MEMORY_BUFFER, WEFT_MEMORY_STAGING };
char *weft_device_alloc(const struct weft_device *device, enum weft_memory kind, size_t bytes);
void weft_device_free(const struct weft_device *device, enum weft_memory kind, char *memory);

/* Bytes in use. Either is 0 where there is no such thing to measure. */
struct weft_footprint {
    size_t gpu;      /* by every process on this rank's GPU */
    size_t resident; /* host memory of this process */
};
struct weft_footprint weft_device_footprint(const struct weft_device *device);

/* These run in stream order, on either kind of memory. */
void weft_device_copy(const struct weft_device *device, char *to, const char *from, size_t bytes);
void weft_device_set(const struct weft_device *device, char *to, unsigned char byte, size_t bytes);

void weft_device_wait(const struct weft_device *device);
bool weft_device_is_idle(const struct weft_device *device);

/* Graphs need a GPU. */
void weft_device_begin_graph(const struct weft_device *device);
CUgraphExec weft_device_end_graph(const struct weft_device *device);
void weft_device_launch_graph(const struct weft_device *device, CUgraphExec graph);
void weft_device_free_graph(CUgraphExec graph);

#endif
