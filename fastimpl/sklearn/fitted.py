"""What an estimator holds once it is fitted, and its files."""

import json
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from fastimpl.booster import Booster
from fastimpl.errors import XGBoostError
from fastimpl.files import PathLike
from fastimpl.params.table import BY_ANY_NAME, PORTABLE, RUNNING
from fastimpl.sklearn.features import Reading
from fastimpl.sklearn.settings import Settings
from fastimpl.state import ModelSource
from fastimpl.tree.summaries import importance


class Fitted(Settings):
    missing: Any
    # The `Reading` that the model came with.
    _zeros: str | None = None
    _marker: float | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_Booster")

    def get_booster(self) -> Booster:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("need to call fit or load_model beforehand")
        return self._Booster

    def set_params(self, **params: Any) -> Self:
        """The device, threads and verbosity also reach a model that is already fitted."""
        super().set_params(**params)
        if self.__sklearn_is_fitted__():
            running = {name for name in params if BY_ANY_NAME.get(name) in RUNNING}
            self._Booster.set_param({name: params[name] for name in running})
        return self

    @property
    def _reading(self) -> Reading:
        return Reading(self._zeros, self._marker).with_marker(self.missing)

    def _adopt(self, booster: Booster, learned: Reading, history: dict[str, Any]) -> None:
        self._Booster, (self._zeros, self._marker) = booster, learned
        self.__dict__.pop("evals_result_", None)
        if history:
            self.evals_result_ = history

    def _get_iteration_range(self, given: Sequence[int] | None) -> Sequence[int]:
        begin, end = (0, 0) if given is None else given
        best = self.get_booster().attr("best_iteration")
        return begin, end or (0 if best is None else int(best) + 1)

    def save_model(self, fname: PathLike) -> None:
        """As `Booster.save_model`, with the kind of estimator and how it reads data."""
        booster = self.get_booster().copy()
        booster.set_attr(scikit_learn=json.dumps({"_estimator_type": self._get_type()}))
        notes = {k: v for k, v in booster.model.estimator.items() if k != "missing"}
        booster.model.estimator = notes | self._reading.notes() | {"zeros": self._reading.zeros}
        booster.save_model(fname)

    def load_model(self, fname: ModelSource) -> None:
        """Take a saved model, with its missing marker and the parameters it was trained with."""
        params = self.get_params(deep=False)
        running = {k: v for k, v in params.items() if BY_ANY_NAME.get(k) in RUNNING}
        booster, saved = open_model(Booster(running, model_file=fname))
        kind = _saved_type(booster.attr("scikit_learn"))
        if kind not in (None, self._get_type()):
            raise TypeError(
                "Loading an estimator with different type. "
                f"Expecting: {self._get_type()}, got: {kind}"
            )
        booster.set_attr(scikit_learn=None)
        self._adopt(booster, Reading(saved.zeros), {})
        self.missing = self.missing if saved.marker is None else saved.marker
        self.objective = booster.params.objective
        taken = {
            BY_ANY_NAME[k].name for k, v in params.items() if k in BY_ANY_NAME and v is not None
        }
        stored = booster.params.portable()
        for name in set(PORTABLE).intersection(stored).difference(taken, ["num_class"]):
            Settings.set_params(self, **{"random_state" if name == "seed" else name: stored[name]})

    def _get_type(self) -> str | None:
        return self.__sklearn_tags__().estimator_type

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """Each metric after each round, for `validation_0`, `validation_1` and so on."""
        if not hasattr(self, "evals_result_"):
            raise XGBoostError("No evaluation result, `eval_set` is not used during training.")
        return self.evals_result_

    @property
    def n_features_in_(self) -> int:
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> np.ndarray:
        if (names := self.get_booster().feature_names) is None:
            raise AttributeError("`feature_names_in_` is defined only when `X` has feature names.")
        return np.array(names, object)

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    @property
    def best_iteration(self) -> int:
        return self.get_booster().best_iteration

    @property
    def feature_importances_(self) -> np.ndarray:
        """float32 shares of the `importance_type`; all 0 if no tree has a split."""
        trees, kind = self.get_booster().model.trees, self.importance_type or "gain"
        used, scores = importance(trees, self.n_features_in_, kind)
        shares = np.zeros(self.n_features_in_, np.float32)
        shares[used] = scores / (scores.sum() or 1)
        return shares

    @property
    def coef_(self) -> np.ndarray:
        raise AttributeError("Coefficients are not defined for Booster type gbtree.")

    @property
    def intercept_(self) -> np.ndarray:
        """The `base_score` of each output."""
        return self.get_booster().model.base_score.copy()


def open_model(source: Any) -> tuple[Booster, Reading]:
    """A booster of our own, from anything that `xgb_model` may be, and how it reads features."""
    if isinstance(source, Fitted):
        return source.get_booster().copy(), source._reading
    booster = Booster(model_file=source)
    return booster, Reading.from_notes(booster.model.estimator)


def _saved_type(attribute: str | None) -> str | None:
    try:
        return json.loads(attribute or "{}").get("_estimator_type")
    except (ValueError, AttributeError, RecursionError):
        raise XGBoostError("The model file's attribute scikit_learn is malformed.") from None
