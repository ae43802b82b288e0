"""SHAP values and interactions of host blocks. The last feature is the bias."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from fastimpl.backends.cpu import processor
from fastimpl.backends.cpu.forest import Forest
from fastimpl.data.block import Block, take_rows
from fastimpl.tree.tree import Tree

# Of one thread in one native call: a fraction of a second, after which Ctrl-C is heard.
VISITS_PER_CALL, FEWEST_ROWS = 2**27, 256


def _explain(
    order: int,
    trees: Sequence[Tree],
    block: Block,
    start: np.ndarray,
    n_features: int,
    n_outputs: int,
    n_threads: int,
    approximate: bool = False,
) -> np.ndarray:
    """float32 (rows, outputs) followed by `order` axes of features + 1. Sums to the margins."""
    forest, kernels = Forest(trees, n_features, n_outputs), processor.kernels("shapley")
    result = np.zeros((block.shape[0], n_outputs) + (n_features + 1,) * order, np.float32)
    means = kernels.node_means(forest)
    bias = start + np.bincount(forest.outputs, means[forest.roots[:-1]], n_outputs)
    (result if order == 1 else result[..., -1])[..., -1] = bias

    splits = forest.nodes["left"] > 0
    slots = np.zeros(len(splits), np.int32)
    features, slots[splits] = np.unique(forest.nodes["feature"][splits], return_inverse=True)
    if len(features):
        rules, ranges = _rules(np.minimum(forest.depths, 1 if approximate else len(features)))
        tables, n_rows = (features, slots, means, rules, ranges), len(result)
        step = n_threads * FEWEST_ROWS * (VISITS_PER_CALL // (FEWEST_ROWS * len(splits)) + 1)
        for first in range(0, n_rows, step):
            end = min(first + step, n_rows)
            rows = block if step >= n_rows else take_rows(block, np.arange(first, end))
            kernels.explain(forest, rows, *tables, result[first:end], approximate, n_threads)
    return result


contributions = partial(_explain, 1)
interactions = partial(_explain, 2)


def _rules(path_features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quadrature points for all trees, and the range of them that is exact for each."""
    needed = np.maximum((path_features + 1) // 2, 1)
    # Long rules are slow to make, so deep trees share a few.
    needed = np.where(needed > 16, (needed + 15) // 16 * 16, needed)
    sizes, size_of = np.unique(needed, return_inverse=True)
    ends = np.cumsum(sizes)
    ranges = np.column_stack([ends - sizes, ends]).astype(np.int32)
    return np.concatenate([_gauss_legendre(int(size)) for size in sizes]), ranges[size_of]


@cache
def _gauss_legendre(n: int) -> np.ndarray:
    """(n, 2) points and weights on [0, 1], by Newton's method.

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
