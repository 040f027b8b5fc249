/* Arithmetic on sizes. */
#ifndef WEFT_BASE_SIZES_H
#define WEFT_BASE_SIZES_H

#include <stdint.h>

#define WEFT_KIB ((uint64_t)1 << 10)
#define WEFT_MIB ((uint64_t)1 << 20)

/* A whole number of pages on any system. */
#define WEFT_PAGE_BYTES (64 * WEFT_KIB)

static inline uint64_t weft_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t weft_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* Limits a value to [low, high]. `high` wins when it is below `low`. */
/* The lower of two values, of which 0 means unknown. */
static inline uint64_t weft_min_known(uint64_t a, uint64_t b)
{
    return a && (a < b || !b) ? a : b;
}

static inline uint64_t weft_clamp(uint64_t value, uint64_t low, uint64_t high)
{
    return weft_min(weft_max(value, low), high);
}

static inline uint64_t weft_divide_up(uint64_t value, uint64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline uint64_t weft_common_divisor(uint64_t a, uint64_t b)
{
    while (b) {
        uint64_t rest = a % b;

        a = b;
        b = rest;
    }
    return a;
}

/* `a` and `b` must be above 0. */
static inline uint64_t weft_least_common_multiple(uint64_t a, uint64_t b)
{
    return a / weft_common_divisor(a, b) * b;
}

static inline uint64_t weft_round_up(uint64_t value, uint64_t unit)
{
    return weft_divide_up(value, unit) * unit;
}

#endif
