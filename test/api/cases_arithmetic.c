/* What docs/numerics.md promises. */
#include "cases.h"

#include <fenv.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#define VALUES_16_BIT ((size_t)1 << 16)

/* PreMulSum comes twice: with its scalar on the host, and on the device. */
static void queue_every_op(struct driver *driver, struct call call)
{
    for (call.op = 0; call.op < REF_OP_COUNT; call.op++) {
        call.device_scalar = false;
        batch_queue(driver, call);
    }
    call.op = REF_PREMUL_SUM;
    call.device_scalar = true;
    batch_queue(driver, call);
}

static void every_type_and_op(struct driver *driver)
{
    for (size_t size = 0; size < LENGTH(path_sizes); size++) {
        for (call_kind kind = 0; kind < REDUCING_KINDS; kind++) {
            for (ref_type type = 0; type < REF_TYPE_COUNT; type++) {
                struct call call = varied(driver, NULL, kind, path_sizes[size]);
                call.type = type;
                if (kind == ALL_REDUCE)
                    call.skew = ALIGNED;
                queue_every_op(driver, call);
            }
        }
    }
    batch_run(driver);
}

static void every_type_and_op_on_one_rank(struct driver *driver)
{
    struct team alone;

    team_open(driver, &alone, driver->world_size - 1, 1);
    for (ref_type type = 0; type < REF_TYPE_COUNT; type++) {
        struct call call =
            varied(driver, &alone, (call_kind)(type % REDUCING_KINDS), type % 2 ? SMALL : MEDIUM);
        call.type = type;
        queue_every_op(driver, call);
    }
    batch_run(driver);
    team_close(driver, &alone);
}

/* Between them, two ranks hold every pair of bytes. */
static uint64_t byte_of_index(const struct call *call, int member, size_t index)
{
    return (call->parameter + index) >> (8 * member) & 0xff;
}

static uint64_t index_and_minus_zero(const struct call *call, int member, size_t index)
{
    return member == 0 ? (call->parameter + index) & 0xffff : 0x8000;
}

static uint64_t index_and_random(const struct call *call, int member, size_t index)
{
    uint64_t state = call->seed + index;
    return member == 0 ? (call->parameter + index) & 0xffff : ref_random_value(call->type, &state);
}

/* In small slices, at once and misaligned, and repeated: each may convert with other code. */
static void queue_all_values(struct driver *driver, struct call call)
{
    const size_t slice = 4096;

    call.period = call.count = VALUES_16_BIT;
    call.skew = OFF_BY_BYTES;
    batch_queue(driver, call);
    call.skew = ALIGNED;
    call.count = LARGE / ref_type_bytes(call.type);
    batch_queue(driver, call);
    call.count = slice;
    for (call.parameter = 0; call.parameter < VALUES_16_BIT; call.parameter += slice)
        batch_queue(driver, call);
}

static void every_8_and_16_bit_value(struct driver *driver)
{
    struct team pair;

    team_open(driver, &pair, 0, 2);
    for (ref_type type = 0; type < REF_TYPE_COUNT; type++) {
        size_t width = ref_type_bytes(type);
        struct call call = {.kind = ALL_REDUCE, .type = type, .team = &pair};

        call.value = index_and_minus_zero;
        if (width == 2)
            queue_all_values(driver, call);
        call.value = width == 1 ? byte_of_index : index_and_random;
        for (; width <= 2 && call.op < REF_OP_COUNT; call.op++)
            queue_all_values(driver, call);
    }
    batch_run(driver);
    team_close(driver, &pair);
}

/* NaN payloads and infinities included: programs send other types under these names. */
static void copies_keep_every_bit(struct driver *driver)
{
    for (call_kind kind = REDUCING_KINDS; kind < KIND_COUNT; kind++)
        batch_queue(driver, (struct call){.kind = kind,
                                          .type = REF_FLOAT16,
                                          .count = VALUES_16_BIT,
                                          .period = VALUES_16_BIT,
                                          .peer = 1,
                                          .value = index_and_minus_zero});
    batch_run(driver);
}

/* The parameter holds rank 0's bits in its upper half, and those of the others in its lower. */
static uint64_t first_and_others(const struct call *call, int member, size_t index)
{
    (void)index;
    return member == 0 ? call->parameter >> 32 : call->parameter & UINT32_MAX;
}

/* Holds the library to a result worked out by hand, as well as to the reference. */
static void expect_result(struct driver *driver, struct call call, double first, double others,
                          double result)
{
    call.kind = ALL_REDUCE;
    call.value = first_and_others;
    call.parameter = ref_encode(call.type, first) << 32 | ref_encode(call.type, others);
    for (size_t size = 0; size < LENGTH(path_sizes); size++) {
        call.bytes = path_sizes[size];
        batch_add(driver, call);
    }
    batch_run(driver);

    FOR_EACH_MEMBER (rank, driver, driver->calls[0].team) {
        const char *output = arena_view(rank, rank->placements[0].output.offset, sizeof(uint64_t));
        double got = ref_decode(call.type, ref_load(call.type, output, 0));
        if (got != result)
            report_wrong("rank %d: %s %s of %g and %g gave %g, not %g", rank->index,
                         ref_type_name(call.type), ref_op_name(call.op), first, others, got,
                         result);
    }
}

static void bfloat16_sum_rounds_once(struct driver *driver)
{
    struct team five;

    team_open(driver, &five, 0, 5);
    expect_result(driver, (struct call){.type = REF_BFLOAT16, .team = &five}, 256, 1, 260);
    team_close(driver, &five);
}

static void average_neither_overflows_nor_underflows(struct driver *driver)
{
    struct call call = {.type = REF_FLOAT16, .op = REF_AVG};
    expect_result(driver, call, 60000, 60000, 60000);
    expect_result(driver, call, 0x1p-24, 0x1p-24, 0x1p-24);
}

static void unsigned_min(struct driver *driver)
{
    expect_result(driver, (struct call){.type = REF_UINT32, .op = REF_MIN}, 1, 3e9, 1);
}

/* One seed and period give both messages the same values, and so the same expected bits. */
static void same_bits_at_any_size(struct driver *driver)
{
    struct call call = {.kind = ALL_REDUCE, .type = REF_FLOAT32, .period = 251, .seed = 1};

    call.count = KIB / sizeof(float);
    batch_add(driver, call);
    call.count = 64 * MIB / sizeof(float);
    batch_add(driver, call);
    batch_run(driver);
}

static void floating_point_mode_is_ignored(struct driver *driver)
{
    fenv_t usual;

    for (ref_type type = REF_FLOAT16; type < REF_TYPE_COUNT; type++)
        for (ref_op op = 0; op < REF_PREMUL_SUM; op++)
            batch_add(driver,
                      (struct call){.kind = ALL_REDUCE, .type = type, .op = op, .bytes = SMALL});
    batch_start(driver);
    fegetenv(&usual);
    fesetround(FE_UPWARD);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040); /* flush subnormal operands and results to zero */
    unsigned mode = _mm_getcsr() & ~0x3fU;
#endif
    batch_issue(driver);
#ifdef __x86_64__
    EXPECT((_mm_getcsr() & ~0x3fU) == mode);
#endif
    EXPECT(fegetround() == FE_UPWARD);
    fesetenv(&usual);
    batch_finish(driver);
}

const struct test_case arithmetic_cases[] = {
    CASE(every_type_and_op, ARITHMETIC, NULL),
    CASE(every_type_and_op_on_one_rank, ARITHMETIC, NULL),
    CASE(every_8_and_16_bit_value, ARITHMETIC, NULL),
    CASE(floating_point_mode_is_ignored, ARITHMETIC, NULL),
    CASE(copies_keep_every_bit, THOROUGH, NULL),
    CASE(bfloat16_sum_rounds_once, RANK_COUNTS, world_has_one_host),
    CASE(average_neither_overflows_nor_underflows, BASIC, NULL),
    CASE(unsigned_min, BASIC, NULL),
    CASE(same_bits_at_any_size, BASIC, NULL),
    {0},
};
