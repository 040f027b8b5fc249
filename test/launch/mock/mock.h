/*
 * A libcuda.so.1 for machines with no GPU. It records what is put on streams, and runs no kernel
 * but weft_upload and the probe of weft_prepare. It aborts the process, with a message, at any call
 * that a real driver would refuse or that Weft promises never to make. See ../README.md.
 */
#ifndef WEFT_TEST_MOCK_CUDA_H
#define WEFT_TEST_MOCK_CUDA_H

#include "driver/cuda.h"
#include "format/kernel_args.h"

#define MOCK_GPUS 8
#define MOCK_SMS 132
#define MOCK_TOP_PRIORITY (-5)
/* A GPU's clock advances only by this for each launch. A float holds it exactly, in milliseconds.
 */
#define MOCK_KERNEL_NS 15625
#define MOCK_MOST_DEPENDENCIES 16

/* The mock has every function that the library needs, with the type that the library expects. */
#define MOCK_DECLARE(name, version) __typeof__(*(PFN_cu##name##_v##version)0) mock_cu##name;
WEFT_CUDA_FUNCTIONS(MOCK_DECLARE)
MOCK_DECLARE(EventElapsedTime, 2000)

enum mock_kind { MOCK_LAUNCH, MOCK_COPY, MOCK_WAIT_VALUES, MOCK_RECORD_EVENT, MOCK_WAIT_EVENT };

struct mock_dependencies {
    size_t count;
    struct mock_op *on[MOCK_MOST_DEPENDENCIES];
};

/* One operation of a stream, or one node of a graph. */
struct mock_op {
    size_t index; /* in the order of the calls that made them */
    enum mock_kind kind;
    int gpu;
    CUstream stream;
    CUgraph graph; /* NULL unless it was captured */
    struct mock_dependencies after;
    CUevent event;
    unsigned trace_name; /* 0 until the trace first shows it as a node */

    const char *kernel; /* its name, or "" if this is no launch */
    unsigned blocks, threads;
    bool overlaps;  /* has programmatic stream serialization */
    bool in_pairs;  /* is in clusters of two blocks */
    bool is_remote; /* is in the remote memory synchronisation domain */
    int priority;
    const void *args;
    /* A copy of what weft_run or weft_run_multihost reads, from its arguments or from its table. */
    const struct weft_block_range *work_list;
    size_t work_list_bytes;

    size_t word_count;
    const uint32_t **words; /* that MOCK_WAIT_VALUES waits for */
    size_t write_count;     /* the words that it first sets to 1 */

    const char *from, *to; /* of a MOCK_COPY */
    size_t bytes;
};

struct mock_settings {
    bool under_mps;
    bool has_one_gpu;       /* for the rig: what are otherwise GPUs are then contexts of GPU 0 */
    bool has_gpudirect;     /* but no dmabuf */
    bool loses_peer_writes; /* to another GPU's memory */
    bool allows_timing;     /* events with timing, which only a profiler may cause */
};

/* Set these before the first call of the library. */
extern struct mock_settings mock_settings;

/* Replaces this thread's context with the GPU's primary one, or with none for -1. */
void mock_set_current(int gpu);

/* Aborts unless this thread's context and capture mode are as mock_set_current() left them. */
void mock_check_thread(void);

/* While set, allocating or pinning memory and loading kernels abort. */
void mock_forbid_allocation(bool forbidden);

/* Makes call number `count` from now fail, of those that can. 1 is the next call, and 0 is none. */
void mock_fail_call(unsigned count);

/* The function that then failed, or NULL if none has yet. */
const char *mock_failed_call(void);

/* Work ends at once, except that work which is added during a stall ends when the stall does. */
void mock_stall(bool stalled);

/* How often cuEventQuery has said that work had not ended. */
size_t mock_queries_not_ready(void);

/* The program's own streams and events. They last for ever, and do not count as leaks. */
CUstream mock_stream(int gpu);
CUevent mock_event(int gpu);

/* Puts a stand-in for a kernel of the program's on the stream. */
const struct mock_op *mock_program_kernel(CUstream stream);

/* Captures are in the global mode, which is the strictest. A fork is joined before the end. */
void mock_begin_capture(CUstream stream);
void mock_stream_follows(CUstream then, CUstream first);
CUgraph mock_end_capture(CUstream stream);
void mock_destroy_graph(CUgraph graph);

/* The graph will not be launched again, so its buffers may be freed. The library is not told. */
void mock_abandon_graph(CUgraph graph);

size_t mock_op_count(void);
const struct mock_op *mock_op(size_t index);

/* Whether streams, events or a graph's edges make `first` end before `then` starts. */
bool mock_precedes(const struct mock_op *first, const struct mock_op *then);

enum mock_allocator { MOCK_CUDA_MALLOC = 1, MOCK_POOL };

/* The program's own GPU memory. `at` is NULL, or the address of memory that has been freed. */
char *mock_malloc(enum mock_allocator allocator, int gpu, size_t bytes, char *at);
void mock_free(char *base);

/* What this process has done with legacy IPC. */
struct mock_ipc_counts {
    int attempts; /* calls of cuIpcOpenMemHandle */
    int open;     /* mappings that it has now */
};

struct mock_ipc_counts mock_ipc_counts(void);

/* While set, cuIpcOpenMemHandle fails. */
void mock_refuse_ipc(bool refused);

/* Where the CPU can read memory that a GPU has at `address`. NULL if nothing is mapped there. */
void *mock_memory_at(const void *address);

/* The kind of some object that the library has made and not yet freed, or NULL if there is none. */
const char *mock_leak(void);

/* From now on writes a line for each call to `path`. Addresses and handles appear as names. */
void mock_trace_to(const char *path);

#endif
