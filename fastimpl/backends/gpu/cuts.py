"""Exact cuts of a dense block, computed on the device by kernels/cuts.c."""

from typing import Any

import numpy as np

from fastimpl.backends.gpu.blocks import Dense, upload_dense
from fastimpl.backends.gpu.launcher import Buffer, Launcher
from fastimpl.backends.gpu.source import SORT_TILE
from fastimpl.data.cuts import Cuts, bin_limit
from fastimpl.formulas.functions import floats_of_keys

BATCH_VALUES = 2**24  # sorted together, at 16 to 24 bytes each; a longer column goes alone
_DIGITS = 16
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
        batch = _Batch(launcher, n_rows, min(step, n_features - first))
        batch.find_distinct(dense, first, row_weights)
        columns += batch.cuts(max_bin, categorical[first : first + step])
    return Cuts(np.cumsum([0, *map(len, columns)]), np.concatenate(columns), categorical)


class _Batch:
    """Some neighbouring columns."""

    def __init__(self, launcher: Launcher, n_rows: int, n_columns: int) -> None:
        self._launcher, self._n_rows, self._n_columns = launcher, n_rows, n_columns
        self._n_tiles = -(-n_rows // SORT_TILE)
        self._sums = launcher.empty(16 * n_columns * self._n_tiles * _DIGITS)
        self._totals = launcher.empty(16 * n_columns)

    def find_distinct(self, dense: Dense, first_column: int, row_weights: Buffer | None) -> None:
        launcher, n_columns, n_rows = self._launcher, self._n_columns, self._n_rows
        size, weighted = n_columns * n_rows, row_weights is not None
        current, spare = (
            (launcher.empty(4 * size), launcher.empty(4 * size * weighted)) for _ in range(2)
        )
        self._has_missing = launcher.upload(np.zeros(n_columns, np.int32))
        arguments = *dense, first_column, n_columns, n_rows, row_weights, weighted
        launcher.run(
            "make_keys", launcher.groups_for(size), *arguments, *current, self._has_missing
        )
        for shift in range(0, 32, 4):
            self._count("sort_by_digit", _DIGITS, shift, weighted, *current, *spare)
            self._apply("sort_by_digit", shift, weighted, *current, *spare)
            current, spare = spare, current
        self._distinct = spare[0], launcher.empty(8 * size)
        self._count("find_distinct", 1, weighted, *current, *self._distinct)
        self._apply("find_distinct", weighted, *current, *self._distinct)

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
            self._count("find_cuts", 1, *arguments, None)
            heavy, before = self._read_totals(), heavy
            if np.array_equal(heavy, before):
                break
        found = launcher.upload(np.full(sizes.sum(), _ABSENT, np.uint32))
        self._apply("find_cuts", *arguments, found)
        keys = launcher.download(found, np.uint32, sizes.sum())
        values = floats_of_keys(keys)
        return [cuts[~np.isnan(cuts)] for cuts in np.split(values, columns["first_cut"][1:])]

    def _count(self, kernel: str, sums_per_tile: int, *arguments: Any) -> None:
        groups, length = self._n_columns * self._n_tiles, sums_per_tile * self._n_tiles
        self._launcher.run(kernel, groups, False, self._sums, self._n_rows, *arguments)
        self._launcher.run("scan_tiles", self._n_columns, self._sums, length, self._totals)

    def _apply(self, kernel: str, *arguments: Any) -> None:
        groups = self._n_columns * self._n_tiles
        self._launcher.run(kernel, groups, True, self._sums, self._n_rows, *arguments)

    def _read_totals(self) -> np.ndarray:
        return self._launcher.download(self._totals, np.int64, (self._n_columns, 2)).T
