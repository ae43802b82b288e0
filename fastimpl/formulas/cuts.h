/* How a column's distinct values share its bins: see "Cuts" in docs/arithmetic.md.
 *
 * A heavy value, one that outweighs an even share, gets a bin to itself. The others are light,
 * and share the remaining bins evenly by weight. */
#ifndef LS_CUTS_H
#define LS_CUTS_H
#include "scalar.h"

/* The total weight of the light values, below 2^62, and the number of bins that they share. */
typedef struct { i64 weight, bins; } Light;

/* Any value that weighs more than this is heavy. Dividing cannot overflow, as multiplying could. */
LS_FN i64 ls_heaviest_light(Light light) { return light.bins ? light.weight / light.bins : 0; }

/* floor(below * bins / weight): the light bin of a value that has this light weight below it. */
LS_FN i64 ls_light_bin(Light light, i64 below) {
    if (!below) return 0;
    i64 guess = (i64)((double)below * (double)light.bins / (double)light.weight);
    i64 remainder = (i64)((u64)below * (u64)light.bins - (u64)guess * (u64)light.weight);
    return guess - (remainder < 0) + (remainder >= light.weight);
}

/* The least light weight for which ls_light_bin gives a later bin than it does for `below`. */
LS_FN i64 ls_next_light_bin_start(Light light, i64 below) {
    i64 bin = ls_light_bin(light, below) + 1, spare = light.weight % light.bins;
    return bin * ls_heaviest_light(light) + (bin * spare + light.bins - 1) / light.bins;
}

#endif
