"""The kernels with which a device grows trees by itself. kernels/growing.c explains the steps."""

from collections.abc import Sequence

import numpy as np

from fastimpl.backends.column_choice import ColumnChoice
from fastimpl.backends.gpu.bins import GpuBins
from fastimpl.backends.gpu.launcher import Buffer, Launch
from fastimpl.backends.gpu.source import MOST_JOBS
from fastimpl.backends.gpu.workspace import CELL_BYTES, Workspace
from fastimpl.backends.records import TreeSetup

_CANDIDATE_BYTES, _LEVEL_BYTES, _PENDING_BYTES, _WAITING_BYTES = 32, 16, 8, 16


def slot_bytes(bins: GpuBins) -> int:
    """Return the memory that each slot of a pool takes, with all that is kept by slot."""
    n_levels = int(bins.cuts.n_bins[bins.cuts.categorical].sum())
    return CELL_BYTES * bins.n_cells + _LEVEL_BYTES * n_levels + 5 * bins.n_features + 4


class Steps:
    """The launches of one workspace, for trees that have the same constraints as `setup`."""

    def __init__(
        self, space: Workspace, setup: TreeSetup, columns: ColumnChoice, is_observed: bool
    ) -> None:
        self._space, launcher, bins, sizes = space, space.launcher, space.bins, space.sizes
        self.values = space.for_each_tree(4 * sizes.capacity)
        cuts, by_node = bins.cuts, columns.varies_by_node
        starts = np.concatenate([[0], np.cumsum(cuts.n_bins * cuts.categorical)], dtype=np.int64)
        level_starts, monotone = map(launcher.upload, (starts, setup.monotone))
        allowed = space.for_each_tree(sizes.n_slots * sizes.n_features) if by_node else space.used
        search = space.trees, space.jobs, bins.indptr, level_starts, allowed, by_node

        before = [self._choose_columns(columns, allowed)] if by_node else []
        after, levels, n_levels = [], None, None
        if starts[-1]:
            levels = space.for_each_tree(_LEVEL_BYTES * sizes.n_slots * int(starts[-1]))
            n_levels = space.for_each_tree(4 * sizes.n_slots * sizes.n_features)
            listed = np.flatnonzero(np.diff(starts)).astype(np.int32)
            groups = space.fair_share(sizes.n_slots * len(listed))
            arguments = launcher.upload(listed), len(listed), space.pool, levels, n_levels
            before += [space.prepare("sort_levels", groups, *search, *arguments)]
            arguments = space.branches, n_levels, space.max_levels, levels, space.levels
            groups = space.fair_share(sizes.n_slots)
            after += [space.prepare("list_levels", groups, *search, *arguments)]

        n_searchers = space.fair_share(sizes.n_slots * sizes.n_features, waves=4)
        candidates = space.for_each_tree(_CANDIDATE_BYTES * max(n_searchers, MOST_JOBS))
        inputs = space.branches, space.used, monotone, levels, n_levels, is_observed
        columns_of = bins.indptr, level_starts, bins.fields, monotone, n_levels, space.max_levels
        queues = (space.for_each_tree(n * sizes.capacity) for n in (_PENDING_BYTES, _WAITING_BYTES))
        state = *space.tree_state, *queues, self.values
        self.on_root = [
            space.sum_histograms(space.jobs, space.pool),
            *before,
            space.prepare("search_splits", n_searchers, *search, *inputs, space.pool, candidates),
            space.prepare("advance_trees", 1, candidates, n_searchers, *columns_of, *state),
            *after,
        ]
        self.on_children = [space.move_rows(), *self.on_root]

    def _choose_columns(self, columns: ColumnChoice, allowed: Buffer) -> Launch:
        space, upload = self._space, self._space.launcher.upload
        weighted, constrained = columns.weights is not None, columns.groups is not None
        weights = upload(np.asarray(columns.weights, np.float32)) if weighted else None
        groups = map(upload, _groups_by_feature(columns.groups or [], space.sizes.n_features))
        nodes = space.trees, space.jobs, space.branches, space.used
        arguments = *nodes, weights, weighted, *groups, constrained, allowed
        return space.prepare("choose_columns", space.fair_share(space.sizes.n_slots), *arguments)


def _groups_by_feature(
    groups: Sequence[frozenset[int]], n_features: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return where each feature's list starts, and the lists of the groups that hold each."""
    pairs = sorted((feature, number) for number, group in enumerate(groups) for feature in group)
    features, numbers = np.array(pairs, np.int32).reshape(-1, 2).T
    return np.searchsorted(features, np.arange(n_features + 1)).astype(np.int64), numbers
