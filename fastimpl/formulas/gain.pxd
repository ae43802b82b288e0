from libc.stdint cimport int64_t


cdef extern from "gain.h" nogil:
    const double LS_NO_SPLIT

    ctypedef struct Rules:
        double grad_unit, hess_unit, reg_lambda, reg_alpha, min_child_weight
        int max_cat_to_onehot, max_cat_threshold

    ctypedef struct Node:
        int64_t grad, hess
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
