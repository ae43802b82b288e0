"""Margins and leaves of raw feature values."""

from collections.abc import Sequence

import numpy as np

from fastimpl.backends.cpu.forest import Forest
from fastimpl.data.block import Block
from fastimpl.tree.tree import Tree


class CpuPredictor:
    """Takes host blocks. Safe to share between threads."""

    def __init__(
        self, trees: Sequence[Tree], n_features: int, n_outputs: int, n_threads: int
    ) -> None:
        self._forest = Forest(trees, n_features, n_outputs)
        self._n_outputs = n_outputs
        self._n_threads = n_threads

    def margins(self, block: Block, start: np.ndarray) -> np.ndarray:
        """float32 (rows, outputs): `start`, of that shape or (outputs,), plus each tree in turn."""
        margins = np.empty((block.shape[0], self._n_outputs), np.float32)
        margins[...] = start
        self._forest.walk(block, margins, None, self._n_threads)
        return margins

    def leaves(self, block: Block) -> np.ndarray:
        """int32 (rows, trees): the node at which each row leaves each tree."""
        leaves = np.empty((block.shape[0], len(self._forest.outputs)), np.int32)
        self._forest.walk(block, None, leaves, self._n_threads)
        return leaves
