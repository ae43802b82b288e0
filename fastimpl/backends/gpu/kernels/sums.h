/* Exact sums of doubles over all of a kernel's threads. */
#ifndef SUMS_H
#define SUMS_H
#include "common.h"
#include "exact_sum.h"

/* A limb in shared memory is a low and a high word. */
LS_FN void add_to_limb(LOCAL u32 *limb, i64 x) {
    if (!x) return;
    u32 carry = add_shared(limb, (u32)x) + (u32)x < (u32)x;
    add_shared(limb + 1, (u32)((u64)x >> 32) + carry);
}

LS_FN void add_digits(LOCAL u32 *limbs, Digits digits) {
    add_to_limb(limbs + 2 * digits.limb, digits.low);
    add_to_limb(limbs + 2 * digits.limb + 2, digits.middle);
    add_to_limb(limbs + 2 * digits.limb + 4, digits.high);
}

/* Every thread starts its sum with this. `limbs` has room for 2 * LS_LIMBS words. */
LS_FN Digits open_sum(LOCAL u32 *limbs) {
    if (THREAD < 2 * LS_LIMBS) limbs[THREAD] = 0;
    BARRIER();
    Digits zero = {0, 0, 0, 0};
    return zero;
}

/* Terms are mostly of one size, so a thread adds in registers until the limb changes. */
LS_FN Digits add_term(LOCAL u32 *limbs, Digits sum, double term) {
    Digits digits = ls_digits(term);
    if (digits.limb == sum.limb) {
        sum.low += digits.low;
        sum.middle += digits.middle;
        sum.high += digits.high;
    } else if (digits.low | digits.middle | digits.high) {
        add_digits(limbs, sum);
        sum = digits;
    }
    return sum;
}

LS_FN void close_sum(LOCAL u32 *limbs, Digits sum, OUT(i64) total) {
    add_digits(limbs, sum);
    BARRIER();
    if (THREAD >= LS_LIMBS) return;
    i64 limb = (i64)((u64)limbs[2 * THREAD + 1] << 32 | limbs[2 * THREAD]);
    if (limb) add_global(total + THREAD, limb);
}

#endif
