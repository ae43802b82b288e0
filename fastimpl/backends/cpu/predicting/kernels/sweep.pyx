"""Batch prediction, one split at a time over a tile of rows. sweep_plan.py explains the data."""

import numpy as np

from libc.stdint cimport UINT64_MAX, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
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
    void store_indices(int32_t* target, Indices i)
    Floats pick(const float* table, int size, Indices i)  # table[i], for i < size
    enum: PICKED
    void add_picked(const float* table, int size, const uint8_t* labels, float* sums,
                    Py_ssize_t count)
    enum: BUCKET_DEPTH
    void finish_search(const float* ascending, const float* x, int32_t* ranks)
    Floats look_up(const float* table, const uint16_t* labels)  # for a table of any size
    Indices next_depth(Indices i, Floats x, Floats threshold)  # 2 * i + (x >= threshold)
    enum: SIFTED
    ctypedef int Order
    int zeros_last(const uint32_t* words, Order* order)
    void reorder(const void* source, Order order, void* target)
    enum: PARTS
    ctypedef uint64_t Bits
    Bits spread(uint64_t word)
    void transpose_fields(Bits* vectors, Py_ssize_t step, int unit)
    enum: TRANSPOSED_ROWS
    void transpose(const float* source, Py_ssize_t step, float* target, Py_ssize_t pitch)
    void prefetch "__builtin_prefetch"(const void* address, int write, int locality)


cdef enum:
    TILE = 512  # rows
    SPARE_MASKS = 8  # before the first, for what a source writes and nobody reads
    LABEL_BITS = 16
    MOST_PREFETCHED = 3  # cache lines for each step


# Row 64 * k + j is bit k of byte j. So `transpose_fields` turns a byte for each row into eight
# masks, one for each bit, and back.
cdef struct Mask:
    Bits parts[PARTS]


cdef struct Step:
    uint32_t high, low
    uint16_t first, middle, end, refills


cdef struct Refill:
    int32_t table, column, first_step, last_step


cdef struct Source:
    int32_t feature, depth, table, n_entries
    int32_t columns[2]


cdef struct Packed:
    float value
    uint32_t way


cdef struct Job:
    const Packed* packed
    const int32_t* packed_starts
    const Trees* trees
    Rows rows
    const Step* steps
    const Refill* refills
    const int32_t* step_starts
    const int32_t* exits
    const float* exit_values
    const uint8_t* open_exits
    const uint8_t* unfinished
    const Source* sources
    const int32_t* first_source
    const float* thresholds
    const uint64_t* bit_tables
    const float* vectors
    Py_ssize_t n_sources, n_mapped, n_masks, n_refills, most_depth, most_steps
    Py_ssize_t row_pitch, output_pitch  # of the sums
    Mask* scratch
    Py_ssize_t scratch_size  # of each thread
    float* margins
    int32_t* leaves
    bint check, found_infinity


cdef struct Tile:
    Py_ssize_t first, n_rows
    Py_ssize_t width  # n_rows rounded up to a multiple of 64
    Mask* masks
    Mask* beyond  # by label: the rows whose own label is at least that
    Mask* planes  # The labels' low bytes, and then their high ones.
    uint16_t* labels
    float* sums


include "ranks.pxi"


def sweep(Forest forest, plan, Py_ssize_t begin, block, margins, leaves, vectors, bint check,
          int n_threads):
    """Add each tree to `margins`, or if that is None fill `leaves`, as `Forest.walk` does.

    `begin` is the place of the forest's first tree in the plan. With `check`, the block is in C
    order, and the result is false if it holds an infinity. Looking for one while the rows are in
    cache saves a pass over memory.
    """
    cdef Job job
    job.check, job.found_infinity = check, False
    job.trees, job.rows = &forest.trees, forest.read(block)
    job.packed = <const Packed*>address(plan.packed) if job.rows.indptr == NULL else NULL
    if job.packed:
        job.packed_starts = <const int32_t*>address(plan.packed_starts) + begin
    job.steps = <const Step*>address(plan.steps)
    job.refills, job.n_refills = <const Refill*>address(plan.refills), len(plan.refills)
    job.step_starts = <const int32_t*>address(plan.step_starts) + begin
    job.exits = <const int32_t*>address(plan.exits) + begin
    job.exit_values = <const float*>address(plan.exit_values) + begin
    job.open_exits = <const uint8_t*>address(plan.open_exits) + begin
    job.unfinished = <const uint8_t*>address(plan.unfinished) + begin
    job.sources, job.n_sources = <const Source*>address(plan.sources), len(plan.sources)
    job.first_source = <const int32_t*>address(plan.first_source)
    job.n_mapped, job.n_masks = len(plan.first_source), plan.n_masks
    job.most_depth, job.most_steps = plan.most_depth, plan.most_steps
    job.thresholds = <const float*>address(plan.thresholds)
    job.bit_tables = <const uint64_t*>address(plan.bit_tables)
    job.vectors = <const float*>address(vectors)
    job.margins = <float*>address(margins)
    job.leaves = <int32_t*>address(leaves) if margins is None else NULL

    cdef Py_ssize_t n_tiles = (job.rows.count + TILE - 1) // TILE, n_sums = job.trees.n_outputs
    job.row_pitch, job.output_pitch = 1, TILE
    if job.vectors != NULL:
        n_sums = (n_sums + LANES - 1) // LANES * LANES
        job.row_pitch, job.output_pitch = n_sums, 1
    cdef double work = job.rows.count * (
        0.007 * (job.step_starts[job.trees.count] - job.step_starts[0])
        + 0.3 * job.trees.count + job.n_sources
    )
    n_threads = max(1, min(n_threads, n_tiles))
    job.scratch_size = SPARE_MASKS + job.n_masks + job.most_steps + 2 + 2 * LABEL_BITS + 32 * n_sums
    scratch = np.empty((n_threads * job.scratch_size + 1) * sizeof(Mask), np.uint8)
    job.scratch = <Mask*>aligned(address(scratch))
    with nogil:
        run_tasks(sweep_tile, &job, n_tiles, n_threads, work)
    return not job.found_infinity


cdef void sweep_tile(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef const Refill* refill = job.refills
    cdef Py_ssize_t tree, first_step, n_steps, n_lines
    cdef const Step* steps
    cdef const char* wanted
    cdef Tile tile
    tile.first = task * TILE
    tile.n_rows = min(<Py_ssize_t>TILE, job.rows.count - tile.first)
    tile.width = (tile.n_rows + 63) & -64
    tile.masks = job.scratch + thread * job.scratch_size + SPARE_MASKS
    tile.beyond = tile.masks + job.n_masks
    tile.planes = tile.beyond + job.most_steps + 2
    tile.labels = <uint16_t*>(tile.planes + LABEL_BITS)
    tile.sums = <float*>(tile.planes + 2 * LABEL_BITS)
    if job.rows.indptr == NULL:
        read_dense(job, tile)
    else:
        read_sparse(job, tile)
    make_masks(job, tile)
    while refill < job.refills + job.n_refills and refill.first_step < job.step_starts[0]:
        if refill.last_step >= job.step_starts[0]:  # An earlier tree would have made these masks.
            refill_masks(job, tile, refill[0])
        refill += 1
    if job.margins != NULL:
        memset(tile.sums, 0, <char*>(job.scratch + (thread + 1) * job.scratch_size)
               - <char*>tile.sums)
        copy_sums(job, tile, False)
    for tree in range(job.trees.count):
        first_step = job.step_starts[tree]
        n_steps = job.step_starts[tree + 1] - first_step
        steps, n_lines = job.steps + first_step, 0
        if job.unfinished[tree] and job.packed:
            n_lines = (job.trees.roots[tree + 1] - job.trees.roots[tree] - n_steps) // 8
            n_lines = (n_lines + n_steps // 2) // max(n_steps, 1)
        if 0 < n_lines <= MOST_PREFETCHED:
            wanted = <const char*>(job.packed + job.packed_starts[first_step + tree])
            refill = take_steps(job, tile, steps, n_steps, refill, wanted, n_lines)
        else:
            refill = take_steps(job, tile, steps, n_steps, refill, NULL, 0)
        find_labels(tile, n_steps)
        if job.margins == NULL:
            write_leaves(job, tile, tree)
        elif job.vectors != NULL:
            add_vectors(job, tile, tree)
        else:
            add_values(job, tile, tree)
    if job.margins != NULL:
        copy_sums(job, tile, True)


cdef inline void copy_sums(const Job* job, Tile tile, bint outwards) noexcept nogil:
    """Copy the tile's margins to its sums, or back."""
    cdef Py_ssize_t n_outputs = job.trees.n_outputs, pitch = job.row_pitch, output, row
    cdef float* margins
    cdef float* sums
    for output in range(n_outputs):
        margins = job.margins + tile.first * n_outputs + output
        sums = tile.sums + output * job.output_pitch
        for row in range(tile.n_rows):
            if outwards:
                margins[row * n_outputs] = sums[row * pitch]
            else:
                sums[row * pitch] = margins[row * n_outputs]


# From ranks to labels. Rows past the tile's end have stale bits, but get valid labels all the same.


cdef inline void fill(Mask* mask, uint64_t word) noexcept nogil:
    cdef Py_ssize_t part
    for part in range(PARTS):
        mask.parts[part] = spread(word)


cdef void make_masks(const Job* job, Tile tile) noexcept nogil:
    """Replace each column of ranks by its two ladders."""
    cdef Py_ssize_t index, side, part, bit, low_bits, depth
    cdef Bits planes[8]
    cdef Mask* column
    fill(tile.masks, UINT64_MAX)
    fill(tile.masks + 1, 0)
    for index in range(job.n_sources):
        depth = job.sources[index].depth
        low_bits = depth // 2
        for side in range(2 if depth else 0):
            if job.sources[index].columns[side] < 0:
                continue
            column = tile.masks + job.sources[index].columns[side]
            for part in range(PARTS):
                for bit in range(8):
                    planes[bit] = column[bit].parts[part]
                transpose_fields(planes, 1, 1)
                make_ladder(planes, low_bits, column, part)
                make_ladder(planes + low_bits, depth - low_bits, column + (1 << low_bits), part)
            fill(column + (1 << low_bits) + (1 << depth - low_bits), 0)


cdef inline void make_ladder(const Bits* planes, Py_ssize_t n_bits, Mask* ladder,
                             Py_ssize_t part) noexcept nogil:
    """Mark in `ladder[k]` the rows whose digit, which has a bit in each plane, is at least k."""
    cdef Py_ssize_t bit, k
    cdef Bits plane, shorter
    ladder[0].parts[part] = spread(UINT64_MAX)
    for bit in range(n_bits):
        plane = planes[bit]
        for k in range(1 << bit):
            shorter = ladder[k].parts[part]
            ladder[k].parts[part] = plane | shorter
            ladder[k + (1 << bit)].parts[part] = plane & shorter


cdef void refill_masks(const Job* job, Tile tile, Refill refill) noexcept nogil:
    """Make the masks of a categorical feature's next 64 splits, which follow its rows' entries."""
    cdef const uint64_t* table = job.bit_tables + refill.table
    cdef const uint16_t* entries = <uint16_t*>(tile.masks + refill.column)
    cdef Mask* masks = tile.masks + refill.column + 16
    cdef Py_ssize_t k, word, byte, part
    for k in range(tile.width // 64):
        for word in range(8):
            for byte in range(8):
                (<uint64_t*>(masks + 8 * byte + k))[word] = table[entries[64 * k + 8 * word + byte]]
    for part in range(PARTS):
        for k in range(8):
            transpose_fields(&masks[8 * k].parts[part], PARTS, 1)
        for k in range(8):
            transpose_fields(&masks[k].parts[part], 8 * PARTS, 8)


cdef inline const Refill* take_steps(const Job* job, Tile tile, const Step* steps,
                                     Py_ssize_t n_steps, const Refill* refill, const char* wanted,
                                     Py_ssize_t n_lines) noexcept nogil:
    """Fill `tile.beyond` for one tree, and return the next refill that is due.

    Each step also prefetches the next `n_lines` cache lines from `wanted`.
    """
    cdef Mask* masks = tile.masks
    cdef Mask* beyond = tile.beyond
    cdef const Mask* high
    cdef const Mask* low
    cdef const Mask* first
    cdef const Mask* end
    cdef Mask* middle
    cdef Py_ssize_t index, part, _line
    fill(beyond, UINT64_MAX)
    fill(beyond + n_steps + 1, 0)
    for index in range(n_steps):
        if steps[index].refills:
            refill_masks(job, tile, refill[0])
            refill += 1
        for _line in range(n_lines):
            prefetch(wanted, 0, 2)
            wanted += 64
        high, low = masks + steps[index].high, masks + steps[index].low
        first, end = beyond + steps[index].first, beyond + steps[index].end
        middle = beyond + steps[index].middle
        for part in range(PARTS):
            middle.parts[part] = end.parts[part] | first.parts[part] & (
                high[1].parts[part] | high.parts[part] & low.parts[part]
            )
    return refill


cdef void find_labels(Tile tile, Py_ssize_t last) noexcept nogil:
    """Turn `tile.beyond` into each row's label.

    Bit b of a label is the parity of the count of positive multiples of 2^b that it reaches.
    """
    cdef Py_ssize_t n_bits = 8 if last < 256 else LABEL_BITS, bit, label, part, row
    cdef Bits parity[PARTS]
    cdef Mask* planes = tile.planes
    cdef const Mask* beyond = tile.beyond
    cdef const uint8_t* digits = <uint8_t*>planes
    cdef uint16_t* labels = tile.labels
    for part in range(PARTS):
        parity[part] = spread(0)
    for bit in reversed(range(n_bits)):
        label = 1 << bit
        while label <= last:
            for part in range(PARTS):
                parity[part] ^= beyond[label].parts[part]
            label += 2 << bit
        for part in range(PARTS):
            planes[bit].parts[part] = parity[part]
    for bit in range(0, n_bits, 8):
        for part in range(PARTS):
            transpose_fields(&planes[bit].parts[part], PARTS, 1)
    if n_bits == 8:
        for row in range(TILE):
            labels[row] = digits[row]
    else:
        for row in range(TILE):
            labels[row] = digits[row] | digits[TILE + row] << 8


# From labels to results


cdef void add_values(const Job* job, Tile tile, Py_ssize_t tree) noexcept nogil:
    cdef const float* values = job.exit_values + job.step_starts[tree] + tree
    cdef int n_values = job.step_starts[tree + 1] - job.step_starts[tree] + 1
    cdef float* sums = tile.sums + job.trees.outputs[tree] * TILE
    cdef Py_ssize_t vector, row
    if job.unfinished[tree] and job.packed:
        add_packed_leaves(job, tile, tree, sums)
        return
    if n_values <= PICKED:
        add_picked(values, n_values, <uint8_t*>tile.planes, sums, tile.width)
    else:
        for vector in range(tile.width // LANES):
            row = vector * LANES
            store_floats(
                sums + row, add_floats(load_floats(sums + row), look_up(values, tile.labels + row))
            )
    if job.unfinished[tree]:
        add_deep_leaves(job, tile, tree, sums)


cdef void add_deep_leaves(const Job* job, Tile tile, Py_ssize_t tree, float* sums) noexcept nogil:
    """Add the values of the rows whose exit is not a leaf."""
    cdef Walker[TILE] walkers
    cdef int32_t[TILE] rows, leaves
    cdef Py_ssize_t i, count = open_rows(job, tile, tree, rows)
    cdef const int32_t* exits = job.exits + job.step_starts[tree] + tree
    for i in range(count):
        walkers[i] = Walker(exits[tile.labels[rows[i]]], rows[i], i)
    descend(job.trees, &job.rows, tile.first, walkers, count, leaves)
    for i in range(count):
        sums[rows[i]] += job.trees.nodes[leaves[i]].value


cdef Py_ssize_t open_rows(const Job* job, Tile tile, Py_ssize_t tree, int32_t* rows) noexcept nogil:
    """List the rows whose exit is not a leaf, and return their count."""
    cdef const uint8_t* is_open = job.open_exits + job.step_starts[tree] + tree
    cdef Py_ssize_t row, count = 0
    for row in range(tile.n_rows):
        rows[count] = row
        count += is_open[tile.labels[row]]
    return count


cdef void add_packed_leaves(const Job* job, Tile tile, Py_ssize_t tree, float* sums) noexcept nogil:
    """Walk dense rows from their exits to their leaves, and add the values.

    Each level takes several short loops. Those that miss the cache do nothing but load, so that
    many misses overlap, and the others vectorise.
    """
    cdef const int32_t* starts = job.packed_starts + job.step_starts[tree] + tree
    cdef const float* data = job.rows.values + tile.first * job.rows.row_step
    cdef const Packed* packed = job.packed
    cdef Py_ssize_t row_step = job.rows.row_step, column_step = job.rows.column_step
    cdef float[TILE + 8] values, x, leaf_values
    cdef uint32_t[TILE + 8] rows, places, ways, leaf_rows
    cdef Py_ssize_t i, group, kept, n_splits, arrived, count = tile.n_rows
    cdef Order order
    for i in range(count):
        rows[i], places[i] = i, starts[tile.labels[i]]
    while count:
        for i in range(count):
            values[i], ways[i] = packed[places[i]].value, packed[places[i]].way
        for i in range(count, count + 8):
            values[i], ways[i], rows[i] = -0.0, 0, 0  # These leaves change no sum.
        kept, arrived = 0, TILE + 8  # The list of those at a leaf grows downwards.
        for group in range((count + SIFTED - 1) // SIFTED):
            i = group * SIFTED
            n_splits = zeros_last(&ways[i], &order)
            reorder(&rows[i], order, &leaf_rows[arrived - SIFTED])
            reorder(&values[i], order, &leaf_values[arrived - SIFTED])
            reorder(&rows[i], order, &rows[kept])
            reorder(&values[i], order, &values[kept])
            reorder(&ways[i], order, &ways[kept])
            reorder(&places[i], order, &places[kept])
            kept, arrived = kept + n_splits, arrived - (SIFTED - n_splits)
        count = kept
        for i in range(count):
            places[i] += ways[i] >> 17
        if column_step == 1:
            for i in range(count):
                prefetch(packed + places[i], 0, 3)
                x[i] = data[rows[i] * row_step + (ways[i] & 0xFFFF)]
        else:
            for i in range(count):
                prefetch(packed + places[i], 0, 3)
                x[i] = data[rows[i] * row_step + (ways[i] & 0xFFFF) * column_step]
        for i in range(arrived, TILE + 8):
            sums[leaf_rows[i]] += leaf_values[i]
        for i in range(count):
            places[i] += (x[i] >= values[i]) | (x[i] != x[i]) & ways[i] >> 16


cdef void find_leaves(const Job* job, Tile tile, Py_ssize_t tree, int32_t* leaves) noexcept nogil:
    """Find the node of each row's leaf."""
    cdef const int32_t* exits = job.exits + job.step_starts[tree] + tree
    cdef Walker[TILE] walkers
    cdef int32_t[TILE] rows
    cdef Py_ssize_t i, count
    for i in range(tile.n_rows):
        leaves[i] = exits[tile.labels[i]]
    if job.unfinished[tree]:
        count = open_rows(job, tile, tree, rows)
        for i in range(count):
            walkers[i] = Walker(leaves[rows[i]], rows[i], rows[i])
        descend(job.trees, &job.rows, tile.first, walkers, count, leaves)


cdef void write_leaves(const Job* job, Tile tile, Py_ssize_t tree) noexcept nogil:
    cdef int32_t[TILE] leaves
    cdef Py_ssize_t row, n_trees = job.trees.count
    find_leaves(job, tile, tree, leaves)
    for row in range(tile.n_rows):
        job.leaves[(tile.first + row) * n_trees + tree] = job.trees.nodes[leaves[row]].original


cdef void add_vectors(const Job* job, Tile tile, Py_ssize_t tree) noexcept nogil:
    """Add each row's leaf to its sums. The lanes past the last output are never read."""
    cdef int32_t[TILE] leaves
    cdef Py_ssize_t row, chunk, n_outputs = job.trees.n_outputs, pitch = job.row_pitch
    cdef const float* vectors
    cdef float* sums
    find_leaves(job, tile, tree, leaves)
    for chunk in range(pitch // LANES):
        vectors, sums = job.vectors + chunk * LANES, tile.sums + chunk * LANES
        for row in range(tile.n_rows):
            store_floats(
                sums, add_floats(load_floats(sums), load_floats(vectors + leaves[row] * n_outputs))
            )
            sums += pitch
