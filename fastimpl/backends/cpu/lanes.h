/* A vector of floats or of table indices: 16 lanes with AVX-512, 8 with AVX2, else one. */
#pragma once
#include <stdint.h>
#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define LANES_INLINE static inline __attribute__((always_inline))

/* The entry of a table of 2n, from two look-ups in tables of n. */
#define LANES_DOUBLE_TABLE(n, twice)                                                            \
    LANES_INLINE Floats pick##twice(const float* table, Indices i) {                            \
        return by_bit(pick##n(table, i), pick##n(table + n, i), i, n);                          \
    }

#if defined(__AVX512F__)
#define LANES 16
typedef __m512 Floats;
typedef __m512i Indices;
#define load_floats _mm512_loadu_ps
#define store_floats _mm512_storeu_ps
#define load_indices _mm512_loadu_si512
#define store_indices _mm512_storeu_si512
#define load_bytes(from) _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i*)(from)))
#define by_bit(a, b, i, bit) \
    _mm512_mask_blend_ps(_mm512_test_epi32_mask(i, _mm512_set1_epi32(bit)), a, b)

LANES_INLINE Indices next_level(Indices i, Floats x, Floats threshold) {
    i = _mm512_add_epi32(i, i);
    return _mm512_mask_add_epi32(i, _mm512_cmp_ps_mask(x, threshold, _CMP_GE_OQ), i,
                                 _mm512_set1_epi32(1));
}
LANES_INLINE Floats pick32(const float* table, Indices i) {
    return _mm512_permutex2var_ps(load_floats(table), i, load_floats(table + 16));
}
LANES_DOUBLE_TABLE(32, 64)
LANES_DOUBLE_TABLE(64, 128)
LANES_DOUBLE_TABLE(128, 256)
LANES_INLINE Floats pick(const float* table, int size, Indices i) {
    return size <= 32 ? pick32(table, i) : size <= 64 ? pick64(table, i)
         : size <= 128 ? pick128(table, i) : pick256(table, i);
}

#elif defined(__AVX2__)
#define LANES 8
typedef __m256 Floats;
typedef __m256i Indices;
#define load_floats _mm256_loadu_ps
#define store_floats _mm256_storeu_ps
#define load_indices(from) _mm256_loadu_si256((const __m256i*)(from))
#define store_indices(to, i) _mm256_storeu_si256((__m256i*)(to), i)
#define load_bytes(from) _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)(from)))
#define by_bit(a, b, i, bit) \
    _mm256_blendv_ps(a, b, _mm256_castsi256_ps(_mm256_slli_epi32(i, __builtin_clz(bit))))

LANES_INLINE Indices next_level(Indices i, Floats x, Floats threshold) {
    return _mm256_sub_epi32(_mm256_add_epi32(i, i),
                            _mm256_castps_si256(_mm256_cmp_ps(x, threshold, _CMP_GE_OQ)));
}
LANES_INLINE Floats pick8(const float* table, Indices i) {
    return _mm256_permutevar8x32_ps(load_floats(table), i);
}
LANES_DOUBLE_TABLE(8, 16)
LANES_DOUBLE_TABLE(16, 32)
LANES_DOUBLE_TABLE(32, 64)
LANES_INLINE Floats pick(const float* table, int size, Indices i) {
    return size <= 8 ? pick8(table, i) : size <= 16 ? pick16(table, i)
         : size <= 32 ? pick32(table, i) : size <= 64 ? pick64(table, i)
         : _mm256_i32gather_ps(table, i, 4);
}

#else
#define LANES 1
typedef float Floats;
typedef int32_t Indices;
#define load_floats(from) (*(from))
#define store_floats(to, x) (*(to) = (x))
#define load_indices load_floats
#define store_indices store_floats
#define load_bytes load_floats
#define next_level(i, x, threshold) (2 * (i) + ((x) >= (threshold)))
#define pick(table, size, i) ((table)[i])
#endif

#define add_floats(a, b) ((a) + (b))
