"""The one place that starts threads."""

import os

cimport openmp
from cython.parallel cimport prange, threadid
from posix.time cimport CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME_ID, clock_gettime, timespec
from posix.types cimport clockid_t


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
    Py_ssize_t fetch_and_add "__sync_fetch_and_add"(Py_ssize_t* counter, Py_ssize_t step)
    int omp_pause_soft
    int omp_pause_resource_all(int kind)


cdef double SHORTEST_SHARED_JOB = 15e3

# OpenMP waits for every thread, so a core that another process holds can make sharing slower
# than working alone. The seconds that sharing saves are therefore tallied, and when it runs at a
# loss the caller works alone for a while, longer each time. Races on these do no harm.
cdef double MOST_CREDIT = 0.02, MOST_DEBT = 0.01, SHORTEST_PAUSE = 0.02, LONGEST_PAUSE = 0.64
cdef double credit = 0, pause = SHORTEST_PAUSE, alone_until = 0


cdef inline double seconds(clockid_t clock) noexcept nogil:
    cdef timespec now
    clock_gettime(clock, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef void run_tasks(Task task, void* context, Py_ssize_t count, int n_threads,
                    double work) noexcept nogil:
    cdef Py_ssize_t index, _
    cdef double began, worked = 0
    if n_threads > 1 and count > 1 and work >= SHORTEST_SHARED_JOB:
        began = seconds(CLOCK_MONOTONIC)
        if began >= alone_until:
            index = 0
            for _ in prange(n_threads, schedule="static", num_threads=n_threads):
                worked += take_tasks(task, context, &index, count, threadid())
            tally(worked, began, seconds(CLOCK_MONOTONIC))
            return
    for index in range(count):
        task(context, index, 0)


cdef double take_tasks(Task task, void* context, Py_ssize_t* taken, Py_ssize_t count,
                       int thread) noexcept nogil:
    """Returns the processor time spent."""
    cdef double began = seconds(CLOCK_THREAD_CPUTIME_ID)
    cdef Py_ssize_t index = fetch_and_add(taken, 1)
    while index < count:
        task(context, index, thread)
        index = fetch_and_add(taken, 1)
    return seconds(CLOCK_THREAD_CPUTIME_ID) - began


cdef void tally(double worked, double began, double ended) noexcept nogil:
    global credit, pause, alone_until
    credit += worked - (ended - began)
    if credit > MOST_CREDIT:
        credit, pause = MOST_CREDIT, SHORTEST_PAUSE
    elif credit < -MOST_DEBT:
        credit, alone_until, pause = 0, ended + pause, min(2 * pause, LONGEST_PAUSE)


def instruction_set_level():
    """0 for portable code only, 1 with AVX2, 2 with AVX-512 as well."""
    return ls_instruction_set_level()


def openmp_default():
    return min(openmp.omp_get_max_threads(), openmp.omp_get_num_procs())


def _retire_threads():
    # A forked child would wait for ever on pool threads that it has not inherited.
    omp_pause_resource_all(omp_pause_soft)


os.register_at_fork(before=_retire_threads)
