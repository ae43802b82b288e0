"""The CPU's answer to the `Backend` protocol."""

from collections.abc import Sequence

import numpy as np

from fastimpl.backends.base import RowData
from fastimpl.backends.cpu.bins import CpuBins, bin_block
from fastimpl.backends.cpu.cuts import block_cuts
from fastimpl.backends.cpu.part import CpuPart
from fastimpl.backends.cpu.predictor import CpuPredictor
from fastimpl.backends.cpu.processor import thread_count
from fastimpl.data.block import Block, to_host
from fastimpl.data.cuts import Cuts
from fastimpl.tree.tree import Tree


class CpuBackend:
    device = "cpu"

    def __init__(self, nthread: int = 0) -> None:
        self.n_threads = thread_count(nthread)

    def cuts(
        self, block: Block, weights: np.ndarray | None, max_bin: int, categorical: np.ndarray
    ) -> Cuts:
        return block_cuts(to_host(block), to_host(weights), max_bin, categorical, self.n_threads)

    def bins(self, block: Block, cuts: Cuts) -> CpuBins:
        return bin_block(to_host(block), cuts, self.n_threads)

    def part(self, bins: CpuBins, rows: RowData) -> CpuPart:
        return CpuPart(bins, rows, self.n_threads)

    def predictor(self, trees: Sequence[Tree], n_features: int, n_outputs: int) -> CpuPredictor:
        return CpuPredictor(trees, n_features, n_outputs, self.n_threads)
