"""`Booster`: training, evaluating and predicting, behind XGBoost's methods."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastimpl import metrics
from fastimpl.compat import keywords_by_position
from fastimpl.data.schema import Schema
from fastimpl.inspection import Inspection
from fastimpl.model import NO_FEATURES, Model, initial_score
from fastimpl.objective import call_objective, read_gradient
from fastimpl.objectives import make_objective
from fastimpl.params import RawParams, parse_params
from fastimpl.prediction import Scorer, shaped
from fastimpl.session import Session, count_outputs, host_scores
from fastimpl.state import ModelSource

CustomObjective: TypeAlias = Callable[..., tuple[Any, Any]]
Metric: TypeAlias = Callable[[np.ndarray, Any], Any]
Evals: TypeAlias = Sequence[tuple[Any, str]]

_MAX_SCORERS = 4


class Booster(Inspection):
    """Boosted trees. Threads may share one: changes take turns, and predictions run side by side.

    `model` and `params` are its state, for reading only.
    """

    def __init__(
        self,
        params: RawParams | None = None,
        cache: Sequence[Any] | None = None,
        model_file: "Booster | ModelSource | None" = None,
    ) -> None:
        """Empty, or a copy of `model_file`. The first of `cache` says what the features are."""
        self._start(Model(), parse_params())
        if isinstance(model_file, Booster):
            self.__dict__.update(model_file.copy().__dict__, _lock=self._lock)
        elif model_file is not None:
            self.load_model(model_file)
        self._set_params(self.params.updated(params or {}))
        for matrix in cache or ():
            require_matrix(matrix, "cache")
            if self.model.schema is NO_FEATURES:
                self.model.schema = matrix.schema
                n_outputs = count_outputs(self.params, matrix.info)
                self.model.base_score = initial_score(self.params, n_outputs)
            self._schema_for(matrix)

    # Training

    def update(self, dtrain: Any, iteration: int, fobj: CustomObjective | None = None) -> None:
        """Boost one round. Random draws follow the model's own count of rounds, not `iteration`."""
        if fobj is not None:
            return self.boost(dtrain, iteration, fobj=fobj)
        with self._lock:
            self._add_round(self._session_for(dtrain, custom=False), None)

    @keywords_by_position
    def boost(
        self,
        dtrain: Any,
        iteration: int,
        *,
        grad: Any = None,
        hess: Any = None,
        fobj: CustomObjective | None = None,
    ) -> None:
        """Boost one round on (rows, outputs) gradients: these, or those that `fobj` returns."""
        if (fobj is None) == (grad is None and hess is None):
            raise ValueError("Provide either the objective, or the gradient and hessian, not both.")
        with self._lock:
            self._session_for(dtrain, custom=True)
            if fobj is not None:
                margins = self.predict(dtrain, output_margin=True)
                grad, hess = call_objective(fobj, iteration, margins, dtrain)
            shape = dtrain.num_row(), self.model.n_outputs
            gradients = read_gradient(grad, "grad", shape), read_gradient(hess, "hess", shape)
            self._add_round(self._session_for(dtrain, custom=True), gradients)

    def _session_for(self, dtrain: Any, custom: bool) -> Session:
        if self._session is None or not self._session.serves(dtrain):
            require_matrix(dtrain, "dtrain")
            if self.model.schema is not NO_FEATURES:
                self._schema_for(dtrain)
            if not self.model.rounds:
                dtrain.schema.refuse_numerals()
            self._forget()
            self._session = Session(self.model, self.params, dtrain, custom)
        return self._session

    def _add_round(self, session: Session, gradients: Any) -> None:
        # A round that fails halfway leaves margins that are not the model's, so its session ends.
        self._forget()
        session.boost(self.params, gradients)
        self._session = session

    def reset(self) -> "Booster":
        """Free what was kept for further rounds. The model stays."""
        with self._lock:
            self._session = None
        return self

    def evaluate(
        self, evals: Evals, feval: Metric | None = None, output_margin: bool = True
    ) -> list[tuple[str, str, float]]:
        """(data set, metric, value) for each (matrix, name): `eval_set` without the text."""
        results = []
        with self._lock:
            session, self._session = self._session, None  # lost if this is interrupted
            session = session if session and session.serves(session.dtrain) else None
            objective = session.objective if session else make_objective(self.params)
            names = self._metric_names(objective)
            for matrix, label in evals:
                require_matrix(matrix, "evals")
                if not isinstance(label, str):
                    raise TypeError(f"expected string, got {type(label).__name__}, to name a set.")
                if not names:
                    continue
                if session:
                    scores = session.trainer.scores(matrix)
                else:
                    margins = self._scorer((0, 0)).margins(matrix, self._schema_for(matrix))
                    scores = host_scores(margins, matrix.info, self.params)
                for name in names:
                    value = metrics.evaluate(name, objective, scores, matrix.info)
                    results.append((label, name, value))
            self._session = session
        if feval is None:
            return results
        for matrix, label in evals:
            custom = feval(self.predict(matrix, output_margin=output_margin), matrix)
            pairs = custom if isinstance(custom, list) else [custom]
            results += [(label, name, float(value)) for name, value in pairs]
        return results

    def eval_set(
        self,
        evals: Evals,
        iteration: int = 0,
        feval: Metric | None = None,
        output_margin: bool = True,
    ) -> str:
        """A line such as `[0]\\ttrain-rmse:0.25`."""
        results = self.evaluate(evals, feval, output_margin)
        return "\t".join([f"[{iteration}]", *(f"{a}-{b}:{value:.17g}" for a, b, value in results)])

    def eval(self, data: Any, name: str = "eval", iteration: int = 0) -> str:
        return self.eval_set([(data, name)], iteration)

    # Prediction

    @keywords_by_position
    def predict(
        self,
        data: Any,
        *,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: Sequence[int] = (0, 0),
        strict_shape: bool = False,
    ) -> np.ndarray:
        """Predictions for a matrix, or else its margins, leaves, SHAP values or interactions.

        `iteration_range` picks rounds, with an end of 0 for the last. `strict_shape` keeps axes of
        length 1. Without `validate_features`, columns are matched by position, not by name.
        """
        require_matrix(data, "data")
        if sum(map(bool, (output_margin, pred_leaf, pred_contribs, pred_interactions))) > 1:
            raise ValueError("One type of prediction at a time.")
        with self._lock:
            schema, session = self._schema_for(data, validate_features), self._session
            is_plain = not (pred_leaf or pred_contribs or pred_interactions or any(iteration_range))
            if session and is_plain and validate_features:
                margins = session.margins(data, self.params)
                return shaped(margins, None if output_margin else session.objective, strict_shape)
            scorer = self._scorer(iteration_range)
        if pred_leaf:
            return scorer.leaves(data, schema, strict_shape)
        if pred_contribs or pred_interactions:
            return scorer.explanations(
                data, schema, pred_interactions, approx_contribs, strict_shape
            )
        margins = scorer.margins(data, schema)
        return shaped(margins, None if output_margin else scorer.objective, strict_shape)

    @keywords_by_position
    def inplace_predict(
        self,
        data: Any,
        *,
        iteration_range: Sequence[int] = (0, 0),
        predict_type: str = "value",
        missing: float | None = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Any:
        """`predict` straight from an array, a sparse matrix or a frame. CuPy in gives CuPy out."""
        if predict_type not in ("value", "margin"):
            raise ValueError(f"predict_type={predict_type!r} is unknown; pass 'value' or 'margin'.")
        scorer = self._scorer(iteration_range)
        block = scorer.read(data, missing, validate_features)
        return scorer.block_values(block, base_margin, predict_type == "margin", strict_shape)

    def _scorer(self, iteration_range: Sequence[int]) -> Scorer:
        key = tuple(iteration_range)
        if (scorer := self._scorers.get(key)) is None:
            with self._lock:
                scorer = Scorer(self._known_model(), self.params, key)
                self._scorers = dict([*self._scorers.items(), (key, scorer)][-_MAX_SCORERS:])
        return scorer

    def _schema_for(self, matrix: Any, by_name: bool = True) -> Schema:
        """The schema to read the matrix with, once it is known to have the model's columns."""
        schema = self._known_model().schema
        if by_name and schema.names and not matrix.schema.names and matrix.num_row():
            raise ValueError(
                "data did not contain feature names, but the following fields are expected: "
                f"{', '.join(schema.names):.500}"
            )
        schema = schema if by_name else schema.unnamed
        schema.positions_in(matrix.schema)
        return schema


def require_matrix(data: Any, argument: str) -> None:
    if not hasattr(data, "training_pages"):
        raise TypeError(
            f"Invalid type for the `{argument}`. Expecting data to be a DMatrix object, got "
            f"{type(data).__module__}.{type(data).__name__}; wrap it in fastimpl.DMatrix."
        )


def booster_of(model: Any) -> Booster:
    """A booster itself, or that of a fitted estimator."""
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        raise TypeError(f"Expecting a Booster or a fitted estimator, got {type(model).__name__}.")
    return booster
