"""The rows' side of growing one tree for several outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.backends.records import Splits, TreeSetup


class VectorRows:
    """Works on any part with the methods of `NodePart`, which hold one output at a time.

    So each output in turn starts its tree again and repeats the splits. A part that can do better
    has a subclass of this as its attribute `vector_rows`.
    """

    few_rows = 0  # If this is not 0, the search itself sums a node of at most so many live rows.
    least_kept = 0  # The histogram of a node of a lesser size is not worth keeping.

    def __init__(self, part: Any, setups: Sequence[TreeSetup]) -> None:
        """Take a setup for each output. They differ only in their outputs and units."""
        self._part, self._setups = part, setups
        self._batches: list[Splits] = []

    def start(self) -> list[tuple[int, int, int]]:
        """Return the result of `NodePart.start_tree` for each output."""
        return [self._part.start_tree(setup) for setup in self._setups]

    def partition(self, splits: Splits) -> None:
        """Move the rows of distinct leaves to their new children."""
        self._batches.append(Splits(splits.records.copy(), splits.levels.copy()))

    def fill_histograms(self, node_ids: np.ndarray, histograms: Sequence[np.ndarray]) -> None:
        """Write each node's gradient and Hessian sums to an int64 (outputs, bins, 2) array."""
        for output, setup in enumerate(self._setups):
            self._part.start_tree(setup)
            for splits in self._batches:
                self._part.partition(splits)
            for histogram, sums in zip(histograms, self._part.histograms(node_ids), strict=True):
                histogram[output] = sums

    def sizes(self, nodes: np.ndarray) -> np.ndarray:
        """Measure the work of summing each NODE record: in live rows, if `few_rows` is not 0."""
        return nodes["hess"]

    def arrays(self) -> tuple[Any, ...] | None:
        """Return what the search reads to sum a node: row lists, columns and gradients."""
        return None

    def add_leaves(self, values: np.ndarray) -> None:
        """End the tree by adding float32 `values[output, node id]` to each row's margins."""
        for output, own in enumerate(values):
            self._part.replay(output, self._batches, own)
