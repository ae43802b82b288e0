"""The bins of every column."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastimpl.data.schema import Schema

FIXED_POINT_BITS = 30


@dataclass(frozen=True, eq=False)
class Cuts:
    """Column `f` has one entry per bin in `values[indptr[f]:indptr[f + 1]]`.

    For a numeric column that is the smallest training value in the bin, ascending; a value below
    the first belongs to bin 0. For a categorical column it is the code of the bin's level, with
    the levels in order of value; a code that is not listed is missing. A histogram has one cell
    per entry of `values`, and what is missing is the node's sum less the column's.
    """

    indptr: np.ndarray  # int64 (features + 1,)
    values: np.ndarray  # float32
    categorical: np.ndarray  # bool (features,)

    @cached_property
    def n_bins(self) -> np.ndarray:
        return np.diff(self.indptr)

    @cached_property
    def bins_by_code(self) -> tuple[np.ndarray, np.ndarray]:
        """`(starts, bins)`: code `c` of column `f` is in bin `bins[starts[f] + c]`, -1 if in none.

        Codes from `starts[f + 1] - starts[f]` up are in none either.
        """
        sizes = np.zeros(len(self.categorical), np.int64)
        tables = [np.empty(0, np.int32)]
        for feature in np.flatnonzero(self.categorical):
            codes = self.values[self.indptr[feature] : self.indptr[feature + 1]].astype(np.int64)
            sizes[feature] = codes.max(initial=-1) + 1
            tables.append(np.full(sizes[feature], -1, np.int32))
            tables[-1][codes] = np.arange(len(codes))
        return np.concatenate([[0], np.cumsum(sizes)]), np.concatenate(tables)


def fixed_point_unit(largest: float) -> float:
    """The power of two that counts as 1 when magnitudes up to `largest` become integers."""
    return math.ldexp(1.0, math.frexp(largest)[1] - FIXED_POINT_BITS)


def fixed_point_weights(weights: np.ndarray, largest: float) -> np.ndarray:
    """Row weights as int32. `largest` is the largest weight in all parts of the data."""
    rounded = np.rint(weights.astype(np.float64) / fixed_point_unit(largest))
    return np.maximum(rounded, weights > 0).astype(np.int32)


def bin_limit(max_bin: int, has_missing: bool) -> int:
    """The most value bins of a numeric column: 8 or 16 bits must hold "missing" too."""
    return max_bin - (has_missing and max_bin in (256, 65536))


def levels_in_order(cuts: Cuts, schema: Schema) -> Cuts:
    """Cuts that list each column's codes ascending, with those in order of value instead."""
    if not schema.levels:
        return cuts
    values = cuts.values.copy()
    for column, ranks in schema.ranks.items():
        codes = values[cuts.indptr[column] : cuts.indptr[column + 1]]
        codes[:] = codes[np.argsort(ranks[codes.astype(np.int64)])]
    return Cuts(cuts.indptr, values, cuts.categorical)


def same_cuts(a: Cuts, b: Cuts) -> bool:
    return a is b or all(
        np.array_equal(getattr(a, name), getattr(b, name))
        for name in ("indptr", "values", "categorical")
    )


def bin_edges(cuts: Cuts) -> tuple[np.ndarray, np.ndarray]:
    """XGBoost's form of the cuts: a categorical column's codes, and a numeric column's edges.

    Bin `b` is `[edges[b], edges[b + 1])`. The first edge is minus infinity, and the last is the
    largest float32.
    """
    numeric = ~cuts.categorical
    sizes = np.where(numeric, np.maximum(cuts.n_bins, 1) + 1, cuts.n_bins)
    indptr = np.concatenate([[0], np.cumsum(sizes)])
    edges = np.full(indptr[-1], np.finfo(np.float32).max, np.float32)
    shifts = np.repeat(indptr[:-1] - cuts.indptr[:-1], cuts.n_bins)
    edges[np.arange(len(cuts.values)) + shifts] = cuts.values
    edges[indptr[:-1][numeric]] = -np.inf
    for column in np.flatnonzero(cuts.categorical):
        edges[indptr[column] : indptr[column + 1]].sort()
    return indptr.astype(np.uint64), edges
