"""`Booster`: a model and its parameters, behind XGBoost's methods."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias
from weakref import WeakSet

import numpy as np

from fastimpl import metrics
from fastimpl.backends.devices import parse_device
from fastimpl.compat import keywords_by_position
from fastimpl.data.reading import read_block
from fastimpl.data.schema import Categories, Schema
from fastimpl.errors import XGBoostError
from fastimpl.files import PathLike
from fastimpl.formats import configuration, model_file
from fastimpl.inspection import Inspection
from fastimpl.model import NO_FEATURES, BestRound, Model, initial_score
from fastimpl.objective import call_objective, read_gradient
from fastimpl.objectives import OBJECTIVES, make_objective
from fastimpl.params import Params, RawParams, parse_params
from fastimpl.prediction import Scorer, shaped
from fastimpl.session import PER_ROUND, Session, count_outputs, host_scores

CustomObjective: TypeAlias = Callable[..., tuple[Any, Any]]
Metric: TypeAlias = Callable[[np.ndarray, Any], Any]
Evals: TypeAlias = Sequence[tuple[Any, str]]
ModelSource: TypeAlias = PathLike | bytes | bytearray

_MAX_SCORERS = 4
_boosters: "WeakSet[Booster]" = WeakSet()


class Booster(BestRound, Inspection):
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

    def _start(self, model: Model, params: Params) -> None:
        self.model, self.params = model, params
        self._lock = threading.RLock()
        self._session: Session | None = None
        self._scorers: dict[Any, Scorer] = {}
        _boosters.add(self)

    # Parameters and attributes

    def set_param(self, params: RawParams | str, value: Any = None) -> None:
        """Change one parameter or several. An `eval_metric` joins those already named."""
        raw = {params: value} if isinstance(params, str) else params
        with self._lock:
            new = self.params.updated(raw)
            if new.eval_metric != self.params.eval_metric:
                new = new.updated({"eval_metric": self.params.eval_metric + new.eval_metric})
            self._set_params(new)

    def _set_params(self, params: Params) -> None:
        changed, model = params.changes_from(self.params), self.model
        for name in params.eval_metric if "eval_metric" in changed else ():
            metrics.check_name(name)
        if not changed <= PER_ROUND:
            parse_device(params.device)
            if params.objective not in OBJECTIVES:  # its other parameters may be set later
                make_objective(params)
            if model.rounds and "num_class" in changed and params.num_class != model.n_outputs:
                raise XGBoostError(
                    f"num_class={params.num_class}, but the model has {model.n_outputs} outputs; "
                    "train a new one."
                )
            if not model.rounds:
                n_outputs = params.num_class or max(len(params.base_score or ()), model.n_outputs)
                model.base_score = initial_score(params, n_outputs)
            elif "base_score" in changed:
                model.base_score = initial_score(params, model.n_outputs)
            self._session, self._scorers = None, {}
        self.params = params

    def save_config(self) -> str:
        """The parameters as JSON, in XGBoost's layout."""
        with self._lock:
            return configuration.write_config(self.model, self.params, self._metric_names())

    def load_config(self, config: str) -> None:
        """Take the parameters from `save_config`, ours or XGBoost's."""
        with self._lock:
            self._set_params(self.params.updated(configuration.read_config(config)))

    def attr(self, key: str) -> str | None:
        return self.model.attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return dict(sorted(self.model.attributes.items()))

    def set_attr(self, **kwargs: Any) -> None:
        """Keep values with the model, as text. None deletes one."""
        with self._lock:
            for key, value in kwargs.items():
                if value is None:
                    self.model.attributes.pop(key, None)
                else:
                    self.model.attributes[key] = str(value)

    @property
    def feature_names(self) -> list[str] | None:
        return list(self.model.schema.names or ()) or None

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._describe(Schema.with_names, names)

    @property
    def feature_types(self) -> list[str] | None:
        return list(self.model.schema.types or ()) or None

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self._describe(Schema.with_types, types)

    def _describe(self, change: Callable[..., Schema], values: Sequence[str] | None) -> None:
        with self._lock:
            schema = self.model.schema
            if values is not None or schema is not NO_FEATURES:
                known = Schema(len(values or ())) if schema is NO_FEATURES else schema
                self.model.schema = change(known, values)
                self._session, self._scorers = None, {}

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        return Categories(self.model.schema)

    def num_boosted_rounds(self) -> int:
        return len(self.model.rounds)

    def num_features(self) -> int:
        return self._known_model().schema.n_features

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
            self._session, self._scorers = None, {}
            self._session = Session(self.model, self.params, dtrain, custom)
        return self._session

    def _add_round(self, session: Session, gradients: Any) -> None:
        # A round that fails halfway leaves margins that are not the model's, so its session ends.
        self._session, self._scorers = None, {}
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

    def _metric_names(self, objective: Any = None) -> tuple[str, ...]:
        if self.params.eval_metric or self.params.disable_default_eval_metric:
            return self.params.eval_metric
        return ((objective or make_objective(self.params)).default_metric,)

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
        block = read_block(
            data, scorer.schema, missing=missing, validate_features=validate_features
        )
        return scorer.block_values(block, base_margin, predict_type == "margin", strict_shape)

    def _scorer(self, iteration_range: Sequence[int]) -> Scorer:
        key = tuple(iteration_range)
        if (scorer := self._scorers.get(key)) is None:
            with self._lock:
                scorer = Scorer(self._known_model(), self.params, key)
                self._scorers = dict([*self._scorers.items(), (key, scorer)][-_MAX_SCORERS:])
        return scorer

    def _known_model(self) -> Model:
        if self.model.schema is NO_FEATURES:
            raise XGBoostError("This Booster is empty: 0 feature is supplied. Train or load it.")
        return self.model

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

    # Files and copies

    def save_model(self, fname: PathLike) -> None:
        """Write a `.json` or `.ubj` file, atomically, that XGBoost can read too."""
        model_file.save(*self._snapshot(), fname)

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """The content of a model file: the same bytes wherever the model was trained."""
        return model_file.encode(*self._snapshot(), raw_format)

    def load_model(self, fname: ModelSource) -> None:
        """Take the model and the training parameters from a file of ours or of XGBoost's."""
        model, stored = model_file.load(fname)
        with self._lock:
            self.params = self.params.over(stored, keep_training=not self.model.rounds)
            self.model, self._session, self._scorers = model, None, {}

    def _snapshot(self) -> tuple[Model, Params]:
        with self._lock:
            return self._known_model().copy(), self.params

    def __getstate__(self) -> dict[str, Any]:
        """A model file, which later releases can read, and whatever else the instance holds."""
        with self._lock:
            state = self._own_fields() | {"model": self.model.attributes, "params": self.params}
            return state if self.model.schema is NO_FEATURES else state | {"model": self.save_raw()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        stored = state["model"]
        is_empty = isinstance(stored, dict)
        self._start(
            Model(attributes=stored) if is_empty else model_file.load(stored)[0], self.params
        )

    def _own_fields(self) -> dict[str, Any]:
        transient = ("_lock", "_session", "_scorers")
        return {name: value for name, value in vars(self).items() if name not in transient}

    def _with_model(self, model: Model) -> "Booster":
        other = object.__new__(type(self))
        other.__dict__.update(self._own_fields())
        other._start(model, self.params)
        return other

    def copy(self) -> "Booster":
        """An independent booster. The two share their trees, which never change."""
        with self._lock:
            return self._with_model(self.model.copy())

    __copy__ = copy

    def __deepcopy__(self, _: Any) -> "Booster":
        return self.copy()

    def __getitem__(self, val: Any) -> "Booster":
        """A booster of one round or a slice of rounds."""
        with self._lock:
            return self._with_model(self.model.sliced(val))

    def __iter__(self) -> Iterator["Booster"]:
        return (self[number] for number in range(self.num_boosted_rounds()))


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


def _unlock_after_fork() -> None:
    """A lock that another thread held would stay locked in the child."""
    for booster in _boosters:
        booster._lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_after_fork)
