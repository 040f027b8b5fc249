/* The cost model's choices, and the labels that keep calls apart. */
#include "base/sizes.h"
#include "plan/choice.h"
#include "plan/label.h"
#include "trial.h"

static struct weft_layout layout_on(weft_fabric fabric, int nranks)
{
    struct weft_layout layout =
        weft_layout_make(&(struct weft_layout_facts){WEFT_PACE_CONCURRENT, nranks, nranks, 32, 1});

    layout.near = weft_costs_of(fabric, nranks, 1);
    return layout;
}

static struct weft_choice all_reduce(const struct weft_layout *layout, size_t bytes)
{
    return weft_choose(layout, &(struct weft_call){.collective = WEFT_ALL_REDUCE, .count = bytes});
}

static size_t first_size_in_parts(const struct weft_layout *layout)
{
    size_t bytes = 8;

    while (bytes < 1024 * WEFT_MIB && all_reduce(layout, bytes).whole)
        bytes *= 2;
    return bytes;
}

static void small_calls_save_hops_and_large_ones_bytes(void **state)
{
    (void)state;
    for (weft_fabric fabric = WEFT_FABRIC_NVLINK; fabric <= WEFT_FABRIC_PCIE; fabric++) {
        struct weft_layout layout = layout_on(fabric, 8);
        struct weft_choice small = all_reduce(&layout, 8),
                           large = all_reduce(&layout, 64 * WEFT_MIB);

        assert_true(small.whole && small.packed && !small.direct);
        assert_true(!large.whole && !large.packed);
    }
}

static void a_slower_link_or_more_ranks_switch_sooner(void **state)
{
    struct weft_layout nvlink = layout_on(WEFT_FABRIC_NVLINK, 8),
                       pcie = layout_on(WEFT_FABRIC_PCIE, 8);
    struct weft_layout fewer = layout_on(WEFT_FABRIC_NVLINK, 3), distant = nvlink;

    (void)state;
    distant.near.latency_ns *= 10;
    assert_true(first_size_in_parts(&pcie) < first_size_in_parts(&nvlink));
    assert_true(first_size_in_parts(&nvlink) < first_size_in_parts(&fewer));
    assert_true(first_size_in_parts(&nvlink) < first_size_in_parts(&distant));
}

static void time_grows_with_size(void **state)
{
    (void)state;
    for (int i = 0; i < TRIAL_PACES * TRIAL_COLLECTIVES; i++) {
        struct weft_layout layout = weft_layout_make(
            &(struct weft_layout_facts){(weft_pace)(i % TRIAL_PACES), 4, 4, 33, 4});
        struct weft_call call = {.collective = (weft_collective)(i / TRIAL_PACES)};
        uint64_t before = 0, ratio = 0;

        for (call.count = 8; call.count <= 4096 * WEFT_MIB; call.count *= 2) {
            uint64_t ns = weft_choose(&layout, &call).ns;

            assert_true(ns >= before);
            ratio = 100 * ns / weft_max(before, 1);
            before = ns;
        }
        assert_in_range(ratio, 195, 205);
    }
}

static uint32_t hash_of(struct weft_call call)
{
    return weft_label_make(&call) & WEFT_MARK_MASK;
}

static void calls_that_differ_in_one_thing_have_different_marks(void **state)
{
    const struct weft_call base = {WEFT_REDUCE, WEFT_FLOAT16, WEFT_SUM, .count = 1};
    struct weft_call call = base;

    (void)state;
    for (call.count = 2; call.count <= WEFT_MARK_MASK; call.count++)
        assert_int_not_equal(hash_of(call), hash_of(base));
    for (call = base; ++call.peer < WEFT_MAX_JOB_RANKS;)
        assert_int_not_equal(hash_of(call), hash_of(base));
    for (call = base; ++call.op < WEFT_OP_COUNT;)
        assert_int_not_equal(hash_of(call), hash_of(base));
    for (call = base, call.datatype = 0; call.datatype < WEFT_DATATYPE_COUNT; call.datatype++)
        assert_int_equal(hash_of(call) == hash_of(base), call.datatype == base.datatype);
    for (call = base, call.collective = 0; call.collective < WEFT_COLLECTIVE_COUNT;
         call.collective++)
        assert_int_equal(hash_of(call) == hash_of(base), call.collective == base.collective);
}

static void copies_of_equal_bytes_have_equal_marks(void **state)
{
    (void)state;
    assert_int_equal(hash_of((struct weft_call){WEFT_ALL_GATHER, WEFT_FLOAT16, .count = 4}),
                     hash_of((struct weft_call){WEFT_ALL_GATHER, WEFT_INT64, .count = 1}));
    assert_int_equal(hash_of((struct weft_call){WEFT_SEND, WEFT_FLOAT32, .peer = 1, .count = 2}),
                     hash_of((struct weft_call){WEFT_RECV, WEFT_UINT8, .peer = 0, .count = 8}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_calls_save_hops_and_large_ones_bytes),
        cmocka_unit_test(a_slower_link_or_more_ranks_switch_sooner),
        cmocka_unit_test(time_grows_with_size),
        cmocka_unit_test(calls_that_differ_in_one_thing_have_different_marks),
        cmocka_unit_test(copies_of_equal_bytes_have_equal_marks),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
