/* The vector operations of the modules in kernels/, for each instruction set. */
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

/* A vector of floats, or of indices with which `pick` reads a table of up to 256 floats,
 * or 32 with AVX2. */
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
LANES_INLINE Floats pick(const float* table, int size, Indices i) {
    return size <= 8 ? pick8(table, i) : size <= 16 ? pick16(table, i) : pick32(table, i);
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

/* `add_picked` adds table[label] to each of `count` sums, for a table of up to PICKED floats.
 * `finish_search` takes the last BUCKET_DEPTH levels of a search at once, from ascending values. */
#if LANES == 8
#define PICKED 128
#define BUCKET_DEPTH 3

/* Join byte j of each of four vectors into word j of the four. Done thrice, this is undone. */
LANES_INLINE void interleave(__m256i* v) {
    __m256i a = _mm256_unpacklo_epi8(v[0], v[1]), b = _mm256_unpackhi_epi8(v[0], v[1]);
    __m256i c = _mm256_unpacklo_epi8(v[2], v[3]), d = _mm256_unpackhi_epi8(v[2], v[3]);
    v[0] = _mm256_unpacklo_epi16(a, c), v[1] = _mm256_unpackhi_epi16(a, c);
    v[2] = _mm256_unpacklo_epi16(b, d), v[3] = _mm256_unpackhi_epi16(b, d);
}

/* A byte shuffle reads one byte of 16 floats for 32 rows, and gives 0 for a negative index. So each
 * group of 16 is kept as its difference from the one before, and a row collects those up to its own. */
LANES_INLINE void add_picked(const float* table, int size, const uint8_t* labels, float* sums,
                             intptr_t count) {
    __m256i groups[PICKED / 16][4], before[4] = {0}, v[4];
    int n_groups = (size + 15) / 16;
    for (int group = 0; group < n_groups; group++) {
        for (int k = 0; k < 4; k++)
            v[k] = (__m256i)_mm256_broadcast_ps((const __m128*)(table + 16 * group + 4 * k));
        for (int turn = 0; turn < 2; turn++) interleave(v);
        for (int k = 0; k < 4; k++) groups[group][k] = v[k] ^ before[k], before[k] = v[k];
    }
    for (intptr_t row = 0; row < count; row += 32) {
        __m256i index = _mm256_permutevar8x32_epi32(load_indices(labels + row),
                                                    _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
        for (int k = 0; k < 4; k++) v[k] = _mm256_shuffle_epi8(groups[0][k], index);
        for (int group = 1; group < n_groups; group++) {
            index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
            for (int k = 0; k < 4; k++) v[k] ^= _mm256_shuffle_epi8(groups[group][k], index);
        }
        interleave(v);
        for (int k = 0; k < 4; k++)
            store_floats(sums + row + 8 * k, load_floats(sums + row + 8 * k) + (Floats)v[k]);
    }
}

LANES_INLINE void finish_search(const float* ascending, const float* x, int32_t* ranks) {
    __m256i v[8];
    for (int k = 0; k < 8; k++)
        v[k] = (__m256i)_mm256_cmp_ps(_mm256_broadcast_ss(x + k),
                                      load_floats(ascending + 8 * ranks[k]), _CMP_GE_OQ);
    for (int k = 0; k < 4; k++) v[k] = _mm256_packs_epi32(v[2 * k], v[2 * k + 1]);
    __m256i a = _mm256_packs_epi16(v[0], v[1]), b = _mm256_packs_epi16(v[2], v[3]);
    __m256i passed = _mm256_add_epi8(_mm256_blend_epi32(a, b, 0xf0),
                                     _mm256_permute2x128_si256(a, b, 0x21));
    passed = _mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), passed),
                               _mm256_set1_epi16(1));
    store_indices(ranks, _mm256_sub_epi32(_mm256_slli_epi32(load_indices(ranks), 3), passed));
}
#else
#define PICKED 256
#define BUCKET_DEPTH 0
#define finish_search(ascending, x, ranks)

LANES_INLINE void add_picked(const float* table, int size, const uint8_t* labels, float* sums,
                             intptr_t count) {
    for (intptr_t row = 0; row < count; row += LANES)
        store_floats(sums + row,
                     load_floats(sums + row) + pick(table, size, load_bytes(labels + row)));
}
#endif

LANES_INLINE Floats look_up(const float* table, const uint16_t* labels) {
    union { Floats all; float each[LANES]; } found;
    for (int k = 0; k < LANES; k++) found.each[k] = table[labels[k]];
    return found.all;
}

/* `zeros_last` finds the order that moves the zeros among SIFTED words to the end, and returns how
 * many others there are. `reorder` copies as many words in that order. */
#if defined(__AVX2__)
#define SIFTED 8
typedef __m256i Order;
static uint8_t orders[256][8];

__attribute__((constructor)) static void list_orders(void) {
    for (int zeros = 0; zeros < 256; zeros++)
        for (int lane = 0, front = 0, back = 7; lane < 8; lane++)
            orders[zeros][zeros >> lane & 1 ? back-- : front++] = lane;
}
LANES_INLINE int zeros_last(const uint32_t* words, Order* order) {
    int zeros = _mm256_movemask_ps((__m256)_mm256_cmpeq_epi32(
        _mm256_loadu_si256((const __m256i*)words), _mm256_setzero_si256()));
    *order = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)orders[zeros]));
    return 8 - __builtin_popcount(zeros);
}
#define reorder(from, order, to)     \
    _mm256_storeu_si256((__m256i*)(to), \
                        _mm256_permutevar8x32_epi32(_mm256_loadu_si256((__m256i*)(from)), order))
#else
#define SIFTED 1
typedef int Order;
#define zeros_last(words, order) (*(order) = 0, *(words) != 0)
#define reorder(from, order, to) (*(to) = *(from))
#endif

/* A vector of doubles. `where` takes `yes` in the lanes whose condition holds. */
#define DOUBLES (LANES == 1 ? 2 : LANES / 2)
typedef double Doubles __attribute__((vector_size(8 * DOUBLES), aligned(8), may_alias));
typedef int64_t Conditions __attribute__((vector_size(8 * DOUBLES)));
#define repeated(x) ((double)(x) - (Doubles){0})
#define is_set(flags) ((Conditions)((flags) != 0))
#define at_least(a, b) ((Conditions)((a) >= (b)))
#define is_missing(a) ((Conditions)((a) != (a)))
#if LANES == 8
#define where(condition, yes, no) _mm256_blendv_pd(no, yes, (Doubles)(condition))
#else
LANES_INLINE Doubles where(Conditions condition, Doubles yes, Doubles no) {
    return (Doubles)(((Conditions)yes & condition) | ((Conditions)no & ~condition));
}
#endif
LANES_INLINE Doubles widen(const float* from) {
    typedef float Narrow __attribute__((vector_size(4 * DOUBLES), aligned(4), may_alias));
    return __builtin_convertvector(*(const Narrow*)from, Doubles);
}

/* A vector of bits. A mask of 64 bytes is PARTS of them. */
#define PARTS (LANES == 16 ? 1 : LANES == 8 ? 2 : 4)
typedef uint64_t Bits __attribute__((vector_size(64 / PARTS), may_alias));
#define spread(word) ((Bits){0} + (uint64_t)(word))

/* Within each group of 8 fields of `unit` bits, swap field j of vector i with field i of vector j.
 * The 8 vectors lie `step` apart. */
LANES_INLINE void transpose_fields(Bits* vectors, intptr_t step, int unit) {
    Bits v[8];
    _Pragma("GCC unroll 8") for (int i = 0; i < 8; i++) v[i] = vectors[i * step];
    _Pragma("GCC unroll 3") for (int far = 1; far < 8; far *= 2) {
        uint64_t low_fields = UINT64_MAX / ((1ull << far * unit) + 1);
        _Pragma("GCC unroll 8") for (int i = 0; i < 8; i++) {
            if (i & far) continue;
            Bits change = ((v[i] >> far * unit) ^ v[i + far]) & low_fields;
            v[i + far] ^= change;
            v[i] ^= change << far * unit;
        }
    }
    _Pragma("GCC unroll 8") for (int i = 0; i < 8; i++) vectors[i * step] = v[i];
}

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
