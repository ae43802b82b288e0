"""Split search over a part's own rows, as tasks that build, subtract and scan histograms.

A histogram is saved only if a later subtraction will repay that. accumulate.pxi adds up the rows,
scan.pxi finds a histogram's best split among those that screen.pxi leaves, build.pxi joins the two
into tasks, and share.pxi divides those among threads.
"""

import numpy as np

from fastimpl.backends.cpu.memory import aligned
from fastimpl.backends.records import LEVEL, SPLIT, Splits

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from libc.math cimport ceil, fabs, fabsf
from libc.stdint cimport (
    INT32_MAX, int8_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
)
from libc.stdlib cimport llabs, qsort
from libc.string cimport memcpy, memset

from fastimpl.backends.cpu.intrinsics cimport (
    Cell, Code, Pair, WidePair, fetch_and_add, lowest_bit, ls_add, ls_add_to_each, ls_cell_offsets,
    ls_clear, ls_find_at_least, ls_float_bits, ls_pick_bytes, ls_prefetch_early,
    ls_shifted_prefix_sums, ls_tally_in_each, ls_widen, prefetch
)
from fastimpl.backends.cpu.growing.kernels.spans cimport LIVE, Size, Span
from fastimpl.backends.cpu.ordering cimport row_of, sort_rows
from fastimpl.backends.histogram_cache cimport SUBTRACTED, SUMMED, Choice, HistogramCache
from fastimpl.runtime.threads cimport run_tasks
from fastimpl.runtime.buffers cimport Arena, address
from fastimpl.formulas.gain cimport (
    LS_NO_SPLIT, Node, Rules, Split, ls_free_weight, ls_heavy_enough, ls_left_is_heavier,
    ls_level_penalty, ls_split_score, ls_yields_to_mirror
)
from fastimpl.formulas.scalar cimport ls_bits, ls_saturate

include "screen.pxi"
include "scan.pxi"
include "accumulate.pxi"
include "build.pxi"
include "share.pxi"

cdef double LARGEST_GRADIENT = 2.0 ** 30  # of one row, in fixed point


@cython.final
cdef class SplitFinder(Scanner):
    """Supplies `NodePart.find_splits` and `NodePart.histograms` for the rows of a `NodeRows`."""

    cdef Build build
    cdef Py_ssize_t n_tiles, partial_capacity
    cdef const Size* sizes
    cdef double entries_per_row, keeping_rows
    cdef object bins, node_rows, arrays, first_cells, sampled
    cdef HistogramCache cache
    cdef list spare

    def __init__(self, bins, node_rows, int n_threads):
        Scanner.__init__(self, bins.cuts, n_threads)
        self.bins, self.node_rows, self.spare = bins, node_rows, []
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
        b.row_batches = <uint32_t*>self.zeros("row_batches", n_threads * (ROW_BATCH + AHEAD), 4)
        b.listed_cells = <Cell*>self.zeros("listed_cells", n_threads * b.most_bins, sizeof(Cell))
        b.listed_bins = <int32_t*>self.zeros("listed_bins", n_threads * b.most_bins, 4)

    cdef prepare_sparse(self, starts):
        """Prepare for sparse tiles, and return the most cells that one has."""
        bins = self.bins
        self.build.tiles.n_rows = bins.n_rows
        self.entries_per_row = max(len(bins.arrays["cells"]), 1) / <double>bins.n_rows
        self.keeping_rows = self.build.marking_rows = 0.4 * self.n_cells / self.entries_per_row
        self.build.cell_features = <const int32_t*>self.hold("cell_features", np.repeat(
            np.arange(self.n_features, dtype=np.int32), bins.cuts.n_bins))
        return np.diff(bins.cuts.indptr[starts]).max()

    cdef prepare_dense(self, starts):
        """Prepare for dense tiles, and return the most cells that one has."""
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
        cost = 2 if self.n_cells < 1 << 15 else 6
        self.keeping_rows = cost * n_codes.sum() / self.entries_per_row
        # Lanes get odd sizes. Otherwise, the last cells of 256-code lanes would share a cache set.
        ends = np.concatenate([[0], np.cumsum(n_codes | 1)])
        tile_firsts = np.repeat(starts[:self.n_tiles], np.diff(starts))
        self.first_cells = ends[:len(n_codes)] - ends[tile_firsts]
        return np.diff(ends[starts]).max()

    cdef void* hold(self, name, array) except? NULL:
        self.arrays[name] = array
        return address(array)

    cdef void* zeros(self, name, Py_ssize_t count, Py_ssize_t size) except? NULL:
        return self.hold(name, aligned((count * size,), np.uint8, np.zeros))

    def start_tree(self, setup):
        Scanner.start_tree(self, setup)
        if self.cache is not None:
            self.spare.extend(self.cache.histograms())
        self.cache = HistogramCache(INT32_MAX, self.keeping_rows)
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

    cdef follow_rows(self):
        """Point to the arrays that move as the tree grows."""
        self.build.spans = <const Span*>address(self.node_rows.spans)
        self.sizes = <const Size*>address(self.node_rows.sizes)

    cdef allow_tallies(self):
        cdef Build* b = &self.build
        b.common_hess = self.node_rows.common_hess if b.tiles.code_size == 1 else 0
        if b.common_hess and b.tallies == NULL:
            b.tallies = <int64_t*>self.zeros("tallies", b.n_threads * b.tiles.n_cells, 8)

    cdef Job job_for(self, int32_t id, int32_t index) noexcept:
        return Job(id, index, NO_SCAN, self.sizes[id].live, NULL, NULL, False, 1, 1, 1, NULL)

    cdef bint may_split(self, const Job* job) noexcept:
        # The lighter side of any split has at most half of the node's Hessian sum.
        return job.n_rows > 1 and ls_heavy_enough(self.searches.rules,
                                                  self.searches.nodes[job.index].hess // 2)

    def find_splits(self, nodes, allowed):
        cdef Py_ssize_t at, n_jobs = 0, n_nodes = len(nodes)
        memory, used_up = bytearray(n_nodes * sizeof(Job)), []
        cdef Job* jobs = <Job*>address(memory)
        self.begin(nodes, allowed)
        self.follow_rows()
        self.allow_tallies()
        for at in range(0, n_nodes, 2):
            n_jobs += self.list_jobs(at, min(n_nodes, 2), jobs + n_jobs, used_up)
        self.run(jobs, n_jobs)
        self.spare.extend(used_up)
        return self.collect(n_nodes)

    cdef int list_jobs(self, Py_ssize_t first, int count, Job* jobs, list used_up) except -1:
        """Write a job for each of the `count` siblings that is summed, and return how many.

        A parent's histogram that nothing will need after these jobs is added to `used_up`.
        """
        cdef Job family[2]
        cdef Choice choices[2]
        cdef int64_t sizes[2]
        cdef bint wanted[2]
        cdef int i, n_jobs = 0
        cdef const Node* nodes = self.searches.nodes + first
        for i in range(count):
            family[i] = self.job_for(nodes[i].id, first + i)
            sizes[i], wanted[i] = family[i].n_rows, self.may_split(family + i)
            self.aim(first + i, sizes[i] * LARGEST_GRADIENT)
        parent = self.cache.plan_family(nodes, count, sizes, wanted, choices)
        for i in range(count):
            if choices[i].source != SUMMED:
                continue
            if not wanted[i]:
                family[i].index = NO_SCAN
            if choices[i].keep:
                histogram = self.spare.pop() if self.spare else aligned((self.n_cells, 2), np.int64)
                self.cache.keep(nodes[i].id, histogram)
                family[i].kept = <Cell*>address(histogram)
            if count == 2 and choices[1 - i].source == SUBTRACTED:
                family[i].parent, family[i].sibling = <Cell*>address(parent), first + 1 - i
                family[i].keep_sibling = choices[1 - i].keep
                if family[i].keep_sibling:
                    self.cache.keep(nodes[1 - i].id, parent)
                    parent = None
            jobs[n_jobs] = family[i]
            n_jobs += 1
        if parent is not None:
            used_up.append(parent)
        return n_jobs

    def histograms(self, node_ids):
        result = np.zeros((len(node_ids), self.n_cells, 2), np.int64)
        self.fill_histograms(node_ids, result)
        return result

    def fill_histograms(self, node_ids, histograms):
        """Write each node's sums over the tree's features to an int64 (cells, 2) array."""
        cdef Py_ssize_t i, n_jobs = len(node_ids)
        memory = bytearray(n_jobs * sizeof(Job))
        cdef Job* jobs = <Job*>address(memory)
        self.follow_rows()
        self.build.common_hess = 0  # The caller may have put other gradients in place.
        for i in range(n_jobs):
            jobs[i] = self.job_for(node_ids[i], NO_SCAN)
            jobs[i].kept = <Cell*>address(histograms[i])
        self.run(jobs, n_jobs)

    cdef run(self, Job* jobs, Py_ssize_t n_jobs):
        cdef Build* b = &self.build
        cdef Shares shares = share_out(b, jobs, n_jobs, self.n_tiles,
                                       self.n_cells / self.entries_per_row)
        if shares.most_partials > self.partial_capacity:
            b.partial_memory = <Cell*>self.hold(
                "partials", aligned((shares.most_partials, b.tiles.n_cells, 2), np.int64))
            self.partial_capacity = shares.most_partials
        memory = bytearray(shares.n_pointers * sizeof(Cell*)
                           + (shares.n_builds + shares.n_merges) * sizeof(Piece))
        cdef Cell** pointers = <Cell**>PyByteArray_AS_STRING(memory)
        cdef Piece* pieces = <Piece*>(pointers + shares.n_pointers)
        list_pieces(jobs, n_jobs, self.n_tiles, b.n_threads, pointers, pieces,
                    pieces + shares.n_builds)
        cdef int64_t n_partials = 0
        b.n_partials = &n_partials
        arrays = dict(self.bins.arrays)
        b.tiles.codes = <const char*>address(arrays.get("tiles"))
        b.tiles.row_starts = <const int64_t*>address(arrays.get("row_starts"))
        b.tiles.cells = <const uint32_t*>address(arrays.get("cells"))
        with nogil:
            b.pieces = pieces
            run_tasks(build_task, b, shares.n_builds, b.n_threads,
                      0.4 * shares.n_rows * self.entries_per_row + n_jobs * self.n_cells)
            b.pieces = pieces + shares.n_builds
            run_tasks(merge_task, b, shares.n_merges, b.n_threads, n_partials * b.tiles.n_cells)
