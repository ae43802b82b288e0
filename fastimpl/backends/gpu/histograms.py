"""Where a part's histograms live, and how the device's groups share out summing them."""

import numpy as np

from fastimpl.backends.gpu.bins import GpuBins
from fastimpl.backends.gpu.launcher import Launcher
from fastimpl.backends.gpu.source import SHARED_CELLS
from fastimpl.backends.histogram_cache import HistogramCache
from fastimpl.backends.records import NODE

JOB: np.dtype = np.dtype([("node", NODE), ("slot", "i4"), ("subtracts", "i4")])
POOL_BYTES = 2**30  # or an eighth of the device's memory, if that is less
_WIDEST_SPAN = 32  # words: a warp's read of one row
_FEWEST_ROWS = 1024  # in a slice


def shares(bins: GpuBins, features: np.ndarray) -> np.ndarray:
    """A Share of kernels/histograms.c for each group, as int32 (groups, 6)."""
    spans = np.array(_spans(bins, features), np.int64).reshape(-1, 4)
    n_words = spans[:, 1]
    most = max(1, bins.n_rows // _FEWEST_ROWS)
    # Slices in proportion to a span's width give all groups equal work, in one wave.
    n_slices = np.clip(bins.launcher.resident_groups * n_words // max(n_words.sum(), 1), 1, most)
    span = np.repeat(np.arange(len(spans)), n_slices)
    slices = np.arange(len(span)) - (np.cumsum(n_slices) - n_slices)[span]
    return np.column_stack([spans[span], slices, n_slices[span]]).astype(np.int32)


def _spans(bins: GpuBins, features: np.ndarray) -> list[tuple[int, int, int, int]]:
    """Runs of a row's words whose cells fit shared memory, unless a single word's do not."""
    if not bins.bits:
        return [(0, min(bins.n_entries // max(bins.n_rows, 1) + 1, _WIDEST_SPAN), 0, bins.n_cells)]
    edges = np.minimum(np.arange(bins.row_words + 1) * (32 // bins.bits), bins.n_features)
    cells = bins.cuts.indptr[edges]
    reach = (np.searchsorted(cells, cells + SHARED_CELLS, side="right") - 1).tolist()
    spans, first = [], 0
    while first < bins.row_words:
        end = min(max(reach[first], first + 1), first + _WIDEST_SPAN)
        if features[edges[first] : edges[end]].any():
            spans.append((first, end - first, cells[first], cells[end] - cells[first]))
        first = end
    return spans


class HistogramPool:
    """Slots of device memory, added as needed up to a bound.

    Half of the slots serve the batch of nodes being searched, and half the histogram cache.
    """

    def __init__(self, launcher: Launcher, n_cells: int, n_features: int) -> None:
        self._launcher = launcher
        self._slot_bytes = 16 * n_cells
        budget = min(POOL_BYTES, launcher.memory // 8)
        # Searching a node also takes a candidate of 32 bytes for each feature.
        self.batch_size = 2 * max(1, budget // (self._slot_bytes + 32 * n_features + 1) // 4)
        self.buffer = launcher.empty(0)
        self._n_slots = 0
        self.clear()

    def clear(self) -> None:
        """Free every slot, for a new tree."""
        self._free = list(range(self._n_slots))
        self._cache = HistogramCache(self.batch_size)

    def jobs(self, nodes: np.ndarray) -> np.ndarray:
        """Give a slot to each of at most `batch_size` nodes: the root, or pairs of siblings."""
        choices, parents = self._cache.plan(nodes)
        self._to_keep = choices["keep"] != 0
        jobs = np.zeros(len(nodes), JOB)
        jobs["node"] = nodes
        slots = np.full(len(nodes), -1)
        slots[::2] = [-1 if slot is None else slot for slot in parents]
        # Only the device knows how many rows a node has, so it picks the sibling to sum.
        jobs["subtracts"][1::2] = slots[:-1:2] >= 0
        slots[slots < 0] = self._take(int(np.count_nonzero(slots < 0)))
        jobs["slot"] = slots
        return jobs

    def release(self, jobs: np.ndarray, has_split: np.ndarray) -> None:
        """Hand the slots of the latest `jobs` to the cache, or free them."""
        keep = self._to_keep & has_split
        self._cache.pass_over(np.count_nonzero(self._to_keep & ~has_split))
        for node, slot in zip(jobs["node"]["id"][keep], jobs["slot"][keep].tolist(), strict=True):
            self._cache.keep(node, slot)
        self._free += jobs["slot"][~keep].tolist()

    def _take(self, count: int) -> list[int]:
        if (lacking := count - len(self._free)) > 0:
            n_slots = min(max(self._n_slots + lacking, 2 * self._n_slots), 2 * self.batch_size)
            self.buffer = self._launcher.grown(self.buffer, n_slots * self._slot_bytes)
            self._free += range(self._n_slots, n_slots)
            self._n_slots = n_slots
        taken, self._free = self._free[:count], self._free[count:]
        return taken
