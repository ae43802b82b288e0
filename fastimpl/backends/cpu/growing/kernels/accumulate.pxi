# Adding rows to the histogram of one tile: the loops in which training spends most of its time.

cdef enum:
    AHEAD = 32  # how many rows ahead to prefetch
    LANES = 32  # the most lanes in a tile
    BAND = 8  # lanes whose cells fit the smallest cache together
    BANDS = 4
    STAGED_ROWS = 510  # A multiple of 4,096 bytes would put all the bands in the same cache sets.
    ROWS_PER_PREFETCH = 3
    COUNT_BITS = 16
    TALLY_ROWS = 1 << COUNT_BITS  # A tally holds fewer rows than this.


# If all rows have the same Hessian, a tally of half the size can stand in for a cell. It is the
# gradient sum times TALLY_ROWS, plus the number of rows.
ctypedef fused Sum:
    Cell
    int64_t


ctypedef struct Slot:  # A slot is a lane with a feature that the current tree may use.
    int32_t place  # the lane's index within its tile
    uint32_t cell  # the lane's first cell in the tile's scratch histogram


ctypedef struct Range:
    Py_ssize_t begin, end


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


ctypedef struct Stage:  # a block of rows, ready to be added
    uint16_t offsets[BANDS][STAGED_ROWS][BAND]
    Pair pairs[STAGED_ROWS]
    int64_t tallies[STAGED_ROWS]


ctypedef struct Coming:  # the rows of the next block that have yet to be prefetched
    const uint32_t* row
    const uint32_t* end
    const char* codes
    const Pair* pairs
    Py_ssize_t row_bytes


cdef inline void add_row(const Stage* stage, int band, int n_lanes, Py_ssize_t i,
                         Sum* histogram) noexcept nogil:
    if Sum is Cell:
        ls_add_to_each(histogram, stage.offsets[band][i], n_lanes, ls_widen(stage.pairs + i))
    else:
        ls_tally_in_each(histogram, stage.offsets[band][i], n_lanes, stage.tallies[i])


cdef inline void add_band(const Stage* stage, int band, int n_lanes, Py_ssize_t count,
                          Coming* coming, Sum* histogram) noexcept nogil:
    """Add a block to one band's cells, and meanwhile fetch some of the next block from memory."""
    cdef Coming c = coming[0]
    cdef Py_ssize_t k, i = 0
    while i + ROWS_PER_PREFETCH <= count:
        if c.row < c.end:
            ls_prefetch_early(c.codes + c.row[0] * c.row_bytes)
            ls_prefetch_early(c.codes + c.row[0] * c.row_bytes + c.row_bytes - 1)
            ls_prefetch_early(c.pairs + c.row[0])
            c.row += 1
        for k in range(ROWS_PER_PREFETCH):
            add_row(stage, band, n_lanes, i + k, histogram)
        i += ROWS_PER_PREFETCH
    for k in range(i, count):
        add_row(stage, band, n_lanes, k, histogram)
    coming.row = c.row


cdef void add_staged(const Tiles* t, const Code* tile, const Slot* slots, int n_slots,
                     const uint32_t* rows, Py_ssize_t count, Sum* histogram) noexcept nogil:
    """Compute a block of rows' cell offsets in vectors, and then add the rows a band at a time."""
    cdef Stage stage
    cdef uint16_t firsts[LANES]
    cdef uint8_t places[LANES]
    cdef uint8_t picked[LANES]
    cdef Py_ssize_t i, j, size, width = t.width
    cdef int band, n_lanes
    cdef const Pair* pairs = t.pairs
    cdef const Code* codes
    cdef Coming coming = Coming(NULL, NULL, <const char*>tile, pairs, width * sizeof(Code))
    cdef bint has_gaps = not are_neighbours(slots, n_slots)
    memset(places, 0, sizeof(places))
    memset(firsts, 0, sizeof(firsts))
    for j in range(n_slots):
        places[j], firsts[j] = slots[j].place - slots[0].place, slots[j].cell
    tile += slots[0].place
    while count > 0:
        size = min(count, <Py_ssize_t>STAGED_ROWS)
        for i in range(size):
            prefetch(tile + rows[i + AHEAD] * width)
            prefetch(pairs + rows[i + AHEAD])
            codes = tile + rows[i] * width
            if Sum is Cell:
                stage.pairs[i] = pairs[rows[i]]
            else:
                stage.tallies[i] = <int64_t>pairs[rows[i]].grad * TALLY_ROWS + 1
            if Code is uint8_t:
                if has_gaps:
                    ls_pick_bytes(codes, places, picked)
                    codes = picked
            ls_cell_offsets(codes, sizeof(Code), firsts, sizeof(Sum) // 8, stage.offsets[0][i],
                            stage.offsets[1][i])
            if n_slots > 2 * BAND:
                ls_cell_offsets(codes + 2 * BAND, sizeof(Code), firsts + 2 * BAND, sizeof(Sum) // 8,
                                stage.offsets[2][i], stage.offsets[3][i])
        rows += size
        count -= size
        coming.row, coming.end = rows, rows + min(count, <Py_ssize_t>STAGED_ROWS)
        for band in range((n_slots + BAND - 1) // BAND):
            n_lanes = min(n_slots - band * BAND, <int>BAND)
            # Each constant gets a loop of its own from the compiler.
            if n_lanes == BAND:
                add_band(&stage, band, BAND, size, &coming, histogram)
            elif n_lanes == BAND // 2:
                add_band(&stage, band, BAND // 2, size, &coming, histogram)
            else:
                add_band(&stage, band, n_lanes, size, &coming, histogram)


cdef inline bint are_neighbours(const Slot* slots, int n_slots) noexcept nogil:
    return slots[n_slots - 1].place - slots[0].place == n_slots - 1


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


cdef inline void add_entries(const Tiles* t, Py_ssize_t tile, Range group, bint is_whole,
                             const uint32_t* rows, Py_ssize_t count, Cell* histogram,
                             uint64_t* touched) noexcept nogil:
    cdef const int64_t* starts = t.row_starts + tile * (t.n_rows + 1)
    cdef const uint32_t* cells = t.cells
    cdef Py_ssize_t i, entry
    cdef uint32_t cell
    cdef WidePair pair
    for i in range(count):
        prefetch(starts + rows[i + AHEAD // 2])
        prefetch(t.pairs + rows[i + AHEAD // 2])
        prefetch(cells + starts[rows[i + AHEAD // 4]])
        pair = ls_widen(t.pairs + rows[i])
        for entry in range(starts[rows[i]], starts[rows[i] + 1]):
            cell = cells[entry]
            if is_whole or <uint32_t>(cell - group.begin) < group.end - group.begin:
                ls_add(histogram + cell, pair)
                if touched != NULL:
                    touched[cell >> 6] |= 1ULL << (cell & 63)


cdef void add_rows(const Tiles* t, Py_ssize_t tile, Range group, bint is_whole, uint32_t* rows,
                   Py_ssize_t count, Cell* histogram, int64_t* tallies,
                   uint64_t* touched) noexcept nogil:
    """Add rows to a `group` of a dense tile's slots or a sparse tile's cells, which may be all.

    `rows` must have room for AHEAD more. A sparse tile also sets a bit in `touched`, unless that is
    NULL, for each cell that it adds to. One-byte codes go to `tallies` instead, if there are any.
    """
    cdef const char* codes = t.codes + tile * t.n_rows * t.width * t.code_size
    cdef Py_ssize_t i, n_slots = group.end - group.begin
    if n_slots == 0:
        return
    for i in range(AHEAD):
        rows[count + i] = rows[count - 1]
        prefetch(codes + rows[i] * t.width * t.code_size)
        prefetch(t.pairs + rows[i])
    if t.code_size == 0:
        add_entries(t, tile, group, is_whole, rows, count, histogram, touched)
        return
    cdef const Slot* slots = t.slots + t.starts[tile] + group.begin
    if tallies != NULL:
        add_staged(t, <const uint8_t*>codes, slots, n_slots, rows, count, tallies)
    elif t.code_size == 1:
        add_staged(t, <const uint8_t*>codes, slots, n_slots, rows, count, histogram)
    elif t.code_size == 2 and t.n_cells <= 32768 and are_neighbours(slots, n_slots):
        add_staged(t, <const uint16_t*>codes, slots, n_slots, rows, count, histogram)
    elif t.code_size == 2:
        add_slots(t, <const uint16_t*>codes, slots, n_slots, rows, count, histogram)
    else:
        add_slots(t, <const uint32_t*>codes, slots, n_slots, rows, count, histogram)
