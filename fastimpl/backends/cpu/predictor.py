"""Margins and leaves of raw feature values."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastimpl.backends.cpu import processor
from fastimpl.backends.cpu.forest import Forest
from fastimpl.backends.cpu.slim_forest import slim_forest
from fastimpl.backends.cpu.sweep_plan import SweepPlan, plan_sweep
from fastimpl.data.block import Block, DeferredBlock, to_host
from fastimpl.tree.tree import Tree

SMALLEST_SWEEP = 32  # rows; a sweep costs the same for any number up to 64
ROWS_THAT_REPAY_A_PLAN = 2000


class CpuPredictor:
    """Safe to share between threads."""

    def __init__(
        self, trees: Sequence[Tree], n_features: int, n_outputs: int, n_threads: int
    ) -> None:
        self._forest = Forest(trees, n_features, n_outputs)
        self._n_outputs = n_outputs
        self._n_threads = n_threads
        self._plan: SweepPlan | None = None
        self._batched_rows = 0

    @cached_property
    def _slim(self) -> Any:
        return slim_forest(self._forest)

    def margins(self, block: Block, start: np.ndarray) -> np.ndarray:
        """float32 (rows, outputs): `start`, of that shape or (outputs,), plus each tree in turn."""
        margins = np.empty((block.shape[0], self._n_outputs), np.float32)
        margins[...] = start
        if isinstance(block, DeferredBlock):
            for first, stripe in block.stripes():
                self._run(stripe, margins[first : first + len(stripe)], None)
        else:
            self._run(block, margins, None)
        return margins

    def leaves(self, block: Block) -> np.ndarray:
        """int32 (rows, trees): the node at which each row leaves each tree."""
        leaves = np.empty((block.shape[0], len(self._forest.outputs)), np.int32)
        self._run(block, None, leaves)
        return leaves

    def _run(self, block: Block, margins: np.ndarray | None, leaves: np.ndarray | None) -> None:
        """Walk, until batches have brought enough rows to repay planning a sweep."""
        block = to_host(block)
        n_rows = block.shape[0]
        if n_rows >= SMALLEST_SWEEP:
            kernels = processor.kernels("sweep")
            self._batched_rows += n_rows
            if self._plan is None and self._batched_rows >= ROWS_THAT_REPAY_A_PLAN:
                self._plan = plan_sweep(self._forest, kernels.SMALLEST_SHARE)
            if self._plan is not None:
                kernels.sweep(self._forest, self._plan, block, margins, leaves, self._n_threads)
                return
        if leaves is None and self._slim is not None:
            self._slim.add_to(block, margins, self._n_threads)
        else:
            self._forest.walk(block, margins, leaves, self._n_threads)
