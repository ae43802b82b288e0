"""Batch prediction, one split at a time over a tile of rows. sweep_plan.py explains the data."""

import numpy as np

from libc.stdint cimport int8_t, int32_t, uint8_t, uint16_t
from libc.string cimport memcpy, memset

from fastimpl.backends.cpu.forest cimport (
    STEPS_PER_PASS,
    WALKERS,
    Forest,
    Rows,
    Trees,
    category_code,
    descend,
    start_of,
)
from fastimpl.backends.cpu.threads cimport run_tasks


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
    Indices next_level(Indices i, Floats x, Floats threshold)  # 2 * i + (x >= threshold)
    void prefetch "__builtin_prefetch"(const void* address)


cdef enum:
    TILE = 512  # rows
    STRIP = 16  # sources read from a row-major tile together: about a cache line of each row
    STRIP_PITCH = TILE + 16  # keeps a strip's columns in different cache sets


cdef struct Step:
    int32_t column, refill
    uint8_t parent, child
    int8_t threshold
    uint8_t bit


cdef struct Source:
    int32_t feature, levels, table
    int32_t columns[2]


cdef struct Job:
    const Trees* trees
    Rows rows
    const Step* steps
    const int32_t* step_starts
    const int32_t* exits
    const float* exit_values
    const uint8_t* unfinished
    const Source* sources
    const int32_t* first_source
    const float* thresholds
    const uint8_t* bit_tables
    Py_ssize_t n_sources, n_mapped, n_columns
    int8_t* scratch
    Py_ssize_t scratch_size  # of each thread
    float* margins
    int32_t* leaves


cdef struct Tile:
    Py_ssize_t first, n_rows
    Py_ssize_t width  # n_rows rounded up to whole vectors; the extra rows are all missing or 0
    int8_t* columns  # (columns, TILE)


def sweep(Forest forest, plan, block, float[:, ::1] margins, int32_t[:, ::1] leaves, int n_threads):
    """The same as `forest.walk`."""
    cdef Job job
    job.trees, job.rows = &forest.trees, forest.read(block)
    job.steps = <const Step*>start_of(plan.steps)
    job.step_starts = <const int32_t*>start_of(plan.step_starts)
    job.exits = <const int32_t*>start_of(plan.exits)
    job.exit_values = <const float*>start_of(plan.exit_values)
    job.unfinished = <const uint8_t*>start_of(plan.unfinished)
    job.sources, job.n_sources = <const Source*>start_of(plan.sources), len(plan.sources)
    job.first_source = <const int32_t*>start_of(plan.first_source)
    job.n_mapped, job.n_columns = len(plan.first_source), plan.n_columns
    job.thresholds = <const float*>start_of(plan.thresholds)
    job.bit_tables = <const uint8_t*>start_of(plan.bit_tables)
    job.margins = NULL if margins is None else &margins[0, 0]
    job.leaves = &leaves[0, 0] if margins is None else NULL

    cdef Py_ssize_t n_tiles = (job.rows.count + TILE - 1) // TILE
    cdef double work = job.rows.count * (0.005 * len(plan.steps) + job.n_sources)
    n_threads = max(1, min(n_threads, n_tiles))
    job.scratch_size = TILE * (job.n_columns + STEPS_PER_PASS + 4 * job.trees.n_outputs)
    scratch = np.empty(n_threads * job.scratch_size + 64, np.uint8)
    job.scratch = <int8_t*>((<size_t>start_of(scratch) + 63) & ~<size_t>63)
    with nogil:
        run_tasks(sweep_tile, &job, n_tiles, n_threads, work)


cdef void sweep_tile(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t n_outputs = job.trees.n_outputs, tree, row, output, first_step, n_steps
    cdef Py_ssize_t first = task * TILE, n_rows = min(<Py_ssize_t>TILE, job.rows.count - first)
    cdef Tile tile = Tile(first, n_rows, (n_rows + 63) & -64, job.scratch + thread * job.scratch_size)
    cdef float* sums = <float*>(tile.columns + TILE * (job.n_columns + STEPS_PER_PASS))
    cdef uint8_t buffer[TILE + 64]
    cdef uint8_t* labels = <uint8_t*>((<size_t>&buffer[0] + 63) & ~<size_t>63)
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
        target = sums + job.trees.outputs[tree] * TILE
        if job.unfinished[tree] or job.margins == NULL:
            finish_by_walking(job, tile, tree, labels, target)
        else:
            # The last label is the highest, and padding steps repeat it.
            add_leaves(job.exit_values + first_step + tree,
                       job.steps[first_step + n_steps - 1].child + 1 if n_steps else 1,
                       labels, target, tile.width)
    for output in range(n_outputs if job.margins != NULL else 0):
        for row in range(n_rows):
            job.margins[(first + row) * n_outputs + output] = sums[output * TILE + row]


cdef void take_steps(const Job* job, Tile tile, const Step* steps, Py_ssize_t n_steps,
                     uint8_t* labels) noexcept nogil:
    cdef const int8_t* columns[STEPS_PER_PASS]
    cdef Step local[STEPS_PER_PASS]  # cannot alias the labels, so the loop below vectorises
    cdef Py_ssize_t group, k, row
    cdef uint8_t label
    memset(labels, 0, TILE)
    for group in range(n_steps // STEPS_PER_PASS):
        for k in range(STEPS_PER_PASS):
            local[k] = steps[group * STEPS_PER_PASS + k]
            columns[k] = tile.columns + <Py_ssize_t>local[k].column * TILE
            if local[k].bit:
                columns[k] = test_bit(job, tile, local[k], job.n_columns + k)
        for row in range(tile.width & -64):
            label = labels[row]
            for k in range(STEPS_PER_PASS):
                label = (
                    local[k].child
                    if (columns[k][row] > local[k].threshold) & (label == local[k].parent)
                    else label
                )
            labels[row] = label


cdef int8_t* test_bit(const Job* job, Tile tile, Step step, Py_ssize_t spare) noexcept nogil:
    """Fill a spare column with 1 where a categorical split sends the row right."""
    cdef uint8_t* bits = <uint8_t*>tile.columns + <Py_ssize_t>step.column * TILE
    cdef const uint16_t* entries = <const uint16_t*>(bits + TILE)
    cdef const uint8_t* table = job.bit_tables + max(step.refill, 0)
    cdef int8_t* result = tile.columns + spare * TILE
    cdef Py_ssize_t row, group
    for group in range(tile.width // 8 if step.refill >= 0 else 0):
        for row in range(8):
            bits[8 * group + row] = table[entries[8 * group + row]]
    for row in range(tile.width & -64):
        result[row] = (bits[row] & step.bit) != 0
    return result


cdef void add_leaves(const float* values, int n_values, const uint8_t* labels, float* sums,
                     Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t vector, row
    for vector in range(width // LANES):
        row = vector * LANES
        store_floats(
            sums + row,
            add_floats(load_floats(sums + row), pick(values, n_values, load_bytes(labels + row))),
        )


cdef void finish_by_walking(const Job* job, Tile tile, Py_ssize_t tree, const uint8_t* labels,
                            float* sums) noexcept nogil:
    cdef const int32_t* exits = job.exits + job.step_starts[tree] + tree
    cdef const Trees* trees = job.trees
    cdef int32_t places[TILE]
    cdef Py_ssize_t row
    for row in range(tile.n_rows):
        places[row] = exits[labels[row]]
    if job.unfinished[tree]:
        descend(trees, &job.rows, tile.first, WALKERS - 1, places, tile.n_rows)
    if job.margins != NULL:
        for row in range(tile.n_rows):
            sums[row] += trees.nodes[places[row]].value
    else:
        for row in range(tile.n_rows):
            job.leaves[(tile.first + row) * trees.count + tree] = trees.nodes[places[row]].original


cdef void read_dense(const Job* job, Tile tile) noexcept nogil:
    cdef float strip[STRIP * STRIP_PITCH]
    cdef Py_ssize_t offsets[STRIP]
    cdef Py_ssize_t begin = 0, count, k, row, row_step = job.rows.row_step
    cdef const float* values = job.rows.values + tile.first * row_step
    cdef const float* line
    while begin < job.n_sources:
        count = min(<Py_ssize_t>STRIP, job.n_sources - begin)
        for k in range(STRIP):
            offsets[k] = job.sources[begin + min(k, count - 1)].feature * job.rows.column_step
        if row_step == 1:
            for k in range(count):
                memcpy(strip + k * STRIP_PITCH, values + offsets[k], 4 * tile.n_rows)
        else:
            for row in range(tile.n_rows):
                line = values + row * row_step
                prefetch(line + 16 * row_step + offsets[0])
                prefetch(line + 16 * row_step + offsets[STRIP - 1])
                for k in range(STRIP):
                    strip[k * STRIP_PITCH + row] = line[offsets[k]]
        for k in range(count):
            memset(strip + k * STRIP_PITCH + tile.n_rows, 0, 4 * (tile.width - tile.n_rows))
            convert(job, tile, job.sources[begin + k], strip + k * STRIP_PITCH)
        begin += count


cdef inline uint16_t table_entry(float x, int32_t length) noexcept nogil:
    cdef int32_t entry = category_code(x) + 2
    return (entry if entry < length else 1) if x == x else 0


cdef void convert(const Job* job, Tile tile, Source source, const float* x) noexcept nogil:
    """Fill a source's columns. All rows descend its search tree together, a level at a time."""
    cdef int32_t ranks[TILE]
    cdef const float* table
    cdef int8_t* column = tile.columns + <Py_ssize_t>source.columns[0] * TILE
    cdef Py_ssize_t row, vector, width = tile.width & -64
    cdef int level
    cdef Indices i
    if source.levels == 0:
        for row in range(width):
            (<uint16_t*>column)[row] = table_entry(x[row], source.table)
        return
    table = job.thresholds + source.table
    for row in range(width):
        ranks[row] = x[row] >= table[1]
    for level in range(1, source.levels):
        for vector in range(width // LANES):
            row = vector * LANES
            i = load_indices(ranks + row)
            i = next_level(i, load_floats(x + row), pick(table + (1 << level), 1 << level, i))
            store_indices(ranks + row, i)
    if source.columns[0] >= 0:
        for row in range(width):
            column[row] = ranks[row] - 128
    if source.columns[1] >= 0:
        column = tile.columns + <Py_ssize_t>source.columns[1] * TILE
        for row in range(width):
            column[row] = (ranks[row] if x[row] == x[row] else 255) - 128


cdef void read_sparse(const Job* job, Tile tile) noexcept nogil:
    """Mark everything missing, then visit the entries."""
    cdef const Source* source
    cdef const Source* end = job.sources + job.n_sources
    cdef Py_ssize_t index, side, row, entry, feature
    for index in range(job.n_sources):
        source = job.sources + index
        if source.levels == 0:
            memset(tile.columns + <Py_ssize_t>source.columns[0] * TILE, 0, 2 * tile.width)
            continue
        for side in range(2):
            if source.columns[side] >= 0:
                memset(tile.columns + <Py_ssize_t>source.columns[side] * TILE, 128 - side, tile.width)
    for row in range(tile.n_rows):
        for entry in range(job.rows.indptr[tile.first + row], job.rows.indptr[tile.first + row + 1]):
            feature = job.rows.indices[entry]
            if <size_t>feature >= <size_t>job.n_mapped or job.first_source[feature] == 0:
                continue
            source = job.sources + job.first_source[feature] - 1
            while source < end and source.feature == feature:
                convert_one(job, tile, source, row, job.rows.values[entry])
                source += 1


cdef inline void convert_one(const Job* job, Tile tile, const Source* source, Py_ssize_t row,
                             float x) noexcept nogil:
    cdef Py_ssize_t place = 1, side, _level
    if source.levels == 0:
        (<uint16_t*>(tile.columns + <Py_ssize_t>source.columns[0] * TILE))[row] = (
            table_entry(x, source.table)
        )
        return
    for _level in range(source.levels):
        place = 2 * place + (x >= job.thresholds[source.table + place])
    for side in range(2):
        if source.columns[side] >= 0:
            tile.columns[<Py_ssize_t>source.columns[side] * TILE + row] = (
                place - (1 << source.levels) - 128
            )
