"""Predictions of every kind, in XGBoost's shapes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from fastimpl.backends.protocol import Backend, Explainer, HostPredictor, Predictor
from fastimpl.backends.registry import get_backend, host_backend
from fastimpl.data.block import Block, on_device, on_own_card, placed_like, to_host
from fastimpl.data.info import MetaInfo
from fastimpl.data.reading import read_block
from fastimpl.data.schema import Schema
from fastimpl.engine.linear import LinearPredictor, require_raw_values, shared_intercept
from fastimpl.engine.missing import MissingRule
from fastimpl.formulas import losses
from fastimpl.matrix.dmatrix import DMatrix
from fastimpl.matrix.margins import block_margins, by_block, start_margins
from fastimpl.matrix.protocol import Matrix
from fastimpl.model.ensemble import Model
from fastimpl.model.thresholds import encoded
from fastimpl.model.tree import Tree
from fastimpl.model.vectors import are_vectors, shapes
from fastimpl.objectives import Objective, make_objective
from fastimpl.params import Params
from fastimpl.runtime.errors import XGBoostError

KEPT_SCORERS = 4
SEPARATE_SCORERS = 2  # After this many ranges, the whole model is prepared once for all of them.


class Scorer:
    """A range of a model's rounds, prepared for scoring. Later changes to the model are unseen."""

    def __init__(self, model: Model, params: Params, iteration_range: Sequence[int]) -> None:
        n_rounds = len(model.rounds)
        begin, end = _checked(iteration_range, n_rounds)
        self._linear = None
        if params.is_linear:
            if begin or end != n_rounds:
                raise XGBoostError(
                    "Linear booster does not support prediction range, as it keeps no earlier "
                    f"rounds; leave out iteration_range={tuple(map(int, iteration_range))}."
                )
            self._linear = LinearPredictor(model.linear_weights(), params.nthread)
        self.rounds = model.rounds[begin:end]
        self._coded, marks = encoded(self.trees)
        self.schema = model.schema.with_marks(marks)
        self.n_outputs, self.params = model.n_outputs, params
        self.objective = make_objective(params)
        self.intercept = self.objective.link(model.base_score)
        if self._linear:
            self.intercept = shared_intercept(self.intercept)
        self.rule = MissingRule.from_notes(model.estimator)
        self.has_rule = self.rule != MissingRule()
        self._host = host_backend(params.nthread)

    @property
    def trees(self) -> list[Tree]:
        return [tree for trees in self.rounds for tree in trees]

    @cached_property
    def backend(self) -> Backend:
        return get_backend("cpu" if self._linear else self.params.device, self.params.nthread)

    @cached_property
    def predictor(self) -> Predictor:
        return self._linear or self.backend.predictor(
            self._coded, self.schema.n_features, self.n_outputs
        )

    @cached_property
    def explainer(self) -> Explainer:
        return self._linear or self._host.explainer(
            self._coded, self.schema.n_features, self.n_outputs
        )

    def read(self, data: Any, missing: float | None, validate_features: bool) -> Block:
        """Convert an array, a sparse matrix or a frame to a block with the model's columns."""
        return read_block(
            data,
            self.schema,
            missing=missing,
            validate_features=validate_features,
            n_threads=self._host.n_threads,
            defer=self.params.device == "cpu",
        )

    def block_values(self, block: Block, base_margin: Any, raw: bool, strict_shape: bool) -> Any:
        """Return predictions, or margins if `raw`, on the host or device where the block is."""
        start = self.intercept
        if base_margin is not None:
            info = MetaInfo(block.shape[0])
            info.set("base_margin", base_margin)
            is_cuda = self.backend.device.startswith("cuda")
            start = start_margins(info.held if is_cuda else info, start)
        objective = None if raw else self.objective
        if type(block) is np.ndarray or not on_device(block):
            return shaped(self.predictor.margins(block, start), objective, strict_shape)
        if not self.backend.device.startswith("cuda"):
            values = shaped(self.predictor.margins(to_host(block), start), objective, strict_shape)
            return placed_like(block, values)
        # The device applies the link itself. Picking a class works on CuPy arrays as it is.
        picks_class = self.objective.name == "multi:softmax"
        link = 0 if raw or picks_class else losses.LINKS[self.objective.spec.link]
        values = cast(Any, self.predictor).margins(block, start, link)
        return on_own_card(shaped)(values, objective if picks_class else None, strict_shape)

    def _blocks(self, matrix: Matrix, schema: Schema) -> Iterator[Block]:
        if self._linear:
            require_raw_values(matrix)
        return self.rule.blocks(matrix, self._coded, schema.with_marks(self.schema.marks))

    def margins(
        self, matrix: Matrix, schema: Schema, start: np.ndarray | None = None
    ) -> np.ndarray:
        """Return float32 (rows, outputs) margins, with the matrix read as `schema` says."""
        start = start_margins(matrix.info, self.intercept) if start is None else start
        return block_margins(self.predictor, self._blocks(matrix, schema), start)

    def leaves(self, matrix: Matrix, schema: Schema, strict_shape: bool) -> np.ndarray:
        """Return the leaf that each row reaches in each tree, as float32."""
        if self._linear:
            raise XGBoostError("gblinear does not support prediction of leaf index.")
        blocks = self._blocks(matrix, schema)
        trees = shapes(self._coded)
        host = self._host.predictor(trees, schema.n_features, self.n_outputs)
        leaves = by_block(lambda b, _: host.leaves(to_host(b)), blocks, self.intercept)
        leaves = leaves.astype(np.float32)
        if not strict_shape:
            return leaves.ravel() if len(trees) == 1 else leaves
        if len({(len(own), are_vectors(own)) for own in self.rounds}) > 1:
            raise XGBoostError(
                "strict_shape needs one num_parallel_tree and one multi_strategy in all rounds; "
                "drop it."
            )
        forest = max(map(len, self.rounds), default=0) // self.n_outputs
        n_groups = 1 if are_vectors(trees) else self.n_outputs
        return leaves.reshape(len(leaves), len(self.rounds), n_groups, forest)

    def explanations(
        self, matrix: Matrix, schema: Schema, pairs: bool, approximate: bool, strict_shape: bool
    ) -> np.ndarray:
        """Return SHAP values, or interaction values if `pairs`. The last feature is the bias."""
        if not isinstance(schema.positions_in(matrix.schema), range):
            raise ValueError(
                "feature_names mismatch: the columns are not in the model's order, so SHAP values "
                "could be taken for the wrong ones; pass X[booster.feature_names]."
            )
        blocks = self._blocks(matrix, schema)

        def values_of(block: Block, start: np.ndarray) -> np.ndarray:
            return self.explainer.values(to_host(block), start, bool(pairs), approximate)

        values = by_block(values_of, blocks, start_margins(matrix.info, self.intercept))
        return values if strict_shape or self.n_outputs > 1 else values[:, 0]


class RangeScorer(Scorer):
    """Some of the rounds of another scorer, whose preparations it shares.

    Staged prediction asks for ever more of the first rounds on one matrix. So `stages` keeps a
    matrix's latest margins for as long as it lives, and only the further trees are added.
    """

    def __init__(self, ranges: "Ranges", begin: int, end: int) -> None:
        whole = ranges.whole
        vars(self).update(vars(whole))
        for name in ("predictor", "explainer"):
            vars(self).pop(name, None)
        self._ranges, self._span = ranges, (ranges.tree_starts[begin], ranges.tree_starts[end])
        self.rounds, self._coded = whole.rounds[begin:end], whole._coded[slice(*self._span)]
        self._begin, self._end = begin, end

    @cached_property
    def predictor(self) -> Predictor:
        if self.params.device != "cpu":
            return super().predictor
        return cast(HostPredictor, self._ranges.whole.predictor).part(*self._span)

    def margins(
        self, matrix: Matrix, schema: Schema, start: np.ndarray | None = None
    ) -> np.ndarray:
        if self._begin or start is not None or not isinstance(matrix, DMatrix):
            return super().margins(matrix, schema, start)
        stages, key = self._ranges.stages, (matrix.info.version, matrix.schema, schema)
        known, done, start = stages.get(matrix, (None, 0, None))
        if known != key or done > self._end:
            done, start = 0, None
        rest = RangeScorer(self._ranges, done, self._end) if done else self
        margins = Scorer.margins(rest, matrix, schema, start)
        stages[matrix] = key, self._end, margins
        return margins.copy()


class Ranges:
    """What the scorers of many ranges of one model share."""

    def __init__(self, whole: Scorer) -> None:
        self.whole = whole
        self.tree_starts = [0, *accumulate(map(len, whole.rounds))]
        self.stages: WeakKeyDictionary[Matrix, Any] = WeakKeyDictionary()


class Scorers:
    """The scorers of a model that is not changing. The latest few are kept."""

    def __init__(self) -> None:
        self.by_range: dict[tuple[int, ...], Scorer] = {}
        self._ranges: Ranges | None = None

    def add(self, model: Model, params: Params, key: tuple[int, ...]) -> Scorer:
        """Make and keep the scorer of an iteration range."""
        if params.is_linear or (self._ranges is None and len(self.by_range) < SEPARATE_SCORERS):
            scorer = Scorer(model, params, key)
        else:
            begin, end = _checked(key, len(model.rounds))
            if self._ranges is None:
                self._ranges = Ranges(self.by_range.get((0, 0)) or Scorer(model, params, (0, 0)))
            scorer = RangeScorer(self._ranges, begin, end) if any(key) else self._ranges.whole
        # Other threads read the dictionary without a lock, so it is replaced and not changed.
        self.by_range = dict([*self.by_range.items(), (key, scorer)][-KEPT_SCORERS:])
        return scorer


def _checked(iteration_range: Sequence[int], n_rounds: int) -> tuple[int, int]:
    """Return the first round of a range and one past its last."""
    begin, end = map(int, iteration_range)
    if not 0 <= begin <= (end or n_rounds) <= n_rounds:
        raise XGBoostError(
            f"Out of range for tree layers: iteration_range={(begin, end)} must lie within the "
            f"model's {n_rounds} rounds; (0, 0) means all of them."
        )
    return begin, end or n_rounds


def shaped(margins: np.ndarray, objective: Objective | None, strict_shape: bool) -> np.ndarray:
    """Return the objective's predictions in XGBoost's shape, or the margins if it is None.

    The margins may be overwritten.
    """
    values = margins if objective is None else objective.transform(margins)
    return values if strict_shape or values.shape[1] != 1 else values.ravel()
