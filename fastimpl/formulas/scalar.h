/* Arithmetic that must give the same bits on every device: see docs/arithmetic.md.
 *
 * The headers in this folder are a subset of C that CUDA and OpenCL compile too. A GPU back end
 * defines LS_FN and the other names below in a prelude of its own. */
#ifndef LS_SCALAR_H
#define LS_SCALAR_H

#ifndef LS_FN
#include <math.h>
#include <stdint.h>
#include <string.h>
#define LS_FN static inline __attribute__((always_inline))
#define LS_GLOBAL /* the address space of device buffers */
#define LS_IN_ORDER /* goes before any loop that adds up floats */
typedef int64_t i64;
typedef uint64_t u64;
LS_FN u64 ls_bits(double x) { u64 bits; memcpy(&bits, &x, 8); return bits; }
LS_FN double ls_from_bits(u64 bits) { double x; memcpy(&x, &bits, 8); return x; }
#endif

#define LS_FLOAT_MAX 3.4028234663852886e38
#define LS_LN2_HIGH 0.6931471803691238
#define LS_LN2_LOW 1.9082149292705877e-10
/* Adding 1.5 * 2^52 rounds to an integer, ties to even, and leaves it in the low bits. */
#define LS_ROUNDER 6755399441055744.0

/* Limit x to a range. NaN passes through. */
LS_FN double ls_clip(double x, double lower, double upper) {
    x = x < lower ? lower : x;
    return x > upper ? upper : x;
}

/* Round to float, giving the largest finite float in place of an infinity. */
LS_FN float ls_saturate(double x) { return (float)ls_clip(x, -LS_FLOAT_MAX, LS_FLOAT_MAX); }

LS_FN double ls_exp(double x) {
    x = ls_clip(x, -700.0, 700.0);
    double shifted = x * 1.4426950408889634 + LS_ROUNDER;
    double k = shifted - LS_ROUNDER;
    double r = (x - k * LS_LN2_HIGH) - k * LS_LN2_LOW;
    double p = 1.0 / 39916800;
    p = p * r + 1.0 / 3628800;
    p = p * r + 1.0 / 362880;
    p = p * r + 1.0 / 40320;
    p = p * r + 1.0 / 5040;
    p = p * r + 1.0 / 720;
    p = p * r + 1.0 / 120;
    p = p * r + 1.0 / 24;
    p = p * r + 1.0 / 6;
    p = p * r + 0.5;
    p = p * r + 1.0;
    p = p * r + 1.0;
    return p * ls_from_bits((ls_bits(shifted) + 1023) << 52);
}

/* The natural logarithm of a finite x of at least 2^-1022. */
LS_FN double ls_log(double x) {
    u64 bits = ls_bits(x);
    double e = (double)((int)(bits >> 52) - 1022);
    double m = ls_from_bits((bits & 0x000FFFFFFFFFFFFFUL) | 0x3FE0000000000000UL);
    e = m < 0.7071067811865476 ? e - 1.0 : e;
    m = m < 0.7071067811865476 ? m + m : m;
    double s = (m - 1.0) / (m + 1.0);
    double z = s * s;
    double p = 1.0 / 17;
    p = p * z + 1.0 / 15;
    p = p * z + 1.0 / 13;
    p = p * z + 1.0 / 11;
    p = p * z + 1.0 / 9;
    p = p * z + 1.0 / 7;
    p = p * z + 1.0 / 5;
    p = p * z + 1.0 / 3;
    p = p * z + 1.0;
    return e * 0.6931471805599453 + (s + s) * p;
}

/* 64 random bits, which can also serve as the key for a further counter. */
LS_FN u64 ls_random(u64 key, u64 counter) {
    u64 z = key + (counter + 1) * 0x9E3779B97F4A7C15UL;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9UL;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBUL;
    return z ^ (z >> 31);
}

/* A uniform random number in (0, 1). */
LS_FN double ls_uniform(u64 key, u64 counter) {
    return ((double)(i64)(ls_random(key, counter) >> 12) + 0.5) * (1.0 / 4503599627370496.0);
}

/* Round a weighted gradient to fixed point. `scale` is the number of units in 1. */
LS_FN int ls_fixed_gradient(double weighted, double scale) {
    return (int)ls_bits(weighted * scale + LS_ROUNDER);
}

/* Round a Hessian likewise, but never a positive one to zero. */
LS_FN int ls_fixed_hessian(double weighted, double scale) {
    int fixed = ls_fixed_gradient(weighted, scale);
    return fixed + ((weighted > 0.0) & (fixed == 0));
}

#endif
