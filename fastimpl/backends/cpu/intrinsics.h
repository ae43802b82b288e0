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

/* Write (firsts[j] + codes[j]) * words for 16 codes of `size` bytes: 8 to `low` and 8 to `high`.
 * `size` and `words` are 1 or 2. */
LS_FN void ls_cell_offsets(const void *codes, int size, const uint16_t *firsts, uint16_t words,
                           uint16_t *low, uint16_t *high) {
#ifdef __AVX2__
    __m256i wide = size == 1 ? _mm256_cvtepu8_epi16(_mm_loadu_si128(codes))
                             : _mm256_loadu_si256(codes);
    wide = _mm256_add_epi16(wide, _mm256_loadu_si256((const __m256i *)firsts));
    _mm256_storeu2_m128i((__m128i *)high, (__m128i *)low, _mm256_slli_epi16(wide, words - 1));
#else
    typedef uint16_t Words __attribute__((vector_size(32)));
    uint8_t __attribute__((vector_size(16))) bytes;
    Words wide, starts;
    memcpy(&bytes, codes, 16), memcpy(&starts, firsts, 32);
    if (size == 1) wide = __builtin_convertvector(bytes, Words);
    else memcpy(&wide, codes, 32);
    wide = (wide + starts) * words;
    memcpy(low, &wide, 16), memcpy(high, (char *)&wide + 16, 16);
#endif
}

/* Add a pair to up to 8 cells. Their offsets count half cells, because an x86 address can scale an
 * index by 8 bytes but not by 16. */
LS_FN void ls_add_to_each(Cell *cells, const uint16_t *offsets, int count, WidePair pair) {
#define LS_ONE(offset) *(WidePair *)(to + (offset)) = *(WidePair *)(from + (offset)) + pair;
#define LS_TWO(j) /* one load for two offsets */ \
    if (count >= j + 2) { memcpy(&word, offsets + j, 4); LS_ONE(word & 0xFFFF) LS_ONE(word >> 16) }
    uint32_t word;
    i64 *from = (i64 *)cells, *to = from;
    __asm__("" : "+r"(to)); /* Otherwise each address takes an instruction of its own. */
    LS_TWO(0) LS_TWO(2) LS_TWO(4) LS_TWO(6)
    if (count % 2) LS_ONE(offsets[count - 1])
}

/* Add a number to up to 8 others. */
LS_FN void ls_tally_in_each(i64 *tallies, const uint16_t *offsets, int count, i64 number) {
#undef LS_ONE
#define LS_ONE(offset) tallies[offset] += number;
    uint32_t word;
    LS_TWO(0) LS_TWO(2) LS_TWO(4) LS_TWO(6)
    if (count % 2) LS_ONE(offsets[count - 1])
}

/* Set cells to zero. For a few thousand bytes, this is quicker than memset's string instruction. */
LS_FN void ls_clear(Cell *cells, i64 count) {
    i64 zero = 0;
    __asm__("" : "+r"(zero)); /* Otherwise the compiler would call memset. */
    for (i64 i = 0; i < 2 * count; i++) ((i64 *)cells)[i] = zero;
}

/* Ask for a line that will be needed too late for it to stay in the smallest cache. */
LS_FN void ls_prefetch_early(const void *address) { __builtin_prefetch(address, 0, 2); }

LS_FN int32_t ls_float_bits(float x) { int32_t bits; memcpy(&bits, &x, 4); return bits; }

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

/* Return the index of the first number from `at` on that reaches `bar`, which is positive, or else
 * `count` or more. Seven numbers past `count` may be read. */
LS_FN int ls_find_at_least(const int32_t *numbers, int at, int count, int32_t bar) {
#ifdef __AVX2__
    for (; at < count; at += 8) {
        __m256i some = _mm256_loadu_si256((const __m256i *)(numbers + at));
        __m256i reached = _mm256_cmpgt_epi32(some, _mm256_set1_epi32(bar - 1));
        int found = _mm256_movemask_ps((__m256)reached);
        if (found) return at + __builtin_ctz(found);
    }
#else
    while (at < count && numbers[at] < bar) at++;
#endif
    return at;
}

/* Write the sums of the cells before each index up to `count`, shifted right by at most 32 and cut
 * to 32 bits. Return the exact sums of all the cells. */
LS_FN Cell ls_shifted_prefix_sums(const Cell *cells, int count, int grad_shift, int hess_shift,
                                  int32_t *grad, int32_t *hess) {
    int i = 0;
    Cell sum = {0, 0};
#ifdef __AVX2__
    /* The two halves of a vector follow cells 0 to 3 and cells 4 to 7. */
#define LS_CELLS(k) _mm256_loadu2_m128i((const __m128i *)(cells + i + k + 4), \
                                        (const __m128i *)(cells + i + k))
#define LS_SHIFTED(sums) (__m256)_mm256_srlv_epi64(sums, shifts)
    const __m256i shifts = _mm256_setr_epi64x(grad_shift, hess_shift, grad_shift, hess_shift);
    __m256i carry = _mm256_setzero_si256();
    for (; i + 8 <= count; i += 8) {
        __m256i one = LS_CELLS(0), two = one + LS_CELLS(1), three = two + LS_CELLS(2);
        __m256i four = three + LS_CELLS(3), swapped = _mm256_permute2x128_si256(four, four, 1);
        __m256i start = carry + _mm256_blend_epi32(_mm256_setzero_si256(), swapped, 0xF0);
        carry += four + swapped;
        __m256 low = _mm256_shuffle_ps(LS_SHIFTED(start), LS_SHIFTED(start + one), 0x88);
        __m256 high = _mm256_shuffle_ps(LS_SHIFTED(start + two), LS_SHIFTED(start + three), 0x88);
        _mm256_storeu_ps((float *)grad + i, _mm256_shuffle_ps(low, high, 0x88));
        _mm256_storeu_ps((float *)hess + i, _mm256_shuffle_ps(low, high, 0xDD));
    }
    sum = (Cell){carry[0], carry[1]};
#endif
    for (;; i++) {
        grad[i] = sum.grad >> grad_shift;
        hess[i] = sum.hess >> hess_shift;
        if (i == count) return sum;
        sum = (Cell){sum.grad + cells[i].grad, sum.hess + cells[i].hess};
    }
}

#endif
