"""What is known of each row besides its features, and weighted summaries over the rows."""

import math
from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike

from refimpl.arithmetic import saturate


class Labels:
    """The labels, weights and queries of a data set.

    `y` is float32 (rows, targets). With `qid`, which must be sorted, `weight` has one value per
    query. `weights` always has one value per row, and `queries` lists each query's row numbers.
    """

    def __init__(
        self, y: ArrayLike, weight: ArrayLike | None = None, qid: ArrayLike | None = None
    ) -> None:
        self.y, self.has_queries = np.column_stack([np.asarray(y, np.float32)]), qid is not None
        self.given = np.asarray(y, np.float64)  # the labels before float32 rounded them
        ids = np.zeros(len(self.y)) if qid is None else np.asarray(qid)
        if len(ids) != len(self.y) or (ids[1:] < ids[:-1]).any():
            raise ValueError(f"qid={ids} does not fit; pass one id a row, in ascending order.")
        _, firsts, sizes = np.unique(ids, return_index=True, return_counts=True)
        self.queries = [np.arange(n) + first for first, n in zip(firsts, sizes, strict=True)]

        count = len(sizes) if self.has_queries else len(ids)
        given = np.ones(count) if weight is None else np.asarray(weight, np.float32).astype(float)
        if given.shape != (count,):
            raise ValueError(f"weight has shape {given.shape}; pass {count} values.")
        self.query_weights = given if self.has_queries else np.ones(len(sizes))
        self.weights = np.repeat(given, sizes) if self.has_queries else given


def column_sums(terms: np.ndarray, data: Labels) -> np.ndarray:
    """Return each column's weighted sum, which is exact and so does not depend on row order.

    Rows of zero weight are left out, even if their terms are infinite or NaN.
    """
    weights = data.weights[:, None]
    terms = np.where(weights > 0, terms, 0.0) * weights
    return np.array([math.fsum(column) for column in terms.T.tolist()])


def column_means(terms: np.ndarray, data: Labels) -> np.ndarray:
    return column_sums(terms, data) / (math.fsum(data.weights) or math.inf)


def quantile(y: np.ndarray, weights: np.ndarray, alpha: float) -> float:
    """Return the least label that has the share `alpha` of the weight at or below it."""
    values, share = np.unique(y[weights > 0]) + 0.0, alpha * math.fsum(weights)
    return values[bisect_left(values, share, key=lambda value: math.fsum(weights[y <= value]))]


def moments(data: Labels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's float32 mean, and the mean distance and square distance from it."""
    mean = saturate(column_means(data.y, data))
    distances = np.abs(data.y.astype(np.float64) - mean)
    return mean, column_means(distances, data), column_means(distances * distances, data)


def bulk_widths(data: Labels) -> np.ndarray:
    """Return the width of the central 95% of each column that has a long tail, or else 0."""
    _, deviation, variance = moments(data)
    widths = np.zeros(len(variance))
    for k in np.flatnonzero(4 * (deviation * deviation) < variance):
        low, high = (float(quantile(data.y[:, k], data.weights, a)) for a in (0.025, 1 - 0.025))
        widths[k] = high - low
    return widths
