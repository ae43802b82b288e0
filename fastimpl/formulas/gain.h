/* Leaf weights and split scores, from integer sums. The structs mirror backends/records.py. */
#ifndef LS_GAIN_H
#define LS_GAIN_H
#include "scalar.h"

#define LS_NO_SPLIT (-1.7976931348623157e308)
#define LS_FREE_LEVELS 8

typedef struct {
    double grad_unit, hess_unit, reg_lambda, reg_alpha, min_child_weight, cat_penalty;
    int max_cat_to_onehot, max_cat_threshold;
} Rules;

typedef struct {
    i64 grad, hess;
    i64 tree_squares, tree_hess; /* These are sums over all the rows of the tree. */
    double lower, upper;
    int id, parent, may_have_grandchildren, slot;
} Node;

typedef struct {
    i64 left_grad, left_hess;
    double score;
    int node, left, feature, bin, default_left, n_levels;
} Split;

LS_FN double ls_shrunk_gradient(Rules rules, i64 grad) {
    double g = (double)grad * rules.grad_unit;
    return g - ls_clip(g, -rules.reg_alpha, rules.reg_alpha);
}

LS_FN double ls_curvature(Rules rules, i64 hess) {
    return (double)hess * rules.hess_unit + rules.reg_lambda;
}

LS_FN double ls_free_weight(Rules rules, i64 grad, i64 hess) {
    return hess > 0 ? (0.0 - ls_shrunk_gradient(rules, grad)) / ls_curvature(rules, hess) : 0.0;
}

LS_FN double ls_weight(Rules rules, i64 grad, i64 hess, double lower, double upper) {
    return ls_clip(ls_free_weight(rules, grad, hess), lower, upper);
}

/* Twice the loss that a leaf of this weight removes. */
LS_FN double ls_score(Rules rules, i64 grad, i64 hess, double weight) {
    double linear = (double)grad * rules.grad_unit * weight + rules.reg_alpha * fabs(weight);
    return 0.0 - (2.0 * linear + ls_curvature(rules, hess) * weight * weight);
}

LS_FN int ls_heavy_enough(Rules rules, i64 hess) {
    return hess > 0 && (double)hess * rules.hess_unit >= rules.min_child_weight;
}

/* The children's summed scores, or LS_NO_SPLIT where the split is not allowed. */
LS_FN double ls_split_score(Rules rules, Node node, i64 left_grad, i64 left_hess, int monotone) {
    i64 right_grad = node.grad - left_grad, right_hess = node.hess - left_hess;
    if (!ls_heavy_enough(rules, left_hess) || !ls_heavy_enough(rules, right_hess))
        return LS_NO_SPLIT;
    double left = ls_weight(rules, left_grad, left_hess, node.lower, node.upper);
    double right = ls_weight(rules, right_grad, right_hess, node.lower, node.upper);
    if ((monotone > 0 && left > right) || (monotone < 0 && left < right))
        return LS_NO_SPLIT;
    return ls_score(rules, left_grad, left_hess, left)
         + ls_score(rules, right_grad, right_hess, right);
}

/* Where a node has no missing values, they go to the heavier child of a numeric split. */
LS_FN int ls_left_is_heavier(Node node, i64 left_hess) { return left_hess > node.hess - left_hess; }

/* Whatever a categorical split has not seen goes left. So of two splits that mirror each other, the
 * one whose right child is heavier is not tried. It sends `n_right` of `n_present` levels right. */
LS_FN int ls_yields_to_mirror(Rules rules, Node node, i64 left_hess, int has_missing, int one_hot,
                              int n_right, int n_present) {
    return !has_missing && left_hess < node.hess - left_hess
        && (one_hot || n_present - n_right <= rules.max_cat_threshold);
}

/* A row's term of `tree_squares`, from its fixed-point weighted gradient. Dividing by a weight
 * above 1 makes it count as that many copies. */
LS_FN int ls_fixed_square(int grad, double weight) {
    double copies = weight > 1.0 ? weight : 1.0;
    return ls_fixed_gradient((double)grad * grad / copies, 1.0 / 1073741824.0);
}

/* What a split pays for having been chosen among the sets of `n_present` sorted levels. See
 * "Splits" in docs/arithmetic.md. */
LS_FN double ls_level_penalty(Rules rules, Node node, int n_right, int n_present) {
    int fewer = 2 * n_right < n_present ? n_right : n_present - n_right;
    if (!fewer || n_present <= LS_FREE_LEVELS || node.tree_hess <= 0) return 0.0;
    double freedom = n_present;
    if (5.0 * fewer < n_present) /* Otherwise the bound is sure to be above `n_present`. */
        freedom = ls_clip(2.0 * fewer * (1.0 + ls_log(freedom / fewer)), LS_FREE_LEVELS, freedom);
    double squares = (double)node.tree_squares * 1073741824.0 * rules.grad_unit * rules.grad_unit;
    double dispersion = squares / ((double)node.tree_hess * rules.hess_unit);
    return rules.cat_penalty * dispersion * (freedom - LS_FREE_LEVELS);
}

/* The left (0) or right (1) child that a split makes, without its place in the tree. Under a
 * monotone constraint, the mean of the two weights bounds both children from then on. */
LS_FN Node ls_child(Rules rules, Node parent, Split split, int monotone, int side) {
    i64 right_grad = parent.grad - split.left_grad, right_hess = parent.hess - split.left_hess;
    Node child = parent;
    child.grad = side ? right_grad : split.left_grad;
    child.hess = side ? right_hess : split.left_hess;
    if (!monotone) return child;
    double left = ls_weight(rules, split.left_grad, split.left_hess, parent.lower, parent.upper);
    double right = ls_weight(rules, right_grad, right_hess, parent.lower, parent.upper);
    if ((monotone > 0) == side) child.lower = (left + right) * 0.5;
    else child.upper = (left + right) * 0.5;
    return child;
}

#endif
