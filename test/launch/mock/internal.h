/* What the mock's files share. One lock guards all of it. */
#ifndef WEFT_TEST_MOCK_CUDA_INTERNAL_H
#define WEFT_TEST_MOCK_CUDA_INTERNAL_H

#include "mock.h"

/* The first member of whatever a handle points to. None is ever freed, so stale use is seen. */
struct mock_object {
    struct mock_object *next;
    const char *kind;
    bool is_live, is_the_programs;
    int gpu;
    unsigned trace_name; /* 0 until the trace first shows it */
};

extern struct mock_object *mock_objects;

/* `bytes` of zeros, which start with a live object. */
void *mock_create(const char *kind, size_t bytes, int gpu);

/* Returns `handle`, or aborts unless it is a live object of that kind. */
void *mock_use(const char *kind, const void *handle);
void mock_destroy(const char *kind, const void *handle);

enum mock_rules {
    MOCK_MAY_FAIL = 1,
    MOCK_NEEDS_CONTEXT = 2,
    MOCK_DISTURBS_CAPTURE = 4, /* so during any capture the thread must be in the relaxed mode */
    MOCK_ALLOCATES = 8,
};

/* Takes the lock, checks the rules, and returns whether the call is to fail. */
bool mock_enter(const char *function, int rules);
void mock_leave(const bool *unused);

/* The first statement of a function. It has the lock until it returns. */
#define MOCK_LOCK() __attribute__((cleanup(mock_leave))) bool locked = mock_enter(NULL, 0)
#define MOCK_ENTER(rules)                                                                          \
    __attribute__((cleanup(mock_leave))) bool fails = mock_enter(__func__ + 5, rules);             \
    if (fails)                                                                                     \
    return CUDA_ERROR_UNKNOWN

__attribute__((format(printf, 1, 2))) _Noreturn void mock_abort(const char *format, ...);
#define MOCK_REQUIRE(condition, ...) ((condition) ? (void)0 : mock_abort(__VA_ARGS__))

/* Aborts if the library names a GPU that the mock does not have. */
void mock_check_gpu(CUdevice gpu);

/* The GPU of this thread's context, or -1. */
int mock_current_gpu(void);

extern _Thread_local bool mock_in_destructor;
extern int mock_open_captures;

#define MOST_USER_OBJECTS 16

struct CUstream_st {
    struct mock_object object;
    unsigned long long id;
    struct mock_dependencies tips; /* what its next operation will follow */
    struct mock_dependencies tips_before_capture;
    CUgraph capture;
};

struct CUgraph_st {
    struct mock_object object;
    unsigned long long capture_id; /* 0 once the capture has ended */
    size_t user_object_count;
    CUuserObject user_objects[MOST_USER_OBJECTS];
};

/* For graphs.c, from streams.c. */
bool mock_reaches_back(const struct mock_op *first, const struct mock_op *then);
void mock_add_dependency(struct mock_dependencies *set, struct mock_op *op);
void mock_add_dependencies(struct mock_dependencies *set, const struct mock_dependencies *more);
struct mock_op *mock_new_op(enum mock_kind kind, int gpu, CUgraph graph);
CUstream mock_stream_of(CUstream handle);
void mock_join_capture(CUstream stream, CUgraph graph);

/* The stream must be of the current context. */
struct mock_op *mock_add_op(CUstream handle, enum mock_kind kind);

/* Whether the operation has yet to end, or is in a graph that can still be launched. */
bool mock_may_run(const struct mock_op *op);

/* Whether any kernel outside a graph has yet to end. */
bool mock_is_busy(void);

void mock_require_uncaptured(CUstream handle);

/* What a CUipcMemHandle holds. */
struct mock_ipc_handle {
    int process, fd;
    unsigned long long base, bytes, id;
};

/* GPU memory, or pinned host memory. */
struct mock_mapping {
    struct mock_object object;
    char *base;
    char *shadow; /* the same memory for the CPU, to which `base` is closed unless it is pinned */
    size_t bytes;
    unsigned gpus;                      /* a bit for each that has access */
    struct mock_allocation *allocation; /* for cuMemMap */
    enum mock_allocator allocator;      /* for mock_malloc() and legacy IPC */
    int fd;                             /* for mock_malloc() */
    struct mock_ipc_handle opened;      /* for legacy IPC, with the count of opens */
    int opens;
    unsigned long long id;
    const struct mock_op *last_use, *last_captured_use;
};

struct mock_mapping *mock_mapping_at(const void *address);

/* For legacy.c, from memory.c. These map and unmap a memfd at addresses that are closed. */
struct mock_mapping *mock_map(char *base, size_t bytes, int fd, int gpu);
struct mock_mapping *mock_unmap(const char *base);

/* The context's handle. */
CUcontext mock_context_of(int gpu);

/* Aborts unless the GPU of `op` can reach the bytes. Returns their shadow, or NULL for NULL. */
void *mock_reach(const struct mock_op *op, const void *address, size_t bytes, const char *what);

/* These add to the trace's line for the current call. */
__attribute__((format(printf, 1, 2))) void mock_trace(const char *format, ...);
void mock_trace_call(const char *function);
void mock_trace_object(void *handle);
void mock_trace_bytes(const void *bytes, size_t count);

#endif
