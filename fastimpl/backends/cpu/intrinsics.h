/* The operations of training that compilers do not vectorise well by themselves. */
#ifndef LS_INTRINSICS_H
#define LS_INTRINSICS_H
#include "scalar.h"
#ifdef __AVX2__
#include <immintrin.h>
#endif

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "codes are read as words");

/* A Pair is one row's fixed-point gradient and Hessian. A Cell is their sums over one bin. */
typedef struct { int32_t grad, hess; } Pair;
typedef struct { i64 grad, hess; } Cell;
typedef u64 WidePair __attribute__((vector_size(16), aligned(8), may_alias));

LS_FN WidePair ls_widen(const Pair *pair) {
#ifdef __AVX2__
    return (WidePair)_mm_cvtepi32_epi64(_mm_loadl_epi64((const __m128i *)pair));
#else
    return (WidePair){(i64)pair->grad, (i64)pair->hess};
#endif
}

LS_FN void ls_add(Cell *cell, WidePair pair) { *(WidePair *)cell += pair; }

/* Add a pair to up to 32 cells. Their offsets count half cells, because an x86 address can scale
 * an index by 8 bytes but not by 16. */
LS_FN void ls_add_to_each(Cell *cells, const uint16_t *offsets, int count, WidePair pair) {
#define LS_ONE(offset) ls_add((Cell *)((i64 *)cells + (uint16_t)(offset)), pair);
#define LS_FOUR(j) /* one load for four offsets */ \
    case j: memcpy(&word, offsets + 4 * (j - 1), 8); \
        LS_ONE(word) LS_ONE(word >> 16) LS_ONE(word >> 32) LS_ONE(word >> 48)
    u64 word;
    switch (count / 4) {
        LS_FOUR(8) LS_FOUR(7) LS_FOUR(6) LS_FOUR(5) LS_FOUR(4) LS_FOUR(3) LS_FOUR(2) LS_FOUR(1)
    }
    switch (count % 4) {
        case 3: LS_ONE(offsets[count - 3])
        case 2: LS_ONE(offsets[count - 2])
        case 1: LS_ONE(offsets[count - 1])
    }
}

/* picked[j] = bytes[places[j]], for 32 places below 32. */
LS_FN void ls_pick_bytes(const uint8_t *bytes, const uint8_t *places, uint8_t *picked) {
#ifdef __AVX2__
    __m256i at = _mm256_loadu_si256((const __m256i *)places);
    __m256i low = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)bytes));
    __m256i high = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)bytes + 1));
    _mm256_storeu_si256((__m256i *)picked,
                        _mm256_blendv_epi8(_mm256_shuffle_epi8(low, at),
                                           _mm256_shuffle_epi8(high, at), _mm256_slli_epi16(at, 3)));
#else
    for (int j = 0; j < 32; j++) picked[j] = bytes[places[j]];
#endif
}

/* Copy four lanes side by side into rows `begin` to `end` of a tile: a multiple of 16 rows. */
LS_FN void ls_transpose_bytes(const uint8_t **lanes, i64 begin, i64 end, uint8_t *tile, i64 width) {
    const uint8_t *a = lanes[0], *b = lanes[1], *c = lanes[2], *d = lanes[3];
    for (i64 row = begin; row < end; row += 16) {
        uint32_t words[16];
        for (int i = 0; i < 16; i++)
            words[i] = a[row + i] | b[row + i] << 8 | c[row + i] << 16 | (uint32_t)d[row + i] << 24;
        for (int i = 0; i < 16; i++) memcpy(tile + (row + i) * width, words + i, 4);
    }
}

/* Count how many of 16 ascending numbers are at most `value`. */
#if defined(__AVX512F__)
#define LS_COUNTS_QUICKLY 1
LS_FN int ls_count_at_most(const float *numbers, float value) {
    return __builtin_popcount(
        _mm512_cmp_ps_mask(_mm512_loadu_ps(numbers), _mm512_set1_ps(value), _CMP_LE_OQ));
}
#elif defined(__AVX2__)
#define LS_COUNTS_QUICKLY 1
LS_FN int ls_count_at_most(const float *numbers, float value) {
    __m256 x = _mm256_set1_ps(value);
    return __builtin_popcount(
        _mm256_movemask_ps(_mm256_cmp_ps(_mm256_loadu_ps(numbers), x, _CMP_LE_OQ))
        | _mm256_movemask_ps(_mm256_cmp_ps(_mm256_loadu_ps(numbers + 8), x, _CMP_LE_OQ)) << 8);
}
#else
#define LS_COUNTS_QUICKLY 0
LS_FN int ls_count_at_most(const float *numbers, float value) { __builtin_trap(); }
#endif

/* Cast to double, in a form that vectorises without AVX-512 too. */
LS_FN double ls_to_double(i64 x) {
#if defined(__x86_64__) && !defined(__AVX512DQ__)
    double high = ls_from_bits(((u64)x >> 32) ^ 0x4530000080000000UL);
    double low = ls_from_bits(((u64)x & 0xFFFFFFFFUL) | 0x4330000000000000UL);
    return (high - 0x1.00000801p84) + low;
#else
    return (double)x;
#endif
}

#if defined(__AVX2__) && !defined(__AVX512VBMI2__)
/* For each subset of eight 16-bit elements, the shuffle that moves the subset to the front. */
static __m128i ls_packs[256];
__attribute__((constructor)) static void ls_fill_packs(void) {
    for (int set = 0; set < 256; set++) {
        uint16_t places[8] = {0};
        for (int lane = 0, n = 0; lane < 8; lane++)
            if (set >> lane & 1) places[n++] = 0x0202 * lane + 0x0100;
        memcpy(ls_packs + set, places, 16);
    }
}
#endif

/* Move rows to `left` or `right` by their flags of 0 or 1, in order, and count the left ones.
 * `left` may trail `rows` in the same array; `right` needs room for 32 more. */
LS_FN int ls_deal(const uint16_t *rows, const uint8_t *goes_right, int count, uint16_t *left,
                  uint16_t *right) {
    int i = 0, n_left = 0;
#if defined(__AVX512VBMI2__)
    for (; i + 32 <= count; i += 32) {
        __m512i ids = _mm512_loadu_si512(rows + i);
        __m256i flags = _mm256_loadu_si256((const __m256i *)(goes_right + i));
        __mmask32 stays = _mm256_testn_epi8_mask(flags, flags);
        _mm512_storeu_si512(left + n_left, _mm512_maskz_compress_epi16(stays, ids));
        _mm512_storeu_si512(right + i - n_left, _mm512_maskz_compress_epi16(~stays, ids));
        n_left += __builtin_popcount(stays);
    }
#elif defined(__AVX2__)
    for (; i + 8 <= count; i += 8) {
        __m128i ids = _mm_loadu_si128((const __m128i *)(rows + i));
        u64 flags;
        memcpy(&flags, goes_right + i, 8);
        int leaves = flags * 0x0102040810204080UL >> 56;
        _mm_storeu_si128((__m128i *)(left + n_left), _mm_shuffle_epi8(ids, ls_packs[255 - leaves]));
        _mm_storeu_si128((__m128i *)(right + i - n_left), _mm_shuffle_epi8(ids, ls_packs[leaves]));
        n_left += 8 - __builtin_popcount(leaves);
    }
#endif
    for (; i < count; i++) {
        uint16_t row = rows[i];
        int stays = !goes_right[i];
        left[n_left] = right[i - n_left] = row;
        n_left += stays;
    }
    return n_left;
}

/* Write the sums of the cells before each cell, and the sums of all the cells at index `count`. */
LS_FN void ls_prefix_sums(const Cell *cells, int count, i64 *grad, i64 *hess) {
    int i = 0;
    i64 g = grad[0] = 0, h = hess[0] = 0;
#ifdef __AVX512F__
    /* Neighbours are added first, so that one scan of four lanes serves eight cells. */
    const __m512i zero = _mm512_setzero_si512();
    const __m512i grads = _mm512_setr_epi64(0, 8, 2, 10, 4, 12, 6, 14);
    const __m512i hessians = _mm512_setr_epi64(1, 9, 3, 11, 5, 13, 7, 15);
    __m512i carry = zero;
    for (; i + 8 <= count; i += 8) {
        __m512i a = _mm512_loadu_si512(cells + i), b = _mm512_loadu_si512(cells + i + 4);
        __m512i odd = _mm512_shuffle_i64x2(a, b, 0xDD);
        __m512i x = _mm512_add_epi64(_mm512_shuffle_i64x2(a, b, 0x88), odd);
        x = _mm512_add_epi64(x, _mm512_alignr_epi64(x, zero, 6));
        x = _mm512_add_epi64(x, _mm512_alignr_epi64(x, zero, 4));
        __m512i to_odd = _mm512_add_epi64(x, carry), to_even = _mm512_sub_epi64(to_odd, odd);
        carry = _mm512_add_epi64(carry, _mm512_shuffle_i64x2(x, x, 0xFF));
        _mm512_storeu_si512(grad + i + 1, _mm512_permutex2var_epi64(to_even, grads, to_odd));
        _mm512_storeu_si512(hess + i + 1, _mm512_permutex2var_epi64(to_even, hessians, to_odd));
    }
    g = carry[0], h = carry[1];
#endif
    for (; i < count; i++) {
        grad[i + 1] = g += cells[i].grad;
        hess[i + 1] = h += cells[i].hess;
    }
}

#endif
