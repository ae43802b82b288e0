from libc.stdint cimport uint64_t


cdef extern from "scalar.h" nogil:
    uint64_t ls_bits(double x)
    double ls_clip(double x, double lower, double upper)
    float ls_saturate(double x)
    double ls_exp(double x)
    double ls_log(double x)
    uint64_t ls_random(uint64_t key, uint64_t counter)
    double ls_uniform(uint64_t key, uint64_t counter)
    int ls_fixed_gradient(double weighted, double scale)
    int ls_fixed_hessian(double weighted, double scale)
