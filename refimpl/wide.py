"""Wide values: numbers of 2^24 or more in magnitude, where float32 no longer holds every integer.

Such a value is kept as a complex number: its float32, plus i times what that rounding left out.
NumPy sorts complex numbers by their real and then their imaginary part, which is the values' order.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from refimpl.arithmetic import FLOAT32_MAX, to_fixed_point
from refimpl.binning import as_features
from refimpl.tree import Node, Tree

WIDE = 2**24
LAST_STEP = 2.0**104  # the distance between the largest float32 values


def exact_features(X: ArrayLike) -> np.ndarray:
    """Return `as_features(X)`, made complex if that has rounded any wide value."""
    singles = as_features(X)
    is_wide = np.abs(singles) >= WIDE
    # Python's own numbers subtract without rounding.
    pairs = zip(np.asarray(X)[is_wide].tolist(), singles[is_wide].tolist(), strict=True)
    remainders = [float(value - int(single)) for value, single in pairs]
    if not any(remainders):
        return singles
    exact = singles.astype(np.complex128)
    exact.imag[is_wide] = remainders
    return exact


def find_marks(column: np.ndarray, steps: np.ndarray, max_bin: int) -> np.ndarray:
    """Return the values at which a column can be cut although the one below has the same float32.

    That is only allowed where float32 is too coarse for the bins. `steps` are the rows' weights.
    """
    counted = (np.abs(column.real) >= WIDE) & (steps > 0)
    cells, cell_of_row = np.unique(column.real[counted], return_inverse=True)
    weights = np.zeros(len(cells), object)
    np.add.at(weights, cell_of_row, steps[counted].astype(object))
    is_crowded = (weights * max_bin > int(steps.sum())) | (len(cells) <= max_bin)
    values = np.unique(column[counted][is_crowded[cell_of_row]])
    return values[1:][values.real[1:] == values.real[:-1]]


class Ranks:
    """The training features in float32, with each column that has marks replaced by its ranks."""

    def __init__(self, exact: np.ndarray, weights: np.ndarray, max_bin: int) -> None:
        self.X = exact.real.astype(np.float32)
        self.thresholds: dict[int, np.ndarray] = {}  # by column: the threshold of each rank
        steps, _ = to_fixed_point(weights, keep_positive=True)
        for feature, column in enumerate(exact.T if np.iscomplexobj(exact) else ()):
            if len(marks := find_marks(column, steps, max_bin)):
                # Each mark takes the place of a float32 value at that end of the range.
                lowest = -FLOAT32_MAX + LAST_STEP * np.count_nonzero(marks.real < 0)
                highest = FLOAT32_MAX - LAST_STEP * np.count_nonzero(marks.real > 0)
                column = np.clip(column.real, lowest, highest) + 1j * column.imag
                present = ~np.isnan(column)
                starts = np.unique(column.real[present]) + complex(0, -np.inf)
                table = self.thresholds[feature] = np.sort(np.append(starts, marks))
                self.X[present, feature] = np.searchsorted(table, column[present], "right") - 1

    def restored(self, tree: Tree) -> Tree:
        """Return a tree that grew on the ranks, with the thresholds that they stand for."""
        return replace(tree, nodes=list(map(self._restored, tree.nodes)))

    def _restored(self, node: Node) -> Node:
        if not node.children or node.feature not in self.thresholds or node.threshold < 0:
            return node
        exact = complex(self.thresholds[node.feature][int(np.ceil(node.threshold))])
        return replace(node, threshold=exact.real, remainder=exact.imag)
