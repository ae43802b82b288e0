from libc.stdint cimport int64_t


cdef extern from "gain.h" nogil:
    const double LS_NO_SPLIT

    ctypedef struct Rules:
        double grad_unit, hess_unit, reg_lambda, reg_alpha, min_child_weight, cat_penalty
        int max_cat_to_onehot, max_cat_threshold

    ctypedef struct Node:
        int64_t grad, hess, tree_squares, tree_hess
        double lower, upper
        int id, parent, may_have_grandchildren, slot

    ctypedef struct Split:
        int64_t left_grad, left_hess
        double score
        int node, left, feature, bin, default_left, n_levels

    double ls_free_weight(Rules rules, int64_t grad, int64_t hess)
    double ls_weight(Rules rules, int64_t grad, int64_t hess, double lower, double upper)
    double ls_score(Rules rules, int64_t grad, int64_t hess, double weight)
    bint ls_heavy_enough(Rules rules, int64_t hess)
    double ls_split_score(Rules rules, Node node, int64_t left_grad, int64_t left_hess,
                          int monotone)
    bint ls_left_is_heavier(Node node, int64_t left_hess)
    bint ls_yields_to_mirror(Rules rules, Node node, int64_t left_hess, bint has_missing,
                             bint one_hot, int n_right, int n_present)
    int ls_fixed_square(int grad, double weight)
    double ls_level_penalty(Rules rules, Node node, int n_right, int n_present)
