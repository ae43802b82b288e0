"""A booster's training in progress on one matrix, and the metrics of its evaluation sets."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastimpl.backends.base import RowData, Scores
from fastimpl.backends.cpu.processor import thread_count
from fastimpl.backends.cpu.scores import CpuScores
from fastimpl.boosting import Trainer
from fastimpl.data.info import MetaInfo
from fastimpl.errors import XGBoostError
from fastimpl.model import Model, initial_score
from fastimpl.objectives import make_objective
from fastimpl.params import Params
from fastimpl.params.table import MAX_OUTPUTS, TREES
from fastimpl.prediction import Scorer
from fastimpl.tree.nodes import MAX_DEPTH, check_depth

# A session outlives a change to these.
PER_ROUND = {row.name for row in TREES} - {"max_bin", "tree_method"} | {"eval_metric", "verbosity"}


class Session:
    """Keeps margins between rounds. It is valid only while it alone adds to the model."""

    def __init__(self, model: Model, params: Params, dtrain: Any, custom: bool) -> None:
        """With `custom` gradients, labels are not checked and the intercept is not estimated."""
        self.model, self.dtrain = model, dtrain
        self._seen = dtrain.info.version, dtrain.schema
        self.objective = make_objective(params)
        self.objective.load_state(model.objective_state)
        self._checked = False
        base_score: np.ndarray | None = model.base_score
        if model.rounds:
            schema, n_outputs = model.schema.extend(dtrain.schema), model.n_outputs
        else:
            schema, n_outputs = dtrain.schema, count_outputs(params, dtrain.info)
            is_fixed = custom or params.base_score or not params.boost_from_average
            base_score = initial_score(params, n_outputs) if is_fixed else None
        if not custom:
            self._check_labels(n_outputs)
        self.trainer = Trainer(
            params,
            self.objective,
            dtrain,
            schema=schema,
            n_outputs=n_outputs,
            base_score=base_score,
            trees=model.trees,
        )
        model.schema, model.base_score = schema, self.trainer.base_score
        # For other matrices: (version of the info, schema, rounds added, margins).
        self._margins: WeakKeyDictionary[Any, tuple[Any, ...]] = WeakKeyDictionary()

    def serves(self, dtrain: Any) -> bool:
        return dtrain is self.dtrain and (dtrain.info.version, dtrain.schema) == self._seen

    def boost(self, params: Params, gradients: tuple[np.ndarray, np.ndarray] | None) -> None:
        model = self.model
        if gradients is None and not self._checked:
            self._check_labels(model.n_outputs)
        trees = self.trainer.boost(len(model.rounds), params, gradients)
        if not 0 < params.max_depth <= MAX_DEPTH:
            for tree in (tree for tree in trees if len(tree.nodes) > 2 * MAX_DEPTH):
                check_depth(tree)
        state = self.objective.state()
        # No call lies between these two, so Ctrl-C cannot part them.
        model.rounds += [trees]
        model.objective_state = state

    def margins(self, matrix: Any, params: Params) -> np.ndarray:
        """A fresh float32 (rows, outputs), for the cost of the rounds since the last call."""
        if self.serves(matrix):
            return self.trainer.scores(matrix).margins()
        version, schema, done, margins = self._margins.get(matrix, (None, None, 0, None))
        if version != matrix.info.version or schema is not matrix.schema:
            done, margins = 0, None
        margins = Scorer(self.model, params, (done, 0)).margins(matrix, self.model.schema, margins)
        self._margins[matrix] = matrix.info.version, matrix.schema, len(self.model.rounds), margins
        return margins.copy()

    def _check_labels(self, n_outputs: int) -> None:
        self.objective.check(self.dtrain.info)
        if (needed := self.objective.n_outputs(self.dtrain.info)) != n_outputs:
            raise XGBoostError(
                f"The model has {n_outputs} outputs, but objective={self.objective.name!r} has "
                f"{needed} on these labels; make num_class, num_target and the labels agree."
            )
        self._checked = True


def count_outputs(params: Params, info: MetaInfo) -> int:
    """The outputs of a new model. Custom objectives ask for several with either parameter."""
    count = params.num_class or params.num_target or make_objective(params).n_outputs(info)
    if count > MAX_OUTPUTS:
        raise XGBoostError(f"{count:,} outputs are past the limit of {MAX_OUTPUTS:,}; use fewer.")
    return count


def host_scores(margins: np.ndarray, info: MetaInfo, params: Params) -> Scores:
    """For metrics on a matrix that no session follows."""
    rows = RowData(info.labels, info.row_weights, margins.shape[1], 0)
    scores = CpuScores(len(margins), rows, thread_count(params.nthread))
    scores.set_margins(margins)
    return scores
