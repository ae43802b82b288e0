# `thread` is below the `n_threads` of the call, so it can index scratch space.
ctypedef void (*Task)(void* context, Py_ssize_t index, int thread) noexcept nogil

# Run tasks 0 to `count` - 1 in any order, though neighbours tend to share a thread. `work`
# estimates their total time in nanoseconds; a job too short to share runs on the calling thread.
cdef void run_tasks(Task task, void* context, Py_ssize_t count, int n_threads,
                    double work) noexcept nogil
