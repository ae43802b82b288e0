"""Scoring raw feature values, by whichever of three methods suits the batch.

All three give the same bytes. forest.pyx walks any trees, slim_forest.pyx walks numeric trees
faster, and a sweep (sweep_plan.py) applies one split at a time to many rows.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastimpl.backends.cpu.predicting.forest import Forest
from fastimpl.backends.cpu.predicting.slim_forest import slim_forest
from fastimpl.backends.cpu.predicting.sweep_plan import SweepPlan, plan_sweep
from fastimpl.data.block import Block, DeferredBlock, to_host
from fastimpl.model.tree import Tree
from fastimpl.runtime.processor import kernels

SMALLEST_SWEEP = 32  # rows; a sweep costs the same for any number up to 64
ROWS_THAT_REPAY_A_PLAN = 2000
LONE_TREE_ROWS = 40_000  # One round's tree is scored once, and must repay the plan's fixed cost.


class CpuPredictor:
    """Implements the `HostPredictor` protocol. Safe to share between threads."""

    def __init__(
        self, trees: Sequence[Tree], n_features: int, n_outputs: int, n_threads: int
    ) -> None:
        self._forest = Forest(trees, n_features, n_outputs)
        self._n_outputs = n_outputs
        self._n_threads = n_threads
        self._plan: SweepPlan | None = None
        self._batched_rows = 0
        self._rows_to_repay = LONE_TREE_ROWS if len(trees) == 1 else ROWS_THAT_REPAY_A_PLAN

    @cached_property
    def _slim(self) -> Any:
        return slim_forest(self._forest)

    def margins(self, block: Block, start: np.ndarray) -> np.ndarray:
        """Return float32 (rows, outputs): `start` plus each tree in turn."""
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
        if block.shape[0] >= SMALLEST_SWEEP:
            if self._sweep(block, margins, leaves):
                return
            self._batched_rows += block.shape[0]
        if leaves is None and self._slim is not None:
            self._slim.add_to(block, margins, self._n_threads)
        else:
            self._forest.walk(block, margins, leaves, self._n_threads)

    def _sweep(
        self,
        block: Block,
        margins: np.ndarray | None,
        leaves: np.ndarray | None,
        check: bool = False,
    ) -> bool:
        """Score by a sweep, and tell whether that succeeded.

        It fails until enough rows have come to repay planning, or if `check` finds an infinity.
        """
        sweeps = kernels(__package__, "sweep")
        if self._plan is None:
            if self._batched_rows + block.shape[0] < self._rows_to_repay:
                return False
            self._plan = plan_sweep(self._forest, sweeps.SMALLEST_SHARE)
        threads = self._n_threads
        return sweeps.sweep(self._forest, self._plan, block, margins, leaves, check, threads)
