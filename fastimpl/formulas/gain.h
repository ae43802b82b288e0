/* Leaf weights and split scores, from integer sums. The structs mirror backends/records.py. */
#ifndef LS_GAIN_H
#define LS_GAIN_H
#include "scalar.h"

#define LS_NO_SPLIT (-1.7976931348623157e308)

typedef struct {
    double grad_unit, hess_unit, reg_lambda, reg_alpha, min_child_weight;
    int max_cat_to_onehot, max_cat_threshold;
} Rules;

typedef struct {
    i64 grad, hess;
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
