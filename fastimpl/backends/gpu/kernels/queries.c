/* LambdaMART's gradients and the ranking metrics.
 *
 * A thread takes one row, or one place: the query's first row plus a rank. It reads the rest of its
 * query from the cache, so queries of any lengths fill the groups evenly. */
#include "common.h"
#include "keys.h"
#include "ranking.h"

#define QUERIES_PARAMETERS i64 n_rows, IN(int) query_of, IN(i64) bounds
/* The inner loop runs once, and only names the query's `first` row and its `count` of rows. */
#define FOR_EACH_IN_QUERY(i) \
    FOR_EACH(i, n_rows) \
        for (i64 first = bounds[query_of[i]], count = bounds[query_of[i] + 1] - first; \
             count; count = 0)
#define PAIRING_PARAMETERS i64 kind, i64 top, i64 draws, i64 by_gap, IN(double) scales, \
    IN(i64) tags, IN(double) biases, i64 n_positions, OUT(Pair) costs
#define PAIRING kind, top, draws, by_gap, scales, tags, biases, n_positions, costs

typedef struct ALIGNED(16) { double score, power, gain, worth; } Ranked;

/* With `is_permuted`, row i has the score of row `sources[i]`. */
KERNEL(key_rows, THREADS)(i64 n_rows, IN(float) scores, IN(int) sources, i64 is_permuted,
                          OUT(int) keys) {
    FOR_EACH(row, n_rows)
        keys[row] = ls_descending_key(float_bits(scores[is_permuted ? sources[row] : row]));
}

/* Tags are those of ls_measure, by place. Tied rows keep their order. */
KERNEL(rank_rows, THREADS)(QUERIES_PARAMETERS, IN(int) keys, OUT(i64) tags, OUT(int) ranks) {
    FOR_EACH_IN_QUERY(row) {
        int key = keys[row], own = (int)(row - first), rank = 0;
        for (int other = 0; other < (int)count; other++)
            rank += keys[first + other] < key + (other < own);
        tags[first + rank] = key * (i64)4294967296 + own;
        ranks[row] = rank;
    }
}

/* Each row adds its share of the two arguments of ls_concordance to its query's `counts`. */
KERNEL(count_pairs, THREADS)(QUERIES_PARAMETERS, IN(i64) tags, IN(double) gains, OUT(Pair) counts) {
    FOR_EACH_IN_QUERY(place) {
        i64 key = tags[place] >> 32, halves = 0, pairs = 0;
        double gain = gains[first + (u32)tags[place]];
        for (i64 other = first; other < first + count; other++) {
            if (gains[first + (u32)tags[other]] <= gain) continue;
            pairs++;
            halves += (tags[other] >> 32 < key) + (tags[other] >> 32 <= key);
        }
        add_global(&counts[query_of[place]].first, halves);
        add_global(&counts[query_of[place]].second, pairs);
    }
}

KERNEL(clear_counts, THREADS)(i64 n_queries, OUT(Pair) counts) {
    FOR_EACH(query, n_queries) counts[query] = pair(0, 0);
}

KERNEL(measure_queries, THREADS)(i64 n_queries, IN(i64) bounds, i64 kind, i64 top, IN(i64) tags,
                                 IN(double) gains, IN(double) discounts, IN(Pair) counts,
                                 OUT(double) figures) {
    FOR_EACH(query, n_queries) {
        i64 first = bounds[query], count = bounds[query + 1] - first;
        figures[query] =
            kind == LS_ROC ? ls_concordance(counts[query].first, counts[query].second)
            : kind == LS_PR ? ls_query_precision(tags + first, gains + first, count)
            : ls_measure((int)kind, tags + first, gains + first, discounts, count, top);
    }
}

KERNEL(lay_out_ranks, THREADS)(QUERIES_PARAMETERS, i64 kind, IN(i64) tags, IN(float) margins,
                               IN(double) gains, IN(double) discounts, OUT(Ranked) ranked,
                               OUT(Pair) sums, i64 n_positions, OUT(Pair) costs) {
    FOR_EACH_IN_QUERY(place) {
        i64 rank = place - first, row = first + (u32)tags[place];
        double score = margins[row], top_score = margins[first + (u32)tags[first]];
        Precision above = {0, 0};
        LS_IN_ORDER for (i64 i = 0; kind == LS_MAP && i < rank; i++)
            above = ls_precision_after(above, i, gains[first + (u32)tags[first + i]]);
        double worth = kind == LS_MAP ? ls_precision_worth(above, rank) : discounts[rank];
        Ranked own = {score, ls_exp(score - top_score), gains[row], worth};
        ranked[place] = own;
        sums[place] = pair(0, 0);
        if (n_positions) costs[place] = pair(0, 0);
    }
}

/* The pull between the rows `a` and `b`, at ranks i < j of the query that starts at `first`. With
 * biases, a call that `charges` adds the pair's costs to those of its two places. */
LS_FN Pull pull_of(PAIRING_PARAMETERS, Spacing spacing, double scale, Ranked a, Ranked b, i64 first,
                   i64 i, i64 j, int charges) {
    double rank_gap = kind == LS_MAP ? 1.0 / (double)(i + 1) - 1.0 / (double)(j + 1) : 0.0;
    double weight =
        ls_pair_weight((int)kind, 1, a.gain, b.gain, a.worth - b.worth, rank_gap, scale);
    double gap = ls_pair_gap(spacing, a.score, b.score);
    int is_in_order = a.gain > b.gain;
    if (n_positions) {
        i64 high = first + (is_in_order ? i : j), low = first + (is_in_order ? j : i);
        Debiased both = ls_debias(weight, gap, is_in_order ? a.power : b.power,
                                  is_in_order ? b.power : a.power,
                                  ls_bias(biases, n_positions, (u32)tags[high]),
                                  ls_bias(biases, n_positions, (u32)tags[low]));
        weight = both.weight;
        if (charges && both.high_cost) add_global(&costs[high].first, both.high_cost);
        if (charges && both.low_cost) add_global(&costs[low].second, both.low_cost);
    }
    return ls_pull(weight, gap, a.power, b.power, is_in_order);
}

/* Pairs the `top` ranks with all later ones. Each of a pair's threads works it out for itself,
 * which is quicker than passing it on. `forces` has each rank's part of ls_query_factor's sum. */
KERNEL(pull_top_ranks, THREADS)(QUERIES_PARAMETERS, PAIRING_PARAMETERS, IN(Ranked) ranked,
                                OUT(Pair) sums, OUT(i64) forces) {
    FOR_EACH_IN_QUERY(place) {
        Ranked own = ranked[place];
        Spacing spacing =
            ls_spacing((int)by_gap, ranked[first].score, ranked[first + count - 1].score);
        double scale = scales[query_of[place]];
        i64 rank = place - first, total = 0;
        Pair sum = pair(0, 0);
        for (i64 j = 0; j < (rank < top ? count : top); j++) {
            Ranked other = ranked[first + j];
            if (other.gain == own.gain) continue;
            Ranked a = rank < j ? own : other, b = rank < j ? other : own;
            Pull pull = pull_of(PAIRING, spacing, scale, a, b, first, smaller(rank, j),
                                larger(rank, j), rank < j);
            sum = plus(sum, pair(rank < j ? -pull.force : pull.force, pull.curvature));
            total += rank < j ? larger(pull.force, -pull.force) : 0;
        }
        sums[place] = sum;
        forces[place] = total;
    }
}

/* `by_label` lists each query's rows by descending label. A row's `equals` are the start and the
 * length of the run in that list that shares its label. */
KERNEL(pull_drawn_rows, THREADS)(QUERIES_PARAMETERS, PAIRING_PARAMETERS, IN(Ranked) ranked,
                                 u64 key, IN(int) by_label, IN(int) equals, IN(int) ranks,
                                 OUT(Pair) sums) {
    FOR_EACH_IN_QUERY(row) {
        Spacing spacing =
            ls_spacing((int)by_gap, ranked[first].score, ranked[first + count - 1].score);
        i64 n_others = count - equals[2 * row + 1];
        for (i64 draw = 0; n_others && draw < draws; draw++) {
            i64 pick = first + (i64)(ls_uniform(ls_random(key, draw), row) * (double)n_others);
            i64 other = ranks[by_label[pick + (pick >= equals[2 * row] ? count - n_others : 0)]];
            i64 i = smaller(ranks[row], other), j = larger(ranks[row], other);
            Pull pull = pull_of(PAIRING, spacing, scales[query_of[row]], ranked[first + i],
                                ranked[first + j], first, i, j, 1);
            add_global(&sums[first + i].first, -pull.force);
            add_global(&sums[first + j].first, pull.force);
            add_global(&sums[first + i].second, pull.curvature);
            add_global(&sums[first + j].second, pull.curvature);
        }
    }
}

KERNEL(scale_pulls, THREADS)(QUERIES_PARAMETERS, i64 top, i64 draws, i64 normalise,
                             IN(double) weights, IN(Ranked) ranked, IN(int) ranks, IN(Pair) sums,
                             IN(i64) forces, OUT(float) grad, OUT(float) hess) {
    FOR_EACH_IN_QUERY(row) {
        double total = 0, spread = ranked[first].score - ranked[first + count - 1].score;
        LS_IN_ORDER for (i64 rank = 0; rank < smaller(top, count); rank++)
            total += (double)forces[first + rank];
        double factor =
            ls_query_factor(total, (int)normalise, draws, weights[query_of[row]], spread);
        Pair sum = sums[first + ranks[row]];
        grad[row] = ls_saturate((double)sum.first * factor);
        hess[row] = ls_saturate((double)sum.second * factor);
    }
}

/* `totals` is (2, positions). Each adds up its queries in order, as the host does. */
KERNEL(sum_costs, THREADS)(i64 n_queries, IN(i64) bounds, i64 n_positions, IN(double) weights,
                           IN(int) ranks, IN(i64) costs, OUT(double) totals) {
    FOR_EACH(i, 2 * n_positions) {
        double total = 0;
        LS_IN_ORDER for (i64 query = 0; query < n_queries; query++) {
            i64 first = bounds[query], row = first + i % n_positions;
            if (row < bounds[query + 1])
                total += (double)costs[2 * (first + ranks[row]) + i / n_positions] * weights[query];
        }
        totals[i] = total;
    }
}
