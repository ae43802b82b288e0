"""Trees in device memory, for scoring raw rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.backends.cpu.predicting.forest import Forest
from fastimpl.backends.gpu.blocks import slabs
from fastimpl.backends.gpu.launcher import Launcher
from fastimpl.backends.gpu.source import THREADS
from fastimpl.data.block import Block, SparseBlock
from fastimpl.model.tree import Tree

_STAGED_FEATURES = 48


class GpuPredictor:
    """The `Predictor` protocol."""

    def __init__(
        self, launcher: Launcher, trees: Sequence[Tree], n_features: int, n_outputs: int
    ) -> None:
        self._launcher, self._n_features, self._n_outputs = launcher, n_features, n_outputs
        forest = Forest(trees, n_features, n_outputs)  # which checks every index
        nodes = forest.nodes
        feature = nodes["feature"] << 1 | nodes["missing_right"]
        steps = nodes["value"].view(np.int32), feature, nodes["left"], nodes["set_start"]
        order = np.argsort(forest.outputs, kind="stable")
        first_trees = np.searchsorted(forest.outputs[order], np.arange(n_outputs + 1))
        tables = np.column_stack(steps), forest.sets, forest.roots[order], first_trees.astype("i4")
        self._forest = *map(launcher.upload, tables), n_outputs

    def margins(self, block: Block, start: np.ndarray, link: int = 0) -> Any:
        """With a `link` of formulas/losses.h, the predictions that the margins give."""
        launcher, shape = self._launcher, (block.shape[0], self._n_outputs)
        if block.shape[1] != self._n_features or start.shape not in (shape, shape[1:]):
            raise ValueError(
                f"data has shape {block.shape} and base_margin {start.shape}; the model takes "
                f"{self._n_features} columns and has {self._n_outputs} output(s)."
            )
        margins = launcher.empty(4 * shape[0] * shape[1])
        start_stride = self._n_outputs if start.ndim == 2 else 0
        shared = *self._forest, launcher.upload(start.astype(np.float32, copy=False)), start_stride

        def run(kernel: str, first_row: int, n_rows: int, *values: Any) -> None:
            launcher.run(
                kernel, -(-n_rows // THREADS), *shared, first_row, n_rows, margins, *values
            )

        if isinstance(block, SparseBlock):
            arrays = block.indptr, block.indices, block.values
            run("predict_sparse", 0, shape[0], *map(launcher.upload, arrays))
        else:
            for first, n_rows, dense in slabs(launcher, block):
                if self._n_features <= _STAGED_FEATURES:
                    run("predict_narrow", first, n_rows, *dense, self._n_features)
                else:
                    run("predict_wide", first, n_rows, *dense)
        if link:
            raw, margins = margins, launcher.empty(margins.nbytes)
            launcher.run("apply_link", launcher.groups_for(shape[0]), link, raw, *shape, margins)
        if isinstance(block, SparseBlock | np.ndarray):
            return launcher.download(margins, np.float32, shape)
        return launcher.result(margins, shape, like=block)
