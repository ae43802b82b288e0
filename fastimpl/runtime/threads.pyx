"""The one place that starts threads.

A parallel region around each job would end at a barrier, and wait there for any thread that has
lost its core. A tree is dozens of short jobs, so one busy core would slow training several times.
Instead the workers of a thread pool stay awake and pick up tasks while jobs keep coming. The caller
works too, and waits only for tasks that a worker has really begun. So a pool works with any number
of the threads that were asked for. In a pause the workers sleep, and after a long one they end.

Each thread starts on its own run of a job's tasks, and then helps with the others' runs. Jobs over
the same rows therefore find most of them in the cache of the core that last had them.

The workers are POSIX threads, because OpenMP ends the process when it cannot start a thread. OpenMP
only supplies the default thread count, which users limit with OMP_NUM_THREADS or threadpoolctl.
"""

import os
from contextlib import contextmanager

cimport openmp
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memset
from posix.time cimport (
    CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_THREAD_CPUTIME_ID, clock_gettime, timespec
)
from posix.types cimport clockid_t


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_attr_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_mutex_init(pthread_mutex_t* lock, void* attributes)
    int pthread_mutex_lock(pthread_mutex_t* lock)
    int pthread_mutex_unlock(pthread_mutex_t* lock)
    int pthread_cond_init(pthread_cond_t* condition, void* attributes)
    int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* lock, timespec* until)
    int pthread_cond_signal(pthread_cond_t* condition)
    int pthread_cond_broadcast(pthread_cond_t* condition)
    int pthread_attr_init(pthread_attr_t* attributes)
    int pthread_attr_destroy(pthread_attr_t* attributes)
    int pthread_create(pthread_t* thread, pthread_attr_t* attributes,
                       void* (*run)(void*) noexcept nogil, void* argument)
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
    MOST_THREADS = 256
    # In nanoseconds:
    SHORTEST_SHARED_JOB = 6_000
    WORTH_MORE_THREADS = 100_000  # of jobs that follow each other closely
    AWAKE_TIME = 2_000_000  # how long a worker looks for another job before it sleeps
    SLEEP_TIME = 250_000_000  # how long it then sleeps before it ends

MAX_THREADS = MOST_THREADS


ctypedef struct Run:  # One thread's consecutive tasks.
    int64_t unclaimed, end
    char padding[112]  # Processors fetch cache lines in pairs.


ctypedef struct Pool:
    int64_t n_threads  # as asked for, with the caller; 0 once the workers have ended
    int64_t stopping, n_jobs
    Task task
    void* context
    char padding[128]  # Idle workers keep reading the fields above, so those below stay apart.
    int64_t in_use, finished, n_asleep
    bint has_lock, started_elsewhere, needs_joining
    pthread_t first_worker
    pthread_mutex_t lock
    pthread_cond_t woken
    cpu_set_t cores  # the caller's
    Run runs[MOST_THREADS]


ctypedef struct Worker:
    Pool* pool
    int number  # from 1, since the caller is thread 0


cdef Pool pools[MOST_POOLS]
cdef int64_t work_done_alone = 0, last_job_alone = 0  # only steer, so races on them do no harm
cdef int first_openmp_limit = openmp.omp_get_max_threads()
cdef bint is_simulating = False
cdef list simulated_jobs = None


cdef inline int64_t read_clock(clockid_t clock) noexcept nogil:
    cdef timespec time
    clock_gettime(clock, &time)
    return time.tv_sec * 1_000_000_000LL + time.tv_nsec


cdef inline int64_t now() noexcept nogil:
    return read_clock(CLOCK_MONOTONIC)


cdef inline void take_tasks(Pool* pool, int n_threads, int thread) noexcept nogil:
    """A claim that succeeds holds the job open, so its fields can be read afterwards."""
    cdef int64_t unclaimed, n_done
    cdef Run* run
    cdef int i
    for i in range(thread, thread + n_threads):
        run, n_done = pool.runs + (i if i < n_threads else i - n_threads), 0
        while load(&run.unclaimed) > 0:
            unclaimed = fetch_and_add(&run.unclaimed, -1)
            if unclaimed > 0:
                pool.task(pool.context, run.end - unclaimed, thread)
                n_done += 1
        if n_done:
            fetch_and_add(&pool.finished, n_done)


cdef inline bint idle(int64_t turn) noexcept nogil:
    """One turn of a wait. Now and then it offers the core to others, and says so."""
    pause()
    if turn % 64:
        return False
    sched_yield()
    return True


cdef void wake(Pool* pool) noexcept nogil:
    """Wake one worker. It wakes the rest, which would take the caller too long."""
    pthread_mutex_lock(&pool.lock)
    pthread_cond_signal(&pool.woken)
    pthread_mutex_unlock(&pool.lock)


cdef void sleep_until_woken(Pool* pool, int64_t n_jobs) noexcept nogil:
    """Wait for the job that follows the first `n_jobs`, and end the pool if none comes."""
    cdef int64_t end = read_clock(CLOCK_REALTIME) + SLEEP_TIME
    cdef timespec until
    until.tv_sec, until.tv_nsec = end // 1_000_000_000, end % 1_000_000_000
    cdef bint timed_out = False
    pthread_mutex_lock(&pool.lock)
    fetch_and_add(&pool.n_asleep, 1)
    while load(&pool.n_jobs) == n_jobs and not load(&pool.stopping) and not timed_out:
        timed_out = pthread_cond_timedwait(&pool.woken, &pool.lock, &until) != 0
    fetch_and_add(&pool.n_asleep, -1)
    if load(&pool.n_jobs) == n_jobs and not load(&pool.in_use):
        store(&pool.stopping, True)
    pthread_mutex_unlock(&pool.lock)
    if load(&pool.n_jobs) != n_jobs or load(&pool.stopping):
        pthread_cond_broadcast(&pool.woken)


cdef void serve(Pool* pool, int thread) noexcept nogil:
    cdef int64_t turn = 0, n_jobs = -1, last_busy = 0
    cdef int n_threads = pool.n_threads
    while not load(&pool.stopping):
        turn += 1
        if load(&pool.n_jobs) != n_jobs:
            n_jobs = load(&pool.n_jobs)
            take_tasks(pool, n_threads, thread)
            turn, last_busy = 0, now()
        elif idle(turn) and now() - last_busy > AWAKE_TIME:
            sleep_until_woken(pool, n_jobs)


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


cdef bint find_cores(cpu_set_t* cores) noexcept nogil:
    """Find the cores that the caller's workers may use, and tell whether that is known."""
    cdef int listed[MOST_CORES]
    cdef int place, i
    memset(cores, 0, sizeof(cpu_set_t))
    if sched_getaffinity(0, sizeof(cpu_set_t), cores) != 0:
        return False
    # Under OMP_PROC_BIND or OMP_PLACES, OpenMP has tied the caller to the first place alone.
    for place in range(omp_get_num_places()):
        if omp_get_place_num_procs(place) <= MOST_CORES:
            omp_get_place_proc_ids(place, listed)
            for i in range(omp_get_place_num_procs(place)):
                CPU_SET(listed[i], cores)
    return True


cdef bint launch(Pool* pool, bint elsewhere) noexcept nogil:
    """Start the first worker; with `elsewhere`, only on a core other than the caller's.

    In a virtual machine, Linux would queue a new thread behind the caller for milliseconds rather
    than wake a sleeping core.
    """
    cdef pthread_attr_t attributes
    cdef cpu_set_t others
    if elsewhere and not find_cores(&pool.cores):
        return False
    pthread_attr_init(&attributes)
    pool.started_elsewhere = elsewhere
    if elsewhere:
        others = pool.cores
        CPU_CLR(sched_getcpu(), &others)
        pthread_attr_setaffinity_np(&attributes, sizeof(cpu_set_t), &others)
    pool.needs_joining = pthread_create(&pool.first_worker, &attributes, run_pool, pool) == 0
    pthread_attr_destroy(&attributes)
    return pool.needs_joining


cdef void join_workers(Pool* pool) noexcept nogil:
    """Wait for the workers of an acquired pool that is stopping or has stopped."""
    if pool.needs_joining:
        pthread_join(pool.first_worker, NULL)
        pool.needs_joining = False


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
                join_workers(pool)
                if not pool.has_lock:
                    pthread_mutex_init(&pool.lock, NULL)
                    pthread_cond_init(&pool.woken, NULL)
                    pool.has_lock = True
                store(&pool.stopping, False)
                store(&pool.n_threads, n_threads)
                if launch(pool, True) or launch(pool, False):
                    return pool
                store(&pool.n_threads, 0)
            store(&pool.in_use, False)
    return NULL


cdef void dismiss(Pool* pool) noexcept nogil:
    """Tell the workers of an acquired pool to end, wait for them, and let go of it."""
    store(&pool.stopping, True)
    wake(pool)
    join_workers(pool)
    store(&pool.in_use, False)


cdef Pool* acquire_pool(int n_threads, double work) noexcept nogil:
    """Return a pool that is awake, or wake or start one if there is enough work for it."""
    global work_done_alone, last_job_alone
    cdef cpu_set_t cores
    cdef Pool* pool = acquire_idle_pool(n_threads)
    if pool != NULL and load(&pool.n_asleep) < n_threads - 1:
        return pool
    if now() - last_job_alone > AWAKE_TIME // 8:
        work_done_alone = 0
    work_done_alone += <int64_t>min(work, <double>WORTH_MORE_THREADS)
    last_job_alone = now()
    if work_done_alone < WORTH_MORE_THREADS:
        if pool != NULL:
            store(&pool.in_use, False)
        return NULL
    if pool != NULL:
        find_cores(&cores)
        if memcmp(&cores, &pool.cores, sizeof(cpu_set_t)) == 0:
            return pool
        dismiss(pool)
    return start_pool(n_threads)


cdef inline Py_ssize_t run_start(int thread, Py_ssize_t count, int n_threads) noexcept nogil:
    """Return a thread's first task. Rounding up gives task 0 to the caller, who is never late."""
    return (thread * count + n_threads - 1) // n_threads


cdef void run_tasks(Task task, void* context, Py_ssize_t count, int n_threads,
                    double work) noexcept nogil:
    cdef Pool* pool = NULL
    cdef Py_ssize_t index, turn = 1
    cdef int thread
    n_threads = min(n_threads, <int>MOST_THREADS)
    if count > 1 and work >= SHORTEST_SHARED_JOB and is_simulating:
        simulate(task, context, count, n_threads)
        return
    if count > 1 and work >= SHORTEST_SHARED_JOB and n_threads > 1:
        pool = acquire_pool(n_threads, work)
    if pool == NULL:
        for index in range(count):
            task(context, index, 0)
        return
    pool.task, pool.context, pool.finished = task, context, 0
    for thread in range(n_threads):
        pool.runs[thread].end = run_start(thread + 1, count, n_threads)
        store(&pool.runs[thread].unclaimed,
              pool.runs[thread].end - run_start(thread, count, n_threads))
    fetch_and_add(&pool.n_jobs, 1)
    if load(&pool.n_asleep):
        wake(pool)
    take_tasks(pool, n_threads, 0)
    while load(&pool.finished) < count:
        idle(turn)
        turn += 1
    store(&pool.in_use, False)


cdef void simulate(Task task, void* context, Py_ssize_t count, int n_threads) noexcept nogil:
    """Run a job on the caller, timing each task as part of the thread that would claim it."""
    cdef int64_t busy[MOST_THREADS]
    cdef Py_ssize_t next_task[MOST_THREADS]
    cdef int64_t job_start = read_clock(CLOCK_THREAD_CPUTIME_ID)
    cdef int64_t start, end = job_start, longest = 0
    cdef int i, thread, run
    for i in range(n_threads):
        busy[i], next_task[i] = 0, run_start(i, count, n_threads)
    for _ in range(count):
        thread = 0
        for i in range(n_threads):
            thread = i if busy[i] < busy[thread] else thread
        run = thread
        while next_task[run] == run_start(run + 1, count, n_threads):
            run = (run + 1) % n_threads
        task(context, next_task[run], thread)
        start, end = end, read_clock(CLOCK_THREAD_CPUTIME_ID)
        busy[thread] += end - start
        next_task[run] += 1
        longest = max(longest, busy[thread])
    with gil:
        simulated_jobs.append((job_start, longest, end))


@contextmanager
def simulated_cores():
    """Have each job run on its caller, as if every thread had a core, and yield a growing list.

    A job adds its start, its busiest thread's time and its end, in the caller's CPU nanoseconds.
    """
    global is_simulating, simulated_jobs
    is_simulating, simulated_jobs = True, []
    try:
        yield simulated_jobs
    finally:
        is_simulating = False


def instruction_set_level():
    """0 for portable code only, 1 with AVX2, 2 with AVX-512 as well."""
    return ls_instruction_set_level()


def openmp_default():
    return min(openmp.omp_get_max_threads(), openmp.omp_get_num_procs())


def openmp_limit():
    """Return the number of cores, or any lower limit that was set since this module was loaded."""
    cdef int limit = openmp.omp_get_max_threads(), cores = openmp.omp_get_num_procs()
    return min(limit, cores) if limit < first_openmp_limit else cores


def _end_idle_pools():
    cdef Pool* pool
    cdef int i
    for i in range(MOST_POOLS):
        pool = pools + i
        if load(&pool.n_threads) and swap_if(&pool.in_use, False, True):
            with nogil:
                dismiss(pool)


def _forget_pools():
    cdef int i
    for i in range(MOST_POOLS):
        if pools[i].has_lock or pools[i].in_use:
            memset(pools + i, 0, sizeof(Pool))


# Python warns of a fork beside other threads, and the child inherits none of the workers.
os.register_at_fork(before=_end_idle_pools, after_in_child=_forget_pools)
