"""The one place that starts threads."""

import os

cimport openmp
from cython.parallel cimport prange, threadid


cdef extern from * nogil:
    """
    #include <omp.h>
    static int ls_instruction_set_level(void) {
    #ifdef __x86_64__
        #define HAS __builtin_cpu_supports
        if (!(HAS("avx2") && HAS("bmi") && HAS("bmi2") && HAS("popcnt"))) return 0;
        return 1 + (HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl")
                    && HAS("avx512vbmi") && HAS("avx512vbmi2"));
    #else
        return 0;
    #endif
    }
    """
    int ls_instruction_set_level()
    int omp_pause_soft
    int omp_pause_resource_all(int kind)


cdef double SHORTEST_SHARED_JOB = 20e3


cdef void run_tasks(Task task, void* context, Py_ssize_t count, int n_threads,
                    double work) noexcept nogil:
    cdef Py_ssize_t index
    if n_threads == 1 or count < 2 or work < SHORTEST_SHARED_JOB:
        for index in range(count):
            task(context, index, 0)
        return
    for index in prange(count, schedule="dynamic", num_threads=n_threads):
        task(context, index, threadid())


def instruction_set_level():
    """0 for portable code only, 1 with AVX2, 2 with AVX-512 as well."""
    return ls_instruction_set_level()


def openmp_default():
    return openmp.omp_get_max_threads()


def _retire_threads():
    # A forked child would wait for ever on pool threads that it has not inherited.
    omp_pause_resource_all(omp_pause_soft)


os.register_at_fork(before=_retire_threads)
