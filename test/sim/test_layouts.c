/* Every layout keeps within the limits that the kernels and the memory budget set. */
#include "audit.h"
#include "base/sizes.h"
#include "exec/gpu/lifecycle.h"
#include "format/kernel_args.h"
#include "plan/chunking.h"
#include "plan/grid.h"
#include "plan/planner.h"
#include "trial.h"

#include <stdlib.h>

static const char *broken_gpu_limit(const struct weft_layout *layout)
{
    uint64_t nranks = layout->nranks, peers = nranks - 1;
    uint64_t counts = layout->lanes * nranks * sizeof(struct weft_counts);
    /* Links, call counts, the quiet calls and some small pieces share the allocation. */
    uint64_t rest = WEFT_PROTOCOL_COUNT * nranks * sizeof(struct weft_link) +
                    weft_layout_most_teams(layout) * sizeof(struct weft_op_count) +
                    WEFT_RECORDER_CALLS * sizeof(struct weft_recorder_entry) + 4 * WEFT_KIB;

    /* A launch takes more blocks than it was given, if its threads are fewer than these lanes. */
    if ((2 * peers + 1) * layout->protocols[WEFT_PROTOCOL_P2P].lanes >
        (layout->own_gpus ? 2 * WEFT_BLOCK_TEAMS : 1) * WEFT_TEAM_THREADS)
        return "too many teams are needed to follow every lane of every queue";
    if (WEFT_TABLE_BYTES + WEFT_INTERNAL_TABLE_BYTES + counts + rest > 2 * WEFT_MIB)
        return "the tables and counts exceed a page of GPU memory";
    return NULL;
}

static const char *broken_remote_limit(const struct weft_layout *layout, int job_ranks, int levels)
{
    const struct weft_protocol_layout *remote = &layout->remote_p2p,
                                      *pair = &layout->protocols[WEFT_PROTOCOL_P2P];

    const struct weft_protocol_layout *simple = &layout->protocols[WEFT_PROTOCOL_SIMPLE];

    if (simple->lanes > WEFT_MAX_REMOTE_LANES || remote->lanes > WEFT_MAX_REMOTE_LANES)
        return "a request cannot name every lane";
    if (simple->lanes % WEFT_FIFO_KINDS ||
        layout->protocols[WEFT_PROTOCOL_LL].lanes % WEFT_FIFO_KINDS)
        return "a lane lacks a FIFO for one of its ways";
    for (int level = 0; level < levels; level++) {
        uint32_t depth = layout->tree_depths[level];

        if (depth == 0 || depth > WEFT_MAX_DEPTH || depth & (depth - 1))
            return "a level's depth is no power of two that a FIFO's flags have room for";
        if (layout->exec_mode == WEFT_EXEC_TIME_SLICED && depth != WEFT_MAX_DEPTH)
            return "a stream's windows count on full depth";
    }
    if (remote->lanes == 0 || remote->lanes > pair->lanes || remote->depth != pair->depth)
        return "remote P2P links do not fit the P2P protocol's counts";
    if (remote->slot_bytes == 0 || remote->slot_bytes % WEFT_CHUNKING_UNIT)
        return "a remote P2P slot is empty or misaligned";
    if (pair->lanes > 1 && 2 * job_ranks * pair->lanes > 32 * WEFT_BLOCK_TEAMS * WEFT_TEAM_THREADS)
        return "extra pair lanes take a launch over 32 blocks";
    return NULL;
}

static const char *broken_limit(const struct weft_layout *layout)
{
    if ((layout->nranks - 1) * layout->mailbox_bytes > WEFT_INBOX_BYTES)
        return "the mailboxes exceed the inbox";
    for (int i = 0; i < WEFT_PROTOCOL_COUNT; i++) {
        const struct weft_protocol_layout *protocol = &layout->protocols[i];

        if (protocol->depth & (protocol->depth - 1))
            return "a depth is not a power of two";
        if (i != WEFT_PROTOCOL_LL && protocol->lanes == 0)
            return "a protocol that every mode needs has no lanes";
        if (layout->exec_mode == WEFT_EXEC_HOST &&
            protocol->lanes > (layout->has_tree && i != WEFT_PROTOCOL_P2P ? WEFT_FIFO_KINDS : 1))
            return "the host runs only one lane";
        if (layout->exec_mode == WEFT_EXEC_HOST && protocol->lanes &&
            protocol->depth != WEFT_MAX_DEPTH)
            return "the host's LL credits count on full depth";
    }
    /* LL slices raise no counter, and counters are all that a stream waits for. */
    if (layout->exec_mode == WEFT_EXEC_TIME_SLICED && layout->protocols[WEFT_PROTOCOL_LL].lanes)
        return "a stream cannot use the LL protocol";
    if (layout->nranks > WEFT_MAX_LL_RANKS && layout->protocols[WEFT_PROTOCOL_LL].lanes)
        return "a warp cannot stage an LL step for so many ranks";
    if (layout->mailbox_bytes % (64 * WEFT_KIB))
        return "a mailbox is not a whole number of pages";
    return layout->exec_mode == WEFT_EXEC_HOST ? NULL : broken_gpu_limit(layout);
}

static void check(struct weft_layout_params facts)
{
    struct weft_layout layout = weft_layout_make(&facts);
    struct sim_verdict verdict = {0};

    sim_audit_layout(&layout, &verdict);
    const char *problem = verdict.fault ? verdict.detail : broken_limit(&layout);

    if (!problem && facts.job_ranks > facts.local_ranks)
        problem = broken_remote_limit(&layout, facts.job_ranks, facts.topology->levels);
    if (problem)
        fail_msg("mode %d, %d ranks of %d, %d blocks, %d sharers: %s", facts.exec_mode,
                 facts.local_ranks, facts.job_ranks, facts.blocks, facts.sharers, problem);
}

static void host_layouts(void **state)
{
    (void)state;
    for (int nranks = 1; nranks <= WEFT_MAX_LOCAL_RANKS; nranks++)
        check((struct weft_layout_params){.exec_mode = WEFT_EXEC_HOST,
                                          .local_ranks = nranks,
                                          .job_ranks = nranks,
                                          .blocks = 1,
                                          .sharers = 1});
}

static void gpu_layouts(void **state)
{
    static const int blocks[] = {1, 2, 3, 4, 5, 7, 8, 16, 18, 32, 33, 44, 66, 108, 132, 188, 512};

    (void)state;
    for (int nranks = 1; nranks <= WEFT_MAX_LOCAL_RANKS; nranks++)
        for (size_t i = 0; i < SIM_LENGTH(blocks); i++)
            for (int sharers = nranks; sharers > 0; sharers = sharers * 2 / 3) {
                struct weft_layout_params params = {.exec_mode = WEFT_EXEC_CONCURRENT,
                                                    .local_ranks = nranks,
                                                    .job_ranks = nranks,
                                                    .blocks = blocks[i],
                                                    .sharers = sharers};

                check(params);
                params.waiting_blocks =
                    (int)weft_waiting_blocks((uint32_t)blocks[i], (uint32_t)sharers);
                check(params);
                params.exec_mode = WEFT_EXEC_TIME_SLICED;
                check(params);
            }
}

/* Hosts of `local` ranks, but for the last. */
static void check_job(int local, int job_ranks)
{
    static const int blocks[] = {1, 2, 3, 8, 32, 132, 512};
    uint64_t *ids = sim_allocate(job_ranks, sizeof *ids);
    struct weft_host_tree topology;

    for (int rank = 0; rank < job_ranks; rank++)
        ids[rank] = rank / local;
    assert_true(weft_host_tree_make(ids, job_ranks, &topology));
    for (size_t i = 0; i < 2 * SIM_LENGTH(blocks) * TRIAL_EXEC_MODES; i++)
        check((struct weft_layout_params){.exec_mode = i % TRIAL_EXEC_MODES,
                                          .local_ranks = local,
                                          .job_ranks = job_ranks,
                                          .blocks = blocks[i % SIM_LENGTH(blocks)],
                                          .sharers = local,
                                          .topology = &topology,
                                          .network =
                                              i % 2 ? WEFT_LINK_CLASS_VERBS : WEFT_LINK_CLASS_TCP});
    weft_host_tree_free(&topology);
    free(ids);
}

static void layouts_on_several_hosts(void **state)
{
    (void)state;
    for (int local = 1; local <= WEFT_MAX_LOCAL_RANKS; local++) {
        check_job(local, local + 1);
        for (int job_ranks = WEFT_MAX_JOB_RANKS; job_ranks > local; job_ranks = job_ranks * 2 / 3)
            check_job(local, job_ranks);
    }
}

/* Too long to run, so this checks that the last slices are where the buffer ends. */
static void check_largest_plan(const struct sim_scenario *scenario, weft_collective collective)
{
    bool in_blocks = collective == WEFT_REDUCE_SCATTER || collective == WEFT_ALL_GATHER;
    uint64_t blocks = in_blocks ? scenario->shape.nranks : 1, end = 0;
    struct sim_operation operation = {
        .collective = collective, .datatype = WEFT_UINT8, .count = WEFT_MAX_BYTES / blocks};
    struct weft_plan plan = sim_program_plan(scenario, 0, &operation, (struct sim_buffers){0});

    uint64_t slices = (uint64_t)plan.chunks * plan.lanes;

    assert_true(plan.rounds > plan.chunks / plan.multihost.round_chunks);
    assert_true(slices + (uint64_t)plan.lanes * plan.multihost.lane_skew <= UINT32_MAX);
    /* The last of every block is among these. Each lane starts some way into its slices. */
    for (uint64_t slice = slices - blocks - plan.lanes; slice < slices; slice++) {
        uint64_t lane = slice / plan.chunks, start = lane * plan.multihost.lane_skew % plan.chunks;
        struct weft_slice_route last = weft_slice_route_of(
            &scenario->places[0].route, &plan, lane, (slice + plan.chunks - start) % plan.chunks);

        if (last.bytes)
            end = weft_max(end, weft_max(last.input_at, last.output_at) + last.bytes);
    }
    assert_int_equal(end, blocks * operation.count);
}

static void check_largest_p2p_op(const struct sim_scenario *scenario, int peer)
{
    struct weft_p2p_op p2p_op = weft_plan_p2p_op(&scenario->layout, &scenario->places[0].route,
                                                 peer, false, NULL, NULL, WEFT_MAX_BYTES);

    assert_true(p2p_op.chunks < UINT32_MAX);
    assert_true(p2p_op.slice_bytes <=
                sim_protocol_between(scenario, WEFT_PROTOCOL_P2P, 0, peer)->slot_bytes);
    assert_true((uint64_t)p2p_op.chunks * p2p_op.lanes * p2p_op.slice_bytes >= WEFT_MAX_BYTES);
}

static void largest_buffers(void **state)
{
    static const struct {
        int hosts, local;
    } jobs[] = {{2, 1},
                {2, WEFT_MAX_LOCAL_RANKS},
                {WEFT_MAX_JOB_RANKS, 1},
                {WEFT_MAX_JOB_RANKS / WEFT_MAX_LOCAL_RANKS, WEFT_MAX_LOCAL_RANKS}};

    (void)state;
    for (size_t i = 0; i < SIM_LENGTH(jobs) * TRIAL_EXEC_MODES; i++) {
        int hosts = jobs[i / TRIAL_EXEC_MODES].hosts, local = jobs[i / TRIAL_EXEC_MODES].local;
        struct sim_scenario scenario =
            sim_scenario_make_even(i % TRIAL_EXEC_MODES, hosts, local, 32);

        for (weft_collective collective = 0; collective < TRIAL_COLLECTIVES; collective++)
            if (weft_plan_can_multihost(collective))
                check_largest_plan(&scenario, collective);
        check_largest_p2p_op(&scenario, 1);
        check_largest_p2p_op(&scenario, hosts * local - 1);
        sim_scenario_free(&scenario);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(host_layouts),
        cmocka_unit_test(gpu_layouts),
        cmocka_unit_test(layouts_on_several_hosts),
        cmocka_unit_test(largest_buffers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
