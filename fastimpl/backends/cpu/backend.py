"""The CPU's answer to the `Backend` protocol."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.backends.base import RowData
from fastimpl.backends.cpu.bins import CpuBins, bin_block
from fastimpl.backends.cpu.cuts import block_cuts
from fastimpl.backends.cpu.part import CpuPart
from fastimpl.backends.cpu.predictor import CpuPredictor
from fastimpl.backends.cpu.processor import thread_count
from fastimpl.data.block import Block
from fastimpl.data.cuts import Cuts
from fastimpl.tree.tree import Tree


class CpuBackend:
    device = "cpu"

    def __init__(self, nthread: int = 0) -> None:
        self.n_threads = thread_count(nthread)

    def cuts(
        self, block: Block, weights: np.ndarray | None, max_bin: int, categorical: np.ndarray
    ) -> Cuts:
        return block_cuts(_on_host(block), _on_host(weights), max_bin, categorical, self.n_threads)

    def bins(self, block: Block, cuts: Cuts) -> CpuBins:
        return bin_block(_on_host(block), cuts, self.n_threads)

    def part(self, bins: CpuBins, rows: RowData) -> CpuPart:
        rows = rows._replace(labels=_on_host(rows.labels), weights=_on_host(rows.weights))
        return CpuPart(bins, rows, self.n_threads)

    def predictor(self, trees: Sequence[Tree], n_features: int, n_outputs: int) -> CpuPredictor:
        return CpuPredictor(trees, n_features, n_outputs, self.n_threads)


def _on_host(array: Any) -> Any:
    return array.get() if hasattr(array, "__cuda_array_interface__") else array
