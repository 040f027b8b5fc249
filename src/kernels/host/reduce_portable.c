/* The host reduction for any processor. The compiler maps its vectors to SSE2 or NEON. */
#define VECTOR_BYTES 16
#define ISA_TARGET

#include "kernels/host/reduce_loop.h"

/* Widens the float16 in the low half of each 32 bits. */
INLINE vec widen_low_halves(vec pairs)
{
    vec_i32 magnitude = (vec_i32)(pairs & 0x7fff);
    vec subnormal = (vec)(__builtin_convertvector(magnitude, vec_f32) * 0x1p-24F);
    vec normal = (vec)(magnitude << 13) + power_of_two(-FORMAT_FLOAT16.bias);

    normal |= (vec)(magnitude >= 0x7c00) & FLOAT32_INFINITY;
    return choose((vec)(magnitude < 0x400), subnormal, normal) | (pairs & 0x8000) << 16;
}

INLINE void widen_float16(vec elements, vec planes[2])
{
    planes[0] = widen_low_halves(elements);
    planes[1] = widen_low_halves(elements >> 16);
}

INLINE vec narrow_float16(const vec planes[2])
{
    return pack_halves(round_to(FORMAT_FLOAT16, planes[0]), round_to(FORMAT_FLOAT16, planes[1]));
}

INLINE vec pack_halves(vec first, vec second)
{
    return first | second << 16;
}

void weft_host_reduce_portable(const struct weft_reduction *reduction)
{
    kernels[reduction->datatype][reduction->op](reduction);
}
