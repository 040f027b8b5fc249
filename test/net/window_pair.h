/*
 * Runs a scenario in two processes that count as two hosts, each with a window. The carrier is TCP,
 * or the one that NCCL_NET names.
 */
#ifndef WEFT_TEST_NET_WINDOW_PAIR_H
#define WEFT_TEST_NET_WINDOW_PAIR_H

#include "../unit/support.h"
#include "comm/comm.h"
#include "rma/proxy_puts.h"
#include "weft/lifecycle.h"

#define WINDOW_BYTES (4 * WEFT_MIB)
#define BIG (3 * WEFT_MIB + 1001)

#define OK(call) assert_int_equal(call, WEFT_OK)

extern struct shared {
    pthread_barrier_t barrier;
    struct weft_id id;
    atomic_bool stop;
    atomic_int puts;
    pid_t stopped;
} * shared;

/* Of this process. */
extern int rank, peer;
extern weft_handle comm, window;
extern struct weft_windows *windows;
extern char *memory;

/* A barrier for the two processes. */
void meet(void);

/* Makes a new `window`, at `memory`. */
void open_window(size_t bytes);

void all_reduce(void);
bool is_all(const char *bytes, size_t count, char value);
bool is_blank(const struct weft_region *region);

/* For weft_proxy_call(). Holds the proxy from the other process's next meet() to the one after. */
void block_proxy(void *unused);

/* The body of a thread that revokes `comm` after a moment. */
void *revoke_soon(void *unused);

/* The setup of a group of scenarios. */
int set_up_pair(void **state);

void run_scenario(void **state);

#define SCENARIO(function)                                                                         \
    {                                                                                              \
        .name = #function, .test_func = run_scenario, .initial_state = &(void (*)(void))           \
        {                                                                                          \
            function                                                                               \
        }                                                                                          \
    }

#endif
