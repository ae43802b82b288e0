"""Binned rows on a device, on which trees grow or are applied."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.backends.gpu.bins import GpuBins
from fastimpl.backends.gpu.grower import DeviceGrower, Plan, kind_of
from fastimpl.backends.gpu.launcher import Buffer
from fastimpl.backends.gpu.scores import GpuScores
from fastimpl.backends.gpu.source import MOST_JOBS
from fastimpl.backends.gpu.workspace import (
    CELL_BYTES,
    JOB_BYTES,
    ROUTE_BYTES,
    Sizes,
    Workspace,
    growth_record,
)
from fastimpl.backends.protocol import GrowthObserver, RowData
from fastimpl.backends.records import BRANCH, SPLIT, Splits, TreeSetup
from fastimpl.backends.routes import splits_by_depth
from fastimpl.model.tree import Tree


class GpuPart(GpuScores):
    """The `Part` protocol.

    Alone, it leaves a tree's growth to the device. As one of several `Parts`, it follows their
    directions through the methods from `start_tree` on, which `NodePart` describes.
    """

    def __init__(self, bins: GpuBins, rows: RowData) -> None:
        super().__init__(bins.launcher, bins.n_rows, rows)
        self._first_row = rows.first_row
        self.rebin(bins)

    def rebin(self, bins: GpuBins) -> None:
        self._bins, self.cuts = bins, bins.cuts
        self._growers: list[tuple[Any, DeviceGrower]] = []  # At most one, with its kind.
        self._directed: Workspace | None = None

    def grow_trees(self, plans: Sequence[Plan], observer: GrowthObserver | None) -> list[Tree]:
        largest = self._measure_gradients()
        kind = kind_of(plans), self._gradients_weighted, observer is not None
        if not self._growers or self._growers[0][0] != kind:
            self._growers.clear()  # This frees the old one's memory first.
            self._bins = self._bins.resident()
            inputs = largest, self._gradient_arguments()
            self._growers += [
                (kind, DeviceGrower(self._bins, plans, inputs, self._margin, kind[2]))
            ]
        return self._growers[0][1].grow(plans, observer)

    def add_tree(self, tree: Tree) -> None:
        self.replay(tree.output, splits_by_depth(tree, self.cuts), tree.nodes["value"])

    def start_tree(self, setup: TreeSetup) -> tuple[int, int, int]:
        launcher, bins = self._launcher, self._bins
        sizes = Sizes(1, bins.n_rows, bins.n_features, bins.n_cells, capacity=512, n_slots=0)
        self._directed = space = self._directed or Workspace(bins, sizes, max_levels=0)
        self._output, self._n_applied = setup.output, 0
        self._batches: list[Splits] = []
        space.describe(growth_record(setup, None), [setup.features])
        launcher.write(space.branches, np.zeros(1, BRANCH))
        launcher.write(space.jobs, np.array([0, bins.n_rows, -1, -1], np.int32))
        launcher.queue(space.start_rows(self._gradient_arguments()))
        grad, hess, squares = launcher.download(space.branches, np.int64, 3).tolist()
        return grad, hess, squares

    def histograms(self, node_ids: np.ndarray) -> np.ndarray:
        launcher, scratch, space = self._launcher, self._scratch, self._directed
        assert space is not None
        for splits in self._batches[self._n_applied :]:
            self._move_rows(space, splits)
            self._n_applied += 1
        count, n_cells = len(node_ids), self._bins.n_cells
        ids = scratch.holding("ids", node_ids.astype(np.int32, copy=False))
        jobs = scratch.room("jobs", JOB_BYTES * count)
        pool = scratch.room("histograms", CELL_BYTES * count * n_cells)
        groups = launcher.groups_for(count * n_cells)
        if count:
            arguments = ids, count, space.jobs, n_cells, space.trees, jobs, pool
            launcher.run("open_histograms", groups, *arguments)
            launcher.queue(space.sum_histograms(jobs, pool))
        return launcher.download(pool, np.int64, (count, n_cells, 2))

    def partition(self, splits: Splits) -> None:
        # Rows move only when a histogram needs them, so a tree's last splits cost nothing.
        self._batches.append(Splits(splits.records.copy(), splits.levels.copy()))

    def add_leaves(self, values: np.ndarray) -> None:
        self.replay(self._output, self._batches, values)

    def replay(self, output: int, batches: Sequence[Splits], values: np.ndarray) -> None:
        launcher, scratch, bins, n_nodes = self._launcher, self._scratch, self._bins, len(values)
        records, levels = self._joined(batches)
        by_node = np.zeros(n_nodes, SPLIT)
        by_node[records["node"]] = records
        splits, routes = (
            scratch.holding("splits", by_node),
            scratch.room("routes", ROUTE_BYTES * n_nodes),
        )
        groups = launcher.groups_for(n_nodes)
        launcher.run("set_routes", groups, splits, n_nodes, bins.indptr, bins.fields, routes)
        rows = 1, self.n_rows, n_nodes, None, None, output, *bins.arguments
        leaves = routes, levels, 0, scratch.holding("values", values), self._margin
        launcher.run("add_trees", launcher.groups_for(self.n_rows), *rows, *leaves)

    def _gradient_arguments(self) -> tuple[Any, ...]:
        return *self._gradients, self._weights, self._gradients_weighted, self._first_row

    def _joined(self, batches: Sequence[Splits]) -> tuple[np.ndarray, Buffer | None]:
        """Return the splits and their levels. A categorical one's `bin` is where its own start."""
        # These are joined as bytes, as NumPy takes longer to compare record types than to copy.
        records = np.frombuffer(bytearray().join(b.records.tobytes() for b in batches), SPLIT)
        counts = records["n_levels"]
        if not counts.any():
            return records, None
        records["bin"] = np.where(counts, np.cumsum(counts) - counts, records["bin"])
        levels = [
            b.levels[np.arange(b.levels.shape[1]) < b.records["n_levels"][:, None]] for b in batches
        ]
        return records, self._scratch.holding("levels", np.concatenate(levels))

    def _move_rows(self, space: Workspace, splits: Splits) -> None:
        launcher, bins = self._launcher, self._bins
        records, space.levels = self._joined([splits])
        room = 1 << int(records["left"].max(initial=0) + 2).bit_length()
        space.jobs = launcher.grown(space.jobs, JOB_BYTES * room)
        space.routes = launcher.grown(space.routes, ROUTE_BYTES * room)
        for first in range(0, len(records), MOST_JOBS // 2):
            some = records[first : first + MOST_JOBS // 2]
            given = self._scratch.holding("splits", some), len(some), bins.indptr, bins.fields
            groups = launcher.groups_for(len(some))
            launcher.run("open_splits", groups, *given, space.trees, space.jobs, space.routes)
            launcher.queue(space.move_rows())
