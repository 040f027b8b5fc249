/*
 * Runs the schedules of plan/copy_engines.h for all ranks on plain memory, two calls in a row, in
 * random orders that starve some streams. The kernels at a call's entry and exit are modelled here.
 */
#include "plan/copy_engines.h"
#include "plan/planner.h"
#include "reference.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define CALLS 2
#define MOST_OPS 4096
#define SLOTS_BYTES 2048 /* of a mailbox: so few that a call of some KiB reuses each slot */

enum kind { COPY, REDUCE, ENTER, LEAVE, RAISE, AWAIT, RECORD, WAIT };

struct op {
    enum kind kind;
    int stream, call;
    int after[2]; /* the stream's previous op, and the record that a WAIT is for; or -1 */
    uint32_t barrier;
    char *to;
    const char *from[WEFT_ENGINE_RANKS];
    uint64_t bytes;
    bool is_done;
};

/* How a rank's streams map onto hardware queues. A queue runs its ops in order. */
enum queues { ONE_EACH, ONE_IN_CALL_ORDER, ONE_IN_ANY_ORDER, QUEUES_COUNT };

struct rank {
    struct op ops[MOST_OPS];
    int count, call, last[WEFT_ENGINE_STREAMS], recorded[WEFT_ENGINE_EVENTS];
    int next[WEFT_ENGINE_STREAMS]; /* each stream's first op that has not run */
    int head;                      /* with one queue, the op that is at its head, or -1 */
    struct weft_plan plans[CALLS];
    struct weft_engine_memory memory;
    char *inputs[CALLS], *buffers[CALLS][2];
    int entered; /* calls */
    bool reached[WEFT_ENGINE_BARRIERS(WEFT_ENGINE_ROUNDS)][WEFT_ENGINE_RANKS];
    bool is_aborted;
};

static struct rank ranks[WEFT_ENGINE_RANKS];
static char slots[WEFT_ENGINE_RANKS][WEFT_ENGINE_RANKS][SLOTS_BYTES];
static char scratch[WEFT_ENGINE_RANKS][4 * WEFT_ENGINE_RANKS * SLOTS_BYTES];
static int nranks;
static uint64_t random_state = 1;

static uint64_t draw(uint64_t limit)
{
    return ref_random(&random_state) % limit;
}

static struct op *add(struct rank *rank, enum kind kind, int stream)
{
    assert_true(rank->count < MOST_OPS);
    rank->ops[rank->count] = (struct op){
        .kind = kind, .stream = stream, .call = rank->call, .after = {rank->last[stream], -1}};
    rank->last[stream] = rank->count;
    return &rank->ops[rank->count++];
}

static weft_status on_copy(void *context, int stream, char *to, const char *from, uint64_t bytes)
{
    struct op *op = add(context, COPY, stream);

    /* A longer copy on the call's stream would hold up its barriers. */
    assert_true(bytes <= (uint64_t)nranks * SLOTS_BYTES / WEFT_MAX_DEPTH);
    op->to = to;
    op->from[0] = from;
    op->bytes = bytes;
    return WEFT_OK;
}

static weft_status on_reduce(void *context, char *to, const char *const *from, uint32_t bytes)
{
    struct op *op = add(context, REDUCE, WEFT_ENGINE_CALL);

    op->to = to;
    memcpy((void *)op->from, (const void *)from, sizeof op->from);
    op->bytes = bytes;
    return WEFT_OK;
}

static weft_status on_barrier(void *context, uint32_t index)
{
    struct rank *rank = context;
    enum kind kind = index == WEFT_ENGINE_ENTRY ? ENTER : index == WEFT_ENGINE_EXIT ? LEAVE : RAISE;

    add(rank, kind, WEFT_ENGINE_CALL)->barrier = index;
    add(rank, AWAIT, WEFT_ENGINE_CALL)->barrier = index;
    return WEFT_OK;
}

static weft_status on_record(void *context, int stream, int event)
{
    struct rank *rank = context;
    enum kind before = rank->ops[rank->last[stream]].kind;

    assert_true(before == COPY || before == AWAIT);
    rank->recorded[event] = rank->count;
    add(rank, RECORD, stream);
    return WEFT_OK;
}

static weft_status on_wait(void *context, int stream, int event)
{
    struct rank *rank = context;

    add(rank, WAIT, stream)->after[1] = rank->recorded[event];
    return WEFT_OK;
}

static bool has_reached(const struct rank *rank, const struct op *op)
{
    for (int peer = 0; peer < nranks && op->kind == AWAIT && !rank->is_aborted; peer++)
        if (peer != rank - ranks && !rank->reached[op->barrier][peer])
            return false;
    return true;
}

static void run_op(struct rank *rank, struct op *op)
{
    int own = (int)(rank - ranks);

    if (op->kind == COPY)
        memcpy(op->to, op->from[0], op->bytes);
    if (op->kind == REDUCE)
        ref_reduce(REF_BFLOAT16, REF_SUM, nranks, (const void *const *)op->from, NULL,
                   op->bytes / 2, op->to);
    if (op->kind == ENTER && !rank->is_aborted) {
        memset(rank->reached, 0, sizeof rank->reached);
        rank->entered++;
        for (int peer = 0; peer < nranks; peer++)
            if (ranks[peer].entered == rank->entered)
                rank->reached[op->barrier][peer] = ranks[peer].reached[op->barrier][own] = true;
    }
    for (int peer = 0; peer < nranks; peer++)
        if (op->kind == RAISE || (op->kind == LEAVE && !rank->is_aborted))
            ranks[peer].reached[op->barrier][own] = true;
    op->is_done = true;
}

/* Runs the stream's next op if it can. With one queue, a stream wait blocks every stream. */
static bool try_stream(struct rank *rank, int stream, enum queues queues)
{
    int *next = &rank->next[stream];

    while (*next < rank->count && (rank->ops[*next].stream != stream || rank->ops[*next].is_done))
        ++*next;
    if (*next == rank->count)
        return false;
    struct op *op = &rank->ops[*next];

    if ((op->after[1] >= 0 && !rank->ops[op->after[1]].is_done) ||
        (queues == ONE_IN_CALL_ORDER && *next > 0 && !op[-1].is_done) ||
        (queues == ONE_IN_ANY_ORDER && rank->head >= 0 && rank->head != *next))
        return false;
    rank->head = has_reached(rank, op) ? -1 : *next;
    if (rank->head < 0)
        run_op(rank, op);
    return op->is_done;
}

/* Always runs the first stream that can move, in an order that changes now and then. */
static void run_all(enum queues queues, int64_t abort_at)
{
    int order[WEFT_ENGINE_RANKS * WEFT_ENGINE_STREAMS] = {0}, count = nranks * WEFT_ENGINE_STREAMS;
    uint64_t patience = (uint64_t)1 << draw(12);

    for (int i = 0; i < count; i++)
        order[i] = i;
    for (int64_t step = 0, at = 0; at < count; step++) {
        for (int i = step == 0 || draw(patience) == 0 ? count - 1 : 0; i > 0; i--) {
            int other = (int)draw((uint64_t)i + 1), kept = order[i];

            order[i] = order[other];
            order[other] = kept;
        }
        ranks[0].is_aborted |= step == abort_at;
        for (at = 0; at < count && !try_stream(&ranks[order[at] / WEFT_ENGINE_STREAMS],
                                               order[at] % WEFT_ENGINE_STREAMS, queues);)
            at++;
    }
}

static bool has_input_blocks(weft_collective collective)
{
    return weft_is_among(collective,
                         WEFT_ONLY(REDUCE_SCATTER) | WEFT_ONLY(ALL_TO_ALL) | WEFT_ONLY(SCATTER));
}

static bool has_output_blocks(weft_collective collective)
{
    return weft_is_among(collective,
                         WEFT_ONLY(ALL_GATHER) | WEFT_ONLY(ALL_TO_ALL) | WEFT_ONLY(GATHER));
}

static void plan_rank(const struct weft_layout *layout, int own, struct weft_call call,
                      bool in_place)
{
    static const struct weft_engine_callbacks callbacks = {on_copy, on_reduce, on_barrier,
                                                           on_record, on_wait};
    struct rank *rank = &ranks[own];
    size_t bytes = weft_call_bytes(&call), all = bytes * (size_t)nranks;
    bool in_blocks = has_input_blocks(call.collective),
         out_blocks = has_output_blocks(call.collective);
    char **buffers = rank->buffers[rank->call];

    rank->inputs[rank->call] = malloc(all);
    buffers[0] = calloc(1, all);
    buffers[1] = calloc(1, all);
    ref_fill(REF_BFLOAT16, draw(UINT32_MAX), rank->inputs[rank->call], all / 2);
    char *input = buffers[0] + (in_place && out_blocks && !in_blocks ? (size_t)own * bytes : 0);

    memcpy(input, rank->inputs[rank->call], in_blocks ? all : bytes);
    call.input = input;
    call.output = buffers[!in_place] + (in_place && in_blocks && !out_blocks ? own * bytes : 0);
    rank->plans[rank->call] = weft_plan_collective(layout, own, &call);
    assert_int_equal(rank->plans[rank->call].protocol, WEFT_PROTOCOL_ENGINES);
    weft_engines_schedule(layout, own, &rank->plans[rank->call], &rank->memory, &callbacks, rank);
}

/* Checks one block of `bytes` of a rank's output. */
static void check_block(const struct weft_call *call, int index, int own, int block)
{
    size_t bytes = weft_call_bytes(call), first = 0;
    size_t at = has_input_blocks(call->collective) ? (size_t)own * bytes : 0;
    const void *inputs[WEFT_ENGINE_RANKS] = {0};
    char *wanted = malloc(bytes);

    for (int rank = 0; rank < nranks; rank++)
        inputs[rank] = ranks[rank].inputs[index] + at;
    if (call->collective == WEFT_ALL_REDUCE || call->collective == WEFT_REDUCE_SCATTER ||
        call->collective == WEFT_REDUCE)
        ref_reduce(REF_BFLOAT16, REF_SUM, nranks, inputs, NULL, call->count, wanted);
    else
        memcpy(wanted, inputs[has_output_blocks(call->collective) ? block : call->peer], bytes);
    if (ref_compare(REF_BFLOAT16, ranks[own].plans[index].output + (size_t)block * bytes, wanted,
                    call->count, &first))
        fail_msg("collective %d of %zu bytes on %d ranks: rank %d is wrong in block %d at %zu",
                 call->collective, bytes, nranks, own, block, first);
    free(wanted);
}

static bool has_finished(const struct rank *rank, int call)
{
    for (int i = 0; i < rank->count; i++)
        if (rank->ops[i].call == call && !rank->ops[i].is_done)
            return false;
    return true;
}

static struct weft_layout layout_for(int count, weft_engine_use engines)
{
    return weft_layout_make(&(struct weft_layout_params){.exec_mode = WEFT_EXEC_CONCURRENT,
                                                         .local_ranks = count,
                                                         .job_ranks = count,
                                                         .blocks = 8,
                                                         .sharers = 1,
                                                         .engines = engines,
                                                         .machine.reach = WEFT_REACH_STAGED});
}

static void reset_rank(int own)
{
    struct rank *rank = &ranks[own];

    memset((char *)rank + sizeof rank->ops, 0, sizeof *rank - sizeof rank->ops);
    memset(rank->last, -1, sizeof rank->last);
    rank->head = -1;
    rank->memory.scratch = scratch[own];
    for (int peer = 0; peer < nranks; peer++) {
        rank->memory.own_slots[peer] = slots[own][peer];
        rank->memory.peer_slots[peer] = slots[peer][own];
    }
}

/* Returns how many calls ranks that were not aborted have left unfinished. */
static int run_trial(weft_collective collective, enum queues queues, bool aborts)
{
    struct weft_layout layout = layout_for(nranks, WEFT_ENGINES_ALWAYS);
    struct weft_call calls[CALLS];
    int unfinished = 0;

    layout.protocols[WEFT_PROTOCOL_LL].lanes = 0;
    layout.protocols[WEFT_PROTOCOL_SIMPLE].lanes = 1;
    layout.protocols[WEFT_PROTOCOL_SIMPLE].slot_bytes = SLOTS_BYTES / WEFT_MAX_DEPTH;
    for (int own = 0; own < nranks; own++)
        reset_rank(own);
    for (int i = 0; i < CALLS; i++) {
        calls[i] =
            (struct weft_call){.collective = i ? (weft_collective)draw(WEFT_SEND) : collective,
                               .datatype = WEFT_BFLOAT16,
                               .peer = (int)draw((uint64_t)nranks),
                               .count = 1 + draw(draw(3) ? 2500 : 100)};
        calls[i].count *= weft_is_among(calls[i].collective, WEFT_ONE_MESSAGE) ? nranks - 1 : 1;
        for (int own = 0; own < nranks; own++) {
            ranks[own].call = i;
            plan_rank(&layout, own, calls[i], draw(2));
        }
    }
    run_all(queues, aborts ? (int64_t)draw((uint64_t)ranks[0].count * (uint64_t)nranks) : -1);
    for (int i = 0; i < CALLS * nranks; i++) {
        int own = i / CALLS;
        const struct weft_call *call = &calls[i % CALLS];
        bool has_output = own == call->peer ||
                          !weft_is_among(call->collective, WEFT_ONLY(REDUCE) | WEFT_ONLY(GATHER));

        if (!has_finished(&ranks[own], i % CALLS)) {
            assert_false(ranks[own].is_aborted);
            unfinished++;
        } else if (has_output && !ranks[own].is_aborted) {
            for (int block = 0; block < (has_output_blocks(call->collective) ? nranks : 1); block++)
                check_block(call, i % CALLS, own, block);
        }
    }
    for (int i = 0; i < CALLS * nranks; i++) {
        free(ranks[i / CALLS].inputs[i % CALLS]);
        free(ranks[i / CALLS].buffers[i % CALLS][0]);
        free(ranks[i / CALLS].buffers[i % CALLS][1]);
    }
    return unfinished;
}

static void every_collective_is_right_in_any_order(void **state)
{
    (void)state;
    for (nranks = 2; nranks <= WEFT_ENGINE_RANKS; nranks += nranks < 5 ? 1 : 3)
        for (int trial = 0; trial < 240 / nranks / nranks + 1; trial++)
            for (weft_collective collective = 0; collective < WEFT_SEND; collective++)
                assert_int_equal(run_trial(collective, (enum queues)(trial % QUEUES_COUNT), false),
                                 0);
}

static void a_call_that_finishes_beside_an_aborted_rank_is_right(void **state)
{
    int unfinished = 0;

    (void)state;
    for (nranks = 2; nranks <= 3; nranks++)
        for (int trial = 0; trial < 800; trial++)
            unfinished += run_trial((weft_collective)(trial % WEFT_SEND), ONE_EACH, true);
    assert_true(unfinished > 1600);
}

static bool uses_engines(const struct weft_layout *layout, size_t bytes)
{
    struct weft_call call = {.collective = WEFT_ALL_REDUCE, .datatype = WEFT_INT8, .count = bytes};
    struct weft_plan plan = weft_plan_collective(layout, 0, &call);

    return plan.protocol == WEFT_PROTOCOL_ENGINES;
}

static void only_large_calls_use_them_unless_forced(void **state)
{
    struct weft_layout never = layout_for(2, WEFT_ENGINES_NEVER),
                       usual = layout_for(2, WEFT_ENGINES_IF_AS_QUICK),
                       forced = layout_for(2, WEFT_ENGINES_ALWAYS);

    (void)state;
    assert_false(uses_engines(&never, 64 * WEFT_MIB));
    assert_false(uses_engines(&usual, 2 * WEFT_MIB));
    assert_true(uses_engines(&usual, 8 * WEFT_MIB));
    assert_true(uses_engines(&usual, 64 * WEFT_MIB));
    assert_true(uses_engines(&forced, WEFT_MIB));
    assert_false(uses_engines(&forced, WEFT_KIB));
    /* This one has more rounds than there are barriers. */
    assert_false(uses_engines(&forced, 4096 * WEFT_MIB));
}

/* Eight GPUs on PCIe 5 are limited by host memory, which copy engines cross as often as kernels. */
static void a_shared_limit_slows_them_too(void **state)
{
    struct weft_layout layout = layout_for(8, WEFT_ENGINES_IF_AS_QUICK);
    struct weft_call call = {
        .collective = WEFT_ALL_GATHER, .datatype = WEFT_INT8, .count = 4 * WEFT_MIB};

    (void)state;
    layout.local.link_mbs = 51200;
    struct weft_choice in_kernels = weft_choose(&layout, &call), on_engines = in_kernels;

    assert_true(weft_engines_choose(&layout, &call, &on_engines) > 0);
    assert_true(on_engines.ns > in_kernels.moving_ns);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_collective_is_right_in_any_order),
        cmocka_unit_test(a_call_that_finishes_beside_an_aborted_rank_is_right),
        cmocka_unit_test(only_large_calls_use_them_unless_forced),
        cmocka_unit_test(a_shared_limit_slows_them_too),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
