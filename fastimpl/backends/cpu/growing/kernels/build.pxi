# The tasks of a split search. Each builds one tile of one node's histogram in its thread's scratch
# space and, while that is in cache, scans it, subtracts it from the parent's to get the sibling's,
# and scans that too. To finish a histogram is to do all that follows the building.
#
# A job is one node's work. Threads share it as pieces: one for each tile, chunk of its rows and
# group of its lanes or sparse features.

cdef enum:
    ROW_BATCH = 8192
    CELLS_PER_RUN = 512  # sparse features are finished this many cells at a time
    FEWEST_TALLIED_ROWS = 4096  # Fewer would not repay the turning of tallies into cells.
    NO_SCAN = -1


ctypedef struct Job:
    int32_t id  # the node whose rows are added up
    int32_t index, sibling  # the two nodes' places in the batch, or NO_SCAN
    Py_ssize_t n_rows
    Cell* kept  # where to save the node's histogram, or NULL
    Cell* parent  # the histogram to subtract it from, or NULL
    bint keep_sibling  # whether to save the sibling's histogram over the parent's
    int n_chunks  # Threads share a big node by rows, and fill partial histograms.
    int n_groups  # Threads share a small node by lanes or features.
    int n_merges  # the tasks that share the merging of one group
    Cell** partials  # (tiles, groups, threads): NULL unless that thread has added a chunk


ctypedef struct Piece:
    Job* job
    int32_t tile, chunk, group


ctypedef struct Build:
    Tiles tiles
    Search* searches
    const Piece* pieces
    int n_threads
    Py_ssize_t n_shards, shard_size, most_bins
    double marking_rows  # A sparse node with fewer rows visits only the cells that it touches.
    const uint16_t* rows
    const Span* spans
    const int32_t* cell_features
    const int64_t* lane_codes  # this and the next three are described in tiles.py
    const int64_t* lane_starts
    const int32_t* members
    const uint8_t* bins_of_code
    const uint8_t* features  # the tree's mask
    Cell* partial_memory  # (as many as may be needed, tiles.n_cells)
    int64_t* n_partials  # how many of those have been taken
    Cell* scratch  # (threads, tiles.n_cells); all 0 between tasks, like the next
    uint64_t* touched
    int64_t* tallies  # like `scratch`
    int64_t common_hess  # every row's Hessian if tallies may be used, or else 0
    uint32_t* row_batches
    Cell* listed_cells  # (threads, most_bins), like the next; also holds an unbundled feature
    int32_t* listed_bins


cdef inline Py_ssize_t group_start(const Build* b, int tile, int group,
                                   int n_groups) noexcept nogil:
    """Return a group's first slot in a dense tile, or its first feature if the tile is sparse."""
    if b.tiles.code_size:
        return group * b.tiles.n_slots[tile] // n_groups
    cdef Py_ssize_t first = b.tiles.starts[tile], last = b.tiles.starts[tile + 1]
    cdef const int64_t* indptr = b.searches.indptr
    if group == n_groups or indptr[first] == indptr[last]:
        return last
    return b.cell_features[indptr[first] + group * (indptr[last] - indptr[first]) // n_groups]


cdef inline Range group_of(const Build* b, const Piece* piece, int n_groups) noexcept nogil:
    return Range(group_start(b, piece.tile, piece.group, n_groups),
                 group_start(b, piece.tile, piece.group + 1, n_groups))


cdef inline Range sparse_cells(const Build* b, int tile, Range features) noexcept nogil:
    cdef const int64_t* indptr = b.searches.indptr
    cdef Py_ssize_t offset = indptr[b.tiles.starts[tile]]
    return Range(indptr[features.begin] - offset, indptr[features.end] - offset)


cdef void empty_tallies(const Build* b, int tile, Range slots, int64_t* tallies,
                        Cell* histogram) noexcept nogil:
    cdef Py_ssize_t i, cell, first = b.tiles.starts[tile]
    cdef uint32_t hess = b.common_hess
    cdef Slot slot
    for i in range(slots.begin, slots.end):
        slot = b.tiles.slots[first + i]
        for cell in range(slot.cell, slot.cell + b.lane_codes[first + slot.place]):
            histogram[cell].grad += tallies[cell] >> COUNT_BITS
            histogram[cell].hess += <uint64_t><uint32_t>(tallies[cell] & (TALLY_ROWS - 1)) * hess
            tallies[cell] = 0


cdef void add_node(const Build* b, const Piece* piece, int thread, Cell* histogram,
                   uint64_t* touched) noexcept nogil:
    """Add a piece's rows to `histogram`, in batches that let prefetching run across shards."""
    cdef uint32_t* batch = b.row_batches + thread * (ROW_BATCH + AHEAD)
    cdef const Job* job = piece.job
    cdef const uint16_t* rows
    cdef Py_ssize_t i, shard, size, count = 0, n_tallied = 0
    cdef Py_ssize_t to_skip = piece.chunk * job.n_rows // job.n_chunks
    cdef Py_ssize_t to_add = (piece.chunk + 1) * job.n_rows // job.n_chunks - to_skip
    cdef uint32_t first
    cdef Span span
    cdef Range group = group_of(b, piece, job.n_groups)
    if not b.tiles.code_size:
        group = sparse_cells(b, piece.tile, group)
    cdef int64_t* tallies = NULL
    if b.common_hess and to_add >= FEWEST_TALLIED_ROWS:
        tallies = b.tallies + thread * b.tiles.n_cells
    for shard in range(b.n_shards):
        span, first = b.spans[2 * (job.id * b.n_shards + shard) + LIVE], shard * b.shard_size
        size = min(to_skip, span.end - span.begin)
        span.begin += size
        to_skip -= size
        while span.begin < span.end:
            rows = b.rows + first + span.begin
            size = min(span.end - span.begin, ROW_BATCH - count, to_add - count)
            for i in range(size):
                batch[count + i] = first + rows[i]
            span.begin += size
            count += size
            if count == min(to_add, <Py_ssize_t>ROW_BATCH):
                add_rows(&b.tiles, piece.tile, group, job.n_groups == 1, batch, count, histogram,
                         tallies, touched)
                to_add, n_tallied, count = to_add - count, n_tallied + count, 0
                if tallies != NULL and (to_add == 0 or n_tallied + ROW_BATCH >= TALLY_ROWS):
                    empty_tallies(b, piece.tile, group, tallies, histogram)
                    n_tallied = 0
                if to_add == 0:
                    return


cdef inline void finish_features(Search* s, const Job* job, Py_ssize_t first, Py_ssize_t last,
                                 Cell* cells) noexcept nogil:
    """Scan the node's `cells` of these features, then its sibling's. Leaves `cells` all 0."""
    cdef Py_ssize_t i, start = s.indptr[first], size = s.indptr[last] - start
    cdef int64_t* sibling = <int64_t*>(job.parent + start if job.keep_sibling else cells)
    cdef const int64_t* parent = <int64_t*>(job.parent + start)
    if job.index != NO_SCAN:
        scan_features(s, job.index, cells, first, last)
    if job.kept != NULL:
        memcpy(job.kept + start, cells, size * sizeof(Cell))
    if job.parent != NULL:
        for i in range(2 * size):
            sibling[i] = parent[i] - (<int64_t*>cells)[i]
        scan_features(s, job.sibling, <Cell*>sibling, first, last)
    ls_clear(cells, size)


cdef inline Cell** partials_of(const Build* b, const Job* job, int tile, int group) noexcept nogil:
    return job.partials + (tile * job.n_groups + group) * b.n_threads


cdef Cell* own_partial(const Build* b, const Piece* piece, int thread) noexcept nogil:
    """Return the partial histogram to which a thread adds all its chunks of a group."""
    cdef Cell** own = partials_of(b, piece.job, piece.tile, piece.group) + thread
    if own[0] != NULL:
        return own[0]
    own[0] = b.partial_memory + fetch_and_add(b.n_partials, 1) * b.tiles.n_cells
    cdef Py_ssize_t i, first = b.tiles.starts[piece.tile]
    cdef Range group = group_of(b, piece, piece.job.n_groups)
    if not b.tiles.code_size:
        group = sparse_cells(b, piece.tile, group)
        ls_clear(own[0] + group.begin, group.end - group.begin)
        return own[0]
    cdef Slot slot
    for i in range(group.begin, group.end):
        slot = b.tiles.slots[first + i]
        ls_clear(own[0] + slot.cell, b.lane_codes[first + slot.place])
    return own[0]


cdef inline Cell* merged_cells(const Build* b, const Piece* piece, int thread, Py_ssize_t start,
                               Py_ssize_t size) noexcept nogil:
    """Return a range of the thread's scratch histogram, after adding any partial ones to it."""
    cdef Cell* cells = b.scratch + thread * b.tiles.n_cells + start
    if piece.job.n_chunks == 1:
        return cells
    cdef Cell** partials = partials_of(b, piece.job, piece.tile, piece.group // piece.job.n_merges)
    cdef const int64_t* share
    cdef Py_ssize_t i, k
    for k in range(b.n_threads):
        if partials[k] != NULL:
            share = <int64_t*>(partials[k] + start)
            for i in range(2 * size):
                (<int64_t*>cells)[i] += share[i]
    return cells


cdef void finish_bundle(const Build* b, const Job* job, int thread, Py_ssize_t lane,
                        Cell* cells) noexcept nogil:
    """Unpack a bundle's histogram into that of each of its features, and finish those."""
    cdef Search* s = b.searches + thread
    cdef Cell* own = b.listed_cells + thread * b.most_bins
    cdef Py_ssize_t member, feature, code, n_used = 0
    cdef uint8_t used[256]
    for code in range(b.lane_codes[lane]):
        used[n_used] = code
        n_used += (cells[code].grad | cells[code].hess) != 0
    for member in range(b.lane_starts[lane], b.lane_starts[lane + 1]):
        feature = b.members[member]
        if b.features[feature]:
            memset(own, 0, (s.indptr[feature + 1] - s.indptr[feature] + 1) * sizeof(Cell))
            for code in range(n_used):
                ls_add(own + b.bins_of_code[256 * member + used[code]],
                       (<WidePair*>cells)[used[code]])
            finish_features(s, job, feature, feature + 1, own)
    memset(cells, 0, b.lane_codes[lane] * sizeof(Cell))


cdef void finish_dense(const Build* b, const Piece* piece, int thread, Range slots) noexcept nogil:
    cdef Py_ssize_t i, lane, feature, first = b.tiles.starts[piece.tile]
    cdef Slot slot
    cdef Cell* cells
    for i in range(slots.begin, slots.end):
        slot = b.tiles.slots[first + i]
        lane = first + slot.place
        cells = merged_cells(b, piece, thread, slot.cell, b.lane_codes[lane])
        if b.lane_starts[lane + 1] - b.lane_starts[lane] > 1:
            finish_bundle(b, piece.job, thread, lane, cells)
        else:
            feature = b.members[b.lane_starts[lane]]
            finish_features(b.searches + thread, piece.job, feature, feature + 1, cells)
            cells[b.lane_codes[lane] - 1] = Cell(0, 0)  # the missing values


cdef void finish_sparse(const Build* b, const Piece* piece, int thread,
                        Range features) noexcept nogil:
    cdef Search* s = b.searches + thread
    cdef Py_ssize_t last, first = features.begin, end = features.end
    cdef Py_ssize_t offset = s.indptr[b.tiles.starts[piece.tile]]
    while first < end:
        last = first + 1
        while last < end and s.indptr[last] - s.indptr[first] < CELLS_PER_RUN:
            last += 1
        finish_features(s, piece.job, first, last, merged_cells(
            b, piece, thread, s.indptr[first] - offset, s.indptr[last] - s.indptr[first]))
        first = last


cdef inline void finish(const Build* b, const Piece* piece, int thread,
                        int n_groups) noexcept nogil:
    if b.tiles.code_size:
        finish_dense(b, piece, thread, group_of(b, piece, n_groups))
    else:
        finish_sparse(b, piece, thread, group_of(b, piece, n_groups))


cdef void finish_touched(const Build* b, const Piece* piece, int thread,
                         uint64_t* touched) noexcept nogil:
    """Finish a sparse tile in time proportional to the node's entries, not to the cells."""
    cdef Search* s = b.searches + thread
    cdef const Job* job = piece.job
    cdef Range features = group_of(b, piece, job.n_groups)
    cdef Range own = sparse_cells(b, piece.tile, features)
    cdef Py_ssize_t word, cell, feature = features.begin, count = 0
    cdef Py_ssize_t offset = s.indptr[b.tiles.starts[piece.tile]]
    cdef Cell* scratch = b.scratch + thread * b.tiles.n_cells
    cdef Cell* cells = b.listed_cells + thread * b.most_bins
    cdef int32_t* bins = b.listed_bins + thread * b.most_bins
    cdef uint64_t bits
    if job.index != NO_SCAN:
        visit(s, job.index)
    for word in range(own.begin // 64, (own.end + 63) // 64):
        bits, touched[word] = touched[word], 0
        while bits:
            cell = 64 * word + lowest_bit(bits)
            bits &= bits - 1
            if offset + cell >= s.indptr[feature + 1]:
                if job.index != NO_SCAN:
                    scan_feature(s, job.index, feature, cells, count, bins)
                feature, count = b.cell_features[offset + cell], 0
            cells[count], bins[count] = scratch[cell], offset + cell - s.indptr[feature]
            if job.parent != NULL:
                job.parent[offset + cell].grad -= cells[count].grad
                job.parent[offset + cell].hess -= cells[count].hess
            scratch[cell] = Cell(0, 0)
            count += 1
    if job.index != NO_SCAN and count:
        scan_feature(s, job.index, feature, cells, count, bins)
    if job.parent != NULL:
        scan_features(s, job.sibling, job.parent + offset + own.begin, features.begin, features.end)


cdef void build_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Build* b = <Build*>context
    cdef const Piece* piece = b.pieces + index
    cdef const Job* job = piece.job
    cdef Cell* scratch = b.scratch + thread * b.tiles.n_cells
    cdef uint64_t* touched = b.touched + thread * (b.tiles.n_cells // 64)
    if job.n_chunks > 1:
        add_node(b, piece, thread, own_partial(b, piece, thread), NULL)
    elif job.n_rows < b.marking_rows and job.kept == NULL:
        add_node(b, piece, thread, scratch, touched)
        finish_touched(b, piece, thread, touched)
    else:
        add_node(b, piece, thread, scratch, NULL)
        finish(b, piece, thread, job.n_groups)


cdef void merge_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Build* b = <Build*>context
    cdef const Piece* piece = b.pieces + index
    finish(b, piece, thread, piece.job.n_groups * piece.job.n_merges)
