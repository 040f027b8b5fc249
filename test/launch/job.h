/* Runs a test's body in every process of a small job, on the real library and the mock driver. */
#ifndef WEFT_TEST_LAUNCH_JOB_H
#define WEFT_TEST_LAUNCH_JOB_H

#include "../../compat/abi.h"
#include "../unit/support.h"
#include "base/sizes.h"
#include "mock/mock.h"

#define MOST_RANKS_IN_PROCESS 4
#define BUFFER_BYTES (256 * WEFT_MIB)

/* Fields that are 0 mean one. */
struct job {
    int processes, ranks_in_process;
    int hosts;                 /* which are all this machine, and talk over loopback */
    bool has_adapters;         /* of the verbs double, which must be on LD_LIBRARY_PATH */
    bool has_two_rails;        /* which are not joined; a host's ranks take them in turn */
    bool share_a_gpu;          /* on each host, or else every rank has its own */
    int (*open_gpu)(int rank); /* if set, it gives each rank its GPU instead */
    struct mock_settings mock;
    const char *setting;   /* NAME=VALUE, or NULL */
    void (*prepare)(void); /* if set, each process runs it once it has its settings */
};

struct rank {
    int rank, nranks, gpu;
    ncclComm_t comm; /* a body that ends it sets this to NULL */
    cudaStream_t stream;
    char *input, *output;
    struct rank *next; /* in this process */
};

/*
 * Makes the communicator, runs `body` with each process's first rank, and destroys what is left.
 * The body runs with another GPU's context current, and allocation forbidden. The test fails if any
 * process fails an assertion, breaks a rule of the mock, or leaves an object of the driver behind.
 * Returns whether mock_fail_call() made a call fail.
 */
bool run_job(struct job shape, void (*body)(struct rank *));

/* A test that runs `body` in a job with these fields. List it in main() as TEST(body). */
#define JOB_TEST(body, ...)                                                                        \
    static void body(struct rank *rank);                                                           \
    static void run_##body(void **state)                                                           \
    {                                                                                              \
        (void)state;                                                                               \
        run_job((struct job){__VA_ARGS__}, body);                                                  \
    }                                                                                              \
    static void body(struct rank *rank)
#define TEST(body)                                                                                 \
    {                                                                                              \
        .name = #body, .test_func = run_##body                                                     \
    }

/* Like run_job(), for a body that makes its own communicators. */
bool run_processes(struct job shape, void (*body)(void));

/* For bodies. Each process must call these in the same order. */
void barrier(void);
void *from_next_process(void *given);

/* A call of the library must succeed, and leave the thread's context and capture mode alone. */
#define OK(call) (assert_int_equal(call, ncclSuccess), mock_check_thread())

void all_reduce(const struct rank *rank, size_t bytes);
void send_to(const struct rank *rank, int peer, size_t at, size_t bytes);
void receive_from(const struct rank *rank, int peer, size_t at, size_t bytes);

/* One group of `count` all-reduces, of `bytes` each, whose buffers lie end to end. */
void all_reduce_many(const struct rank *rank, size_t count, size_t bytes);

/* One group that sends to the next rank, and receives from the one before. */
void shift(const struct rank *rank, size_t bytes);

/* Polls until `condition` holds, for what a background thread does. */
#define EVENTUALLY(condition)                                                                      \
    for (int waited_ms = 0; !(condition); waited_ms++) {                                           \
        assert_true(waited_ms < 20000);                                                            \
        pause_ms(1);                                                                               \
    }

#define MOST_WORK 4096

/* The kernels and doorbell waits that the library has put on streams. */
struct work {
    size_t count;
    const struct mock_op *of[MOST_WORK];
    char names[16 * MOST_WORK]; /* without "weft_", and with "WAIT" for waits: "arm WAIT run" */
};

/* What has been added since the last call of this. Valid until the next. */
const struct work *new_work(void);

static inline const struct mock_op *last_of(const struct work *work)
{
    return work->of[work->count - 1];
}

/* The plans or the P2P ops of a block range of a launch. */
static inline const void *items_of(const struct mock_op *launch, size_t range)
{
    return (const char *)launch->work_list + launch->work_list[range].work_at;
}

static inline uint32_t range_count_of(const struct mock_op *launch)
{
    return ((const struct weft_run_args *)launch->args)->block_range_count;
}

#endif
