"""A training run: one model growing on one matrix, with the margins that are kept meanwhile."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastimpl.backends.protocol import Scores
from fastimpl.data.info import MetaInfo
from fastimpl.engine.observer import current_observer
from fastimpl.engine.prediction import Scorer
from fastimpl.engine.updaters import make_updater
from fastimpl.engine.updaters.base import Round, largest_gradients
from fastimpl.formulas import ARITHMETIC_VERSION
from fastimpl.matrix.protocol import Matrix, RowSet, RunSetup
from fastimpl.model.ensemble import Model, initial_score
from fastimpl.model.nodes import MAX_DEPTH, check_depth
from fastimpl.model.tree import Tree
from fastimpl.objectives import make_objective
from fastimpl.params import Params
from fastimpl.params.table import MAX_OUTPUTS, TREES
from fastimpl.runtime.errors import XGBoostError, warn

type Gradients = tuple[np.ndarray, np.ndarray]

# The parameters that can change between rounds without ending the run.
PER_ROUND = {row.name for row in TREES} - {"max_bin", "tree_method"} | {"eval_metric", "verbosity"}
# Below this Hessian per row, a warning blames the objective when no tree can split. Above it, the
# cause is plainly that there are too few rows.
TINY_HESSIAN = 1e-3


class TrainingRun:
    """Keeps margins between rounds. A run is valid only while it alone changes the model."""

    def __init__(self, model: Model, params: Params, dtrain: Matrix, custom: bool) -> None:
        """Start a run. With `custom` gradients, skip the label check and intercept estimate."""
        self.model, self.dtrain = model, dtrain
        self._seen = dtrain.info.version, dtrain.schema
        self.objective = make_objective(params)
        self.objective.load_state(model.objective_state)
        self._checked, self._first_round = False, len(model.rounds)
        base_score: np.ndarray | None = model.base_score
        if model.rounds:
            schema, n_outputs = model.schema.extend(dtrain.schema), model.n_outputs
        else:
            schema, n_outputs = dtrain.schema, count_outputs(params, dtrain.info)
            is_fixed = custom or params.base_score or not params.boost_from_average
            base_score = initial_score(params, n_outputs) if is_fixed else None
        if not custom:
            self._check_labels(n_outputs)

        fields = self.objective.spec.fields
        setup = RunSetup(params.device, params.nthread, schema, n_outputs, fields)
        self._updater = make_updater(dtrain, setup, params)
        self._rows = self._updater.rows
        if base_score is None:
            base_score = self.objective.estimate_base_score(self._rows.part, dtrain.info)
        self._intercept = self.objective.link(base_score)
        self._rows.start_margins(self._intercept, model.trees)
        model.schema, model.base_score, model.arithmetic = schema, base_score, ARITHMETIC_VERSION

        # This maps each evaluation set to the version of its meta information and to its rows.
        self._evaluated: WeakKeyDictionary[Matrix, tuple[int, RowSet]] = WeakKeyDictionary()
        # This maps each predicted matrix to (that version, schema, rounds scored, margins).
        self._predicted: WeakKeyDictionary[Matrix, tuple[Any, ...]] = WeakKeyDictionary()

    def serves(self, dtrain: Matrix) -> bool:
        """Tell whether this is the run's training matrix, unchanged since the run began."""
        return dtrain is self.dtrain and (dtrain.info.version, dtrain.schema) == self._seen

    def boost(self, params: Params, gradients: Gradients | None) -> None:
        """Add one round to the model, from these gradients or else the objective's."""
        model, part, number = self.model, self._rows.part, len(self.model.rounds)
        if gradients is not None:
            part.set_gradients(*gradients)
        else:
            if not self._checked:
                self._check_labels(model.n_outputs)
            self.objective.compute_gradients(part, self.dtrain.info, number)
        if observer := current_observer.get():
            observer.gradients_computed(number, part)

        is_constant = gradients is None and self.objective.constant_hessian
        largest = largest_gradients(part, number)
        trees = self._updater.update(Round(number, params, largest, is_constant))
        for _, rows in self._evaluated.values() if self._evaluated else ():
            self._updater.apply(trees, rows)

        if number == self._first_round:
            self._warn_if_too_light(trees, params)
        if not 0 < params.max_depth <= MAX_DEPTH:
            for tree in (tree for tree in trees if len(tree.nodes) > 2 * MAX_DEPTH):
                check_depth(tree)
        state = self.objective.state()
        # No call lies between these two statements, so Ctrl-C cannot part them.
        model.rounds += [trees]
        model.objective_state = state

    def scores(self, matrix: Matrix) -> Scores:
        """Return a matrix's margins on the training device, which later rounds keep up to date."""
        if matrix is self.dtrain:
            return self._rows.part
        version, rows = self._evaluated.get(matrix, (None, None))
        if rows is None or version != matrix.info.version:
            rows = self._updater.evaluation_rows(matrix)
            rows.start_margins(self._intercept, self.model.trees)
            self._evaluated[matrix] = matrix.info.version, rows
        return rows.part

    def margins(self, matrix: Matrix, params: Params) -> np.ndarray:
        """Return new float32 (rows, outputs) margins, scoring only rounds since the last call."""
        if self.serves(matrix):
            return self._rows.part.margins()
        version, schema, done, margins = self._predicted.get(matrix, (None, None, 0, None))
        if version != matrix.info.version or schema is not matrix.schema:
            done, margins = 0, None
        margins = Scorer(self.model, params, (done, 0)).margins(matrix, self.model.schema, margins)
        n_rounds = len(self.model.rounds)
        self._predicted[matrix] = matrix.info.version, matrix.schema, n_rounds, margins
        return margins.copy()

    def _warn_if_too_light(self, trees: Sequence[Tree], params: Params) -> None:
        """Warn if weights or labels on an unusual scale have ruled out every split."""
        weights, least = self.dtrain.info.row_weights, params.min_child_weight
        cover = max(tree.nodes["cover"][0] for tree in trees)
        if cover >= 2 * least or not self._rows.part.n_rows:
            return
        mean = 1.0 if weights is None else float(weights.mean(dtype=np.float64))
        if cover >= 2 * least * mean > 0:
            cause, fix = f"the sample weights average {mean:.3g}", "the weights to average 1"
        elif 0 < cover < TINY_HESSIAN * mean * self._rows.part.n_rows and not self.model.rounds:
            cause, fix = f"{self.objective.name} is nearly flat here", "real-valued labels"
        else:
            return
        warn(
            f"No tree can split: {cause}, so the Hessians sum to {cover:.3g}, under twice "
            f"min_child_weight={least:g}. Scale {fix}, or lower min_child_weight and reg_lambda."
        )

    def _check_labels(self, n_outputs: int) -> None:
        self.objective.check(self.dtrain.info)
        if (needed := self.objective.n_outputs(self.dtrain.info)) != n_outputs:
            raise XGBoostError(
                f"The model has {n_outputs} outputs, but objective={self.objective.name!r} has "
                f"{needed} on these labels; make num_class, num_target and the labels agree."
            )
        self._checked = True


def count_outputs(params: Params, info: MetaInfo) -> int:
    """Return the number of outputs of a new model.

    A custom objective can ask for several with either `num_class` or `num_target`.
    """
    count = params.num_class or params.num_target or make_objective(params).n_outputs(info)
    if count > MAX_OUTPUTS:
        raise XGBoostError(f"{count:,} outputs are past the limit of {MAX_OUTPUTS:,}; use fewer.")
    return count
