"""Trees in device memory, for scoring raw rows with kernels/predict.c."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fastimpl.backends.cpu.predicting.forest import Forest
from fastimpl.backends.gpu.blocks import slabs
from fastimpl.backends.gpu.launcher import Launch, Launcher
from fastimpl.backends.gpu.source import SHAPES, Shape
from fastimpl.backends.gpu.tuning import fastest_shape
from fastimpl.data.block import Block, SparseBlock
from fastimpl.model.tree import Tree

WAY_BITS = 30  # A step has this many for its feature and for the distance to its children.
_LEAF_BYTES = 16  # Each thread of a group that has several teams passes on four leaves.
_FEWEST_STAGED_ROWS = 4
_WARP = 32


class GpuPredictor:
    """The `Predictor` protocol."""

    def __init__(
        self, launcher: Launcher, trees: Sequence[Tree], n_features: int, n_outputs: int
    ) -> None:
        self._launcher, self._n_features, self._n_outputs = launcher, n_features, n_outputs
        forest = Forest(trees, n_features, n_outputs)  # This checks every index.
        feature_bits = min(max(n_features - 1, 0).bit_length(), WAY_BITS // 2)
        order = np.argsort(forest.outputs, kind="stable")
        first_trees = np.searchsorted(forest.outputs[order], np.arange(n_outputs + 1))
        steps, unusual = _steps_of(forest.nodes, feature_bits)
        tables = steps, unusual, forest.sets, forest.roots[order] + 1, first_trees.astype(np.int32)
        self._forest = *map(launcher.upload, tables), feature_bits, n_outputs
        self._steps_in_a_row = forest.total_depth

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
        sums = launcher.upload(start.astype(np.float32, copy=False)), start_stride, margins
        if isinstance(block, SparseBlock):
            arrays = map(launcher.upload, (block.indptr, block.indices, block.values))
            launcher.queue(self._prepare(True, sums, 0, shape[0], tuple(arrays), SHAPES[0]))
        else:
            for first, n_rows, dense in slabs(launcher, block):
                prepare = partial(self._prepare, False, sums, first, n_rows, dense)
                kind = "predict", self._n_features.bit_length()
                work = n_rows * self._steps_in_a_row
                launcher.queue(prepare(fastest_shape(launcher, kind, work, prepare)))
        if link:
            raw, margins = margins, launcher.empty(margins.nbytes)
            groups = launcher.groups_for(shape[0])
            launcher.run("apply_link", groups, link, raw, *shape, True, margins)
        if isinstance(block, SparseBlock | np.ndarray):
            return launcher.download(margins, np.float32, shape)
        return launcher.result(margins, shape, like=block)

    def _prepare(
        self,
        is_sparse: bool,
        sums: tuple[Any, ...],
        first_row: int,
        n_rows: int,
        values: tuple[Any, ...],
        shape: Shape,
    ) -> Launch:
        # Few rows are spread over many groups, whose teams then share out the trees.
        spread = _power_of_two_below(2 * n_rows // self._launcher.resident_groups)
        size, row_bytes = min(spread, shape.threads), 4 * max(self._n_features, 1)
        leaf_bytes = _LEAF_BYTES * shape.threads
        fitting = (shape.arena_bytes - leaf_bytes) // row_bytes
        if is_sparse or fitting < _FEWEST_STAGED_ROWS:
            kernel = "predict_sparse" if is_sparse else "predict_dense"
            size, row_bytes = min(size, _WARP), 0
        else:
            kernel, values = "predict_staged", (*values, self._n_features)
            if size < shape.threads or size * row_bytes > shape.arena_bytes:
                size = min(size, _power_of_two_below(fitting))
        rows = first_row, n_rows, size
        launch = self._launcher.prepare(
            kernel, -(-n_rows // size), *self._forest, *sums, *rows, *values, shape=shape
        )
        # Shared memory that a group does not ask for serves as a cache for the trees.
        return launch._replace(arena_bytes=size * row_bytes + leaf_bytes * (size < shape.threads))


def _power_of_two_below(count: int) -> int:
    return 1 << max(count.bit_length() - 1, 0)


def _steps_of(nodes: np.ndarray, feature_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the Step and the Unusual records of a `Forest`'s nodes."""
    is_split, feature = nodes["left"] > 0, nodes["feature"]
    distance = nodes["left"] - np.arange(len(nodes), dtype=np.int32)
    too_large = feature >> feature_bits | distance >> (WAY_BITS - feature_bits)
    rare = np.flatnonzero(is_split & ((too_large | nodes["set_start"]) != 0))
    steps = np.zeros((1 + len(nodes), 2), np.int32)
    values, ways = steps[1:].T
    values[:] = nodes["value"].view(np.int32)
    ways[:] = ((distance << feature_bits | feature) << 2 | nodes["missing_right"]) * is_split
    unusual = np.column_stack([a[rare] for a in (values, feature, distance, nodes["set_start"])])
    values[rare], ways[rare] = np.arange(len(rare)), 2 | nodes["missing_right"][rare]
    return steps, unusual
