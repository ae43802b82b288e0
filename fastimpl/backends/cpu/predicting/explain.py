"""SHAP values and interactions of host blocks. The last feature is the bias."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from fastimpl.backends.cpu.predicting.forest import Forest
from fastimpl.data.block import Block, take_rows
from fastimpl.model.tree import Tree
from fastimpl.runtime.processor import kernels

# A native call visits this many nodes on each thread, which takes a fraction of a second. Python
# handles Ctrl-C between calls.
VISITS_PER_CALL, FEWEST_ROWS = 2**27, 256


class Explainer:
    """Trees prepared for explaining. Safe to share between threads."""

    def __init__(
        self, trees: Sequence[Tree], n_features: int, n_outputs: int, n_threads: int
    ) -> None:
        self._n_features, self._n_threads = n_features, n_threads
        self._forest = forest = Forest(trees, n_features, n_outputs)
        self._means = kernels(__package__, "shapley").node_means(forest)
        self._bias = np.bincount(forest.outputs, self._means[forest.roots[:-1]], n_outputs)
        splits = forest.nodes["left"] > 0
        self._slots = np.zeros(len(splits), np.int32)
        used = forest.nodes["feature"][splits]
        self._features, self._slots[splits] = np.unique(used, return_inverse=True)
        self._rules = _rules(np.minimum(forest.depths, len(self._features))) if len(used) else ()

    def values(self, block: Block, start: np.ndarray, pairs: bool, approximate: bool) -> np.ndarray:
        """Return float32 (rows, outputs, features + 1), with the last axis twice for `pairs`."""
        n_rows, axes = block.shape[0], (self._n_features + 1,) * (1 + pairs)
        result = np.zeros((n_rows, len(self._bias), *axes), np.float32)
        (result[..., -1] if pairs else result)[..., -1] = start + self._bias
        if not self._rules:
            return result
        explain, threads = kernels(__package__, "shapley").explain, self._n_threads
        tables = self._features, self._slots, self._means, *self._rules
        step = threads * FEWEST_ROWS * (VISITS_PER_CALL // (FEWEST_ROWS * len(self._slots)) + 1)
        for first in range(0, n_rows, step):
            end = min(first + step, n_rows)
            rows = block if step >= n_rows else take_rows(block, np.arange(first, end))
            explain(self._forest, rows, *tables, result[first:end], approximate, threads)
        return result


def _rules(path_features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the quadrature points of all the trees, and the range of them that each needs."""
    needed = np.maximum((path_features + 1) // 2, 1)
    # Long rules are slow to make, so deep trees share a few.
    needed = np.where(needed > 16, (needed + 15) // 16 * 16, needed)
    sizes, size_of = np.unique(needed, return_inverse=True)
    ends = np.cumsum(sizes)
    ranges = np.column_stack([ends - sizes, ends]).astype(np.int32)
    return np.concatenate([_gauss_legendre(int(size)) for size in sizes]), ranges[size_of]


@cache
def _gauss_legendre(n: int) -> np.ndarray:
    """Return n points on [0, 1] and their weights, with shape (n, 2), by Newton's method.

    NumPy's and SciPy's rules come from LAPACK, whose last bits vary by processor. So does the
    cosine, hence the rounding of the first guess.
    """
    x = np.cos(np.pi * (np.arange(n) + 0.75) / (n + 0.5)).round(10)
    for _ in range(6):
        previous, value = np.ones(n), x
        for k in range(2, n + 1):
            previous, value = value, ((2 * k - 1) * x * value - (k - 1) * previous) / k
        slope = n * (x * value - previous) / (x * x - 1)
        x = x - value / slope
    return np.column_stack([(1 - x) / 2, 1 / ((1 - x * x) * slope * slope)])
