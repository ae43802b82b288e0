# Dividing a batch of jobs into pieces for the threads. Work is counted in rows of one tile.
#
# Groups of columns need no merging, but each reads all of the node's rows. Chunks of rows are read
# once, but each thread's partial histogram must be cleared and then fetched by other cores.

cdef enum:
    CHUNKS_PER_THREAD = 8
    FEWEST_CHUNK_ROWS = 1024
    FEWEST_LANES = 4  # in a group
    FINISHING_COST = 3  # of one cell, in additions
    CACHED_BYTES = 1 << 19  # A tile of this size stays in each core's cache.


ctypedef struct Shares:
    Py_ssize_t n_rows, n_builds, n_merges, n_pointers, most_partials


cdef void divide(const Build* b, Job* job, double per_thread, double finishing) noexcept nogil:
    """Choose a job's groups and chunks, given each thread's share of the batch."""
    # Two threads get a piece each. More need smaller pieces if they are to end together.
    cdef int n_pieces = <int>ceil(
        (job.n_rows + finishing) / per_thread * min(b.n_threads - 1, 2) - 0.1)
    cdef int most_groups = b.tiles.width // FEWEST_LANES
    # Below this much work for a thread, reading rows again costs less than merging.
    cdef double little = finishing * (12 if b.tiles.n_rows * b.tiles.width <= CACHED_BYTES else 3)
    if not b.tiles.code_size:
        # A sparse tile can have so many cells that most of the work is in finishing them.
        job.n_groups = <int>max(min(n_pieces, 2 * finishing / (job.n_rows + 1)), 1)
    elif most_groups > 1 and per_thread < little:
        if n_pieces <= 2 * most_groups or job.n_rows < 4 * FEWEST_CHUNK_ROWS:
            job.n_groups = max(min(n_pieces, most_groups), 1)
            return
        job.n_groups = (b.tiles.width + BAND - 1) // BAND
    cdef double chunk_rows = max(per_thread * job.n_groups / CHUNKS_PER_THREAD, finishing,
                                 <double>FEWEST_CHUNK_ROWS)
    job.n_chunks = <int>max(job.n_rows / chunk_rows + 0.5, 1)


cdef Shares share_out(const Build* b, Job* jobs, Py_ssize_t n_jobs, Py_ssize_t n_tiles,
                      double cells_per_entry) noexcept nogil:
    """Divide the jobs, and count what their pieces need."""
    cdef Shares shares = Shares(0, 0, 0, 0, 0)
    cdef Py_ssize_t i, n_merged = 0
    cdef double finishing = max(FINISHING_COST * cells_per_entry, 1.0)
    for i in range(n_jobs):
        shares.n_rows += jobs[i].n_rows
    cdef double per_thread = (shares.n_rows + n_jobs * finishing) * n_tiles / b.n_threads
    for i in range(n_jobs):
        if b.n_threads > 1:
            divide(b, jobs + i, per_thread, finishing)
        shares.n_builds += n_tiles * jobs[i].n_groups * jobs[i].n_chunks
        n_merged += n_tiles * (jobs[i].n_chunks > 1)
    cdef Py_ssize_t n_groups, each = 2 * b.n_threads // max(n_merged, 1) + 1
    if b.tiles.code_size:
        each = min(each, b.tiles.width)
    for i in range(n_jobs):
        if jobs[i].n_chunks > 1:
            n_groups = n_tiles * jobs[i].n_groups
            jobs[i].n_merges = max(each // jobs[i].n_groups, 1)
            shares.n_merges += n_groups * jobs[i].n_merges
            shares.n_pointers += n_groups * b.n_threads
            shares.most_partials += n_groups * min(jobs[i].n_chunks, b.n_threads)
    return shares


cdef void list_pieces(Job* jobs, Py_ssize_t n_jobs, int n_tiles, int n_threads, Cell** pointers,
                      Piece* builds, Piece* merges) noexcept nogil:
    """List the tasks. A group's chunks are neighbours, so that few threads meet each group."""
    cdef Py_ssize_t i
    cdef int tile, group, chunk
    cdef Job* job
    for i in range(n_jobs):
        job = jobs + i
        for tile in range(n_tiles):
            for group in range(job.n_groups):
                for chunk in range(job.n_chunks):
                    builds[0] = Piece(job, tile, chunk, group)
                    builds += 1
        if job.n_chunks == 1:
            continue
        job.partials = pointers
        pointers += n_tiles * job.n_groups * n_threads
        for tile in range(n_tiles):
            for group in range(job.n_groups * job.n_merges):
                merges[0] = Piece(job, tile, 0, group)
                merges += 1
