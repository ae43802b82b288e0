"""Adding the vectors of the leaves that rows have reached to their margins."""

from libc.stdint cimport int32_t, int64_t

from fastimpl.runtime.buffers cimport address
from fastimpl.runtime.threads cimport run_tasks

cdef enum:
    ROWS = 256  # in a task
    CHUNK = 8  # Outputs are added this many at a time, and stay in registers meanwhile.

PADDING = CHUNK


ctypedef struct Job:
    Py_ssize_t n_rows, n_trees, n_outputs
    const int32_t* leaves
    const int64_t* roots
    const float* vectors
    float* margins


cdef void add_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef Py_ssize_t row, chunk, first, tree, k, count
    cdef float sums[CHUNK]
    cdef const float* vector
    cdef float* margins
    for row in range(index * ROWS, min((index + 1) * ROWS, job.n_rows)):
        for chunk in range((job.n_outputs + CHUNK - 1) // CHUNK):
            first = chunk * CHUNK
            margins = job.margins + row * job.n_outputs + first
            count = job.n_outputs - first
            for k in range(CHUNK):
                sums[k] = margins[k] if k < count else 0
            for tree in range(job.n_trees):
                vector = job.vectors + first + job.n_outputs * (
                    job.roots[tree] + job.leaves[row * job.n_trees + tree])
                for k in range(CHUNK):
                    sums[k] += vector[k]
            for k in range(CHUNK):
                if k < count:
                    margins[k] = sums[k]


def add_vectors(leaves, roots, vectors, margins, int n_threads):
    """Add each tree in turn to float32 (rows, outputs) margins.

    `leaves` is int32 (rows, trees). `vectors` has the float32 values of every node, followed by
    PADDING zeros, and int64 `roots` has the number of each tree's first node there.
    """
    cdef Job job = Job(
        len(margins), leaves.shape[1], margins.shape[1], <const int32_t*>address(leaves),
        <const int64_t*>address(roots), <const float*>address(vectors), <float*>address(margins))
    with nogil:
        run_tasks(add_task, &job, (job.n_rows + ROWS - 1) // ROWS, n_threads,
                  job.n_rows * job.n_trees * (1 + 0.1 * job.n_outputs))
