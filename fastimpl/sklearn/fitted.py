"""What an estimator holds once it is fitted or loaded."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from fastimpl.booster import Booster, predicting_booster
from fastimpl.engine.missing import MissingRule
from fastimpl.foreign import export
from fastimpl.formats.model_file import ModelSource
from fastimpl.model.summaries import importance
from fastimpl.runtime.errors import XGBoostError
from fastimpl.runtime.files import PathLike
from fastimpl.sklearn import custom, files, parameters
from fastimpl.sklearn.configurable import Configurable
from fastimpl.sklearn.parameters import parameter_names


class FittedModel(Configurable):
    """Holds an estimator's booster, saves and loads it, and gives the fitted attributes."""

    # `_zeros` and `_marker` are the fields of the `MissingRule` that the fitted model came with.
    _zeros: str | None = None
    _marker: float | None = None
    _score_custom = staticmethod(custom.score_rows)

    def _adopt(self, booster: Booster, learned: MissingRule, history: dict[str, Any]) -> None:
        """Make a trained or loaded booster this estimator's fitted model."""
        self._Booster, (self._zeros, self._marker) = booster, learned
        self.__dict__.pop("evals_result_", None)
        if history:
            self.evals_result_ = history

    @property
    def _missing_rule(self) -> MissingRule:
        return MissingRule(self._zeros, self._marker).with_marker(self.missing)

    def _get_iteration_range(self, given: Sequence[int] | None) -> Sequence[int]:
        begin, end = (0, 0) if given is None else given
        booster = self.get_booster()
        best = None if booster.params.is_linear else booster.attr("best_iteration")
        return begin, end or (0 if best is None else int(best) + 1)

    def set_params(self, **params: Any) -> Self:
        """Change parameters for the next fit, and return this estimator.

        A name that the constructor does not list is kept for the booster. The device, threads,
        verbosity and metrics also reach a model that is already fitted.
        """
        self._store_params(params)
        if self.__sklearn_is_fitted__():
            names, _ = custom.split_metrics(params.get("eval_metric"), self._score_custom)
            self._Booster.set_param(parameters.for_running(params) | {"eval_metric": names})
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_Booster")

    def get_booster(self) -> Booster:
        """Return the fitted `Booster` itself, not a copy, or raise `NotFittedError`."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("need to call fit or load_model beforehand")
        return self._Booster

    def save_model(self, fname: PathLike) -> None:
        """Write a model file that also records the kind of estimator and how it reads data."""
        files.annotated(self.get_booster(), self._get_type(), self._missing_rule).save_model(fname)

    def load_model(self, fname: ModelSource) -> None:
        """Load a model from a path or bytes, with its `missing` marker and its objective.

        The file's other training parameters, and its number of rounds, fill in those that this
        estimator has no value for.
        """
        given = self.get_params(deep=False)
        booster, saved = open_model(Booster(parameters.for_running(given), model_file=fname))
        files.check_kind(booster, self._get_type())
        self._adopt(booster, saved, {})
        self.missing = self.missing if saved.marker is None else saved.marker
        self.objective = booster.params.objective
        if booster.params.is_linear:
            self.booster = "gblinear"
        if given.get("feature_types") is None and booster.model.schema.categorical_columns:
            self.feature_types = booster.feature_types
        self._store_params(parameters.left_to_a_file(given, booster.params))
        if self.n_estimators is None:
            self.n_estimators = self._size_of_model() or None

    def _size_of_model(self) -> int:
        """Return the `n_estimators` that would give the trees that predict."""
        return self._get_iteration_range(None)[1] or self.get_booster().num_boosted_rounds()

    def to_xgboost(self) -> Any:
        """Return XGBoost's estimator of this model, or refuse if that would score differently."""
        saved = files.annotated(self.get_booster(), self._get_type(), self._missing_rule)
        return export.estimator(self, saved.model, saved.params)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Fill in the fields that the pickles of earlier releases and of XGBoost lack."""
        super().__setstate__(dict.fromkeys(parameter_names(Configurable)) | state)
        if "_Booster" in state and "_zeros" not in state:
            self._adopt(self._Booster, MissingRule(), state.get("evals_result_", {}))

    def _get_type(self) -> str | None:
        return self.__sklearn_tags__().estimator_type

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """Return the metrics of the last fit, where `result[name][metric]` has a value per round.

        The pairs of `eval_set` are named "validation_0", "validation_1" and so on.
        """
        if not hasattr(self, "evals_result_"):
            raise XGBoostError("No evaluation result, `eval_set` is not used during training.")
        return self.evals_result_

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model takes."""
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The name of each column. It is defined only if the model was fitted with names."""
        if (names := self.get_booster().feature_names) is None:
            raise AttributeError("`feature_names_in_` is defined only when `X` has feature names.")
        return np.array(names, object)

    @property
    def best_score(self) -> float:
        """The metric's value in the best round. It is defined only with early stopping."""
        return self.get_booster().best_score

    @property
    def best_iteration(self) -> int:
        """The best round, counted from 0. It is defined only with early stopping."""
        return self.get_booster().best_iteration

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's float32 share of the `importance_type` in the trees that predict.

        All the shares are 0 if no tree splits. For a linear model, they are shares of the weights'
        magnitudes, with a column for each output if there are several.
        """
        if (booster := self.get_booster()).params.is_linear:
            by_name = booster.get_score(importance_type=self.importance_type or "weight")
            sizes = np.abs(np.array(list(by_name.values()), np.float32))
            return sizes / (sizes.sum() or 1)
        trees, kind = predicting_booster(self).model.trees, self.importance_type or "gain"
        used, scores = importance(trees, self.n_features_in_, kind)
        shares = np.zeros(self.n_features_in_, np.float32)
        shares[used] = scores / (scores.sum() or 1)
        return shares

    @property
    def coef_(self) -> np.ndarray:
        """A linear model's weights, of shape (features,), or else (outputs, features)."""
        if not (booster := self.get_booster()).params.is_linear:
            raise AttributeError("Coefficients are not defined for Booster type gbtree.")
        weights = booster.model.linear_weights()[:-1].T.astype(np.float64)
        return weights[0] if len(weights) == 1 else weights

    @property
    def intercept_(self) -> np.ndarray:
        """The `base_score` of each output, or for a linear model its margin where `X` is 0."""
        if (booster := self.get_booster()).params.is_linear:
            nothing = np.full((1, self.n_features_in_), np.nan)  # Missing values count as 0.
            return booster.inplace_predict(nothing, predict_type="margin", strict_shape=True)[0]
        return booster.model.base_score.copy()


def open_model(source: Any) -> tuple[Booster, MissingRule]:
    """Return a new booster from anything that `xgb_model` may be, with its `MissingRule`."""
    if isinstance(source, FittedModel):
        return source.get_booster().copy(), source._missing_rule
    booster = Booster(model_file=source)
    return booster, MissingRule.from_notes(booster.model.estimator)
