"""An estimator's parameters: scikit-learn's protocol over XGBoost's open-ended constructor."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator

from fastimpl.callback import TrainingCallback

DEFAULT_N_ESTIMATORS = 100
_NOT_FOR_THE_BOOSTER = (
    "callbacks",
    "early_stopping_rounds",
    "enable_categorical",
    "feature_types",
    "feature_weights",
    "importance_type",
    "missing",
    "n_estimators",
)


class Settings(BaseEstimator):
    def __init__(
        self,
        *,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        max_bin: int | None = None,
        grow_policy: str | None = None,
        learning_rate: float | None = None,
        n_estimators: int | None = None,
        verbosity: int | None = None,
        objective: str | Callable[..., Any] | None = None,
        booster: str | None = None,
        tree_method: str | None = None,
        n_jobs: int | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        sampling_method: str | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        reg_alpha: float | None = None,
        reg_lambda: float | None = None,
        scale_pos_weight: float | None = None,
        base_score: float | Sequence[float] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        missing: float = np.nan,
        num_parallel_tree: int | None = None,
        monotone_constraints: str | Sequence[int] | Mapping[str, int] | None = None,
        interaction_constraints: str | Sequence[Sequence[int | str]] | None = None,
        importance_type: str | None = None,
        device: str | None = None,
        validate_parameters: bool | None = None,
        enable_categorical: bool = True,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
        max_cat_to_onehot: int | None = None,
        max_cat_threshold: int | None = None,
        multi_strategy: str | None = None,
        eval_metric: str | Callable[..., Any] | Sequence[Any] | None = None,
        early_stopping_rounds: int | None = None,
        callbacks: Sequence[TrainingCallback] | None = None,
        **kwargs: Any,
    ) -> None:
        arguments = locals()
        for name in _parameter_names(Settings):
            setattr(self, name, arguments[name])
        if kwargs:
            self.kwargs = kwargs

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return _parameter_names(cast(type, cls))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The named parameters, and any others that were passed."""
        return super().get_params(deep) | getattr(self, "kwargs", {})

    def set_params(self, **params: Any) -> Self:
        """A name that the constructor does not list is kept for the booster."""
        for name, value in params.items():
            if name in _parameter_names(Settings) or name in self._get_param_names():
                setattr(self, name, value)
            else:
                self.kwargs = getattr(self, "kwargs", {}) | {name: value}
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        """What `train` gets. A generator given as `random_state` yields a new seed each time."""
        # A subclass may set parameters that its own constructor does not list.
        inherited = {name: getattr(self, name) for name in _parameter_names(Settings)}
        params = {
            name: value
            for name, value in (inherited | self.get_params(deep=False)).items()
            if name not in _NOT_FOR_THE_BOOSTER and not callable(value)
        }
        source, limit = params.get("random_state"), np.iinfo(np.int32).max
        if isinstance(source, np.random.RandomState):
            params["random_state"] = source.randint(limit)
        elif isinstance(source, np.random.Generator):
            params["random_state"] = int(source.integers(limit))
        return params

    def get_num_boosting_rounds(self) -> int:
        return DEFAULT_N_ESTIMATORS if self.n_estimators is None else self.n_estimators


@cache
def _parameter_names(cls: type) -> list[str]:
    """Those of its constructor, and of the ones that it passes `**kwargs` on to."""
    names = set()
    for base in cls.__mro__[: cls.__mro__.index(Settings) + 1]:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names |= {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return sorted(names)
