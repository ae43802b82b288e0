from libc.stdint cimport int64_t


cdef extern from "ranking.h" nogil:
    enum:
        LS_PAIRWISE, LS_NDCG, LS_MAP
        LS_SUM, LS_DCG, LS_PRECISIONS, LS_ROC, LS_PR

    ctypedef struct Spacing:
        double factor, least

    ctypedef struct Pull:
        int64_t force, curvature

    ctypedef struct Bias:
        double plus, minus

    ctypedef struct Debiased:
        double weight
        int64_t high_cost, low_cost

    ctypedef struct Precision:
        double hits, precisions

    double ls_pair_weight(int kind, bint is_later, double gain, double other_gain,
                          double worth_gap, double reciprocal_gap, double scale)
    Spacing ls_spacing(bint by_gap, double top_score, double bottom_score)
    double ls_pair_gap(Spacing spacing, double score, double other_score)
    Pull ls_pull(double weight, double gap, double power, double later_power, bint is_in_order)
    Bias ls_bias(const double* biases, int64_t n_positions, int64_t position)
    Debiased ls_debias(double weight, double gap, double high_power, double low_power, Bias high,
                       Bias low)
    double ls_precision_worth(Precision above, int64_t rank)
    Precision ls_precision_after(Precision above, int64_t rank, double gain)
    double ls_query_factor(double forces, bint normalise, int64_t draws, double weight,
                           double spread)
    double ls_measure(int kind, const int64_t* tags, const double* gains, const double* discounts,
                      int64_t count, int64_t top)
    double ls_step_area(int curve, int64_t hits, int64_t misses, int64_t new_hits,
                        int64_t new_misses)
    double ls_curve_share(int curve, double area, int64_t hits, int64_t misses)
    double ls_query_precision(const int64_t* tags, const double* gains, int64_t count)
    double ls_concordance(int64_t halves, int64_t pairs)
