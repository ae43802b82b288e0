"""Scoring raw feature values, by whichever of three methods suits the batch.

All three give the same bytes. forest.pyx walks any trees, slim_forest.pyx walks numeric trees
faster, and a sweep (sweep_plan.py) applies one split at a time to many rows.
"""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastimpl.backends.cpu.predicting.forest import Forest
from fastimpl.backends.cpu.predicting.slim_forest import slim_forest
from fastimpl.backends.cpu.predicting.sweep_plan import PADDING, SweepPlan, plan_sweep
from fastimpl.data.arrays import FLOAT32
from fastimpl.data.block import Block, DeferredBlock, to_host
from fastimpl.model.nodes import starts_of
from fastimpl.model.tree import Tree
from fastimpl.model.vectors import are_vectors, node_vectors, shapes
from fastimpl.runtime.processor import kernels

SMALLEST_SWEEP = 32  # rows; much of a sweep's cost is the same for any number up to 512
# Rough costs in nanoseconds, which choose the method. Those of scoring are for each row.
PLAN_COST, PLAN_NODE_COST = 500_000, 30
WALK_STEP_COST, SOURCE_COST = 2, 2


class Layouts:
    """The forms in which the methods take some trees. Each is made when it is first needed."""

    def __init__(self, trees: Sequence[Tree], n_features: int, n_outputs: int) -> None:
        self.vector_trees = trees if are_vectors(trees) and n_outputs > 1 else None
        self.forest = Forest(shapes(trees) if self.vector_trees else trees, n_features, n_outputs)
        self.plan: SweepPlan | None = None
        # A plan is made once the batches so far would have repaid it.
        self.unpaid = PLAN_COST + PLAN_NODE_COST * len(self.forest.nodes)

    @cached_property
    def slim(self) -> Any:
        return None if self.vector_trees else slim_forest(self.forest)

    @cached_property
    def vectors(self) -> np.ndarray | None:
        """The values of vector leaves, by the forest's nodes and then by output."""
        if self.vector_trees is None:
            return None
        starts = starts_of([len(tree.nodes) for tree in shapes(self.vector_trees)])
        places = self.forest.nodes["original"] + np.repeat(starts[:-1], np.diff(self.forest.roots))
        values = node_vectors(self.vector_trees, "value")[places]
        return np.append(values, np.zeros(PADDING, np.float32))


class CpuPredictor:
    """Implements the `HostPredictor` protocol. Safe to share between threads.

    A tree with vector leaves is walked once for all of its outputs, and `leaves` counts it once.
    """

    def __init__(
        self, trees: Sequence[Tree], n_features: int, n_outputs: int, n_threads: int
    ) -> None:
        self._layouts = Layouts(trees, n_features, n_outputs)
        self._forest, self._begin = self._layouts.forest, 0
        self._n_outputs = n_outputs
        self._n_threads = n_threads

    def part(self, begin: int, end: int) -> Self:
        """Return a predictor of a range of the trees, which shares this one's layouts."""
        if self._layouts.vector_trees:
            begin, end = begin // self._n_outputs, end // self._n_outputs
        part = copy(self)
        part._forest, part._begin = self._forest.part(begin, end), self._begin + begin
        vars(part).pop("_slim", None)
        return part

    @cached_property
    def _slim(self) -> Any:
        """The slim forest, unless these trees are too few to repay filling its slots."""
        slim = self._layouts.slim
        return slim if slim and slim.n_slots <= 2 * self._forest.total_depth else None

    def margins(self, block: Block, start: np.ndarray) -> np.ndarray:
        """Return float32 (rows, outputs): `start` plus each tree in turn."""
        # One row takes so little time that the general steps below would add a fifth to it.
        is_one_row = type(block) is np.ndarray and len(block) == 1
        if is_one_row and start.size == self._n_outputs and (slim := self._slim):
            margins = np.array(start, FLOAT32, ndmin=2)
            slim.add_to(self._forest, block, margins, 1)
            return margins
        margins = np.empty((block.shape[0], self._n_outputs), np.float32)
        margins[...] = start
        if not isinstance(block, DeferredBlock):
            self._run(block, margins, None)
        elif block.unchecked is None or not self._sweep(block.unchecked, margins, None, check=True):
            for first, stripe in block.stripes():  # Reading the stripes refuses an infinity.
                self._run(stripe, margins[first : first + len(stripe)], None)
        return margins

    def leaves(self, block: Block) -> np.ndarray:
        """Return int32 (rows, trees): the node at which each row leaves each tree."""
        leaves = np.empty((block.shape[0], len(self._forest.outputs)), np.int32)
        self._run(block, None, leaves)
        return leaves

    def _run(self, block: Block, margins: np.ndarray | None, leaves: np.ndarray | None) -> None:
        block = to_host(block)
        if block.shape[0] >= SMALLEST_SWEEP and self._sweep(block, margins, leaves):
            return
        forest = self._forest
        if leaves is not None:
            forest.walk(block, None, leaves, None, self._n_threads)
        elif slim := self._slim:
            slim.add_to(forest, block, margins, self._n_threads)
        else:
            forest.walk(block, margins, None, self._layouts.vectors, self._n_threads)

    def _sweep(
        self,
        block: Block,
        margins: np.ndarray | None,
        leaves: np.ndarray | None,
        check: bool = False,
    ) -> bool:
        """Score by a sweep, and tell whether that succeeded.

        It fails where walking costs less, or if `check` finds an infinity.
        """
        layouts, depth = self._layouts, self._forest.total_depth
        if layouts.plan is None:
            layouts.unpaid -= block.shape[0] * depth * WALK_STEP_COST
            if layouts.unpaid > 0:
                return False
            layouts.plan = plan_sweep(layouts.forest)
        plan, forest, threads = layouts.plan, self._forest, self._n_threads
        # The plan reads every feature that any tree uses, which a few of its trees do not repay.
        if (
            forest is not layouts.forest
            and depth * WALK_STEP_COST < len(plan.sources) * SOURCE_COST
        ):
            return False
        vectors = layouts.vectors if leaves is None else None
        sweep = kernels(__package__, "sweep").sweep
        return sweep(forest, plan, self._begin, block, margins, leaves, vectors, check, threads)
