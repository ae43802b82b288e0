/* The vector operations of kernels/sweep.pyx, for each instruction set. */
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

/* A vector of floats, or of indices with which `pick` reads a table of up to 256 floats. */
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

LANES_INLINE Indices next_depth(Indices i, Floats x, Floats threshold) {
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

LANES_INLINE Indices next_depth(Indices i, Floats x, Floats threshold) {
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
#define next_depth(i, x, threshold) (2 * (i) + ((x) >= (threshold)))
#define pick(table, size, i) ((table)[i])
#endif

#define add_floats(a, b) ((a) + (b))

/* A vector of bytes. `relabel` gives `child` to the lanes that hold `parent` and pass a test. */
#if defined(__AVX512F__)
#define BYTES 64
typedef __m512i Bytes;
#define spread _mm512_set1_epi8
#define above _mm512_cmpgt_epi8_mask
#define has_bit _mm512_test_epi8_mask
#define relabel(labels, passed, parent, child) \
    _mm512_mask_mov_epi8(labels, _mm512_mask_cmpeq_epi8_mask(passed, labels, parent), child)
#else
#define BYTES (LANES == 8 ? 32 : 16)
typedef int8_t Bytes __attribute__((vector_size(BYTES), may_alias));
#define spread(byte) ((Bytes){0} + (int8_t)(byte))
#define above(a, b) ((a) > (b))
#define has_bit(a, bit) (((a) & (bit)) == (bit))
#if defined(__AVX2__)
#define relabel(labels, passed, parent, child)                     \
    (Bytes) _mm256_blendv_epi8((__m256i)(labels), (__m256i)(child), \
                               (__m256i)(((labels) == (parent)) & (passed)))
#else
#define relabel(labels, passed, parent, child) \
    ((labels) ^ (((labels) == (parent)) & ((passed) & ((parent) ^ (child)))))
#endif
#endif

/* Transpose 4 rows of 4 floats, and with AVX2 the next 4 rows beside them. */
#if defined(__AVX2__)
#define TRANSPOSED_ROWS 8
typedef __m256 Quads;
#define load_quads(from, step) _mm256_loadu2_m128((from) + 4 * (step), from)
#define low_pairs _mm256_unpacklo_ps
#define high_pairs _mm256_unpackhi_ps
#else
#define TRANSPOSED_ROWS 4
typedef float Quads __attribute__((vector_size(16), aligned(4), may_alias));
#define load_quads(from, step) (*(const Quads*)(from))
#define low_pairs(a, b) ((Quads){a[0], b[0], a[1], b[1]})
#define high_pairs(a, b) ((Quads){a[2], b[2], a[3], b[3]})
#endif
LANES_INLINE void transpose(const float* from, intptr_t step, float* to, intptr_t pitch) {
    Quads a = load_quads(from, step), b = load_quads(from + step, step);
    Quads c = load_quads(from + 2 * step, step), d = load_quads(from + 3 * step, step);
    Quads ac = low_pairs(a, c), bd = low_pairs(b, d), ca = high_pairs(a, c), db = high_pairs(b, d);
    *(Quads*)to = low_pairs(ac, bd);
    *(Quads*)(to + pitch) = high_pairs(ac, bd);
    *(Quads*)(to + 2 * pitch) = low_pairs(ca, db);
    *(Quads*)(to + 3 * pitch) = high_pairs(ca, db);
}
