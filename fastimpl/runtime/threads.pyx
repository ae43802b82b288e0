"""The one place that starts threads.

A parallel region around each job would end at a barrier, and wait there for any thread that has
lost its core. A tree is dozens of short jobs, so one busy core would slow training several times.
Instead a crew of helpers stays inside one OpenMP region and picks up tasks while jobs keep coming.
The caller works too, and waits only for tasks that a helper has really begun.
"""

import os

cimport openmp
from cython.parallel cimport prange
from libc.stdint cimport int64_t
from libc.string cimport memset
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_attr_t:
        pass
    int pthread_attr_init(pthread_attr_t* attributes)
    int pthread_attr_destroy(pthread_attr_t* attributes)
    int pthread_create(pthread_t* thread, pthread_attr_t* attributes,
                       void* (*run)(void*) noexcept nogil, void* argument)
    int pthread_detach(pthread_t thread)
    int sched_yield()


cdef extern from * nogil:
    """
    #ifndef __GLIBC__
    typedef struct { char unused; } ls_cores;
    #define cpu_set_t ls_cores
    #define sched_getaffinity(...) -1
    #define sched_setaffinity(...) -1
    #define sched_getcpu() 0
    #define pthread_attr_setaffinity_np(...) -1
    #undef CPU_CLR
    #define CPU_CLR(...)
    #endif
    """
    ctypedef struct cpu_set_t:
        pass
    int sched_getaffinity(int thread, size_t size, cpu_set_t* cores)
    int sched_setaffinity(int thread, size_t size, const cpu_set_t* cores)
    int sched_getcpu()
    int pthread_attr_setaffinity_np(pthread_attr_t* attributes, size_t size, const cpu_set_t* cores)
    void CPU_CLR(int core, cpu_set_t* cores)


cdef extern from * nogil:
    """
    #define ls_load(at) __atomic_load_n(at, __ATOMIC_ACQUIRE)
    #define ls_store(at, value) __atomic_store_n(at, value, __ATOMIC_RELEASE)
    #ifdef __x86_64__
    #define ls_pause __builtin_ia32_pause
    #define HAS __builtin_cpu_supports
    static int ls_instruction_set_level(void) {
        if (!(HAS("avx2") && HAS("bmi") && HAS("bmi2") && HAS("popcnt"))) return 0;
        return 1 + (HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl")
                    && HAS("avx512vbmi") && HAS("avx512vbmi2"));
    }
    #else
    #define ls_pause() ((void)0)
    #define ls_instruction_set_level() 0
    #endif
    """
    int64_t load "ls_load"(int64_t* at)
    void store "ls_store"(int64_t* at, int64_t value)
    int64_t fetch_and_add "__sync_fetch_and_add"(int64_t* at, int64_t step)
    bint swap_if "__sync_bool_compare_and_swap"(int64_t* at, int64_t expected, int64_t value)
    void pause "ls_pause"()
    int ls_instruction_set_level()


cdef enum:
    MOST_CREWS = 64  # callers beyond this many at once work alone
    # In nanoseconds:
    SHORTEST_SHARED_JOB = 6_000
    WORTH_A_NEW_CREW = 100_000  # of jobs that follow each other closely
    PATIENCE = 2_000_000  # how long a crew waits for another job


ctypedef struct Crew:
    int64_t n_threads  # with the caller; 0 once the helpers are gone
    int64_t hired, leaving, last_job
    Task task
    void* context
    int64_t count, unclaimed, finished
    cpu_set_t cores  # the caller's
    bint started_elsewhere
    char padding[128]  # keeps crews off each other's cache lines


cdef Crew crews[MOST_CREWS]
cdef int64_t work_done_alone = 0, last_job_alone = 0  # only steer, so races on them do no harm
cdef int64_t shared_time = 0


cdef inline int64_t now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec * 1_000_000_000LL + time.tv_nsec


cdef inline void take_tasks(Crew* crew, int thread) noexcept nogil:
    """A claim that succeeds holds the job open, so its fields can be read afterwards."""
    cdef int64_t unclaimed
    while load(&crew.unclaimed) > 0:
        unclaimed = fetch_and_add(&crew.unclaimed, -1)
        if unclaimed > 0:
            crew.task(crew.context, crew.count - unclaimed, thread)
            fetch_and_add(&crew.finished, 1)


cdef inline bint idle(int64_t turn) noexcept nogil:
    """One turn of a wait. Now and then it offers the core to others, and says so."""
    pause()
    if turn % 64:
        return False
    sched_yield()
    return True


cdef void serve(Crew* crew, int thread) noexcept nogil:
    cdef int64_t turn = 0
    while not load(&crew.leaving):
        take_tasks(crew, thread)
        turn += 1
        if idle(turn) and not load(&crew.hired) and now() - load(&crew.last_job) > PATIENCE:
            store(&crew.leaving, True)


cdef void* host_crew(void* argument) noexcept nogil:
    cdef Crew* crew = <Crew*>argument
    cdef int thread, n_threads = crew.n_threads
    if crew.started_elsewhere:
        sched_setaffinity(0, sizeof(cpu_set_t), &crew.cores)
    for thread in prange(1, n_threads, schedule="static", num_threads=n_threads - 1):
        serve(crew, thread)
    store(&crew.n_threads, 0)
    return NULL


cdef bint launch(Crew* crew, bint elsewhere) noexcept nogil:
    """`elsewhere` begins on a core other than the caller's, and fails if there is none.

    In a virtual machine, Linux would queue a new thread behind the caller for milliseconds rather
    than wake a sleeping core.
    """
    cdef pthread_attr_t attributes
    cdef pthread_t host
    cdef cpu_set_t others
    if elsewhere and sched_getaffinity(0, sizeof(cpu_set_t), &crew.cores) != 0:
        return False
    pthread_attr_init(&attributes)
    crew.started_elsewhere = elsewhere
    if elsewhere:
        others = crew.cores
        CPU_CLR(sched_getcpu(), &others)
        pthread_attr_setaffinity_np(&attributes, sizeof(cpu_set_t), &others)
    cdef bint started = pthread_create(&host, &attributes, host_crew, crew) == 0
    pthread_attr_destroy(&attributes)
    if started:
        pthread_detach(host)
    return started


cdef Crew* waiting_crew(int n_threads) noexcept nogil:
    cdef Crew* crew
    cdef int i
    for i in range(MOST_CREWS):
        crew = crews + i
        if load(&crew.n_threads) == n_threads and swap_if(&crew.hired, False, True):
            if load(&crew.n_threads) == n_threads and not load(&crew.leaving):
                return crew
            store(&crew.hired, False)
    return NULL


cdef Crew* new_crew(int n_threads) noexcept nogil:
    cdef Crew* crew
    cdef int i
    for i in range(MOST_CREWS):
        crew = crews + i
        if load(&crew.n_threads) == 0 and swap_if(&crew.hired, False, True):
            if load(&crew.n_threads) == 0:
                store(&crew.leaving, False)
                store(&crew.n_threads, n_threads)
                if launch(crew, True) or launch(crew, False):
                    return crew
                store(&crew.n_threads, 0)
            store(&crew.hired, False)
    return NULL


cdef Crew* hire(int n_threads, double work) noexcept nogil:
    global work_done_alone, last_job_alone
    cdef Crew* crew = waiting_crew(n_threads)
    if crew != NULL:
        return crew
    if now() - last_job_alone > PATIENCE // 8:
        work_done_alone = 0
    work_done_alone += <int64_t>min(work, <double>WORTH_A_NEW_CREW)
    last_job_alone = now()
    return new_crew(n_threads) if work_done_alone >= WORTH_A_NEW_CREW else NULL


cdef void run_tasks(Task task, void* context, Py_ssize_t count, int n_threads,
                    double work) noexcept nogil:
    cdef Crew* crew = NULL
    cdef Py_ssize_t index, turn = 1
    if n_threads > 1 and count > 1 and work >= SHORTEST_SHARED_JOB:
        crew = hire(n_threads, work)
    if crew == NULL:
        for index in range(count):
            task(context, index, 0)
        return
    cdef int64_t start = now()
    crew.task, crew.context, crew.count, crew.finished = task, context, count, 0
    store(&crew.unclaimed, count)
    take_tasks(crew, 0)
    while load(&crew.finished) < count:
        idle(turn)
        turn += 1
    store(&crew.last_job, now())
    fetch_and_add(&shared_time, crew.last_job - start)
    store(&crew.hired, False)


def shared_seconds():
    """How long callers have spent in jobs that threads shared; the rest of a fit is serial."""
    return shared_time * 1e-9


def instruction_set_level():
    """0 for portable code only, 1 with AVX2, 2 with AVX-512 as well."""
    return ls_instruction_set_level()


def openmp_default():
    return min(openmp.omp_get_max_threads(), openmp.omp_get_num_procs())


def _forget_crews():
    memset(crews, 0, sizeof(crews))


# A child inherits no helpers. No caller's own thread ever owns an OpenMP pool, so none goes stale.
os.register_at_fork(after_in_child=_forget_crews)
