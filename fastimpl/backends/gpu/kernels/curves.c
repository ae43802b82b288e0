/* The area under the ROC or precision-recall curve of all the rows. */
#include "keys.h"
#include "ranking.h"
#include "sums.h"
#include "tiles.h"

KERNEL(key_scores, THREADS)(i64 n_rows, IN(float) scores, i64 output, OUT(u32) keys,
                            OUT(int) rows) {
    FOR_EACH(row, n_rows) {
        keys[row] = (u32)ls_descending_key(float_bits(scores[output * n_rows + row])) ^ 0x80000000u;
        rows[row] = (int)row;
    }
}

/* Sums are of the positive and negative masses of the sorted rows. Once `apply` is set, as for the
 * kernels of cuts.c, `reached` gets the sums up to and including each row. */
KERNEL(sum_masses, THREADS)(i64 apply, OUT(Pair) sums, i64 n_rows, IN(int) rows, IN(int) masses,
                            OUT(Pair) reached) {
    SHARED Pair room[SCAN_ROOM(THREADS)];
    Place at = place_in(n_rows);
    Pair sum = pair(0, 0);
    for (i64 i = at.begin; i < at.end; i++)
        sum = plus(sum, pair(masses[2 * (i64)rows[i]], masses[2 * (i64)rows[i] + 1]));
    Scan scan = scan_group(room, THREADS, sum);
    if (!apply) {
        if (THREAD == 0) sums[GROUP] = scan.total;
        return;
    }
    sum = plus(sums[GROUP], scan.before);
    for (i64 i = at.begin; i < at.end; i++)
        reached[i] = sum = plus(sum, pair(masses[2 * (i64)rows[i]], masses[2 * (i64)rows[i] + 1]));
}

/* The last of each run of tied rows adds the run's step, after finding where the run starts. */
KERNEL(sum_steps, THREADS)(i64 n_rows, i64 curve, IN(u32) keys, IN(Pair) reached, OUT(i64) total) {
    SHARED u32 limbs[2 * LS_LIMBS];
    Digits sum = open_sum(limbs);
    FOR_EACH(last, n_rows) {
        if (last + 1 < n_rows && keys[last + 1] == keys[last]) continue;
        i64 start = last, leap = 1;
        for (; leap <= start && keys[start - leap] == keys[last]; leap *= 2) start -= leap;
        while (leap /= 2)
            if (leap <= start && keys[start - leap] == keys[last]) start -= leap;
        Pair before = start ? reached[start - 1] : pair(0, 0), own = minus(reached[last], before);
        double area = ls_step_area((int)curve, before.first, before.second, own.first, own.second);
        sum = add_term(limbs, sum, area);
    }
    close_sum(limbs, sum, total);
}
