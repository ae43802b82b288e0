from libc.stdint cimport int64_t


cdef extern from "losses.h" nogil:
    enum:
        LS_TILE
        LS_N_LINKS
        LS_N_LOSSES
        LS_N_TERMS

    ctypedef struct Tile:
        const float* margin
        const float* label
        float* grad
        float* hess
        float* prediction
        const double* arguments
        int64_t stride, label_stride, prediction_stride
        int n_outputs, n_rows

    void ls_predict(int link, Tile tile)
    void ls_gradients(int kind, Tile tile)
    int ls_term_count(int kind, int n_outputs)
    void ls_terms(int kind, Tile tile, int term, double* terms)
    double ls_weigh(double term, double weight)
