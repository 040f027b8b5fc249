#include "data.h"

#include <math.h>
#include <string.h>

/* An element is handled as the first bytes of a uint64_t. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "needs a little-endian host");

const struct bench_type bench_types[BENCH_TYPES] = {
    {{"int8"}, ncclInt8, 1, 0, true, 0},
    {{"uint8"}, ncclUint8, 1, 0, false, 0},
    {{"int32", "int"}, ncclInt32, 4, 0, true, 0},
    {{"uint32"}, ncclUint32, 4, 0, false, 0},
    {{"int64"}, ncclInt64, 8, 0, true, 0},
    {{"uint64"}, ncclUint64, 8, 0, false, 0},
    {{"half", "float16", "fp16"}, ncclFloat16, 2, 11, true, 0},
    [BENCH_TYPE_FLOAT] = {{"float", "float32", "fp32"}, ncclFloat32, 4, 24, true, 0},
    {{"double", "float64", "fp64"}, ncclFloat64, 8, 53, true, 0},
    /* By number, since not every nccl.h names these three. */
    {{"bfloat16", "bf16"}, (ncclDataType_t)9, 2, 8, true, 0},
    {{"f8e4m3", "float8e4m3"}, (ncclDataType_t)10, 1, 4, true, 22400},
    {{"f8e5m2", "float8e5m2"}, (ncclDataType_t)11, 1, 3, true, 22400},
};

const struct bench_op bench_ops[BENCH_OPS] = {
    {"sum", ncclSum}, {"prod", ncclProd}, {"max", ncclMax}, {"min", ncclMin}, {"avg", ncclAvg},
};

static uint64_t mix(uint64_t x)
{
    x = (x ^ (x >> 32)) * 0x9e3779b97f4a7c15U;
    x = (x ^ (x >> 29)) * 0xd1342543de82ef95U;
    return x ^ (x >> 32);
}

/* The random bits behind one rank's element. */
struct draw {
    uint64_t common; /* the same on all ranks at this position */
    uint64_t own;
    uint64_t seat; /* ranks take seats 0..N-1 in an order that changes with the position */
};

static struct draw draw_bits(const struct bench_data *data, uint64_t common, int rank)
{
    uint32_t seat = ((uint32_t)(common >> 40) + (uint32_t)rank) % (uint32_t)data->ranks;
    return (struct draw){common, mix(common + (uint64_t)rank + 1), seat};
}

static uint64_t bit(int index)
{
    return (uint64_t)1 << index;
}

/* Bit 0 gives the sign; the rest give a magnitude from 1 to `most`, or 1 if that is 0. */
static int64_t signed_up_to(uint64_t bits, uint64_t most)
{
    int64_t magnitude = 1 + (most ? (int64_t)((bits >> 1) % most) : 0);
    return bits & 1 ? -magnitude : magnitude;
}

/* Cuts to the type's width, and extends by the type's sign. */
static uint64_t wrap(const struct bench_type *type, uint64_t value)
{
    int spare = 64 - 8 * type->size;
    return type->is_signed ? (uint64_t)((int64_t)(value << spare) >> spare)
                           : value << spare >> spare;
}

static uint64_t integer_input(const struct bench_data *data, struct draw draw)
{
    const struct bench_type *type = data->type;
    if (data->op && data->op->id == ncclAvg) {
        /* A sum that wrapped before the division would depend on the accumulator. */
        uint64_t most = (bit(8 * type->size - 1) - 1) / (uint64_t)data->ranks;
        return (uint64_t)signed_up_to(type->is_signed ? draw.own : draw.own << 1, most);
    }
    /* Even factors would soon make a wrapping product zero. */
    bool odd = data->op && data->op->id == ncclProd;
    uint64_t value = wrap(type, draw.own | odd);
    return value ? value : 1;
}

static uint64_t integer_combine(const struct bench_data *data, uint64_t a, uint64_t b)
{
    bool a_is_less = data->type->is_signed ? (int64_t)a < (int64_t)b : a < b;
    switch (data->op->id) {
    case ncclProd:
        return a * b;
    case ncclMax:
        return a_is_less ? b : a;
    case ncclMin:
        return a_is_less ? a : b;
    default:
        return a + b;
    }
}

static uint64_t integer_result(const struct bench_data *data, uint64_t common)
{
    uint64_t result = integer_input(data, draw_bits(data, common, 0));
    for (int rank = 1; rank < data->ranks; rank++)
        result = integer_combine(data, result, integer_input(data, draw_bits(data, common, rank)));
    if (data->op->id != ncclAvg)
        return result;
    return (uint64_t)((int64_t)wrap(data->type, result) / data->ranks);
}

/*
 * Whole multiples of one unit, whose magnitudes add up to at most 2^precision units, so that every
 * partial sum is exact. Ranks beyond that number have to hold zero.
 */
static double sum_input(const struct bench_data *data, struct draw draw)
{
    uint64_t units = bit(data->type->precision);
    if (draw.seat >= units)
        return 0;
    double unit = (double)bit((int)(draw.common & 3)) / (double)units;
    return unit * (double)signed_up_to(draw.own, units / (uint64_t)data->ranks);
}

static double round_to_precision(double value, int precision)
{
    int exponent;
    double fraction = frexp(value, &exponent);
    return ldexp(rint(ldexp(fraction, precision)), exponent - precision);
}

/*
 * N times a small power of two, so that a library that first scales each input by a rounded 1/N
 * gets that power back and sums exactly. For an N where it would not, only one rank is non-zero,
 * so that errors cannot add up. Ranks share a sign, since cancellation would magnify any error, and
 * a scale that keeps both inputs and scaled terms within float8's range.
 */
static double average_input(const struct bench_data *data, struct draw draw)
{
    int precision = data->type->precision;
    double ranks = round_to_precision(data->ranks, precision);
    double scale = round_to_precision(1.0 / data->ranks, precision);
    bool exact = ranks == data->ranks && round_to_precision(ranks * scale, precision) == 1;
    int powers = precision < 8 ? 2 : 4;
    if (draw.seat >= (exact ? bit(precision - powers + 1) : 1))
        return 0;
    int exponent = (int)(draw.own % (uint64_t)powers) - ilogb(ranks) / 2;
    return ldexp(draw.common & 1 ? -ranks : ranks, exponent);
}

/* A random sign and significand, with a magnitude in [1, 2). */
static double random_significand(const struct bench_data *data, uint64_t bits)
{
    int fraction = data->type->precision - 1;
    double value = 1 + (double)(bits >> (64 - fraction)) / (double)bit(fraction);
    return bits & 1 ? -value : value;
}

/* One full significand, four ranks that may halve or double it, and signs. */
static double product_input(const struct bench_data *data, struct draw draw)
{
    if (draw.seat == 0)
        return random_significand(data, draw.own);
    return ldexp(draw.own & 1 ? -1 : 1, draw.seat <= 4 ? (int)((draw.own >> 1) % 3) - 1 : 0);
}

static double float_input(const struct bench_data *data, struct draw draw)
{
    switch (data->op->id) {
    case ncclSum:
        return sum_input(data, draw);
    case ncclAvg:
        return average_input(data, draw);
    case ncclProd:
        return product_input(data, draw);
    default:
        return ldexp(random_significand(data, draw.own), (int)((draw.own >> 1) & 7) - 4);
    }
}

static double float_combine(const struct bench_data *data, double a, double b)
{
    switch (data->op->id) {
    case ncclProd:
        return a * b;
    case ncclMax:
        return fmax(a, b);
    case ncclMin:
        return fmin(a, b);
    default:
        return a + b;
    }
}

static double float_result(const struct bench_data *data, uint64_t common)
{
    double result = float_input(data, draw_bits(data, common, 0));
    for (int rank = 1; rank < data->ranks; rank++)
        result = float_combine(data, result, float_input(data, draw_bits(data, common, rank)));
    return data->op->id == ncclAvg ? result / data->ranks : result;
}

/* The type's nearest value to one that is zero or within its normal range. */
static uint64_t encode(const struct bench_type *type, double value)
{
    if (value == 0)
        return 0;
    int width = 8 * type->size;
    int dropped = 53 - type->precision;
    uint64_t bias = bit(width - type->precision - 1) - 1;
    double magnitude = fabs(value);
    uint64_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    bits = (bits - ((1023 - bias) << 52) + bit(dropped) / 2) >> dropped;
    return value < 0 ? bits | bit(width - 1) : bits;
}

static uint64_t element(const struct bench_data *data, int source, uint64_t common)
{
    /* Copies carry any bits, NaNs included. */
    bool is_float = data->op && data->type->precision;
    if (data->op && source == BENCH_DATA_REDUCED)
        return is_float ? encode(data->type, float_result(data, common))
                        : integer_result(data, common);
    struct draw draw = draw_bits(data, common, source);
    return is_float ? encode(data->type, float_input(data, draw)) : integer_input(data, draw);
}

void bench_data_generate(const struct bench_data *data, int source, size_t first, size_t count,
                         char *out)
{
    size_t size = (size_t)data->type->size;
    uint64_t base = mix(data->seed + 1);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = element(data, source, mix(base + (first + i) % BENCH_DATA_PERIOD));
        memcpy(out + i * size, &bits, size);
    }
}

/* In units in the last place. Only a float average is inexact, and only when 1/N is. */
static uint64_t tolerance(const struct bench_data *data)
{
    bool is_float_average = data->op && data->op->id == ncclAvg && data->type->precision;
    return is_float_average && (data->ranks & (data->ranks - 1)) ? 2 : 0;
}

size_t bench_data_count_wrong(const struct bench_data *data, const char *got, const char *expected,
                              size_t count)
{
    size_t size = (size_t)data->type->size;
    if (memcmp(got, expected, count * size) == 0)
        return 0;
    uint64_t allowed = tolerance(data);
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t a = 0;
        uint64_t b = 0;
        memcpy(&a, got + i * size, size);
        memcpy(&b, expected + i * size, size);
        wrong += (a > b ? a - b : b - a) > allowed;
    }
    return wrong;
}
