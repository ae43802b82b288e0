"""Raw rows in host memory, on which trees grow by trying every distinct value."""

from collections.abc import Sequence

import numpy as np

from fastimpl.backends.cpu.growing.sorted_rows import SortedRows
from fastimpl.backends.cpu.losses.scores import CpuScores
from fastimpl.backends.node_part import NodePart
from fastimpl.backends.protocol import RowData
from fastimpl.backends.records import Splits, TreeSetup
from fastimpl.data.block import Block
from fastimpl.data.cuts import Cuts


class ExactPart(CpuScores, NodePart):
    """Grows trees as a `Part` does. It has no bins, so it takes no tree from elsewhere."""

    def __init__(self, block: Block, is_coded: np.ndarray, rows: RowData, n_threads: int) -> None:
        super().__init__(block.shape[0], rows, n_threads)
        self._sorted = SortedRows(block, is_coded, n_threads)
        self.cuts = Cuts.none(np.zeros(block.shape[1], bool))

    def start_tree(self, setup: TreeSetup) -> tuple[int, int, int]:
        self._output = k = setup.output
        grad, hess = self._sorted.start(self.grad[k], self.hess[k], self.gradient_weights, setup)
        return grad, hess, 0  # Only categorical splits need the squares.

    def find_splits(self, nodes: np.ndarray, allowed: np.ndarray | None) -> Splits:
        return self._sorted.find_splits(nodes, allowed)

    def histograms(self, node_ids: np.ndarray) -> np.ndarray:
        return np.empty((len(node_ids), 0, 2), np.int64)

    def partition(self, splits: Splits) -> None:
        self._sorted.partition(splits.records)

    def add_leaves(self, values: np.ndarray) -> None:
        self._sorted.add_leaves(values, self.margin[self._output])
        # The grower reads the tree's thresholds from here. Every column shares the one list.
        thresholds = np.array(self._sorted.thresholds, np.float32)
        self.cuts = Cuts(self.cuts.indptr, thresholds, self.cuts.categorical)

    def replay(self, output: int, batches: Sequence[Splits], values: np.ndarray) -> None:
        raise TypeError("Unbinned rows cannot follow splits of bins.")
