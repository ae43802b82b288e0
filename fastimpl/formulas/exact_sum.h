/* Sums of doubles without rounding, and so in any order.
 *
 * A sum is LS_LIMBS integers, called limbs. Limb n counts units of 2^(32 n - 1074), and has
 * room for 2^31 additions. The limbs from LS_INFINITIES on count +inf and -inf, and a NaN
 * counts as both. */
#ifndef LS_EXACT_SUM_H
#define LS_EXACT_SUM_H
#include "scalar.h"

#define LS_LIMBS 72
#define LS_INFINITIES 68

/* What to add to three consecutive limbs. */
typedef struct {
    i64 low, middle, high;
    int limb;
} Digits;

/* The digits of magnitude * 2^(position - 1074). */
LS_FN Digits ls_shifted_digits(u64 magnitude, int negative, int position) {
    int shift = position & 31;
    i64 sign = negative ? -1 : 1;
    u64 upper = magnitude >> (32 - shift);
    Digits digits;
    digits.limb = position >> 5;
    digits.low = sign * (i64)((magnitude << shift) & 0xFFFFFFFFUL);
    digits.middle = sign * (i64)(upper & 0xFFFFFFFFUL);
    digits.high = sign * (i64)(upper >> 32);
    return digits;
}

LS_FN Digits ls_digits(double x) {
    u64 bits = ls_bits(x), fraction = bits & 0x000FFFFFFFFFFFFFUL;
    int exponent = (int)(bits >> 52) & 2047, negative = (int)(bits >> 63);
    if (exponent == 2047) {
        Digits digits;
        digits.limb = LS_INFINITIES;
        digits.low = fraction != 0 || !negative;
        digits.middle = fraction != 0 || negative;
        digits.high = 0;
        return digits;
    }
    if (exponent == 0) return ls_shifted_digits(fraction, negative, 0);
    return ls_shifted_digits(fraction | 0x0010000000000000UL, negative, exponent - 1);
}

#endif
