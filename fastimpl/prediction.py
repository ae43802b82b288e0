"""Predictions of every kind, in XGBoost's shapes."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastimpl.backends import get_backend
from fastimpl.backends.base import Predictor
from fastimpl.backends.cpu.processor import thread_count
from fastimpl.data.block import Block, array_module, on_device, to_host
from fastimpl.data.info import MetaInfo
from fastimpl.data.schema import Schema
from fastimpl.errors import XGBoostError
from fastimpl.model import Model
from fastimpl.objectives import make_objective
from fastimpl.params import Params


class Scorer:
    """A range of a model's rounds, prepared once. Later changes to the model do not reach it."""

    def __init__(self, model: Model, params: Params, iteration_range: Sequence[int]) -> None:
        begin, end = map(int, iteration_range)
        n_rounds = len(model.rounds)
        if not 0 <= begin <= (end or n_rounds) <= n_rounds:
            raise XGBoostError(
                f"Out of range for tree layers: iteration_range={(begin, end)} must lie within the "
                f"model's {n_rounds} rounds; (0, 0) means all of them."
            )
        self.rounds = model.rounds[begin : end or n_rounds]
        self.trees = [tree for trees in self.rounds for tree in trees]
        self.schema, self.n_outputs, self.params = model.schema, model.n_outputs, params
        self.objective = make_objective(params)
        self.intercept = self.objective.link(model.base_score)

    @cached_property
    def predictor(self) -> Predictor:
        backend = get_backend(self.params.device, self.params.nthread)
        return backend.predictor(self.trees, self.schema.n_features, self.n_outputs)

    def start(self, info: MetaInfo) -> np.ndarray:
        """The margins before any tree: float32 (rows, outputs), or (outputs,) for every row."""
        given = info.base_margin
        if given is None:
            return self.intercept
        if len(given) != info.n_rows * self.n_outputs:
            raise XGBoostError(
                f"Invalid shape of base_margin: it has {len(given)} values; pass "
                f"({info.n_rows}, {self.n_outputs}), one for each row and output."
            )
        return given.reshape(info.n_rows, self.n_outputs)

    def block_values(self, block: Block, base_margin: Any, raw: bool, strict_shape: bool) -> Any:
        """Predictions or `raw` margins, on the host or the device, wherever the block is."""
        start = self.intercept
        if base_margin is not None:
            info = MetaInfo(block.shape[0])
            info.set("base_margin", base_margin)
            start = self.start(info)
        margins = self.predictor.margins(block, start)
        objective = None if raw else self.objective
        if type(block) is np.ndarray or not on_device(block):
            return shaped(margins, objective, strict_shape)
        values = shaped(margins if raw else to_host(margins), objective, strict_shape)
        return array_module(block).asarray(values)

    def margins(self, matrix: Any, schema: Schema, start: np.ndarray | None = None) -> np.ndarray:
        """float32 (rows, outputs), with the matrix read as `schema` says."""

        def margins(block: Block, start: np.ndarray) -> np.ndarray:
            return to_host(self.predictor.margins(block, start))

        return _by_block(
            margins, matrix, schema, self.start(matrix.info) if start is None else start
        )

    def leaves(self, matrix: Any, schema: Schema, strict_shape: bool) -> np.ndarray:
        from fastimpl.backends.cpu.predictor import CpuPredictor

        threads = thread_count(self.params.nthread)
        host = CpuPredictor(self.trees, schema.n_features, self.n_outputs, threads)
        leaves = _by_block(lambda b, _: host.leaves(to_host(b)), matrix, schema, self.intercept)
        leaves = leaves.astype(np.float32)
        if not strict_shape:
            return leaves.ravel() if len(self.trees) == 1 else leaves
        sizes = set(map(len, self.rounds))
        if len(sizes) > 1:
            raise XGBoostError("strict_shape needs one num_parallel_tree in all rounds; drop it.")
        forest = max(sizes, default=0) // self.n_outputs
        return leaves.reshape(len(leaves), len(self.rounds), self.n_outputs, forest)

    def explanations(
        self, matrix: Any, schema: Schema, pairs: bool, approximate: bool, strict_shape: bool
    ) -> np.ndarray:
        """SHAP values of features or of their `pairs`; the last feature is the bias."""
        from fastimpl.backends.cpu.explain import contributions, interactions

        explain = interactions if pairs else contributions
        sizes = schema.n_features, self.n_outputs, thread_count(self.params.nthread)

        def values_of(block: Block, start: np.ndarray) -> np.ndarray:
            return explain(self.trees, to_host(block), start, *sizes, approximate=approximate)

        values = _by_block(values_of, matrix, schema, self.start(matrix.info))
        return values if strict_shape or self.n_outputs > 1 else values[:, 0]


def shaped(margins: np.ndarray, objective: Any, strict_shape: bool) -> np.ndarray:
    """The objective's predictions, which may overwrite the margins; for None, the margins."""
    values = margins if objective is None else objective.transform(margins)
    return values if strict_shape or values.shape[1] != 1 else values.ravel()


def _by_block(
    compute: Callable[[Block, np.ndarray], np.ndarray],
    matrix: Any,
    schema: Schema,
    start: np.ndarray,
) -> np.ndarray:
    parts, row = [], 0
    for block in matrix.blocks(schema):
        end = row + block.shape[0]
        parts.append(compute(block, start if start.ndim == 1 else start[row:end]))
        row = end
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
