"""The device memory of growing trees, and the kernels that work on their rows.

The records here mirror kernels/trees.h.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastimpl.backends.column_choice import ColumnChoice
from fastimpl.backends.gpu.bins import GpuBins
from fastimpl.backends.gpu.launcher import Buffer, Launch
from fastimpl.backends.gpu.shares import Shares, share_out
from fastimpl.backends.gpu.source import MOVE_TILE, Shape
from fastimpl.backends.gpu.tuning import fastest_shape
from fastimpl.backends.records import BRANCH, LIMITS, RULES, TreeSetup

GROWING, GROWN, OUT_OF_ROOM, NOT_FINITE = range(4)
GROWTH = np.dtype(
    [("rules", RULES), ("limits", LIMITS), ("fractions", "f8", 3), ("keys", "u8", 3)]
    + [(name, "i4", 2) for name in ("batch", "judged", "queue")]
    + [(name, "i4") for name in ("output", "status", "n_steps", "n_branches")]
    + [("slot_counts", "i4", 4)]
)
_GROWTH_AFTER_LIMITS = struct.Struct("3d3Q4xi16xii24x")
JOB_BYTES = ROUTE_BYTES = CELL_BYTES = 16
ROW_BYTES = 16  # A tree keeps each row's rounded gradients, its node and its place in a list.


class Sizes(NamedTuple):
    """SIZES_PARAMETERS of kernels/trees.h."""

    n_trees: int
    n_rows: int
    n_features: int
    n_cells: int
    capacity: int
    n_slots: int


def growth_record(setup: TreeSetup, columns: ColumnChoice | None, status: int = GROWING) -> bytes:
    """Return the GROWTH record of a new tree. NumPy would take ten times as long to fill it."""
    fractions = (columns.depth_fraction, columns.node_fraction) if columns else (1, 1)
    keys = (columns.root_key, columns.depth_key) if columns else (0, 0)
    rest = setup.subsample, *fractions, setup.row_key, *keys, status == GROWING, setup.output
    return setup.rules.tobytes() + setup.limits.tobytes() + _GROWTH_AFTER_LIMITS.pack(*rest, status)


class Workspace:
    """Room for `sizes.n_trees` trees that grow on the same bins at once."""

    def __init__(self, bins: GpuBins, sizes: Sizes, max_levels: int) -> None:
        self.launcher, self.bins, self.sizes = bins.launcher, bins, sizes
        self.max_levels = max_levels
        self.trees = self.for_each_tree(GROWTH.itemsize)
        self.fixed, self.nodes, self.rows = (
            self.for_each_tree(n * sizes.n_rows) for n in (8, 4, 4)
        )
        self.branches, self.jobs, self.routes, self.levels = (
            self.for_each_tree(n * sizes.capacity)
            for n in (BRANCH.itemsize, JOB_BYTES, ROUTE_BYTES, 4 * max_levels)
        )
        self.pool = self.for_each_tree(CELL_BYTES * sizes.n_cells * sizes.n_slots)
        free_slots = self.for_each_tree(4 * sizes.n_slots)
        self.tree_state = self.trees, self.branches, self.jobs, self.routes, free_slots
        self.used = self.launcher.upload(np.ones((sizes.n_trees, sizes.n_features), np.uint8))
        self._uses_all = True
        self._shares: dict[Shape, Shares] = {}
        self.shape = self.launcher.shapes[0]

    def for_each_tree(self, nbytes: int) -> Buffer:
        """Allocate that many bytes for each tree."""
        return self.launcher.empty(nbytes * self.sizes.n_trees)

    def prepare(
        self, kernel: str, groups_for_each_tree: int, *arguments: Any, **shape: Any
    ) -> Launch:
        """Prepare a kernel whose first parameters are the sizes."""
        groups = groups_for_each_tree * self.sizes.n_trees
        return self.launcher.prepare(kernel, groups, *self.sizes, *arguments, **shape)

    def fair_share(self, n_groups: int, waves: int = 2) -> int:
        """Limit a tree's groups, so that all the trees together fill the device `waves` times."""
        return max(1, min(n_groups, waves * self.launcher.resident_groups // self.sizes.n_trees))

    def describe(self, records: bytes, masks: Sequence[np.ndarray | None]) -> None:
        """Send the GROWTH records of new trees, and the features that each may use."""
        self.launcher.write(self.trees, np.frombuffer(records, np.uint8))
        uses_all = all(mask is None for mask in masks)
        if not (uses_all and self._uses_all):
            flags = np.ones((self.sizes.n_trees, self.sizes.n_features), np.uint8)
            for row, mask in zip(flags, masks, strict=False):
                row[:] = 1 if mask is None else mask
            self.launcher.write(self.used, flags)
        self._uses_all = uses_all

    def start_rows(self, gradients: tuple[Any, ...]) -> Launch:
        """`gradients` are the kernel's parameters from `grad` to `first_row`."""
        groups = self.fair_share(self.launcher.groups_for(self.sizes.n_rows))
        results = self.fixed, self.nodes, self.rows, self.branches, self.jobs, self.pool
        has_levels = bool(self.bins.cuts.categorical.any())
        return self.prepare("start_rows", groups, self.trees, *gradients, has_levels, *results)

    def move_rows(self) -> Launch:
        sizes = self.sizes
        clearing = self.fair_share(sizes.n_slots * sizes.n_cells // MOVE_TILE)
        groups = max(-(-sizes.n_rows // MOVE_TILE), clearing)
        splits = self.routes, self.levels, self.max_levels
        results = self.nodes, self.rows, self.jobs, self.pool
        return self.prepare(
            "move_rows", groups, self.trees, *self.bins.arguments, *splits, *results
        )

    def sum_histograms(self, jobs: Buffer, pool: Buffer) -> Launch:
        if (shape := self.shape) not in self._shares:
            self._shares[shape] = share_out(self.bins, shape, self.sizes.n_trees)
        groups, owners, shares = self._shares[shape]
        columns = *self.bins.arguments, owners, self.bins.fields, self.used, shares
        rows = jobs, self.rows, self.fixed, pool
        return self.prepare("sum_histograms", groups, self.trees, *columns, *rows, shape=shape)

    def choose_shape(self, open_roots: Callable[[], None]) -> None:
        """Choose the shape of `sum_histograms`. Timing it spoils any trees in this workspace."""

        def on_roots(shape: Shape) -> Launch:
            open_roots()
            self.shape = shape
            return self.sum_histograms(self.jobs, self.pool)

        bins = self.bins
        work = (bins.n_entries or bins.n_rows * bins.n_features) * self.sizes.n_trees
        kind = "histograms", min(bins.row_words, 33), bins.n_cells.bit_length()
        self.shape = fastest_shape(self.launcher, kind, work, on_roots)
