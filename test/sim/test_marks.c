/* The marks that keep calls apart. */
#include "plan/label.h"
#include "plan/planner.h"
#include "trial.h"

#include <stdlib.h>

static uint64_t mark_after(struct weft_op_count op_count, struct weft_call call)
{
    struct weft_plan plan = weft_plan_empty(&call);

    return weft_plan_mark(&plan, op_count, 0);
}

static uint64_t mark_of(struct weft_call call)
{
    return mark_after((struct weft_op_count){0}, call);
}

/* What an LL line on a GPU has of a mark, which is less than any other slice has. */
static uint64_t line_of(uint64_t mark)
{
    uint32_t flag = weft_ll_flag(mark, 0);

    return (uint64_t)flag << 32 | (flag ^ weft_ll_flag_xor(mark));
}

static struct weft_op_count op_count_after(struct weft_op_count op_count, struct weft_call call)
{
    struct weft_plan plan = weft_plan_empty(&call);

    return weft_op_count_add(op_count, (struct weft_op_count){1, weft_history_of(&plan), 0}, 1);
}

static const struct weft_call base = {WEFT_REDUCE, WEFT_FLOAT16, WEFT_SUM, .count = 1};

static void calls_that_differ_in_kind_or_root_have_different_marks(void **state)
{
    uint64_t line = line_of(mark_of(base));
    struct weft_call call;

    (void)state;
    for (call = base; ++call.peer < WEFT_MAX_JOB_RANKS;)
        assert_int_not_equal(line_of(mark_of(call)), line);
    for (call = base; ++call.op < WEFT_OP_COUNT;)
        assert_int_not_equal(line_of(mark_of(call)), line);
    for (call = base, call.datatype = 0; call.datatype < WEFT_DATATYPE_COUNT; call.datatype++)
        assert_int_equal(line_of(mark_of(call)) == line, call.datatype == base.datatype);
    for (call = base, call.collective = 0; call.collective < WEFT_COLLECTIVE_COUNT;
         call.collective++)
        assert_int_equal(line_of(mark_of(call)) == line, call.collective == base.collective);
}

/* Marks are linear in the size, so a difference that is a power of two is the worst. */
static void calls_that_differ_in_size_have_different_marks(void **state)
{
    struct weft_call small = {WEFT_ALL_REDUCE, WEFT_INT8, .count = 1}, call = small;

    (void)state;
    for (call.count = 2; call.count <= 1 << 22; call.count++)
        assert_int_not_equal(line_of(mark_of(call)), line_of(mark_of(small)));
    for (small.count = 1; small.count < WEFT_MAX_BYTES; small.count *= 2)
        for (size_t more = 1; (call.count = small.count + more) <= WEFT_MAX_BYTES; more *= 2) {
            uint32_t label = weft_label_make(&(struct weft_call){.collective = WEFT_SEND});

            assert_int_not_equal(mark_of(call), mark_of(small));
            assert_int_not_equal(weft_p2p_mark(weft_call_hash(call.count, label), 7),
                                 weft_p2p_mark(weft_call_hash(small.count, label), 7));
        }
}

static int compare(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

/* Of these 2^39 pairs, 512 would share a mark at a chance of 1 in 2^30. */
static void calls_that_differ_in_several_things_seldom_share_a_mark(void **state)
{
    enum { CALLS = 1 << 20 };
    uint64_t *lines = malloc(CALLS * sizeof *lines);
    int equal = 0;

    (void)state;
    assert_non_null(lines);
    for (uint32_t i = 0; i < CALLS; i++) {
        struct weft_call earlier = {WEFT_BROADCAST, .count = 1 + i % 16};
        struct weft_call call = {WEFT_REDUCE, WEFT_FLOAT32, i / 16 % 4, .peer = (int)(i / 64 % 32),
                                 .count = 256 * (size_t)(1 + i / 2048)};

        lines[i] = line_of(mark_after(op_count_after((struct weft_op_count){0}, earlier), call));
    }
    qsort(lines, CALLS, sizeof *lines, compare);
    for (uint32_t i = 1; i < CALLS; i++)
        equal += lines[i] == lines[i - 1];
    free(lines);
    assert_in_range(equal, 0, 64);
}

static uint64_t mark_after_roots(int first, int second)
{
    struct weft_op_count op_count = {0};

    op_count =
        op_count_after(op_count, (struct weft_call){WEFT_BROADCAST, .peer = first, .count = 8});
    op_count =
        op_count_after(op_count, (struct weft_call){WEFT_BROADCAST, .peer = second, .count = 8});
    return line_of(mark_after(op_count, base));
}

static void a_mark_covers_the_calls_before_it(void **state)
{
    (void)state;
    for (int root = 1; root < WEFT_MAX_JOB_RANKS; root++)
        assert_int_not_equal(mark_after_roots(root, 0), mark_after_roots(0, 0));
    /* These would cancel in a plain sum of hashes. */
    assert_int_not_equal(mark_after_roots(0, 2), mark_after_roots(1, 1));
}

static void empty_calls_count_but_are_all_alike(void **state)
{
    struct weft_call sum = {WEFT_ALL_REDUCE, .datatype = WEFT_FLOAT32},
                     gather = {WEFT_GATHER, .peer = 3};
    struct weft_op_count none = {0}, op_count = none;

    (void)state;
    assert_int_equal(mark_after(op_count_after(none, sum), base),
                     mark_after(op_count_after(none, gather), base));
    for (int i = 0; i < 100000; i++) {
        op_count = op_count_after(op_count, sum);
        assert_int_not_equal(line_of(mark_after(op_count, base)), line_of(mark_of(base)));
    }
}

static void copies_of_equal_bytes_have_equal_marks(void **state)
{
    (void)state;
    assert_int_equal(mark_of((struct weft_call){WEFT_ALL_GATHER, WEFT_FLOAT16, .count = 4}),
                     mark_of((struct weft_call){WEFT_ALL_GATHER, WEFT_INT64, .count = 1}));
    assert_int_equal(mark_of((struct weft_call){WEFT_SEND, WEFT_FLOAT32, .peer = 1, .count = 2}),
                     mark_of((struct weft_call){WEFT_RECV, WEFT_UINT8, .peer = 0, .count = 8}));
}

static uint64_t gather_hash(uint32_t before_group, uint32_t in_group)
{
    struct weft_call call = {WEFT_GATHER, WEFT_FLOAT16, .peer = 16383, .count = 4};
    struct weft_p2p_op p2p_op = {.bytes = 8,
                                 .label = weft_label_in_group(weft_label_make(&call), in_group)};
    struct weft_signature read = weft_label_read(weft_label_kind(p2p_op.label), 8, call.peer);

    assert_int_equal(read.collective, call.collective);
    assert_int_equal(read.datatype, call.datatype);
    assert_int_equal(read.op, WEFT_SUM);
    return weft_p2p_hash(&p2p_op, before_group);
}

static void p2p_ops_of_a_collective_have_its_number_however_it_is_grouped(void **state)
{
    struct weft_p2p_op send = {.label =
                                   weft_label_make(&(struct weft_call){.collective = WEFT_RECV})};

    (void)state;
    for (uint32_t in_group = 1; in_group <= 1 << 20; in_group++)
        assert_int_equal(gather_hash((1 << 20) - in_group, in_group), gather_hash(1 << 20, 0));
    for (uint32_t more = 1; more; more *= 2)
        assert_true((gather_hash(300 + more, 0) ^ gather_hash(300, 0)) & WEFT_MARK_MASK);
    assert_int_equal(weft_p2p_hash(&send, 5), weft_p2p_hash(&send, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_that_differ_in_kind_or_root_have_different_marks),
        cmocka_unit_test(calls_that_differ_in_size_have_different_marks),
        cmocka_unit_test(calls_that_differ_in_several_things_seldom_share_a_mark),
        cmocka_unit_test(a_mark_covers_the_calls_before_it),
        cmocka_unit_test(empty_calls_count_but_are_all_alike),
        cmocka_unit_test(copies_of_equal_bytes_have_equal_marks),
        cmocka_unit_test(p2p_ops_of_a_collective_have_its_number_however_it_is_grouped),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
