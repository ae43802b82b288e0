"""Bundling columns, and copying them into the row-major tiles of tiles.py.

A histogram costs one store for each code in a row, so fewer codes is the one way to go faster.
Columns that take at most 256 combinations of bins between them (one-hot groups, flags, counts) are
bundled into one lane, whose code numbers the combination.
"""

import numpy as np

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

from fastimpl.backends.cpu.intrinsics cimport Code, ls_transpose_bytes
from fastimpl.runtime.threads cimport run_tasks
from fastimpl.runtime.buffers cimport address

cdef enum:
    CODES = 256
    MOST_BINS = 127  # A column with more bins is never bundled, so a member's codes fit 7 bits.
    COLUMNS_PER_TASK = 128
    ROWS_PER_TASK = 4096

MOST_BUNDLED_BINS = MOST_BINS


ctypedef struct Bundling:
    const char* columns
    int code_size
    Py_ssize_t n_rows, n_members
    const int32_t* members  # the columns to bundle, in order
    uint8_t* bins_of_code  # (members, CODES)
    int32_t* n_codes  # by member: the codes of the lane that starts there, or 0 if none does
    uint8_t* lanes  # (members, rows), of which only one for each bundle is ever touched
    int32_t* lane_of  # where in `lanes` the lane that starts at each member is
    uint8_t* spare  # (threads, rows)


cdef int combine(const uint8_t* lane, const Code* column, Py_ssize_t n_rows, uint8_t* out,
                 int16_t* pairs) noexcept nogil:
    """Number the (lane code, column bin) pairs that occur. Return their count, or 0 if over 256."""
    cdef int16_t numbers[CODES * (MOST_BINS + 1)]
    cdef Py_ssize_t row, pair
    cdef int count = 0
    memset(numbers, -1, sizeof(numbers))
    for row in range(n_rows):
        pair = column[row] * CODES + lane[row]
        if numbers[pair] < 0:
            if count == CODES:
                return 0
            numbers[pair], pairs[count] = count, pair
            count += 1
        out[row] = numbers[pair]
    return count


cdef int try_to_join(const Bundling* b, Py_ssize_t first, Py_ssize_t member,
                     uint8_t* spare) noexcept nogil:
    """Add a column to the lane that starts at `first`. Return its number of codes, or 0 if full."""
    cdef int16_t pairs[CODES]
    cdef uint8_t before[CODES]
    cdef uint8_t* lane = b.lanes + b.lane_of[first] * b.n_rows
    cdef const char* column = b.columns + b.members[member] * b.n_rows * b.code_size
    cdef Py_ssize_t earlier
    cdef int code, count
    if b.code_size == 1:
        count = combine(lane, <const uint8_t*>column, b.n_rows, spare, pairs)
    elif b.code_size == 2:
        count = combine(lane, <const uint16_t*>column, b.n_rows, spare, pairs)
    else:
        count = combine(lane, <const uint32_t*>column, b.n_rows, spare, pairs)
    if count == 0:
        return 0
    memcpy(lane, spare, b.n_rows)
    for earlier in range(first, member):
        memcpy(before, b.bins_of_code + earlier * CODES, CODES)
        for code in range(count):
            b.bins_of_code[earlier * CODES + code] = before[pairs[code] % CODES]
    for code in range(count):
        b.bins_of_code[member * CODES + code] = pairs[code] // CODES
    b.n_codes[first] = count
    return count


cdef void bundle_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Bundling* b = <Bundling*>context
    cdef Py_ssize_t member, first = index * COLUMNS_PER_TASK
    b.lane_of[first] = first
    for member in range(first, min(first + COLUMNS_PER_TASK, b.n_members)):
        if not try_to_join(b, first, member, b.spare + thread * b.n_rows):
            b.lane_of[member] = b.lane_of[first] + (member - first > 1)
            first = member
            memset(b.lanes + b.lane_of[first] * b.n_rows, 0, b.n_rows)
            try_to_join(b, first, member, b.spare + thread * b.n_rows)


def bundle(columns, members, int n_threads):
    """Bundle neighbours among `members` (int32), greedily.

    Returns, by member: the bundle that starts there, its number of codes (0 if no lane starts
    there), and the member's bin for each code of its lane.
    """
    n_rows = columns.shape[1]
    lanes = np.zeros((len(members), n_rows), np.uint8)
    n_codes, lane_of = np.zeros((2, len(members)), np.int32)
    bins_of_code = np.zeros((len(members), CODES), np.uint8)
    spare = np.empty((n_threads, n_rows), np.uint8)
    cdef Bundling b = Bundling(
        <const char*>address(columns), columns.itemsize, n_rows, len(members),
        <const int32_t*>address(members), <uint8_t*>address(bins_of_code),
        <int32_t*>address(n_codes), <uint8_t*>address(lanes), <int32_t*>address(lane_of),
        <uint8_t*>address(spare))
    with nogil:
        run_tasks(bundle_task, &b, (b.n_members + COLUMNS_PER_TASK - 1) // COLUMNS_PER_TASK,
                  n_threads, b.n_members * b.n_rows)
    return [lanes[lane] for lane in lane_of], n_codes, bins_of_code


ctypedef struct Tiling:
    const char** lanes
    const int64_t* tile_starts
    char* tiles
    int code_size
    Py_ssize_t n_rows, tile_bytes, width, n_stripes


cdef void transpose(const Code** lanes, Py_ssize_t n_lanes, Py_ssize_t begin, Py_ssize_t end,
                    Code* tile, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t lane, row, n_whole = 0
    cdef const Code* source
    if Code is uint8_t:
        n_whole = n_lanes // 4 * 4 if (end - begin) % 16 == 0 else 0
    while begin < end:
        if Code is uint8_t:
            for lane in range(n_whole // 4):
                ls_transpose_bytes(lanes + 4 * lane, begin, min(begin + 256, end), tile + 4 * lane,
                                   width)
        for lane in range(n_whole, n_lanes):
            source = lanes[lane]
            for row in range(begin, min(begin + 256, end)):
                tile[row * width + lane] = source[row]
        begin += 256


cdef void tile_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Tiling* t = <Tiling*>context
    cdef Py_ssize_t tile = index // t.n_stripes, begin = index % t.n_stripes * ROWS_PER_TASK
    cdef Py_ssize_t end = min(begin + ROWS_PER_TASK, t.n_rows)
    cdef Py_ssize_t n_lanes = t.tile_starts[tile + 1] - t.tile_starts[tile]
    cdef const char** lanes = t.lanes + t.tile_starts[tile]
    cdef char* out = t.tiles + tile * t.tile_bytes
    if t.code_size == 1:
        transpose(<const uint8_t**>lanes, n_lanes, begin, end, <uint8_t*>out, t.width)
    elif t.code_size == 2:
        transpose(<const uint16_t**>lanes, n_lanes, begin, end, <uint16_t*>out, t.width)
    else:
        transpose(<const uint32_t**>lanes, n_lanes, begin, end, <uint32_t*>out, t.width)


def fill_tiles(list lanes, tile_starts, tiles, Py_ssize_t n_rows, int n_threads):
    """Copy `lanes`, which are one array each in the dtype of `tiles`, into `tiles`."""
    pointers = bytearray(len(lanes) * sizeof(void*))
    cdef Tiling t = Tiling(
        <const char**>address(pointers), <const int64_t*>address(tile_starts),
        <char*>address(tiles), tiles.itemsize, n_rows, tiles[0].nbytes, tiles.shape[2],
        (n_rows + ROWS_PER_TASK - 1) // ROWS_PER_TASK)
    cdef Py_ssize_t lane, n_lanes = len(lanes), n_tiles = len(tiles)
    for lane in range(n_lanes):
        t.lanes[lane] = <const char*>address(lanes[lane])
    with nogil:
        run_tasks(tile_task, &t, n_tiles * t.n_stripes, n_threads, 0.3 * n_lanes * t.n_rows)
