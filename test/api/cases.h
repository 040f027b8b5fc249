/* The lists of cases, each ending with one that has no name, and what their files share. */
#ifndef TEST_CASES_H
#define TEST_CASES_H

#include "batch.h"

// clang-format off
#define ENDING_CASE(function, topics, applies, ending) {#function, function, topics, applies, ending}
// clang-format on
#define CASE(function, topics, applies) ENDING_CASE(function, topics, applies, GOES_ON)

extern const struct test_case setup_cases[];
extern const struct test_case collective_cases[];
extern const struct test_case arithmetic_cases[];
extern const struct test_case group_cases[];
extern const struct test_case stream_cases[];
extern const struct test_case graph_cases[];
extern const struct test_case lifetime_cases[];
extern const struct test_case argument_cases[];
extern const struct test_case scale_cases[];
extern const struct test_case host_cases[];
extern const struct test_case fault_cases[];
extern const struct test_case family_cases[];
extern const struct test_case nonblocking_cases[];
extern const struct test_case register_cases[];
extern const struct test_case window_cases[];
extern const struct test_case mismatch_cases[];
extern const struct test_case loss_cases[];
extern const struct test_case stall_cases[];
extern const struct test_case leak_cases[];
extern const struct test_case config_cases[];
extern const struct test_case direct_cases[];
extern const struct test_case pool_cases[];
extern const struct test_case network_cases[];
extern const struct test_case sm_cases[];
extern const struct test_case gate_cases[];
extern const struct test_case engine_cases[];
extern const struct test_case overlap_cases[];
extern const struct test_case torch_cases[];
extern const struct test_case torch_recovery_cases[];
extern const struct test_case vllm_cases[];
extern const struct test_case sglang_cases[];
extern const struct test_case megatron_cases[];

/* A number below `limit`, the same in every driver. */
static inline size_t draw(struct driver *driver, size_t limit)
{
    return (size_t)(ref_random(&driver->random) % limit);
}

/* Gives a call of some kind and size a random type, op, root, peer and layout. */
struct call varied(struct driver *driver, const struct team *team, call_kind kind, size_t bytes);

/* Adds a varied send, and its receive, to the batch. */
void add_transfer(struct driver *driver, int from, int to, size_t bytes, bool joins_group);

/* A short checked exchange, to show that a communicator works. NULL: that of all ranks. */
void exercise(struct driver *driver, const struct team *team);

/* Captures a graph for each rank with one all-reduce, and checks a few replays. */
void replay_all_reduce(struct driver *driver, size_t bytes);

/* The same for the whole batch, with eager calls between the replays. Leaves the batch empty. */
void replay_batch(struct driver *driver, int times);

ncclResult_t state_of(ncclComm_t comm);

/* For cuLaunchHostFunc(), with an atomic_bool. */
void raise_flag(void *flag);

/* In a folder, with "." and "..". */
size_t count_entries(const char *path);

#endif
