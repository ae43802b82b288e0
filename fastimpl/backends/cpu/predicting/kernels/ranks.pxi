# The first stage of sweep.pyx, which turns the values of a tile into ranks and table entries.

cdef enum:
    STRIP = 8  # neighbouring features that are read from a row-major tile together
    # Wide rows are read this many at a time, so that they stay in cache from strip to strip.
    BAND = 64
    WIDE_ROW = 96  # features
    STRIP_PITCH = TILE + 16  # keeps a strip's columns in different cache sets


cdef inline uint8_t* column_at(Tile tile, Py_ssize_t mask) noexcept nogil:
    return <uint8_t*>(tile.masks + mask)


cdef void read_dense(Job* job, Tile tile) noexcept nogil:
    cdef bint is_wide = job.rows.column_step == 1 and job.rows.row_step >= WIDE_ROW
    cdef Py_ssize_t n_rows, first = 0, height = BAND if is_wide else TILE
    while first < tile.n_rows:
        n_rows = min(height, tile.n_rows - first)
        if job.check and any_infinite(job.rows.values + (tile.first + first) * job.rows.row_step,
                                      n_rows * job.trees.n_features):
            job.found_infinity = True
        read_band(job, tile, first, n_rows, BAND * job.rows.row_step if is_wide else 3 * STRIP)
        first += height


cdef void read_band(const Job* job, Tile tile, Py_ssize_t first, Py_ssize_t n_rows,
                    Py_ssize_t ahead) noexcept nogil:
    """Convert `n_rows` dense rows to byte columns, prefetching the values `ahead` floats on."""
    cdef float buffer[STRIP * STRIP_PITCH + 16]
    cdef float* strip = <float*>aligned(&buffer[0])
    cdef const float* values = job.rows.values + (tile.first + first) * job.rows.row_step
    cdef const float* x
    cdef Py_ssize_t index, row, feature, begin = -STRIP, n_features = job.trees.n_features
    cdef Py_ssize_t width = (n_rows + 63) & -64
    cdef bint by_strips = job.rows.column_step == 1 and n_features >= STRIP
    for index in range(STRIP):
        memset(strip + index * STRIP_PITCH + n_rows, 0, 4 * (width - n_rows))
    for index in range(job.n_sources):
        feature, x = job.sources[index].feature, strip
        if by_strips:
            if feature >= begin + STRIP:
                begin = min(feature, n_features - STRIP)
                read_strip(values + begin, job.rows.row_step, n_rows, ahead, strip)
            x = strip + (feature - begin) * STRIP_PITCH
        elif job.rows.row_step == 1 and n_rows == width:
            x = values + feature * job.rows.column_step
        else:
            for row in range(n_rows):
                strip[row] = values[feature * job.rows.column_step + row * job.rows.row_step]
        if width == BAND:  # a constant keeps the ranks in registers
            convert(job, tile, job.sources + index, x, first, BAND)
        else:
            convert(job, tile, job.sources + index, x, first, width)


cdef void read_strip(const float* values, Py_ssize_t step, Py_ssize_t n_rows, Py_ssize_t ahead,
                     float* strip) noexcept nogil:
    cdef Py_ssize_t row = 0, k
    while row + TRANSPOSED_ROWS <= n_rows:
        for k in range(TRANSPOSED_ROWS):
            prefetch(values + (row + k) * step + ahead, 0, 2)
        for k in range(STRIP // 4):
            transpose(values + row * step + 4 * k, step, strip + 4 * k * STRIP_PITCH + row,
                      STRIP_PITCH)
        row += TRANSPOSED_ROWS
    for row in range(row, n_rows):
        for k in range(STRIP):
            strip[k * STRIP_PITCH + row] = values[row * step + k]


cdef inline uint16_t table_entry(float x, int32_t length) noexcept nogil:
    cdef int32_t entry = category_code(x) + 2
    return (entry if entry < length else 1) if x == x else 0


cdef inline void convert(const Job* job, Tile tile, const Source* source, const float* x,
                         Py_ssize_t first, Py_ssize_t width) noexcept nogil:
    """Fill a source's columns from `x`. The rows descend its search tree side by side."""
    cdef int32_t ranks[TILE]
    cdef const float* table
    cdef uint8_t* column = column_at(tile, source.columns[0])
    cdef Py_ssize_t row, vector
    cdef int depth, at_once = BUCKET_DEPTH if source.depth > 6 else 0
    cdef Indices i
    width &= -64
    if source.depth == 0:
        for row in range(width):
            (<uint16_t*>column)[first + row] = table_entry(x[row], source.n_entries)
        return
    table = job.thresholds + source.table
    for row in range(width):
        ranks[row] = x[row] >= table[1]
    for depth in range(1, source.depth - at_once):
        for vector in range(width // LANES):
            row = vector * LANES
            i = load_indices(ranks + row)
            i = next_depth(i, load_floats(x + row), pick(table + (1 << depth), 1 << depth, i))
            store_indices(ranks + row, i)
    for vector in range(width // LANES if at_once else 0):
        finish_search(table + (1 << source.depth), x + vector * LANES, ranks + vector * LANES)
    if source.columns[0] >= 0:
        for row in range(width):
            column[first + row] = ranks[row]
    if source.columns[1] >= 0:
        column = column_at(tile, source.columns[1])
        for row in range(width):
            column[first + row] = ranks[row] if x[row] == x[row] else 255


cdef struct Entry:
    int32_t source, row, place
    float x


cdef void read_sparse(const Job* job, Tile tile) noexcept nogil:
    """Mark everything missing, then convert the entries that some source reads, in batches."""
    cdef Entry entries[TILE]
    cdef const Source* source
    cdef const int64_t* indptr = job.rows.indptr + tile.first
    cdef Py_ssize_t index, side, row, position, count = 0
    cdef size_t last = job.n_mapped - 1
    for index in range(job.n_sources):
        source = job.sources + index
        if source.depth == 0:
            memset(column_at(tile, source.columns[0]), 0, 2 * tile.width)
            continue
        for side in range(2):
            memset(column_at(tile, source.columns[side]), 255 * side, tile.width)
    for row in range(tile.n_rows):
        for position in range(indptr[row], indptr[row + 1]):
            index = job.first_source[min(<size_t>job.rows.indices[position], last)] - 1
            entries[count] = Entry(index, row, 1, job.rows.values[position])
            count += index >= 0
            while count == TILE:
                count = convert_entries(job, tile, entries, count)
    while count:
        count = convert_entries(job, tile, entries, count)


cdef Py_ssize_t convert_entries(const Job* job, Tile tile, Entry* entries,
                                Py_ssize_t count) noexcept nogil:
    """Write entries to their sources' columns. Keep and count those with a further source."""
    cdef const Source* source
    cdef Entry entry
    cdef Py_ssize_t i, side, _depth, kept = 0
    cdef int32_t step
    for _depth in range(job.most_depth):
        for i in range(count):
            entry = entries[i]
            source = job.sources + entry.source
            step = entry.place + (entry.x >= job.thresholds[source.table + entry.place])
            entries[i].place += step & -<int32_t>(entry.place >> source.depth == 0)
    for i in range(count):
        entry = entries[i]
        source = job.sources + entry.source
        if source.depth == 0:
            (<uint16_t*>column_at(tile, source.columns[0]))[entry.row] = (
                table_entry(entry.x, source.n_entries)
            )
        else:
            for side in range(2):
                column_at(tile, source.columns[side])[entry.row] = (
                    entry.place - (1 << source.depth)
                )
        if entry.source + 1 < job.n_sources and source[1].feature == source.feature:
            entries[kept] = Entry(entry.source + 1, entry.row, 1, entry.x)
            kept += 1
    return kept
