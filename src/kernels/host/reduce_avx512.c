/* The host reduction for AVX-512. Its bfloat16 instructions flush subnormals, so they go unused. */
#include "kernels/host/reduce.h"

#ifdef __x86_64__

#define VECTOR_BYTES 64
#define ISA_TARGET __attribute__((target("avx512f,avx512bw,avx512dq")))

#include <immintrin.h>

#include "kernels/host/reduce_loop.h"

INLINE vec join(__m256i low, __m256i high)
{
    return (vec)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

INLINE void widen_float16(vec elements, vec planes[2])
{
    planes[0] = (vec)_mm512_cvtph_ps(_mm512_castsi512_si256((__m512i)elements));
    planes[1] = (vec)_mm512_cvtph_ps(_mm512_extracti64x4_epi64((__m512i)elements, 1));
}

INLINE vec narrow_float16(const vec planes[2])
{
    return join(_mm512_cvtps_ph((__m512)planes[0], _MM_FROUND_TO_NEAREST_INT),
                _mm512_cvtps_ph((__m512)planes[1], _MM_FROUND_TO_NEAREST_INT));
}

INLINE vec pack_halves(vec first, vec second)
{
    return join(_mm512_cvtepi32_epi16((__m512i)first), _mm512_cvtepi32_epi16((__m512i)second));
}

void weft_host_reduce_avx512(const struct weft_reduction *reduction)
{
    kernels[reduction->datatype][reduction->op](reduction);
}

#endif
