/* LambdaMART's pairs and the ranking metrics: see docs/objectives.md. */
#ifndef LS_RANKING_H
#define LS_RANKING_H
#include "scalar.h"

/* The objectives, and then the measures of a query. functions.pyx names them. */
enum { LS_PAIRWISE, LS_NDCG, LS_MAP };
enum { LS_SUM, LS_DCG, LS_PRECISIONS, LS_ROC, LS_PR };

/* Each pair's shares are whole numbers of 2^-32, so that they add in any order. */
#define LS_PAIR_UNIT (1.0 / 4294967296.0)
LS_FN i64 ls_pair_units(double x) { return (i64)(ls_bits(x + 1572864.0) - ls_bits(1572864.0)); }

/* How much the metric changes if a row swaps with another of a later rank, or else 0. The first
 * row's worth and reciprocal rank exceed the other's by the two gaps. */
LS_FN double ls_pair_weight(int kind, int is_later, double gain, double other_gain,
                            double worth_gap, double reciprocal_gap, double scale) {
    double gain_gap = fabs(gain - other_gain);
    if (kind == LS_NDCG) {
        double change = gain_gap * worth_gap * scale; /* Worth falls with rank. */
        return change > 0 ? change : 0.0;
    }
    double change = kind == LS_MAP ? fabs(worth_gap + reciprocal_gap * (1.0 - gain)) * scale : 1.0;
    return is_later & (gain_gap > 0) ? change : 0.0;
}

/* What divides a pair's weight is its gap in score times `factor`, plus `least`. */
typedef struct { double factor, least; } Spacing;

LS_FN Spacing ls_spacing(int by_gap, double top_score, double bottom_score) {
    int divides = by_gap && top_score != bottom_score;
    Spacing spacing = {divides ? 1.0 : 0.0, divides ? 0.01 : 1.0};
    return spacing;
}

LS_FN double ls_pair_gap(Spacing spacing, double score, double other_score) {
    return fabs(score - other_score) * spacing.factor + spacing.least;
}

/* The later row's gradient gains `force`, and the earlier one's loses it. Both Hessians gain
 * `curvature`. A row's power is the exponential of its score less the query's top score. */
typedef struct { i64 force, curvature; } Pull;

LS_FN Pull ls_pull(double weight, double gap, double power, double later_power, int is_in_order) {
    double inverse = 1.0 / ((power + later_power) * gap), upper = power * inverse;
    double down = later_power * inverse * weight, up = upper * weight;
    Pull pull = {ls_pair_units(is_in_order ? down : -up),
                 ls_pair_units(2.0 * down * (upper * gap))};
    return pull;
}

/* The biases of a row's position if it is clicked and if it is not, or -1 if it is not tracked. */
typedef struct { double plus, minus; } Bias;

LS_FN Bias ls_bias(LS_GLOBAL const double *biases, i64 n_positions, i64 position) {
    Bias bias = {-1.0, -1.0};
    if (position >= n_positions) return bias;
    bias.plus = biases[position];
    bias.minus = biases[n_positions + position];
    return bias;
}

/* A pair's weight once its positions' biases divide it, and the costs that it charges to the `high`
 * row, which has the greater gain, and to the `low` one. */
typedef struct { double weight; i64 high_cost, low_cost; } Debiased;

#define LS_DEBIASED_LIMIT 16384.0 /* With this bound, sums of weights and of costs fit 64 bits. */
LS_FN double ls_at_most(double x, double limit) { return limit < x ? limit : x; }

LS_FN Debiased ls_debias(double weight, double gap, double high_power, double low_power, Bias high,
                         Bias low) {
    Debiased pair = {weight, 0, 0};
    if (high.plus < 0 || low.plus < 0 || weight == 0) return pair;
    double cost = ls_log((high_power + low_power) / low_power) * weight / gap;
    if (low.minus > 0)
        pair.high_cost = ls_pair_units(ls_at_most(cost / low.minus, LS_DEBIASED_LIMIT));
    if (high.plus > 0)
        pair.low_cost = ls_pair_units(ls_at_most(cost / high.plus, LS_DEBIASED_LIMIT));
    if (high.plus > 0 && low.minus > 0)
        pair.weight = ls_at_most(weight / (high.plus * low.minus), LS_DEBIASED_LIMIT * gap);
    return pair;
}

/* Running sums down the ranks of a query, which give each rank its worth under LS_MAP. */
typedef struct { double hits, precisions; } Precision;

LS_FN double ls_precision_worth(Precision above, i64 rank) {
    return above.hits * (1.0 / (double)(rank + 1)) - above.precisions;
}

LS_FN Precision ls_precision_after(Precision above, i64 rank, double gain) {
    Precision after = {above.hits + gain, above.precisions + gain * (1.0 / (double)(rank + 1))};
    return after;
}

/* What turns a row's sums into its gradient and Hessian. `forces` is the sum of the query's forces'
 * magnitudes, and `spread` is its top score less its bottom one. */
LS_FN double ls_query_factor(double forces, int normalise, i64 draws, double weight,
                             double spread) {
    double total = forces * (2 * LS_PAIR_UNIT), factor = 1.0;
    if (normalise && draws) factor = 1.0 / (double)draws;
    else if (normalise && total > 0) factor = ls_log(1.0 + total) / (0.6931471805599453 * total);
    /* Integer sums cannot carry NaN, so it is restored here. */
    return spread - spread == 0 ? factor * weight * LS_PAIR_UNIT : spread - spread;
}

/* LS_SUM, LS_DCG or LS_PRECISIONS over a query's `top` ranks. A tag has a rank's sort key in its
 * upper half and its row in its lower. Each run of tied scores adds its mean over its orders. */
LS_FN double ls_measure(int kind, LS_GLOBAL const i64 *tags, LS_GLOBAL const double *gains,
                        LS_GLOBAL const double *discounts, i64 count, i64 top) {
    double hits = 0, total = 0;
    LS_IN_ORDER for (i64 start = 0, end = 0; start < count && start < top; start = end) {
        double gain = gains[(unsigned)tags[start]], excess = 0, others = 0;
        LS_IN_ORDER for (; end < count && tags[end] >> 32 == tags[start] >> 32; end++)
            excess += gains[(unsigned)tags[end]] - gain;
        double length = (double)(end - start), run_hits = gain * length + excess;
        if (length > 1) {
            gain += excess / length;
            others = (run_hits - 1) / (length - 1); /* This is the chance of each further hit. */
        }
        LS_IN_ORDER for (i64 rank = start; rank < end && rank < top; rank++) {
            if (kind == LS_PRECISIONS)
                total += gain * ((hits + 1 + (double)(rank - start) * others) / (double)(rank + 1));
            else total += kind == LS_DCG ? gain * discounts[rank] : gain;
        }
        hits += run_hits;
    }
    return total;
}

/* The area under one step of an LS_ROC or LS_PR curve, before it is divided by the whole. Precision
 * is integrated over the new hits, with the new misses spread evenly among them. */
LS_FN double ls_step_area(int curve, i64 hits, i64 misses, i64 new_hits, i64 new_misses) {
    if (curve == LS_ROC) return (double)new_misses * (double)(2 * hits + new_hits);
    if (!new_hits) return 0;
    double found = (double)new_hits, wrong = (double)new_misses, rate = wrong / found;
    double seen = (double)hits + (double)misses, correction = 0;
    if (seen > 0)
        correction = ((double)misses - rate * (double)hits) * ls_log((seen + found + wrong) / seen);
    return (found - correction / (1.0 + rate)) / (1.0 + rate);
}

/* The share of the whole that the steps' areas add up to, or NaN if a class is absent. */
LS_FN double ls_curve_share(int curve, double area, i64 hits, i64 misses) {
    if (!hits || !misses) return ls_from_bits(0x7FF8000000000000UL);
    double share = area / (curve == LS_ROC ? 2.0 * (double)hits * (double)misses : (double)hits);
    return share > 1.0 ? 1.0 : share;
}

/* The LS_PR share of one query, whose gains are its rows' chances of being relevant. */
LS_FN double ls_query_precision(LS_GLOBAL const i64 *tags, LS_GLOBAL const double *gains,
                                i64 count) {
    i64 hits = 0, misses = 0, new_hits = 0, new_misses = 0;
    double area = 0, scale = 536870912.0; /* This is the fixed-point scale for weights of 1. */
    LS_IN_ORDER for (i64 rank = 0; rank < count; rank++) {
        new_hits += ls_fixed_hessian(gains[(unsigned)tags[rank]], scale);
        new_misses += ls_fixed_hessian(1.0 - gains[(unsigned)tags[rank]], scale);
        if (rank + 1 < count && tags[rank + 1] >> 32 == tags[rank] >> 32) continue;
        area += ls_step_area(LS_PR, hits, misses, new_hits, new_misses);
        hits += new_hits;
        misses += new_misses;
        new_hits = new_misses = 0;
    }
    return ls_curve_share(LS_PR, area, hits, misses);
}

/* The LS_ROC share of one query, from its pairs of unequal labels. A pair in the right order counts
 * two `halves`, and a tied one counts one. */
LS_FN double ls_concordance(i64 halves, i64 pairs) {
    return pairs ? (double)halves / (2.0 * (double)pairs) : ls_from_bits(0x7FF8000000000000UL);
}

#endif
