"""Grows a round's trees on a device. The host queues steps, waits, and reads finished trees."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.backends.branches import accept_all, finished_tree
from fastimpl.backends.column_choice import ColumnChoice
from fastimpl.backends.gpu.bins import GpuBins
from fastimpl.backends.gpu.launcher import Buffer
from fastimpl.backends.gpu.source import MOST_JOBS
from fastimpl.backends.gpu.steps import Steps, slot_bytes
from fastimpl.backends.gpu.workspace import (
    GROWING,
    GROWN,
    GROWTH,
    NOT_FINITE,
    OUT_OF_ROOM,
    ROW_BYTES,
    Sizes,
    Workspace,
    growth_record,
)
from fastimpl.backends.protocol import GrowthObserver, NonFiniteGradients
from fastimpl.backends.records import BRANCH, LEVEL, UNLIMITED, Splits, TreeSetup
from fastimpl.model.tree import Tree

type Plan = tuple[TreeSetup, ColumnChoice]

POOL_BYTES = 2**30  # A tree's histograms take at most this, or an eighth of the device's memory.
TOGETHER_BYTES = 2**28  # Trees share their launches if they fit in this. Larger ones fill a card.
_MOST_TOGETHER = 128
FIRST_CAPACITY = 2**16  # A tree that needs more nodes grows again, with twice the room.
_READ_WHOLE = 2**12  # Up to this capacity, reading unused nodes is quicker than waiting again.
_OPENING_STEPS, _STEPS_AT_ONCE = 10, 2


def _depth_and_leaves(setup: TreeSetup) -> tuple[int, int]:
    return setup.limits.item()[3:5]


def kind_of(plans: Sequence[Plan]) -> tuple[Any, ...]:
    """Return a key that is equal for rounds that one `DeviceGrower` can grow."""
    setup, columns = plans[0]
    weights = None if columns.weights is None else columns.weights.tobytes()
    by_column = setup.monotone.tobytes(), columns.varies_by_node, weights, columns.groups
    return len(plans), _depth_and_leaves(setup), setup.max_levels, *by_column


def _sizes(bins: GpuBins, setup: TreeSetup, n_trees: int) -> Sizes:
    depth, leaves = _depth_and_leaves(setup)
    # With a limit on leaves, more splits are expanded than will be accepted.
    most_leaves = min(2 ** min(depth, 31), 4 * leaves, max(bins.n_rows, 1))
    capacity = max(min(2 * most_leaves, FIRST_CAPACITY, 2**24 // max(setup.max_levels, 1)), 4)
    affordable = min(POOL_BYTES, bins.launcher.memory // 8) // slot_bytes(bins)
    n_slots = max(min(2 ** min(depth - 1, 31), most_leaves, MOST_JOBS, affordable), 4)
    node_bytes = 2 * BRANCH.itemsize + 4 * setup.max_levels
    tree_bytes = ROW_BYTES * bins.n_rows + n_slots * slot_bytes(bins) + capacity * node_bytes
    n_turns = -(-n_trees // min(max(TOGETHER_BYTES // tree_bytes, 1), _MOST_TOGETHER))
    together = -(-n_trees // n_turns)
    return Sizes(together, bins.n_rows, bins.n_features, bins.n_cells, capacity, n_slots)


class DeviceGrower:
    """Grows rounds of one `kind_of`. It is built once, so a warm round allocates nothing."""

    def __init__(
        self,
        bins: GpuBins,
        plans: Sequence[Plan],
        inputs: tuple[tuple[Any, ...], tuple[Any, ...]],
        margins: Buffer,
        is_observed: bool,
    ) -> None:
        """`inputs` are what `open_trees` and what `start_rows` must know of the gradients."""
        self._launcher, self._bins, self._plan = bins.launcher, bins, plans[0]
        self._inputs, self._margins, self._is_observed = inputs, margins, is_observed
        self._build(_sizes(bins, plans[0][0], 1 if is_observed else len(plans)))

    def _build(self, sizes: Sizes) -> None:
        launcher, (setup, columns) = self._launcher, self._plan
        self._space = space = Workspace(self._bins, sizes, setup.max_levels)
        largest, gradients = self._inputs
        open_trees = space.prepare("open_trees", 1, *largest, *space.tree_state)
        self._roots = open_trees, space.start_rows(gradients)
        space.choose_shape(self._open_sample_roots)
        self._steps = steps = Steps(space, setup, columns, self._is_observed)
        self._states = np.empty(sizes.n_trees, GROWTH)
        self._branches = np.empty((sizes.n_trees, sizes.capacity), BRANCH)
        self._levels = np.empty((sizes.n_trees, sizes.capacity, setup.max_levels), LEVEL)
        self._opening_steps = self._expected_steps = min(*_depth_and_leaves(setup), _OPENING_STEPS)
        later_steps = steps.on_children * (self._opening_steps - 1)
        self._open = launcher.sequence([*self._roots, *steps.on_root, *later_steps])
        self._go_on = launcher.sequence(steps.on_children * _STEPS_AT_ONCE)
        trees = sizes.n_rows, sizes.capacity, space.trees, space.nodes, -1, *self._bins.arguments
        leaves = space.routes, space.levels, setup.max_levels, steps.values, self._margins
        groups = launcher.groups_for(sizes.n_rows)
        self._add_trees = launcher.prepare("add_trees", groups, sizes.n_trees, *trees, *leaves)

    def _open_sample_roots(self) -> None:
        self._space.describe(growth_record(*self._plan) * self._space.sizes.n_trees, [])
        self._launcher.queue(*self._roots)

    def grow(self, plans: Sequence[Plan], observer: GrowthObserver | None) -> list[Tree]:
        """Do what `Part.grow_trees` does, once the gradients have been measured."""
        trees, step = [], self._space.sizes.n_trees
        for first in range(0, len(plans), step):
            trees += self._grow_together(plans[first : first + step], observer)
        return trees

    def _grow_together(self, plans: Sequence[Plan], observer: GrowthObserver | None) -> list[Tree]:
        sizes, records = self._space.sizes, [growth_record(*plan) for plan in plans]
        records += [growth_record(*plans[0], GROWN) for _ in range(sizes.n_trees - len(plans))]
        self._space.describe(b"".join(records), [setup.features for setup, _ in plans])
        statuses = self._watch_steps(plans[0][0], observer) if observer else self._take_steps()
        if NOT_FINITE in statuses:
            raise NonFiniteGradients
        if OUT_OF_ROOM in statuses:
            del self._space, self._steps, self._roots, self._open, self._go_on, self._add_trees
            self._build(sizes._replace(capacity=2 * sizes.capacity))
            return self._grow_together(plans, observer)

        counts = self._states["n_branches"].tolist()
        if sizes.capacity > _READ_WHOLE:
            self._read_nodes((len(plans) - 1) * sizes.capacity + counts[len(plans) - 1])
            self._launcher.wait()
        n_trees = self._launcher.scalar_types["i64"](len(plans))
        arguments = n_trees, *self._add_trees.arguments[1:]
        self._launcher.queue(self._add_trees._replace(arguments=arguments))
        trees = [self._tree(t, setup, counts[t]) for t, (setup, _) in enumerate(plans)]
        if observer:
            observer.tree_grown(trees[0])
        return trees

    def _take_steps(self) -> list[int]:
        """Queue as many steps as the last trees took, and then ever more, until all have ended."""
        self._open()
        queued, wanted, extra = self._opening_steps, self._expected_steps, 2 * _STEPS_AT_ONCE
        while True:
            while queued < wanted:
                self._go_on()
                queued += _STEPS_AT_ONCE
            statuses = self._read_states(self._space.sizes.capacity <= _READ_WHOLE)
            if GROWING not in statuses:
                break
            wanted, extra = queued + extra, 2 * extra
        if queued > self._opening_steps:
            self._expected_steps = int(self._states["n_steps"].max()) + 1
        return statuses

    def _read_states(self, with_nodes: bool) -> list[int]:
        self._launcher.copy(self._states, self._space.trees, self._states.nbytes)
        if with_nodes:
            self._read_nodes(self._branches.size)
        self._launcher.wait()
        return self._states["status"].tolist()

    def _read_nodes(self, count: int) -> None:
        launcher, space = self._launcher, self._space
        launcher.copy(self._branches, space.branches, count * BRANCH.itemsize)
        if space.max_levels:
            launcher.copy(self._levels, space.levels, count * space.max_levels * LEVEL.itemsize)

    def _tree(self, index: int, setup: TreeSetup, count: int) -> Tree:
        setup.rules[:] = self._states["rules"][index]
        branches = self._branches[index]
        if _depth_and_leaves(setup)[1] == UNLIMITED:
            accept_all(branches, count, setup)
        return finished_tree(branches, count, self._levels[index], setup, self._bins.cuts)

    def _watch_steps(self, setup: TreeSetup, observer: GrowthObserver) -> list[int]:
        """Take one step at a time, and show each to the observer."""
        launcher, space, state = self._launcher, self._space, self._states[0]
        branches, levels, sizes = self._branches[0], self._levels[0], self._space.sizes
        launcher.queue(*self._roots)
        if (statuses := self._read_states(False)) == [GROWING]:
            setup.rules[:] = state["rules"]
            observer.tree_started(setup)
        step = self._steps.on_root
        while statuses == [GROWING]:
            n_before = int(state["n_branches"])
            launcher.queue(*step)
            statuses, step = self._read_states(True), self._steps.on_children
            first, count = state["judged"]
            ids = first + np.flatnonzero(branches["node"]["slot"][first : first + count] >= 0)
            if len(ids):
                pool = launcher.download(space.pool, np.int64, (sizes.n_slots, sizes.n_cells, 2))
                nodes, best = branches["node"][ids], Splits(branches["split"][ids], levels[ids])
                observer.nodes_searched(nodes, best, pool[nodes["slot"]])
            if len(ids := branches["node"]["parent"][n_before : state["n_branches"] : 2]):
                observer.nodes_split(Splits(branches["split"][ids], levels[ids]))
        return statuses
