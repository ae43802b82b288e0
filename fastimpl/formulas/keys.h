/* Unsigned integers that sort like float32 values, so that integer sorts and searches serve. */
#ifndef LS_KEYS_H
#define LS_KEYS_H
#include "scalar.h"

#define LS_ZERO_KEY 0x80000000u
#define LS_INFINITY_KEY 0xFF800000u

/* The key of the float with these bits. Both zeros share one key, and neighbouring floats have
 * neighbouring keys. The key of a NaN lies outside those of the two infinities. */
LS_FN unsigned ls_key_of_bits(unsigned bits) {
    unsigned sign = 0u - (bits >> 31);
    return LS_ZERO_KEY + (((bits & 0x7FFFFFFFu) ^ sign) - sign);
}

/* A signed key that is lower for a higher float. The zeros are equal, and NaN comes last. */
LS_FN int ls_descending_key(unsigned bits) {
    int is_nan = (int)(bits & 0x7FFFFFFFu) > 0x7F800000;
    return is_nan ? 2147483646 : (int)(LS_ZERO_KEY - ls_key_of_bits(bits));
}

/* The inverse of ls_key_of_bits. */
LS_FN unsigned ls_bits_of_key(unsigned key) {
    return key >= LS_ZERO_KEY ? key - LS_ZERO_KEY : 0x80000000u | (LS_ZERO_KEY - key);
}

#endif
