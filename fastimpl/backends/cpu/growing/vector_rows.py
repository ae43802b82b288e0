"""Rows in host memory that are partitioned once for all the outputs of a vector tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.backends.records import Splits, TreeSetup
from fastimpl.backends.vector_rows import VectorRows

# Saving, subtracting and reading a bin's sums costs about as much as adding this many rows.
ROWS_PER_BIN = 6
GATHERED_BYTES = 1 << 20  # A thread's copy of one node's gradients takes about this at most.
CACHED_ROWS = 1 << 18  # A longer column misses the cache for each row of a node.


class CpuVectorRows(VectorRows):
    """Keeps every output's rounded gradients, and puts each in turn where histograms read them."""

    def __init__(self, part: Any, setups: Sequence[TreeSetup]) -> None:
        super().__init__(part, setups)
        if not part._bins.is_sparse:
            mean_bins = len(part.cuts.values) // max(len(part.cuts.n_bins), 1)
            self.least_kept = ROWS_PER_BIN * mean_bins + 32
            most = part.n_rows if part.n_rows <= CACHED_ROWS else self.least_kept
            self.few_rows = min(GATHERED_BYTES // (8 * len(setups)), most)

    def start(self) -> list[tuple[int, int, int]]:
        rows, sums = self._part.node_rows, []
        self._pairs = np.empty((len(self._setups), self._part.n_rows, 2), np.int32)
        for setup, pairs in zip(self._setups, self._pairs, strict=True):
            sums.append(self._part.start_tree(setup))
            pairs[...] = rows.pairs
        # A row is live if it adds anything to any output.
        is_live = self._pairs.view(np.int64).any(axis=0).astype(np.float32)
        rows.start(is_live, is_live, None, 1, 1, 1, 0, 0, False)
        return sums

    def partition(self, splits: Splits) -> None:
        self._part.partition(splits)

    def fill_histograms(self, node_ids: np.ndarray, histograms: Sequence[np.ndarray]) -> None:
        for output, pairs in enumerate(self._pairs):
            self._part.node_rows.pairs[...] = pairs
            self._part.fill_histograms(node_ids, [own[output] for own in histograms])

    def sizes(self, nodes: np.ndarray) -> np.ndarray:
        live = self._part.node_rows.spans[nodes["id"], :, 0]
        return (live[..., 1] - live[..., 0]).sum(axis=1)

    def arrays(self) -> tuple[Any, ...] | None:
        part = self._part
        return (
            (part.node_rows, part._bins.arrays["columns"], self._pairs) if self.few_rows else None
        )

    def add_leaves(self, values: np.ndarray) -> None:
        for own, margin in zip(values, self._part.margin, strict=True):
            self._part.node_rows.add_leaves(own, margin)
