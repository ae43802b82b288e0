"""Batch prediction, one split at a time over a tile of rows. sweep_plan.py explains the data."""

import numpy as np

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from fastimpl.backends.cpu.predicting.forest cimport (
    Forest,
    Rows,
    Trees,
    Walker,
    aligned,
    category_code,
    descend,
)
from fastimpl.runtime.threads cimport run_tasks
from fastimpl.runtime.buffers cimport address
from fastimpl.data.scan cimport any_infinite


cdef extern from "lanes.h" nogil:
    enum: LANES
    ctypedef float Floats
    ctypedef int Indices
    Floats load_floats(const float* source)
    void store_floats(float* target, Floats x)
    Floats add_floats(Floats a, Floats b)
    Indices load_indices(const int32_t* source)
    Indices load_bytes(const uint8_t* source)
    void store_indices(int32_t* target, Indices i)
    Floats pick(const float* table, int size, Indices i)  # table[i], for i < size <= 256
    Indices next_depth(Indices i, Floats x, Floats threshold)  # 2 * i + (x >= threshold)
    enum: BYTES
    ctypedef int Bytes
    Bytes spread(int8_t byte)
    bint above(Bytes a, Bytes b)  # these two give a mask, for `relabel` alone
    bint has_bit(Bytes a, Bytes bit)
    Bytes relabel(Bytes labels, bint passed, Bytes parent, Bytes child)
    enum: TRANSPOSED_ROWS
    void transpose(const float* source, Py_ssize_t step, float* target, Py_ssize_t pitch)
    void prefetch "__builtin_prefetch"(const void* address, int write, int locality)


cdef enum:
    TILE = 512  # rows
    VECTORS = 8  # vectors of labels, which stay in registers for a whole tree
    STRIP = 8  # neighbouring features that are read from a row-major tile together
    # Wide rows are read this many at a time, so that they stay in cache from strip to strip.
    BAND = 64
    WIDE_ROW = 96  # features
    STRIP_PITCH = TILE + 16  # keeps a strip's columns in different cache sets


# A step costs every row; walking costs only those that reach the split, but far more for each.
SMALLEST_SHARE = 0.2 / BYTES


cdef struct Step:
    int32_t column, refill
    int8_t parent, child, threshold, bit


cdef struct Source:
    int32_t feature, depth, table, n_entries
    int32_t columns[2]


cdef struct Packed:
    float value
    uint16_t way, jump


cdef struct Job:
    const Packed* packed
    const Trees* trees
    Rows rows
    const Step* steps
    const int32_t* step_starts
    const int32_t* exits
    const float* exit_values
    const uint8_t* open_exits
    const uint8_t* unfinished
    const Source* sources
    const int32_t* first_source
    const float* thresholds
    const uint8_t* bit_tables
    Py_ssize_t n_sources, n_mapped, n_columns, most_depth
    int8_t* scratch
    Py_ssize_t scratch_size  # of each thread
    float* margins
    int32_t* leaves
    bint check, found_infinity


cdef struct Tile:
    Py_ssize_t first, n_rows
    Py_ssize_t width  # n_rows rounded up to whole vectors
    int8_t* columns  # (columns, TILE); column -1 takes what nobody reads


cdef inline int8_t* column_at(Tile tile, Py_ssize_t index) noexcept nogil:
    return tile.columns + index * TILE


def sweep(Forest forest, plan, block, margins, leaves, bint check, int n_threads):
    """Add each tree to `margins`, or if that is None fill `leaves`, as `Forest.walk` does.

    With `check`, the block is in C order, and the result is false if it holds an infinity. Looking
    for one while the rows are in cache saves a pass over memory.
    """
    cdef Job job
    job.check, job.found_infinity = check, False
    job.trees, job.rows = &forest.trees, forest.read(block)
    job.packed = <const Packed*>address(plan.packed) if job.rows.indptr == NULL else NULL
    job.steps = <const Step*>address(plan.steps)
    job.step_starts = <const int32_t*>address(plan.step_starts)
    job.exits = <const int32_t*>address(plan.exits)
    job.exit_values = <const float*>address(plan.exit_values)
    job.open_exits = <const uint8_t*>address(plan.open_exits)
    job.unfinished = <const uint8_t*>address(plan.unfinished)
    job.sources, job.n_sources = <const Source*>address(plan.sources), len(plan.sources)
    job.first_source = <const int32_t*>address(plan.first_source)
    job.n_mapped, job.n_columns = len(plan.first_source), plan.n_columns
    job.most_depth = plan.most_depth
    job.thresholds = <const float*>address(plan.thresholds)
    job.bit_tables = <const uint8_t*>address(plan.bit_tables)
    job.margins = NULL if margins is None else <float*>address(margins)
    job.leaves = <int32_t*>address(leaves) if margins is None else NULL

    cdef Py_ssize_t n_tiles = (job.rows.count + TILE - 1) // TILE
    cdef double work = job.rows.count * (0.005 * len(plan.steps) + job.n_sources)
    n_threads = max(1, min(n_threads, n_tiles))
    job.scratch_size = TILE * (job.n_columns + 4 * job.trees.n_outputs + 2)
    scratch = np.empty(n_threads * job.scratch_size + 64, np.uint8)
    job.scratch = <int8_t*>aligned(address(scratch))
    with nogil:
        run_tasks(sweep_tile, &job, n_tiles, n_threads, work)
    return not job.found_infinity


cdef void sweep_tile(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t n_outputs = job.trees.n_outputs, tree, row, output, first_step, n_steps
    cdef Py_ssize_t first = task * TILE, n_rows = min(<Py_ssize_t>TILE, job.rows.count - first)
    cdef int8_t* scratch = job.scratch + thread * job.scratch_size
    cdef Tile tile = Tile(first, n_rows, (n_rows + 63) & -64, scratch + TILE)
    cdef float* sums = <float*>(tile.columns + TILE * job.n_columns)
    cdef uint8_t* labels = <uint8_t*>(sums + TILE * n_outputs)
    cdef float* target
    if job.rows.indptr == NULL:
        read_dense(job, tile)
    else:
        read_sparse(job, tile)
    for output in range(n_outputs if job.margins != NULL else 0):
        memset(sums + output * TILE + n_rows, 0, 4 * (tile.width - n_rows))
        for row in range(n_rows):
            sums[output * TILE + row] = job.margins[(first + row) * n_outputs + output]
    for tree in range(job.trees.count):
        first_step = job.step_starts[tree]
        n_steps = job.step_starts[tree + 1] - first_step
        take_steps(job, tile, job.steps + first_step, n_steps, labels)
        if job.margins == NULL:
            write_leaves(job, tile, tree, labels)
            continue
        target = sums + job.trees.outputs[tree] * TILE
        add_leaves(job.exit_values + first_step + tree, n_steps + 1, labels, target, tile.width)
        if job.unfinished[tree] and job.packed:
            add_packed_leaves(job, tile, tree, labels, target)
        elif job.unfinished[tree]:
            add_deep_leaves(job, tile, tree, labels, target)
    for output in range(n_outputs if job.margins != NULL else 0):
        for row in range(n_rows):
            job.margins[(first + row) * n_outputs + output] = sums[output * TILE + row]


cdef void take_steps(const Job* job, Tile tile, const Step* steps, Py_ssize_t n_steps,
                     uint8_t* result) noexcept nogil:
    """Label each row. Lanes past the tile's width read stale bytes, and are never used."""
    cdef Bytes labels[VECTORS]
    cdef Bytes parent, child, operand
    cdef Bytes* column
    cdef const Step* step
    cdef Py_ssize_t first = 0, index, k
    while first < tile.width:
        for k in range(VECTORS):
            labels[k] = spread(0)
        for index in range(n_steps):
            step = steps + index
            column = <Bytes*>(column_at(tile, step.column) + first)
            parent, child = spread(step.parent), spread(step.child)
            if step.bit == 0:
                operand = spread(step.threshold)
                for k in range(VECTORS):
                    labels[k] = relabel(labels[k], above(column[k], operand), parent, child)
                continue
            if step.refill >= 0:
                refill(<uint8_t*>column, <uint16_t*>(<int8_t*>column + TILE + first),
                       job.bit_tables + step.refill, min(tile.width - first, VECTORS * BYTES))
            operand = spread(step.bit)
            for k in range(VECTORS):
                labels[k] = relabel(labels[k], has_bit(column[k], operand), parent, child)
        for k in range(VECTORS):
            (<Bytes*>(result + first))[k] = labels[k]
        first += VECTORS * BYTES


cdef inline void refill(uint8_t* bits, const uint16_t* entries, const uint8_t* table,
                        Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t group, row
    for group in range(count // 8):
        for row in range(8):
            bits[8 * group + row] = table[entries[8 * group + row]]


cdef void add_leaves(const float* values, int n_values, const uint8_t* labels, float* sums,
                     Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t vector, row
    for vector in range(width // LANES):
        row = vector * LANES
        store_floats(
            sums + row,
            add_floats(load_floats(sums + row), pick(values, n_values, load_bytes(labels + row))),
        )


cdef void add_deep_leaves(const Job* job, Tile tile, Py_ssize_t tree, const uint8_t* labels,
                          float* sums) noexcept nogil:
    """Walk the rows whose exit is not a leaf down the rest of the tree, and add their values."""
    cdef const int32_t* exits = job.exits + job.step_starts[tree] + tree
    cdef const uint8_t* is_open = job.open_exits + job.step_starts[tree] + tree
    cdef Walker walkers[TILE]
    cdef int32_t rows[TILE]
    cdef int32_t leaves[TILE]
    cdef Py_ssize_t row, i, count = 0
    for row in range(tile.n_rows):
        rows[count] = row
        count += is_open[labels[row]]
    for i in range(count):
        walkers[i] = Walker(exits[labels[rows[i]]], rows[i], i)
    descend(job.trees, &job.rows, tile.first, walkers, count, leaves)
    for i in range(count):
        sums[rows[i]] += job.trees.nodes[leaves[i]].value


cdef void add_packed_leaves(const Job* job, Tile tile, Py_ssize_t tree, const uint8_t* labels,
                            float* sums) noexcept nogil:
    """Do what `add_deep_leaves` does, for numeric trees and dense rows.

    A walker has its row in its upper half, and its node in its lower one.
    """
    cdef const int32_t* exits = job.exits + job.step_starts[tree] + tree
    cdef const uint8_t* is_open = job.open_exits + job.step_starts[tree] + tree
    cdef const float* values = job.rows.values + tile.first * job.rows.row_step
    cdef uint64_t[2][TILE + 8] walkers
    cdef float[TILE] found
    cdef Py_ssize_t row, side = 0, count = 0
    for row in range(tile.width):
        found[row] = -0.0  # This changes no sum.
    for row in range(tile.n_rows):
        walkers[0][count] = <uint64_t>row << 32 | <uint32_t>exits[labels[row]]
        count += is_open[labels[row]]
    while count:
        if job.rows.column_step == 1:
            count = step_packed(job.packed, values, job.rows.row_step, 1, walkers[side], count,
                                walkers[1 - side], found)
        else:
            count = step_packed(job.packed, values, job.rows.row_step, job.rows.column_step,
                                walkers[side], count, walkers[1 - side], found)
        side = 1 - side
    for row in range(tile.width):
        sums[row] += found[row]


cdef inline Py_ssize_t step_packed(const Packed* nodes, const float* values, Py_ssize_t row_step,
                                   Py_ssize_t column_step, const uint64_t* walkers,
                                   Py_ssize_t count, uint64_t* moved, float* found) noexcept nogil:
    """Take each walker one level down, and return how many were not at a leaf.

    The list is written to another array, so that no load waits to learn where a store went.
    """
    cdef Py_ssize_t i, row, moving = 0
    cdef uint64_t walker
    cdef Packed node
    cdef float x
    for i in range(count):
        walker = walkers[i]
        node, row = nodes[<uint32_t>walker], walker >> 32
        x, found[row] = values[row * row_step + (node.way >> 1) * column_step], node.value
        moved[moving] = walker + node.jump + ((x >= node.value) | ((x != x) & node.way))
        moving += node.jump != 0
    return moving


cdef void write_leaves(const Job* job, Tile tile, Py_ssize_t tree,
                       const uint8_t* labels) noexcept nogil:
    cdef const int32_t* exits = job.exits + job.step_starts[tree] + tree
    cdef const Trees* trees = job.trees
    cdef Walker walkers[TILE]
    cdef int32_t leaves[TILE]
    cdef Py_ssize_t row, count = 0
    for row in range(tile.n_rows):
        leaves[row] = exits[labels[row]]
        walkers[count] = Walker(leaves[row], row, row)
        count += trees.nodes[leaves[row]].left != 0
    descend(trees, &job.rows, tile.first, walkers, count, leaves)
    for row in range(tile.n_rows):
        job.leaves[(tile.first + row) * trees.count + tree] = trees.nodes[leaves[row]].original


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
    cdef int8_t* column = column_at(tile, source.columns[0])
    cdef Py_ssize_t row, vector
    cdef int depth
    cdef Indices i
    width &= -64
    if source.depth == 0:
        for row in range(width):
            (<uint16_t*>column)[first + row] = table_entry(x[row], source.n_entries)
        return
    table = job.thresholds + source.table
    for row in range(width):
        ranks[row] = x[row] >= table[1]
    for depth in range(1, source.depth):
        for vector in range(width // LANES):
            row = vector * LANES
            i = load_indices(ranks + row)
            i = next_depth(i, load_floats(x + row), pick(table + (1 << depth), 1 << depth, i))
            store_indices(ranks + row, i)
    if source.columns[0] >= 0:
        for row in range(width):
            column[first + row] = ranks[row] - 128
    if source.columns[1] >= 0:
        column = column_at(tile, source.columns[1])
        for row in range(width):
            column[first + row] = (ranks[row] if x[row] == x[row] else 255) - 128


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
            memset(column_at(tile, source.columns[side]), 128 - side, tile.width)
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
                    entry.place - (1 << source.depth) - 128
                )
        if entry.source + 1 < job.n_sources and source[1].feature == source.feature:
            entries[kept] = Entry(entry.source + 1, entry.row, 1, entry.x)
            kept += 1
    return kept
