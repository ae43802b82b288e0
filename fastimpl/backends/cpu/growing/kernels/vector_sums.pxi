# One feature's sums in a node of a vector tree: from rows, from a histogram or by subtraction.

cdef Py_ssize_t gather_rows(Search* s, Py_ssize_t id) noexcept nogil:
    """Copy the numbers and gradients of a node's live rows to scratch space, and count them."""
    cdef Rows given = s.batch.rows
    cdef Py_ssize_t i, k, shard, first, count = 0, width = s.batch.padded_outputs
    cdef Span span
    for shard in range(given.n_shards):
        span = given.spans[2 * (id * given.n_shards + shard) + LIVE]
        first = shard * given.shard_size
        for i in range(span.begin, span.end):
            s.rows[count] = first + given.rows[first + i]
            count += 1
    for i in range(count):
        s.pairs[(i + 1) * width - 1] = Pair(0, 0)
        for k in range(s.batch.n_outputs):
            s.pairs[i * width + k] = given.pairs[k * given.n_rows + s.rows[i]]
    return count


cdef inline void add_rows(Search s, const Code* column, Py_ssize_t count,
                          Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i, k, code
    for i in range(count):
        code = column[s.rows[i]]
        s.touched[code] = True
        for k in range(width // 2):
            ls_add_two(s.summed + code * width + 2 * k, s.pairs + i * width + 2 * k)


cdef void sum_rows(Search* s, Py_ssize_t count) noexcept nogil:
    """Sum the gathered rows by the feature's bins, and list the bins that they touch."""
    cdef Rows given = s.batch.rows
    cdef const char* column = given.columns + s.feature * given.n_rows * given.code_size
    cdef Py_ssize_t width = s.batch.padded_outputs
    cdef int bin, n_listed = 0, n_bins = s.n_bins
    cdef int32_t* listed = s.listed
    cdef uint8_t* touched = s.touched
    if given.code_size == 1 and width <= 6:  # With a constant width, the inner loop unrolls.
        if width == 2:
            add_rows(s[0], <const uint8_t*>column, count, 2)
        elif width == 4:
            add_rows(s[0], <const uint8_t*>column, count, 4)
        else:
            add_rows(s[0], <const uint8_t*>column, count, 6)
    elif given.code_size == 1:
        add_rows(s[0], <const uint8_t*>column, count, width)
    elif given.code_size == 2:
        add_rows(s[0], <const uint16_t*>column, count, width)
    else:
        add_rows(s[0], <const uint32_t*>column, count, width)
    for bin in range(n_bins):
        listed[n_listed] = bin
        n_listed += touched[bin]
    memset(touched, 0, n_bins + 1)
    s.cells, s.output_step, s.bin_step, s.n_listed = s.summed, 1, width, n_listed


cdef void clear_sums(Search* s) noexcept nogil:
    cdef Py_ssize_t i, size = s.batch.padded_outputs * sizeof(Cell)
    if 4 * s.n_listed > s.n_bins:
        memset(s.summed, 0, s.n_bins * size)
    else:
        for i in range(s.n_listed):
            memset(<Cell*>cell_at(s, 0, s.listed[i]), 0, size)
    memset(<Cell*>cell_at(s, 0, s.n_bins), 0, size)  # the missing values


cdef void save_sums(const Search* s, Cell* histogram) noexcept nogil:
    cdef Py_ssize_t k, bin, n_bins = s.n_bins, step = s.bin_step
    cdef const Cell* cells
    cdef Cell* saved
    for k in range(s.batch.n_outputs):
        cells, saved = cell_at(s, k, 0), histogram + k * s.batch.n_cells + s.batch.indptr[s.feature]
        for bin in range(n_bins):
            saved[bin] = cells[bin * step]


cdef void subtract_sums(const Search* s, Cell* histogram) noexcept nogil:
    cdef Py_ssize_t i, k, count = s.n_listed, step = s.bin_step
    cdef const int32_t* listed = s.listed
    cdef const WidePair* cells
    cdef WidePair* rest
    for k in range(s.batch.n_outputs):
        cells = <const WidePair*>cell_at(s, k, 0)
        rest = <WidePair*>histogram + k * s.batch.n_cells + s.batch.indptr[s.feature]
        for i in range(count):
            rest[listed[i]] = ls_minus(rest[listed[i]], cells[listed[i] * step])


cdef void read_histogram(Search* s, const Cell* histogram) noexcept nogil:
    """Point to the feature's cells, and list the bins that hold something, or else all of them."""
    cdef Py_ssize_t k
    cdef int bin, n_listed = 0, n_bins = s.n_bins
    cdef int64_t* bits = <int64_t*>s.below
    cdef int32_t* listed = s.listed
    cdef const Cell* cells = histogram + s.batch.indptr[s.feature]
    s.cells, s.output_step, s.bin_step = cells, s.batch.n_cells, 1
    for bin in range(n_bins):
        listed[bin] = bin
        n_listed += cells[bin].hess != 0
    if 4 * n_listed > 3 * n_bins:  # So few bins are empty that finding them would not pay.
        s.n_listed = n_bins
        return
    memset(bits, 0, n_bins * sizeof(int64_t))
    for k in range(s.batch.n_outputs):
        cells = cell_at(s, k, 0)
        for bin in range(n_bins):
            bits[bin] |= cells[bin].grad | cells[bin].hess
    n_listed = 0
    for bin in range(n_bins):
        listed[n_listed] = bin
        n_listed += bits[bin] != 0
    s.n_listed = n_listed
