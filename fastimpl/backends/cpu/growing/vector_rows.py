"""Rows in host memory that are partitioned once for all the outputs of a vector tree."""

from collections.abc import Sequence

import numpy as np

from fastimpl.backends.records import Splits
from fastimpl.backends.vector_rows import VectorRows


class CpuVectorRows(VectorRows):
    """Keeps every output's rounded gradients, and puts each in turn where histograms read them."""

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

    def add_leaves(self, values: np.ndarray) -> None:
        for own, margin in zip(values, self._part.margin, strict=True):
            self._part.node_rows.add_leaves(own, margin)
