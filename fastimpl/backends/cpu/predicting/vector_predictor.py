"""Scoring trees with vector leaves, by walking each once for all of its outputs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastimpl.backends.cpu.predicting.predictor import CpuPredictor
from fastimpl.backends.cpu.predicting.vector_leaves import PADDING, add_vectors
from fastimpl.data.block import Block, SparseBlock, to_host
from fastimpl.model.nodes import starts_of
from fastimpl.model.tree import Tree
from fastimpl.model.vectors import node_vectors, shapes

FEWEST_OUTPUTS = 4  # With fewer, a walk for each output costs less than listing the leaves.
# The leaves of this many rows and trees are listed at a time, so that they stay in cache.
LEAVES_PER_STRIPE, FEWEST_STRIPE_ROWS = 1 << 19, 4096


class VectorPredictor(CpuPredictor):
    """Gives the margins of `CpuPredictor`, bit for bit. `leaves` counts a vector tree once."""

    def __init__(
        self, trees: Sequence[Tree], n_features: int, n_outputs: int, n_threads: int
    ) -> None:
        super().__init__(shapes(trees), n_features, n_outputs, n_threads)
        self._trees = trees
        self._roots = starts_of([len(tree.nodes) for tree in shapes(trees)])

    @cached_property
    def _vectors(self) -> np.ndarray:
        return np.append(node_vectors(self._trees, "value"), np.zeros(PADDING, np.float32))

    def margins(self, block: Block, start: np.ndarray) -> np.ndarray:
        margins = np.empty((block.shape[0], self._n_outputs), np.float32)
        margins[...] = start
        block, step = to_host(block), max(LEAVES_PER_STRIPE // len(self._roots), FEWEST_STRIPE_ROWS)
        for first in range(0, max(len(margins), 1), step):
            leaves = self.leaves(_stripe(block, first, first + step))
            own = margins[first : first + step]
            add_vectors(leaves, self._roots, self._vectors, own, self._n_threads)
        return margins


def _stripe(block: Any, first: int, end: int) -> Block:
    if not isinstance(block, SparseBlock):
        return block[first:end]
    indptr = block.indptr[first : end + 1]
    entries, shape = slice(indptr[0], indptr[-1]), (len(indptr) - 1, block.shape[1])
    return SparseBlock(indptr - indptr[0], block.indices[entries], block.values[entries], shape)
