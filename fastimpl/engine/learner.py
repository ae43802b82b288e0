"""The state behind a `Booster`: a model and its parameters, with what is cached for them."""

import os
import threading
from collections.abc import Callable, Sequence
from weakref import WeakSet

import numpy as np

from fastimpl import metrics
from fastimpl.backends.devices import parse_device
from fastimpl.backends.protocol import RowData, Scores
from fastimpl.backends.registry import host_backend
from fastimpl.data.schema import Schema
from fastimpl.engine.other_runs import DropoutRun, start_run
from fastimpl.engine.prediction import Scorer, Scorers, shaped
from fastimpl.engine.run import PER_ROUND, Gradients, TrainingRun, count_outputs
from fastimpl.matrix.protocol import Matrix, require_matrix
from fastimpl.model.ensemble import NO_FEATURES, Model, initial_score
from fastimpl.objectives import OBJECTIVES, Objective, make_objective
from fastimpl.params import Params
from fastimpl.params.checks import refuse_unread
from fastimpl.params.table import PARAMETERS
from fastimpl.runtime.errors import XGBoostError

type Evals = Sequence[tuple[Matrix, str]]
type Evaluation = list[tuple[str, str, float]]  # Each entry is (data set, metric, value).

_learners: "WeakSet[Learner]" = WeakSet()


class Learner:
    """Trains, evaluates and scores one model. Whoever changes the model must hold `lock`."""

    def __init__(self, model: Model, params: Params) -> None:
        self.model, self.params = model, params
        # The user has set these parameters since the last round, which checks that they are read.
        self.unchecked: frozenset[str] = frozenset()
        self.lock = threading.RLock()
        self._run: TrainingRun | None = None
        self._scorers = Scorers()
        _learners.add(self)

    def forget(self) -> None:
        """Drop the training run and the cached scorers, which a change has made stale."""
        self._run, self._scorers = None, Scorers()

    def end_run(self) -> None:
        """Free the margins and the bins that further rounds would have used."""
        with self.lock:
            self._run = None

    def known_model(self) -> Model:
        """Return the model, or refuse if it has been neither trained nor loaded."""
        if self.model.schema is NO_FEATURES:
            raise XGBoostError("This Booster is empty: 0 feature is supplied. Train or load it.")
        return self.model

    def snapshot(self) -> tuple[Model, Params]:
        """Return a copy of the model that later rounds will not change, with its parameters."""
        with self.lock:
            return self.known_model().copy(), self.params

    def set_params(self, params: Params) -> None:
        """Check new parameters against the model, and take them. The caller holds the lock."""
        changed, model = params.changes_from(self.params), self.model
        for name in params.eval_metric if "eval_metric" in changed else ():
            metrics.check_name(name)
        if not changed <= PER_ROUND:
            parse_device(params.device)
            # Only an unknown objective is built, to raise its error. A known one may still lack
            # parameters that will be set later.
            if params.objective not in OBJECTIVES:
                make_objective(params)
            if model.rounds and "num_class" in changed and params.num_class != model.n_outputs:
                raise XGBoostError(
                    f"num_class={params.num_class}, but the model has {model.n_outputs} outputs; "
                    "train a new one."
                )
            if params.is_linear != self.params.is_linear and model.rounds:
                raise XGBoostError(
                    f"booster={params.booster!r} cannot go on from a model of "
                    f"booster={self.params.booster!r}; train a new one."
                )
            if "process_type" in changed and model.originals:
                model.rounds, model.originals = model.rounds or list(model.originals), ()
            if model.is_new:
                model.linear = None
                n_outputs = params.num_class or max(len(params.base_score or ()), model.n_outputs)
                model.base_score = initial_score(params, n_outputs)
            elif "base_score" in changed:
                model.base_score = initial_score(params, model.n_outputs)
            self.forget()
        self.params, self.unchecked = params, self.unchecked | changed

    def describe_columns(self, change: Callable[..., Schema], values: Sequence[str] | None) -> None:
        """Apply `Schema.with_names` or `Schema.with_types` to the model."""
        with self.lock:
            schema = self.model.schema
            if values is not None or schema is not NO_FEATURES:
                known = Schema(len(values or ())) if schema is NO_FEATURES else schema
                self.model.schema = change(known, values)
                self.forget()

    def meet(self, matrix: Matrix) -> None:
        """Take the columns of a matrix if the model has none yet, and otherwise check them."""
        if self.model.schema is NO_FEATURES:
            self.model.schema = matrix.schema.unmarked
            n_outputs = count_outputs(self.params, matrix.info)
            self.model.base_score = initial_score(self.params, n_outputs)
        self.schema_for(matrix)

    def schema_for(self, matrix: Matrix, by_name: bool = True) -> Schema:
        """Check that a matrix has the model's columns, and return the schema to read it in."""
        schema = self.known_model().schema
        if by_name and schema.names and not matrix.schema.names and matrix.info.n_rows:
            raise ValueError(
                "data did not contain feature names, but the following fields are expected: "
                f"{', '.join(schema.names):.500}"
            )
        schema = schema if by_name else schema.unnamed
        schema.positions_in(matrix.schema)
        return schema

    # Training

    def boost(self, dtrain: Matrix, gradients: Callable[[], Gradients] | None = None) -> None:
        """Add one round, from the objective's gradients or from those that a function returns."""
        with self.lock:
            was_whole = self.set_rounds_aside()
            try:
                self._boost(dtrain, gradients)
            except BaseException:
                if was_whole:
                    self.model.rounds, self.model.originals = list(self.model.originals), ()
                    self.forget()
                raise

    def set_rounds_aside(self) -> bool:
        """Start to renew the model if `process_type` says so, and tell whether this call did."""
        model = self.model
        if self.params.process_type != "update" or model.originals:
            return False
        if not model.rounds:
            raise XGBoostError(
                "No more tree left for updating: process_type='update' renews a trained model, "
                "so pass one as xgb_model."
            )
        self.forget()
        model.rounds, model.originals = [], model.rounds
        return True

    def _boost(self, dtrain: Matrix, gradients: Callable[[], Gradients] | None) -> None:
        if self.unchecked:
            self._refuse_unread(custom=gradients is not None)
        run, given = self.run_for(dtrain, custom=gradients is not None), None
        if gradients is not None:
            given = gradients()
            run = self.run_for(dtrain, custom=True)  # The function may have changed the matrix.
        # A round that fails halfway leaves margins that are not the model's, so its run ends.
        self.forget()
        run.boost(self.params, given)
        self._run = run

    def _refuse_unread(self, custom: bool) -> None:
        """Refuse newly set parameters that neither the objective nor a metric will read."""
        names = {name for name in self.unchecked if PARAMETERS[name].readers}
        if names and self.params.validate_parameters:
            # Beside a custom objective, a built-in one only links margins and counts the outputs.
            is_unused = custom and not self.params.objective.endswith("tileerror")
            objective = "a custom objective" if is_unused else self.params.objective
            linear = ("gblinear",) * self.params.is_linear
            refuse_unread(self.params, names, (objective, *self.metric_names(), *linear))
        self.unchecked = frozenset()

    def run_for(self, dtrain: Matrix, custom: bool) -> TrainingRun:
        """Return the training run on this matrix, starting one if need be."""
        if self._run is None or not self._run.serves(dtrain):
            require_matrix(dtrain, "dtrain")
            if self.model.schema is not NO_FEATURES:
                self.schema_for(dtrain)
            if self.model.is_new:
                dtrain.schema.refuse_numerals()
            earlier = self._run
            margins = earlier.lasting_margins(dtrain) if earlier else None
            scored = earlier.scored_matrices() if earlier and margins is not None else None
            del earlier  # Its memory is freed before the next run takes any.
            self.forget()
            self._run = start_run(self.model, self.params, dtrain, custom, margins)
            self._run.scored.update(scored or {})
        return self._run

    # Evaluation

    def metric_names(self, objective: Objective | None = None) -> tuple[str, ...]:
        """Return the built-in metrics to report: those named, or else the objective's own."""
        if self.params.eval_metric or self.params.disable_default_eval_metric:
            return self.params.eval_metric
        return ((objective or make_objective(self.params)).default_metric,)

    def evaluate(self, evals: Evals) -> Evaluation:
        """Compute the built-in metrics on each named matrix."""
        results = []
        with self.lock:
            run, self._run = self._run, None  # An interruption could leave the run inconsistent.
            is_current = run is not None and run.serves(run.dtrain)
            objective = run.objective if run and is_current else make_objective(self.params)
            names = self.metric_names(objective)
            for matrix, label in evals:
                require_matrix(matrix, "evals")
                if not isinstance(label, str):
                    raise TypeError(f"expected string, got {type(label).__name__}, to name a set.")
                if not names:
                    continue
                if run and is_current:
                    scores = run.scores(matrix)
                else:
                    scores = self._host_scores(matrix, objective, run)
                for name in names:
                    value = metrics.evaluate(name, objective, scores, matrix.info)
                    results.append((label, name, value))
            self._run = run
        return results

    def _host_scores(self, matrix: Matrix, objective: Objective, run: TrainingRun | None) -> Scores:
        schema, info = self.schema_for(matrix), matrix.info
        if run:
            margins = run.margins(matrix, self.params)
        else:
            margins = self.scorer((0, 0)).margins(matrix, schema)
        rows = RowData(info.targets(objective.spec.fields), info.row_weights, margins.shape[1], 0)
        scores = host_backend(self.params.nthread).scores(len(margins), rows)
        scores.set_margins(margins)
        return scores

    # Prediction

    def scorer(self, iteration_range: Sequence[int]) -> Scorer:
        """Return a scorer for a range of rounds. The latest few ranges are cached."""
        key = tuple(iteration_range)
        if (scorer := self._scorers.by_range.get(key)) is None:
            with self.lock:
                scorer = self._scorers.add(self.known_model(), self.params, key)
        return scorer

    def prepare(
        self, matrix: Matrix, iteration_range: Sequence[int], by_name: bool
    ) -> tuple[Scorer, Schema]:
        """Return a scorer, and the schema in which it must read the matrix."""
        with self.lock:
            schema = self.schema_for(matrix, by_name)
            return self.scorer(iteration_range), schema

    def margins_to_fit(self, dtrain: Matrix) -> np.ndarray:
        """Return the margins at which the next round takes gradients, less any dropped trees."""
        with self.lock:
            margins = self.run_for(dtrain, custom=True).begin_round(self.params).margins()
            return shaped(margins, None, False)

    def predict_for_metric(self, matrix: Matrix, raw: bool) -> np.ndarray:
        """Return what a custom metric sees. Under dropout, that saves scoring every tree again."""
        with self.lock:
            if isinstance(run := self._run, DropoutRun) and run.serves(run.dtrain):
                return shaped(run.scores(matrix).margins(), None if raw else run.objective, False)
        return self.predict(matrix, (0, 0), True, raw, False)

    def predict(
        self,
        matrix: Matrix,
        iteration_range: Sequence[int],
        by_name: bool,
        raw: bool,
        strict_shape: bool,
    ) -> np.ndarray:
        """Return a matrix's predictions, or its margins if `raw`."""
        with self.lock:
            if (run := self._run) and by_name and not any(iteration_range):
                self.schema_for(matrix)
                margins = run.margins(matrix, self.params)
                return shaped(margins, None if raw else run.objective, strict_shape)
            scorer, schema = self.prepare(matrix, iteration_range, by_name)
        margins = scorer.margins(matrix, schema)
        return shaped(margins, None if raw else scorer.objective, strict_shape)


def _unlock_after_fork() -> None:
    """Replace the locks, as one that another thread held would stay locked in the child."""
    for learner in _learners:
        learner.lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_after_fork)
