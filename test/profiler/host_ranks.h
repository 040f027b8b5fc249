/* Runs a test's body on two ranks in host memory, each on a thread of this process. */
#ifndef WEFT_TEST_PROFILER_HOST_RANKS_H
#define WEFT_TEST_PROFILER_HOST_RANKS_H

#include "../../compat/abi.h"
#include "../unit/support.h"

#define RANKS 2
#define BUFFER_BYTES (4 << 20)

struct host_rank {
    int rank;
    ncclComm_t comm; /* a body that ends it sets this to NULL */
    char *input, *output;
};

#define OK(call) assert_int_equal(call, ncclSuccess)

/* A cmocka setup. It clears the settings, and makes a failed assertion on any thread abort. */
int use_host_memory(void **state);
#define HOST_TEST(test) cmocka_unit_test_setup(test, use_host_memory)

/* Makes a communicator named "pair", runs `body` on its ranks, and destroys it. */
void run_ranks(void (*body)(struct host_rank *));

/* The same, but rank 1 is a forked process on another pretend host. */
void run_on_two_hosts(void (*body)(struct host_rank *));

/* An AllReduce of `count` floats. */
void all_reduce(const struct host_rank *rank, size_t count);

#endif
