/*
 * One rank's memory and stream: on a GPU through the CUDA driver, or else on the host, where every
 * operation finishes before it returns. Any error fails the process.
 */
#ifndef WEFT_TOOL_DEVICE_H
#define WEFT_TOOL_DEVICE_H

#include "world.h"

#include <cuda.h>

struct tool_device {
    int gpus;       /* how many are visible; 0 means host memory */
    int sms;        /* of this rank's GPU */
    bool mps;       /* processes run on the GPU concurrently */
    char name[128]; /* of this rank's GPU */
    CUcontext context;
    CUstream stream; /* NULL on the host */
};

/* Local rank r takes GPU r % gpus, and makes its primary context current. */
void tool_device_open(struct tool_device *device, const struct tool_world *world);
void tool_device_close(const struct tool_device *device);

/* The same GPU with a second stream, to be closed like the first. */
struct tool_device tool_device_with_new_stream(const struct tool_device *device);

/* Lets another thread use the device too. */
void tool_device_enter(const struct tool_device *device);

/* A buffer is for the library to work on. Staging is host memory for fast copies of buffers. */
enum tool_memory { TOOL_MEMORY_BUFFER, TOOL_MEMORY_STAGING };
char *tool_device_alloc(const struct tool_device *device, enum tool_memory kind, size_t bytes);
void tool_device_free(const struct tool_device *device, enum tool_memory kind, char *memory);

/* Bytes in use. Either is 0 where there is no such thing to measure. */
struct tool_footprint {
    size_t gpu;      /* by every process on this rank's GPU */
    size_t resident; /* host memory of this process */
};
struct tool_footprint tool_device_footprint(const struct tool_device *device);

/* These run in stream order, on either kind of memory. */
void tool_device_copy(const struct tool_device *device, char *to, const char *from, size_t bytes);
void tool_device_set(const struct tool_device *device, char *to, unsigned char byte, size_t bytes);

void tool_device_wait(const struct tool_device *device);
bool tool_device_is_idle(const struct tool_device *device);

/* Graphs need a GPU. */
void tool_device_begin_graph(const struct tool_device *device);
CUgraphExec tool_device_end_graph(const struct tool_device *device);
void tool_device_launch_graph(const struct tool_device *device, CUgraphExec graph);
void tool_device_free_graph(CUgraphExec graph);

#endif
