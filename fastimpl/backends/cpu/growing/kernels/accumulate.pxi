# Adding rows to the histogram of one tile: the loops in which training spends most of its time.

cdef enum:
    AHEAD = 16  # how many rows ahead to prefetch
    LANES = 32  # the most lanes in a tile


ctypedef struct Slot:  # A slot is a lane with a feature that the current tree may use.
    int32_t place  # the lane's index within its tile
    uint32_t cell  # the lane's first cell in the tile's scratch histogram


ctypedef struct Tiles:
    Py_ssize_t n_rows, width, n_cells  # `n_cells` is that of the largest tile.
    int code_size  # 0 for the sparse layout
    const int64_t* starts
    const Pair* pairs
    const char* codes
    const Slot* slots  # a tile's slots start at its first lane
    const int32_t* n_slots
    const int64_t* row_starts
    const uint32_t* cells


cdef void add_staged(const Tiles* t, const Code* tile, const Slot* slots, int n_slots,
                     bint every_lane, const uint32_t* rows, Py_ssize_t count,
                     Cell* histogram) noexcept nogil:
    """Compute a few rows' cell offsets in vectors, so that each addition is three instructions."""
    cdef uint16_t offsets[AHEAD][LANES]
    cdef uint16_t firsts[LANES]
    cdef uint8_t places[LANES]
    cdef uint8_t picked[LANES]
    cdef Py_ssize_t i, j, size, width = t.width
    cdef const Pair* pairs = t.pairs
    cdef const Code* codes
    for j in range(LANES):
        places[j], firsts[j] = slots[j % n_slots].place, slots[j % n_slots].cell
    while count > 0:
        size = min(count, <Py_ssize_t>AHEAD)
        for i in range(size):
            codes = tile + rows[i] * width
            if Code is uint8_t:
                if not every_lane:
                    ls_pick_bytes(codes, places, picked)
                    codes = picked
            for j in range(LANES):
                offsets[i][j] = 2 * (firsts[j] + codes[j])
        for i in range(size):
            prefetch(tile + rows[i + 2 * AHEAD] * width)
            prefetch(tile + rows[i + 2 * AHEAD] * width + width - 1)
            prefetch(pairs + rows[i + 2 * AHEAD])
            ls_add_to_each(histogram, offsets[i], n_slots, ls_widen(pairs + rows[i]))
        rows += size
        count -= size


cdef void add_slots(const Tiles* t, const Code* tile, const Slot* slots, Py_ssize_t n_slots,
                    const uint32_t* rows, Py_ssize_t count, Cell* histogram) noexcept nogil:
    cdef Py_ssize_t i, j, k, width = t.width
    cdef const Pair* pairs = t.pairs
    cdef const Code* codes
    cdef WidePair pair
    for i in range(count):
        prefetch(tile + rows[i + AHEAD] * width)
        prefetch(tile + rows[i + AHEAD] * width + width - 1)
        prefetch(pairs + rows[i + AHEAD])
        codes, pair, j = tile + rows[i] * width, ls_widen(pairs + rows[i]), 0
        while j + 4 <= n_slots:
            for k in range(4):
                ls_add(histogram + (slots[j + k].cell + codes[slots[j + k].place]), pair)
            j += 4
        for k in range(j, n_slots):
            ls_add(histogram + (slots[k].cell + codes[slots[k].place]), pair)


cdef inline void add_entries(const Tiles* t, Py_ssize_t tile, const uint32_t* rows,
                             Py_ssize_t count, Cell* histogram, uint64_t* touched) noexcept nogil:
    cdef const int64_t* starts = t.row_starts + tile * (t.n_rows + 1)
    cdef const uint32_t* cells = t.cells
    cdef Py_ssize_t i, entry
    cdef uint32_t cell
    cdef WidePair pair
    for i in range(count):
        prefetch(starts + rows[i + AHEAD])
        prefetch(t.pairs + rows[i + AHEAD])
        prefetch(cells + starts[rows[i + AHEAD // 2]])
        pair = ls_widen(t.pairs + rows[i])
        for entry in range(starts[rows[i]], starts[rows[i] + 1]):
            cell = cells[entry]
            ls_add(histogram + cell, pair)
            if touched != NULL:
                touched[cell >> 6] |= 1ULL << (cell & 63)


cdef void add_rows(const Tiles* t, Py_ssize_t tile, int group, int n_groups, uint32_t* rows,
                   Py_ssize_t count, Cell* histogram, uint64_t* touched) noexcept nogil:
    """Add rows to a tile's histogram, for one of `n_groups` equal groups of its slots.

    `rows` must have room for 2 * AHEAD more. A sparse tile also sets a bit in `touched`, unless
    that is NULL, for each cell that it adds to.
    """
    cdef const char* codes = t.codes + tile * t.n_rows * t.width * t.code_size
    cdef Py_ssize_t i, in_tile = t.n_slots[tile] if t.code_size else 0
    cdef Py_ssize_t first = group * in_tile // n_groups
    cdef Py_ssize_t n_slots = (group + 1) * in_tile // n_groups - first
    cdef const Slot* slots = t.slots + t.starts[tile] + first
    if count == 0 or (t.code_size and n_slots == 0):
        return
    for i in range(2 * AHEAD):
        rows[count + i] = rows[count - 1]
        prefetch(codes + rows[i] * t.width * t.code_size)
        prefetch(t.pairs + rows[i])
    cdef bint every_lane = n_slots == t.starts[tile + 1] - t.starts[tile]
    if t.code_size == 0:
        add_entries(t, tile, rows, count, histogram, touched)
    elif t.code_size == 1:
        add_staged(t, <const uint8_t*>codes, slots, n_slots, every_lane, rows, count, histogram)
    elif t.code_size == 2 and every_lane and t.n_cells <= 32768:
        add_staged(t, <const uint16_t*>codes, slots, n_slots, True, rows, count, histogram)
    elif t.code_size == 2:
        add_slots(t, <const uint16_t*>codes, slots, n_slots, rows, count, histogram)
    else:
        add_slots(t, <const uint32_t*>codes, slots, n_slots, rows, count, histogram)
