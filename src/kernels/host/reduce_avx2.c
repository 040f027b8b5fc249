/* The host reduction, compiled for AVX2, with F16C for float16. */
#include "kernels/host/reduce.h"

#ifdef __x86_64__

#define VECTOR_BYTES 32
#define ISA_TARGET __attribute__((target("avx2,f16c")))

#include <immintrin.h>

#include "kernels/host/reduce_loop.h"

INLINE void widen_float16(vec elements, vec planes[2])
{
    planes[0] = (vec)_mm256_cvtph_ps(_mm256_castsi256_si128((__m256i)elements));
    planes[1] = (vec)_mm256_cvtph_ps(_mm256_extracti128_si256((__m256i)elements, 1));
}

INLINE vec narrow_float16(const vec planes[2])
{
    __m128i low = _mm256_cvtps_ph((__m256)planes[0], _MM_FROUND_TO_NEAREST_INT);
    __m128i high = _mm256_cvtps_ph((__m256)planes[1], _MM_FROUND_TO_NEAREST_INT);

    return (vec)_mm256_set_m128i(high, low);
}

INLINE vec pack_halves(vec first, vec second)
{
    /* Packing works within each 128 bits, which leaves the middle two quarters swapped. */
    __m256i packed = _mm256_packus_epi32((__m256i)first, (__m256i)second);

    return (vec)_mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0));
}

void weft_host_reduce_avx2(const struct weft_reduction *reduction)
{
    kernels[reduction->datatype][reduction->op](reduction);
}

#endif
