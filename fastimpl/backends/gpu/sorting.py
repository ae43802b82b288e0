"""Sorts columns of 32-bit keys on a device, and runs kernels that need sums over sorted tiles."""

from typing import Any

from fastimpl.backends.gpu.launcher import Launcher
from fastimpl.backends.gpu.source import SORT_TILE, THREADS

_MOST_RUNS = 32  # of a column's tiles, whose counts are summed side by side


class Columns:
    """Room for (columns, rows) of keys, and for a 32-bit payload of each if it `carries` them."""

    def __init__(self, launcher: Launcher, n_columns: int, n_rows: int, carries: bool) -> None:
        self._launcher, self._n_columns, self._n_rows = launcher, n_columns, n_rows
        self._carries, self._n_tiles = carries, -(-n_rows // SORT_TILE)
        self.n_groups, nbytes = n_columns * self._n_tiles, 4 * n_columns * n_rows
        self.arrays, self.spare = (
            (launcher.empty(nbytes), launcher.empty(nbytes * carries)) for _ in range(2)
        )
        self._counts = tuple(launcher.empty(4 * THREADS * n) for n in (self.n_groups, n_columns))
        self._sums, self.totals = launcher.empty(16 * self.n_groups), launcher.empty(16 * n_columns)

    def sort(self) -> None:
        """Sort the keys and payloads in `arrays`, stably. This overwrites `spare`."""
        run, source, target = self._launcher.run, self.arrays, self.spare
        n_runs = min(1 << self._n_tiles.bit_length() - 1, _MOST_RUNS)
        for shift in range(0, 32, 8):
            run("count_bytes", self.n_groups, self._n_rows, shift, source[0], self._counts[0])
            run("scan_counts", n_runs * self._n_columns, self._n_tiles, n_runs, *self._counts)
            arrays = self._carries, *source, *target
            run("move_by_byte", self.n_groups, self._n_rows, shift, *self._counts, *arrays)
            source, target = target, source

    def count(self, kernel: str, *arguments: Any) -> None:
        """Have a kernel sum each tile, and leave each column's two int64 sums in `totals`."""
        self._launcher.run(kernel, self.n_groups, False, self._sums, self._n_rows, *arguments)
        self._launcher.run("scan_tiles", self._n_columns, self._sums, self._n_tiles, self.totals)

    def apply(self, kernel: str, *arguments: Any) -> None:
        """Run the kernel of the latest `count` again, with the sums over all earlier tiles."""
        self._launcher.run(kernel, self.n_groups, True, self._sums, self._n_rows, *arguments)
