"""Quantile cuts, which divide each column's values into bins."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastimpl.data.schema import Schema

FIXED_POINT_BITS = 30


@dataclass(frozen=True, eq=False)
class Cuts:
    """The bins of every column.

    Column `f` has one entry per bin in `values[indptr[f]:indptr[f + 1]]`. For a numeric column, the
    entry is the smallest training value in the bin. The entries ascend, and a value below the first
    belongs to bin 0. For a categorical column, the entry is the code of the bin's level. The levels
    are in order of value, and a code that is not listed counts as missing.

    A gradient histogram has one sum per entry of `values`. Missing values have no entry: their sum
    is the node's total less the column's.
    """

    indptr: np.ndarray  # int64 (features + 1,)
    values: np.ndarray  # float32
    categorical: np.ndarray  # bool (features,)

    @classmethod
    def none(cls, categorical: np.ndarray) -> "Cuts":
        """Return cuts that give no column a bin, for rows that are only scored by their values."""
        return cls(np.zeros(len(categorical) + 1, np.int64), np.empty(0, np.float32), categorical)

    @cached_property
    def n_bins(self) -> np.ndarray:
        return np.diff(self.indptr)

    @cached_property
    def bins_by_code(self) -> tuple[np.ndarray, np.ndarray]:
        """The table from category codes to bins, as `(starts, bins)`.

        Code `c` of column `f` is in bin `bins[starts[f] + c]`, where -1 means no bin. Codes from
        `starts[f + 1] - starts[f]` up have no bin either.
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
    """Return the power of two that counts as 1 when magnitudes up to `largest` become integers."""
    return math.ldexp(1.0, math.frexp(largest)[1] - FIXED_POINT_BITS)


def fixed_point_weights(weights: np.ndarray, largest: float) -> np.ndarray:
    """Round row weights to int32. `largest` is the largest weight in all parts of the data."""
    rounded = np.rint(weights.astype(np.float64) / fixed_point_unit(largest))
    return np.maximum(rounded, weights > 0).astype(np.int32)


def bin_limit(max_bin: int, has_missing: bool) -> int:
    """Return the most bins that a numeric column's values may have.

    At 256 and 65,536, one bin number is reserved for missing values, so that all fit 8 or 16 bits.
    """
    return max_bin - (has_missing and max_bin in (256, 65536))


def levels_in_order(cuts: Cuts, schema: Schema) -> Cuts:
    """Reorder each categorical column's bins from ascending code to ascending level value."""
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
    """Return cuts in XGBoost's form: `(indptr, values)`, with category codes or bin edges.

    Bin `b` of a numeric column is `[edges[b], edges[b + 1])`. The first edge is minus infinity, and
    the last is the largest float32.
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
