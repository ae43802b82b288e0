/* What several kernels share. A kernel's scalar parameters are i64, u64 or double. */
#ifndef COMMON_H
#define COMMON_H
#include "scalar.h"

#define OUT(type) LS_GLOBAL type *
/* Spreads a loop over all the threads of a kernel whose groups have THREADS. */
#define FOR_EACH(i, n) for (i64 i = GROUP * THREADS + THREAD; i < (n); i += N_GROUPS * THREADS)

LS_FN i64 smaller(i64 a, i64 b) { return a < b ? a : b; }
LS_FN u32 smaller32(u32 a, u32 b) { return a < b ? a : b; }
LS_FN i64 larger(i64 a, i64 b) { return a > b ? a : b; }
LS_FN i64 divide_up(i64 a, i64 b) { return (a + b - 1) / b; }

/* The place of `wanted` in an ascending range, or -1. */
LS_FN i64 find(IN(int) sorted, i64 begin, i64 end, int wanted) {
    while (begin < end) {
        i64 middle = (begin + end) >> 1;
        int value = sorted[middle];
        if (value == wanted) return middle;
        if (value < wanted) begin = middle + 1;
        else end = middle;
    }
    return -1;
}

/* Two sums that travel together. In a histogram, they are of gradients and of Hessians. */
typedef struct ALIGNED(16) { i64 first, second; } Pair;

LS_FN Pair pair(i64 first, i64 second) {
    Pair both = {first, second};
    return both;
}
LS_FN Pair plus(Pair a, Pair b) { return pair(a.first + b.first, a.second + b.second); }
LS_FN Pair minus(Pair a, Pair b) { return pair(a.first - b.first, a.second - b.second); }
LS_FN Pair highest(Pair a, Pair b) {
    return pair(larger(a.first, b.first), larger(a.second, b.second));
}
LS_FN int is_zero(Pair a) { return (a.first | a.second) == 0; }

/* Returns the highest of each half over a group of THREADS, to its first thread. */
LS_FN Pair highest_of_group(LOCAL Pair *room, Pair top) {
    for (int stride = THREADS / 2; stride; stride /= 2) {
        if (THREAD < 2 * stride) room[THREAD] = top;
        BARRIER();
        if (THREAD < stride) top = highest(top, room[THREAD + stride]);
    }
    return top;
}

typedef struct { Pair before, total; } Scan;
#define SCAN_ROOM(threads) ((threads) + (threads) / 16)

/* The sums over the earlier threads of the group, and over all. Every thread must call it. */
#ifdef WARP
LS_FN Scan scan_group(LOCAL Pair *room, int threads, Pair mine) {
    Pair so_far = mine;
#pragma unroll
    for (int gap = 1; gap < WARP; gap *= 2) {
        Pair earlier = pair(from_earlier(so_far.first, gap), from_earlier(so_far.second, gap));
        if (THREAD % WARP >= gap) so_far = plus(so_far, earlier);
    }
    if (THREAD % WARP == WARP - 1) room[THREAD / WARP] = so_far;
    BARRIER();
    Scan scan = {minus(so_far, mine), pair(0, 0)};
    for (int warp = 0; warp < threads / WARP; warp++) {
        if (warp == THREAD / WARP) scan.before = plus(scan.before, scan.total);
        scan.total = plus(scan.total, room[warp]);
    }
    BARRIER();
    return scan;
}
#else
LS_FN Scan scan_group(LOCAL Pair *room, int threads, Pair mine) {
    room[THREAD] = mine;
    BARRIER();
    if (THREAD < threads / 16) {
        Pair sum = pair(0, 0);
        for (int i = 16 * THREAD; i < 16 * THREAD + 16; i++) {
            Pair next = room[i];
            room[i] = sum;
            sum = plus(sum, next);
        }
        room[threads + THREAD] = sum;
    }
    BARRIER();
    Scan scan = {room[THREAD], pair(0, 0)};
    for (int block = 0; block < threads / 16; block++) {
        if (block == THREAD / 16) scan.before = plus(scan.before, scan.total);
        scan.total = plus(scan.total, room[threads + block]);
    }
    BARRIER();
    return scan;
}
#endif

typedef struct ALIGNED(16) { i64 begin, end; } Range;

/* This thread's run of consecutive items, when `threads` share `n` in order. */
LS_FN Range own_run(i64 n, int threads) {
    i64 length = divide_up(n, threads);
    Range run = {smaller(THREAD * length, n), smaller((THREAD + 1) * length, n)};
    return run;
}

#endif
