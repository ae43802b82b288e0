"""Rows in host memory that take part in growing a tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.backends.cpu.binning.bins import CpuBins
from fastimpl.backends.cpu.growing.vector_rows import CpuVectorRows
from fastimpl.backends.cpu.losses.scores import CpuScores
from fastimpl.backends.node_part import NodePart
from fastimpl.backends.protocol import RowData
from fastimpl.backends.records import Splits, TreeSetup
from fastimpl.runtime.processor import kernels


class CpuPart(CpuScores, NodePart):
    """Implements the `Part` protocol. `NodePart` documents the methods that work on nodes."""

    vector_rows = CpuVectorRows

    def __init__(self, bins: CpuBins, rows: RowData, n_threads: int) -> None:
        super().__init__(bins.n_rows, rows, n_threads)
        self._first_row = rows.first_row
        self._n_threads = n_threads
        self.node_rows = kernels(__package__, "rows").NodeRows(bins.n_rows, n_threads)
        self._output = 0
        self.rebin(bins)

    def rebin(self, bins: CpuBins) -> None:
        self._bins, self.cuts = bins, bins.cuts
        self._finder: Any = None  # Made at the first tree, so an evaluation set never needs one.

    def start_tree(self, setup: TreeSetup) -> tuple[int, int, int]:
        self._output = setup.output
        grad_unit, hess_unit = setup.rules.item()[:2]
        sums = self.node_rows.start(
            self.grad[setup.output],
            self.hess[setup.output],
            self.gradient_weights,
            grad_unit,
            hess_unit,
            setup.subsample,
            setup.row_key,
            self._first_row,
            setup.max_levels > 0,
        )
        if self._finder is None:
            self._bins.add_tiles(self._n_threads)
            finder = kernels(__package__, "splits").SplitFinder
            self._finder = finder(self._bins, self.node_rows, self._n_threads)
        self._finder.start_tree(setup)
        return sums

    def find_splits(self, nodes: np.ndarray, allowed: np.ndarray | None) -> Splits:
        return self._finder.find_splits(nodes, allowed)

    def histograms(self, node_ids: np.ndarray) -> np.ndarray:
        return self._finder.histograms(node_ids)

    def fill_histograms(self, node_ids: np.ndarray, histograms: Sequence[np.ndarray]) -> None:
        """Do what `histograms` does, in an array that the caller supplies for each node."""
        self._finder.fill_histograms(node_ids, histograms)

    def partition(self, splits: Splits) -> None:
        self.node_rows.partition(self._bins, *splits)

    def add_leaves(self, values: np.ndarray) -> None:
        self.node_rows.add_leaves(values, self.margin[self._output])

    def replay(self, output: int, batches: Sequence[Splits], values: np.ndarray) -> None:
        self._output = output
        self.node_rows.start_idle()
        for splits in batches:
            self.partition(splits)
        self.add_leaves(values)
