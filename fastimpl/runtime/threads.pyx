"""The one place that starts threads.

A parallel region around each job would end at a barrier, and wait there for any thread that has
lost its core. A tree is dozens of short jobs, so one busy core would slow training several times.
Instead the workers of a thread pool stay awake and pick up tasks while jobs keep coming. The caller
works too, and waits only for tasks that a worker has really begun. So a pool works with any number
of the threads that were asked for.

The workers are POSIX threads, because OpenMP ends the process when it cannot start a thread. OpenMP
only supplies the default thread count, which users limit with OMP_NUM_THREADS or threadpoolctl.
"""

import os

cimport openmp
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
    int pthread_join(pthread_t thread, void** result)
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
    #undef CPU_SET
    #define CPU_CLR(...)
    #define CPU_SET(...)
    #endif
    """
    ctypedef struct cpu_set_t:
        pass
    int sched_getaffinity(int thread, size_t size, cpu_set_t* cores)
    int sched_setaffinity(int thread, size_t size, const cpu_set_t* cores)
    int sched_getcpu()
    int pthread_attr_setaffinity_np(pthread_attr_t* attributes, size_t size, const cpu_set_t* cores)
    void CPU_CLR(int core, cpu_set_t* cores)
    void CPU_SET(int core, cpu_set_t* cores)


cdef extern from "<omp.h>" nogil:
    int omp_get_num_places()
    int omp_get_place_num_procs(int place)
    void omp_get_place_proc_ids(int place, int* cores)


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
    MOST_POOLS = 64  # Callers beyond this many at once work alone.
    MOST_CORES = 1024  # A cpu_set_t holds this many.
    # In nanoseconds:
    SHORTEST_SHARED_JOB = 6_000
    WORTH_A_NEW_POOL = 100_000  # of jobs that follow each other closely
    IDLE_TIMEOUT = 2_000_000  # how long a pool waits for another job


ctypedef struct Pool:
    int64_t n_threads  # as asked for, with the caller; 0 once the workers have ended
    int64_t in_use, stopping, last_job
    Task task
    void* context
    int64_t count, unclaimed, finished
    cpu_set_t cores  # the caller's
    bint started_elsewhere
    char padding[128]  # This keeps pools off each other's cache lines.


ctypedef struct Worker:
    Pool* pool
    int number  # from 1, since the caller is thread 0


cdef Pool pools[MOST_POOLS]
cdef int64_t work_done_alone = 0, last_job_alone = 0  # only steer, so races on them do no harm
cdef int64_t shared_time = 0
cdef int first_openmp_limit = openmp.omp_get_max_threads()


cdef inline int64_t now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec * 1_000_000_000LL + time.tv_nsec


cdef inline void take_tasks(Pool* pool, int thread) noexcept nogil:
    """A claim that succeeds holds the job open, so its fields can be read afterwards."""
    cdef int64_t unclaimed
    while load(&pool.unclaimed) > 0:
        unclaimed = fetch_and_add(&pool.unclaimed, -1)
        if unclaimed > 0:
            pool.task(pool.context, pool.count - unclaimed, thread)
            fetch_and_add(&pool.finished, 1)


cdef inline bint idle(int64_t turn) noexcept nogil:
    """One turn of a wait. Now and then it offers the core to others, and says so."""
    pause()
    if turn % 64:
        return False
    sched_yield()
    return True


cdef void serve(Pool* pool, int thread) noexcept nogil:
    cdef int64_t turn = 0
    while not load(&pool.stopping):
        take_tasks(pool, thread)
        turn += 1
        if idle(turn) and not load(&pool.in_use) and now() - load(&pool.last_job) > IDLE_TIMEOUT:
            store(&pool.stopping, True)


cdef void* run_worker(void* argument) noexcept nogil:
    """Start the next two workers of a binary tree, take tasks, and wait for those two to end."""
    cdef Worker* worker = <Worker*>argument
    cdef Worker children[2]
    cdef pthread_t threads[2]
    cdef int number, started = 0
    for number in range(2 * worker.number, min(2 * worker.number + 2, worker.pool.n_threads)):
        children[started] = Worker(worker.pool, number)
        if pthread_create(threads + started, NULL, run_worker, children + started) == 0:
            started += 1
    serve(worker.pool, worker.number)
    for number in range(started):
        pthread_join(threads[number], NULL)
    return NULL


cdef void* run_pool(void* argument) noexcept nogil:
    cdef Worker first = Worker(<Pool*>argument, 1)
    if first.pool.started_elsewhere:
        sched_setaffinity(0, sizeof(cpu_set_t), &first.pool.cores)
    run_worker(&first)
    store(&first.pool.n_threads, 0)
    return NULL


cdef void add_openmp_places(cpu_set_t* cores) noexcept nogil:
    """Under OMP_PROC_BIND or OMP_PLACES, OpenMP has tied the caller to the first place alone."""
    cdef int listed[MOST_CORES]
    cdef int place, i
    for place in range(omp_get_num_places()):
        if omp_get_place_num_procs(place) <= MOST_CORES:
            omp_get_place_proc_ids(place, listed)
            for i in range(omp_get_place_num_procs(place)):
                CPU_SET(listed[i], cores)


cdef bint launch(Pool* pool, bint elsewhere) noexcept nogil:
    """Start the first worker; with `elsewhere`, only on a core other than the caller's.

    In a virtual machine, Linux would queue a new thread behind the caller for milliseconds rather
    than wake a sleeping core.
    """
    cdef pthread_attr_t attributes
    cdef pthread_t first
    cdef cpu_set_t others
    if elsewhere and sched_getaffinity(0, sizeof(cpu_set_t), &pool.cores) != 0:
        return False
    pthread_attr_init(&attributes)
    pool.started_elsewhere = elsewhere
    if elsewhere:
        add_openmp_places(&pool.cores)
        others = pool.cores
        CPU_CLR(sched_getcpu(), &others)
        pthread_attr_setaffinity_np(&attributes, sizeof(cpu_set_t), &others)
    cdef bint started = pthread_create(&first, &attributes, run_pool, pool) == 0
    pthread_attr_destroy(&attributes)
    if started:
        pthread_detach(first)
    return started


cdef Pool* acquire_idle_pool(int n_threads) noexcept nogil:
    cdef Pool* pool
    cdef int i
    for i in range(MOST_POOLS):
        pool = pools + i
        if load(&pool.n_threads) == n_threads and swap_if(&pool.in_use, False, True):
            if load(&pool.n_threads) == n_threads and not load(&pool.stopping):
                return pool
            store(&pool.in_use, False)
    return NULL


cdef Pool* start_pool(int n_threads) noexcept nogil:
    cdef Pool* pool
    cdef int i
    for i in range(MOST_POOLS):
        pool = pools + i
        if load(&pool.n_threads) == 0 and swap_if(&pool.in_use, False, True):
            if load(&pool.n_threads) == 0:
                store(&pool.stopping, False)
                store(&pool.n_threads, n_threads)
                if launch(pool, True) or launch(pool, False):
                    return pool
                store(&pool.n_threads, 0)
            store(&pool.in_use, False)
    return NULL


cdef Pool* acquire_pool(int n_threads, double work) noexcept nogil:
    global work_done_alone, last_job_alone
    cdef Pool* pool = acquire_idle_pool(n_threads)
    if pool != NULL:
        return pool
    if now() - last_job_alone > IDLE_TIMEOUT // 8:
        work_done_alone = 0
    work_done_alone += <int64_t>min(work, <double>WORTH_A_NEW_POOL)
    last_job_alone = now()
    return start_pool(n_threads) if work_done_alone >= WORTH_A_NEW_POOL else NULL


cdef void run_tasks(Task task, void* context, Py_ssize_t count, int n_threads,
                    double work) noexcept nogil:
    cdef Pool* pool = NULL
    cdef Py_ssize_t index, turn = 1
    if n_threads > 1 and count > 1 and work >= SHORTEST_SHARED_JOB:
        pool = acquire_pool(n_threads, work)
    if pool == NULL:
        for index in range(count):
            task(context, index, 0)
        return
    cdef int64_t start = now()
    pool.task, pool.context, pool.count, pool.finished = task, context, count, 0
    store(&pool.unclaimed, count)
    take_tasks(pool, 0)
    while load(&pool.finished) < count:
        idle(turn)
        turn += 1
    store(&pool.last_job, now())
    fetch_and_add(&shared_time, pool.last_job - start)
    store(&pool.in_use, False)


def shared_seconds():
    """How long callers have spent in jobs that threads shared; the rest of a fit is serial."""
    return shared_time * 1e-9


def instruction_set_level():
    """0 for portable code only, 1 with AVX2, 2 with AVX-512 as well."""
    return ls_instruction_set_level()


def openmp_default():
    return min(openmp.omp_get_max_threads(), openmp.omp_get_num_procs())


def openmp_limit():
    """Return the number of cores, or any lower limit that was set since this module was loaded."""
    cdef int limit = openmp.omp_get_max_threads(), cores = openmp.omp_get_num_procs()
    return min(limit, cores) if limit < first_openmp_limit else cores


def _forget_pools():
    memset(pools, 0, sizeof(pools))


# A forked child inherits none of the workers.
os.register_at_fork(after_in_child=_forget_pools)
