"""Split search over a part's own rows.

A task builds one tile of one node's histogram in its thread's scratch space and, while that is in
cache, scans it, subtracts it from the parent's to get the sibling's, and scans that too. Only
histograms that will repay a later subtraction are ever written out.
"""

import numpy as np

from fastimpl.backends.cpu.memory import aligned
from fastimpl.tree.records import SPLIT, Splits

cimport cython
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport llabs, qsort
from libc.string cimport memcpy, memset

from fastimpl.backends.cpu.intrinsics cimport (
    Cell, Code, Pair, WidePair, lowest_bit, ls_add, ls_add_to_each, ls_pick_bytes, ls_prefix_sums,
    ls_to_double, ls_widen, prefetch
)
from fastimpl.backends.cpu.kernels.spans cimport LIVE, Span
from fastimpl.backends.cpu.ordering cimport row_of, sort_rows
from fastimpl.backends.cpu.threads cimport run_tasks
from fastimpl.buffers cimport address
from fastimpl.formulas.gain cimport (
    LS_NO_SPLIT, Node, Rules, Split, ls_free_weight, ls_heavy_enough, ls_split_score
)
from fastimpl.formulas.scalar cimport ls_bits, ls_saturate

include "scan.pxi"
include "accumulate.pxi"

cdef enum:
    ROW_BATCH = 8192
    TASKS_PER_THREAD = 8
    MERGE_GROUPS = 4  # tasks that share the merging of a tile's partial histograms
    CELLS_PER_RUN = 512  # sparse features are finished this many cells at a time
    NO_SCAN = -1


ctypedef struct Job:
    int32_t id  # of the node whose rows are added up
    int32_t index, sibling  # their places in the batch, or NO_SCAN
    Py_ssize_t n_rows
    Cell* kept  # where to save the node's histogram, or NULL
    Cell* parent  # the histogram to subtract it from, or NULL
    bint keep_sibling  # in the parent's place
    int n_chunks  # threads share a big node by rows, and fill partial histograms
    Py_ssize_t first_partial


ctypedef struct Piece:
    Job* job
    int32_t tile, chunk


ctypedef struct Build:
    Tiles tiles
    Search* searches
    const Piece* pieces
    int n_threads
    Py_ssize_t n_shards, shard_size, most_bins
    double marking_rows  # smaller sparse nodes visit only the cells that they touch
    const uint16_t* rows
    const Span* spans
    const int32_t* cell_features
    const int64_t* lane_codes  # this and the next three are described in tiles.py
    const int64_t* lane_starts
    const int32_t* members
    const uint8_t* bins_of_code
    const uint8_t* features  # the tree's mask
    Cell* scratch  # (threads, tiles.n_cells); all 0 between tasks, like the next two
    Cell* partials
    uint64_t* touched
    uint32_t* row_batches
    Cell* listed_cells  # (threads, most_bins), like the next; also holds an unbundled feature
    int32_t* listed_bins


cdef void add_node(const Build* b, const Piece* piece, int thread, Cell* histogram,
                   uint64_t* touched) noexcept nogil:
    """Row numbers are pooled over shards first, so that prefetching runs across them."""
    cdef uint32_t* batch = b.row_batches + thread * (ROW_BATCH + 2 * AHEAD)
    cdef const uint16_t* rows
    cdef Py_ssize_t i, shard, size, count = 0
    cdef uint32_t first
    cdef Span span
    for shard in range(piece.chunk * b.n_shards // piece.job.n_chunks,
                       (piece.chunk + 1) * b.n_shards // piece.job.n_chunks):
        span, first = b.spans[2 * (piece.job.id * b.n_shards + shard) + LIVE], shard * b.shard_size
        while span.begin < span.end:
            rows, size = b.rows + first + span.begin, min(span.end - span.begin, ROW_BATCH - count)
            for i in range(size):
                batch[count + i] = first + rows[i]
            span.begin += size
            count += size
            if count == ROW_BATCH:
                add_rows(&b.tiles, piece.tile, batch, count, histogram, touched)
                count = 0
    add_rows(&b.tiles, piece.tile, batch, count, histogram, touched)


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
    memset(cells, 0, size * sizeof(Cell))


cdef inline Py_ssize_t n_partials(const Build* b, const Job* job) noexcept nogil:
    return 0 if job.n_chunks == 1 else min(job.n_chunks, b.n_threads)


cdef inline Cell* partial(const Build* b, const Piece* piece, Py_ssize_t k) noexcept nogil:
    k += piece.job.first_partial + piece.tile * n_partials(b, piece.job)
    return b.partials + k * b.tiles.n_cells


cdef inline Cell* merged_cells(const Build* b, const Piece* piece, int thread, Py_ssize_t start,
                               Py_ssize_t size) noexcept nogil:
    """A run of the thread's scratch histogram, with any partial ones moved into it."""
    cdef Cell* cells = b.scratch + thread * b.tiles.n_cells + start
    cdef int64_t* share
    cdef Py_ssize_t i, k
    for k in range(n_partials(b, piece.job)):
        share = <int64_t*>(partial(b, piece, k) + start)
        for i in range(2 * size):
            (<int64_t*>cells)[i] += share[i]
            share[i] = 0
    return cells


cdef void finish_bundle(const Build* b, const Job* job, int thread, Py_ssize_t lane,
                        Cell* cells) noexcept nogil:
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


cdef void finish_dense(const Build* b, const Piece* piece, int thread, int group,
                       int n_groups) noexcept nogil:
    cdef Py_ssize_t i, lane, feature, first = b.tiles.starts[piece.tile]
    cdef Py_ssize_t n_slots = b.tiles.n_slots[piece.tile]
    cdef Slot slot
    cdef Cell* cells
    for i in range(group * n_slots // n_groups, (group + 1) * n_slots // n_groups):
        slot = b.tiles.slots[first + i]
        lane = first + slot.place
        cells = merged_cells(b, piece, thread, slot.cell, b.lane_codes[lane])
        if b.lane_starts[lane + 1] - b.lane_starts[lane] > 1:
            finish_bundle(b, piece.job, thread, lane, cells)
        else:
            feature = b.members[b.lane_starts[lane]]
            finish_features(b.searches + thread, piece.job, feature, feature + 1, cells)
            cells[b.lane_codes[lane] - 1] = Cell(0, 0)  # the missing values


cdef void finish_sparse(const Build* b, const Piece* piece, int thread, int group,
                        int n_groups) noexcept nogil:
    cdef Search* s = b.searches + thread
    cdef Py_ssize_t last, first = b.tiles.starts[piece.tile], offset = s.indptr[first]
    cdef Py_ssize_t n_features = b.tiles.starts[piece.tile + 1] - first
    cdef Py_ssize_t end = first + (group + 1) * n_features // n_groups
    first += group * n_features // n_groups
    while first < end:
        last = first + 1
        while last < end and s.indptr[last] - s.indptr[first] < CELLS_PER_RUN:
            last += 1
        finish_features(s, piece.job, first, last, merged_cells(
            b, piece, thread, s.indptr[first] - offset, s.indptr[last] - s.indptr[first]))
        first = last


cdef inline void finish(const Build* b, const Piece* piece, int thread, int group,
                        int n_groups) noexcept nogil:
    if b.tiles.code_size:
        finish_dense(b, piece, thread, group, n_groups)
    else:
        finish_sparse(b, piece, thread, group, n_groups)


cdef void finish_touched(const Build* b, const Piece* piece, int thread,
                         uint64_t* touched) noexcept nogil:
    """Finish a sparse tile in time that follows the node's entries."""
    cdef Search* s = b.searches + thread
    cdef const Job* job = piece.job
    cdef Py_ssize_t first = b.tiles.starts[piece.tile], last = b.tiles.starts[piece.tile + 1]
    cdef Py_ssize_t word, cell, feature = first, count = 0, offset = s.indptr[first]
    cdef Cell* scratch = b.scratch + thread * b.tiles.n_cells
    cdef Cell* cells = b.listed_cells + thread * b.most_bins
    cdef int32_t* bins = b.listed_bins + thread * b.most_bins
    cdef uint64_t bits
    for word in range((s.indptr[last] - offset + 63) // 64):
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
    if job.index != NO_SCAN:
        scan_feature(s, job.index, feature, cells, count, bins)
    if job.parent != NULL:
        scan_features(s, job.sibling, job.parent + offset, first, last)


cdef void build_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Build* b = <Build*>context
    cdef const Piece* piece = b.pieces + index
    cdef const Job* job = piece.job
    cdef Cell* scratch = b.scratch + thread * b.tiles.n_cells
    cdef uint64_t* touched = b.touched + thread * (b.tiles.n_cells // 64)
    if job.n_chunks > 1:
        add_node(b, piece, thread,
                 partial(b, piece, thread if job.n_chunks > b.n_threads else piece.chunk), NULL)
    elif job.n_rows < b.marking_rows and job.kept == NULL:
        add_node(b, piece, thread, scratch, touched)
        finish_touched(b, piece, thread, touched)
    else:
        add_node(b, piece, thread, scratch, NULL)
        finish(b, piece, thread, 0, 1)


cdef void merge_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Build* b = <Build*>context
    finish(b, b.pieces + index, thread, b.pieces[index].chunk, MERGE_GROUPS)


@cython.final
cdef class SplitFinder(Scanner):
    cdef Build build
    cdef Py_ssize_t n_tiles
    cdef double entries_per_row, keeping_rows
    cdef object bins, node_rows, arrays, first_cells, partials, sampled
    cdef dict kept
    cdef list spare

    def __init__(self, bins, node_rows, int n_threads):
        Scanner.__init__(self, bins.cuts, n_threads)
        self.bins, self.node_rows, self.kept, self.spare = bins, node_rows, {}, []
        cdef Build* b = &self.build
        starts = bins.arrays["tile_starts"].copy()
        self.n_tiles, self.arrays = len(starts) - 1, {}
        most_cells = self.prepare_sparse(starts) if bins.is_sparse else self.prepare_dense(starts)
        b.tiles.n_cells = (most_cells + 64) // 64 * 64
        b.searches, b.n_threads, b.most_bins = self.searches, n_threads, self.scratch_size
        b.shard_size, b.n_shards = node_rows.shard_size, node_rows.spans.shape[1]
        b.rows = <const uint16_t*>address(node_rows.rows)
        b.tiles.starts = <const int64_t*>self.hold("starts", starts)
        b.tiles.pairs = <const Pair*>address(node_rows.pairs)
        b.scratch = <Cell*>self.zeros("scratch", n_threads * b.tiles.n_cells, sizeof(Cell))
        b.touched = <uint64_t*>self.zeros("touched", n_threads * b.tiles.n_cells // 64, 8)
        b.row_batches = <uint32_t*>self.zeros("row_batches", n_threads * (ROW_BATCH + 2 * AHEAD), 4)
        b.listed_cells = <Cell*>self.zeros("listed_cells", n_threads * b.most_bins, sizeof(Cell))
        b.listed_bins = <int32_t*>self.zeros("listed_bins", n_threads * b.most_bins, 4)
        self.partials = 0

    cdef prepare_sparse(self, starts):
        """Returns the most cells in a tile, like `prepare_dense`."""
        bins = self.bins
        self.build.tiles.n_rows = bins.n_rows
        self.entries_per_row = max(len(bins.arrays["cells"]), 1) / <double>bins.n_rows
        self.keeping_rows = self.build.marking_rows = 0.4 * self.n_cells / self.entries_per_row
        self.build.cell_features = <const int32_t*>self.hold("cell_features", np.repeat(
            np.arange(self.n_features, dtype=np.int32), bins.cuts.n_bins))
        return np.diff(bins.cuts.indptr[starts]).max()

    cdef prepare_dense(self, starts):
        cdef Build* b = &self.build
        arrays = dict(self.bins.arrays)
        n_codes = arrays["lane_codes"].copy()
        b.lane_codes = <const int64_t*>self.hold("lane_codes", n_codes)
        b.lane_starts = <const int64_t*>self.hold("lane_starts", arrays["lane_starts"].copy())
        b.members = <const int32_t*>self.hold("members", arrays["members"].copy())
        b.bins_of_code = <const uint8_t*>self.hold("bins_of_code", arrays["bins_of_code"].copy())
        b.tiles.n_rows = arrays["tiles"].shape[1]
        b.tiles.width, b.tiles.code_size = arrays["tiles"].shape[2], arrays["tiles"].itemsize
        b.tiles.slots = <Slot*>self.zeros("slots", len(n_codes), sizeof(Slot))
        b.tiles.n_slots = <int32_t*>self.zeros("n_slots", self.n_tiles, 4)
        self.entries_per_row = max(len(n_codes), 1)
        # Saving a cell and reading it back costs a few additions, more once out of cache.
        self.keeping_rows = (2 if self.n_cells < 1 << 15 else 6) * n_codes.sum() / self.entries_per_row
        ends = np.concatenate([[0], np.cumsum(n_codes)])
        self.first_cells = ends[:len(n_codes)] - np.repeat(ends[starts[:self.n_tiles]], np.diff(starts))
        return np.diff(ends[starts]).max()

    cdef void* hold(self, name, array) except? NULL:
        self.arrays[name] = array
        return address(array)

    cdef void* zeros(self, name, Py_ssize_t count, Py_ssize_t size) except? NULL:
        return self.hold(name, aligned((count * size,), np.uint8, np.zeros))

    def start_tree(self, setup):
        Scanner.start_tree(self, setup)
        self.spare.extend(self.kept.values())
        self.kept.clear()
        self.build.features = <const uint8_t*>address(self.features)
        if self.build.tiles.code_size and self.features is not self.sampled:
            self.sampled = self.features
            self.fill_slots(self.first_cells)

    cdef fill_slots(self, const int64_t[::1] first_cells):
        cdef Build* b = &self.build
        cdef Py_ssize_t tile, first, lane, member, count
        for tile in range(self.n_tiles):
            first, count = b.tiles.starts[tile], 0
            for lane in range(first, b.tiles.starts[tile + 1]):
                (<Slot*>b.tiles.slots)[first + count] = Slot(lane - first, first_cells[lane])
                for member in range(b.lane_starts[lane], b.lane_starts[lane + 1]):
                    if b.features[b.members[member]]:
                        count += 1
                        break
            (<int32_t*>b.tiles.n_slots)[tile] = count

    cdef Job job_for(self, int32_t id, int32_t index) noexcept:
        cdef const Span* spans = self.build.spans + 2 * id * self.build.n_shards
        cdef Py_ssize_t shard, n_rows = 0
        for shard in range(self.build.n_shards):
            n_rows += spans[2 * shard + LIVE].end - spans[2 * shard + LIVE].begin
        return Job(id, index, NO_SCAN, n_rows, NULL, NULL, False, 1, 0)

    cdef Job job_in_batch(self, int32_t index) noexcept:
        cdef const Node* node = self.searches.nodes + index
        cdef Job job = self.job_for(node.id, index)
        # The heavier side of any split weighs at least half, so the lighter at most that.
        if job.n_rows < 2 or not ls_heavy_enough(self.searches.rules, node.hess // 2):
            job.index = NO_SCAN
        return job

    cdef bint worth_keeping(self, const Job* job) noexcept:
        return (job.index != NO_SCAN and job.n_rows >= self.keeping_rows
                and self.searches.nodes[job.index].may_have_grandchildren)

    cdef keep_if_worthwhile(self, Job* job):
        if self.worth_keeping(job):
            histogram = self.spare.pop() if self.spare else aligned((self.n_cells, 2), np.int64)
            self.kept[job.id] = histogram
            job.kept = <Cell*>address(histogram)

    def find_splits(self, nodes, allowed):
        cdef Py_ssize_t i, n_jobs = 0, n_nodes = len(nodes)
        memory, used_up = bytearray(n_nodes * sizeof(Job)), []
        cdef Job* jobs = <Job*>address(memory)
        cdef Job small, large
        self.begin(nodes, allowed)
        self.build.spans = <const Span*>address(self.node_rows.spans)
        for i in range(0, n_nodes, 2):
            small = large = self.job_in_batch(i)
            if n_nodes == 1:
                small.index = NO_SCAN
            else:
                large = self.job_in_batch(i + 1)
            if small.n_rows > large.n_rows:
                small, large = large, small
            parent = self.kept.pop(self.searches.nodes[i].parent, None)
            if parent is not None and large.index != NO_SCAN:
                small.parent, small.sibling = <Cell*>address(parent), large.index
                small.keep_sibling = self.worth_keeping(&large)
            elif large.index != NO_SCAN:
                self.keep_if_worthwhile(&large)
                jobs[n_jobs] = large
                n_jobs += 1
            if small.keep_sibling:
                self.kept[large.id] = parent
            elif parent is not None:
                used_up.append(parent)
            if small.index != NO_SCAN or small.parent != NULL:
                self.keep_if_worthwhile(&small)
                jobs[n_jobs] = small
                n_jobs += 1
        self.run(jobs, n_jobs)
        self.spare.extend(used_up)
        return self.collect(n_nodes)

    def histograms(self, node_ids):
        cdef Py_ssize_t i, n_jobs = len(node_ids)
        result = np.zeros((n_jobs, self.n_cells, 2), np.int64)
        memory = bytearray(n_jobs * sizeof(Job))
        cdef Job* jobs = <Job*>address(memory)
        self.build.spans = <const Span*>address(self.node_rows.spans)
        for i in range(n_jobs):
            jobs[i] = self.job_for(node_ids[i], NO_SCAN)
            jobs[i].kept = <Cell*>address(result) + i * self.n_cells
        self.run(jobs, n_jobs)
        return result

    cdef run(self, Job* jobs, Py_ssize_t n_jobs):
        cdef Build* b = &self.build
        cdef Py_ssize_t i, n_rows = 0, n_builds = 0, n_merges = 0, partials = 0
        for i in range(n_jobs):
            n_rows += jobs[i].n_rows
        # A chunk is an even share of the work, but well worth the merging of its histogram.
        cdef double chunk_rows = max(
            <double>n_rows * self.n_tiles / (TASKS_PER_THREAD * b.n_threads),
            4 * self.n_cells / self.entries_per_row, 1024.0)
        for i in range(n_jobs):
            if b.n_threads > 1:
                jobs[i].n_chunks = <int>max(min(jobs[i].n_rows / chunk_rows, b.n_shards), 1)
            jobs[i].first_partial = partials
            partials += self.n_tiles * n_partials(b, jobs + i)
            n_builds += self.n_tiles * jobs[i].n_chunks
            n_merges += self.n_tiles * MERGE_GROUPS * (jobs[i].n_chunks > 1)
        if partials > self.partials:
            self.partials = partials
            b.partials = <Cell*>self.zeros("partials", partials * b.tiles.n_cells, sizeof(Cell))

        memory = bytearray((n_builds + n_merges) * sizeof(Piece))
        cdef Piece* pieces = <Piece*>address(memory)
        cdef Piece* builds = pieces
        cdef Piece* merges = pieces + n_builds
        # Whole nodes go first, so that the even chunks of the shared ones level the threads.
        for i in range(n_jobs):
            if jobs[i].n_chunks == 1:
                builds = list_pieces(builds, jobs + i, self.n_tiles, 1)
        for i in range(n_jobs):
            if jobs[i].n_chunks > 1:
                builds = list_pieces(builds, jobs + i, self.n_tiles, jobs[i].n_chunks)
                merges = list_pieces(merges, jobs + i, self.n_tiles, MERGE_GROUPS)
        arrays = dict(self.bins.arrays)
        b.tiles.codes = <const char*>address(arrays.get("tiles"))
        b.tiles.row_starts = <const int64_t*>address(arrays.get("row_starts"))
        b.tiles.cells = <const uint32_t*>address(arrays.get("cells"))
        with nogil:
            b.pieces = pieces
            run_tasks(build_task, b, n_builds, b.n_threads,
                      0.4 * n_rows * self.entries_per_row + n_jobs * self.n_cells)
            b.pieces = pieces + n_builds
            run_tasks(merge_task, b, n_merges, b.n_threads, 2 * partials * b.tiles.n_cells)


cdef Piece* list_pieces(Piece* pieces, Job* job, int n_tiles, int n_chunks) noexcept:
    cdef int i
    for i in range(n_tiles * n_chunks):
        pieces[i] = Piece(job, i // n_chunks, i % n_chunks)
    return pieces + n_tiles * n_chunks
