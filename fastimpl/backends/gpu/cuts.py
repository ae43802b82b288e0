"""Exact cuts of a dense block, computed on the device by kernels/cuts.c."""

from typing import Any

import numpy as np

from fastimpl.backends.gpu.blocks import Dense, upload_dense
from fastimpl.backends.gpu.launcher import Buffer, Launcher
from fastimpl.backends.gpu.sorting import Columns
from fastimpl.backends.gpu.source import SORT_TILE
from fastimpl.data.cuts import Cuts, bin_limit
from fastimpl.formulas.functions import floats_of_keys

BATCH_VALUES = 2**24  # sorted together, at 16 to 24 bytes each; a longer column goes alone
_ABSENT = 0xFFFFFFFF
_COLUMN: np.dtype = np.dtype(
    [(name, "i8") for name in ("n_distinct", "weight", "light_weight", "light_bins", "first_cut")]
)


def device_cuts(
    launcher: Launcher, block: Any, weights: Any, max_bin: int, categorical: np.ndarray
) -> Cuts:
    """`Backend.cuts`, for a dense block that is not empty."""
    n_rows, n_features = block.shape
    dense = upload_dense(launcher, block)
    row_weights = None if weights is None else launcher.upload(weights.astype(np.int32, copy=False))
    step = max(1, BATCH_VALUES // max(n_rows, SORT_TILE))
    columns: list[np.ndarray] = []
    for first in range(0, n_features, step):
        batch = _Batch(launcher, n_rows, min(step, n_features - first), row_weights)
        batch.find_distinct(dense, first)
        columns += batch.cuts(max_bin, categorical[first : first + step])
        del batch  # The next one can then have its memory.
    return Cuts(np.cumsum([0, *map(len, columns)]), np.concatenate(columns), categorical)


class _Batch:
    """Some neighbouring columns."""

    def __init__(
        self, launcher: Launcher, n_rows: int, n_columns: int, row_weights: Buffer | None
    ) -> None:
        self._launcher, self._n_rows, self._n_columns = launcher, n_rows, n_columns
        self._row_weights = row_weights
        self._keys = Columns(launcher, n_columns, n_rows, carries=row_weights is not None)

    def find_distinct(self, dense: Dense, first_column: int) -> None:
        launcher, keys, weighted = self._launcher, self._keys, self._row_weights is not None
        self._has_missing = launcher.upload(np.zeros(self._n_columns, np.int32))
        table = *dense, first_column, self._n_columns, self._n_rows, self._row_weights, weighted
        launcher.run("make_keys", keys.n_groups, *table, *keys.arrays, self._has_missing)
        keys.sort()
        self._distinct = keys.spare[0], launcher.empty(8 * self._n_columns * self._n_rows)
        keys.count("find_distinct", weighted, *keys.arrays, *self._distinct)
        keys.apply("find_distinct", weighted, *keys.arrays, *self._distinct)

    def cuts(self, max_bin: int, categorical: np.ndarray) -> list[np.ndarray]:
        launcher = self._launcher
        n_distinct, weight = self._read_totals()
        has_missing = launcher.download(self._has_missing, np.int32, self._n_columns)
        limits = np.where(has_missing, bin_limit(max_bin, True), max_bin)
        # A column with a bin for each value is one in which every value counts as heavy.
        exact = categorical | (n_distinct <= limits)
        sizes = np.where(exact, n_distinct, limits)
        columns = np.zeros(self._n_columns, _COLUMN)
        columns["n_distinct"], columns["weight"] = n_distinct, weight
        columns["first_cut"] = np.cumsum(sizes) - sizes
        heavy: np.ndarray = np.zeros((2, self._n_columns), np.int64)
        while True:
            columns["light_bins"] = sizes - heavy[0]
            columns["light_weight"] = np.where(exact, 0, weight - heavy[1])
            arguments = launcher.upload(columns), *self._distinct
            self._keys.count("find_cuts", *arguments, None)
            heavy, before = self._read_totals(), heavy
            if np.array_equal(heavy, before):
                break
        found = launcher.upload(np.full(sizes.sum(), _ABSENT, np.uint32))
        self._keys.apply("find_cuts", *arguments, found)
        keys = launcher.download(found, np.uint32, sizes.sum())
        values = floats_of_keys(keys)
        return [cuts[~np.isnan(cuts)] for cuts in np.split(values, columns["first_cut"][1:])]

    def _read_totals(self) -> np.ndarray:
        return self._launcher.download(self._keys.totals, np.int64, (self._n_columns, 2)).T
