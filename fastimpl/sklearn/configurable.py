"""The constructor that all the estimators share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from sklearn.base import BaseEstimator

from fastimpl.callback import TrainingCallback
from fastimpl.sklearn import parameters
from fastimpl.sklearn.parameters import parameter_names


class Configurable(BaseEstimator):
    """Holds an estimator's parameters, which `XGBModel` describes."""

    missing: Any
    feature_types: Any
    n_estimators: int | None
    _keeps_kwargs = True  # This constructor stores its `**kwargs`, and passes none on.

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
        validation_fraction: float | None = None,
        **kwargs: Any,
    ) -> None:
        arguments = locals()
        for name in parameter_names(Configurable):
            setattr(self, name, arguments[name])
        if kwargs:
            self.kwargs = kwargs

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return parameter_names(cast(type, cls))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's named parameters, and any others that were passed."""
        return super().get_params(deep) | getattr(self, "kwargs", {})

    def _store_params(self, params: Mapping[str, Any]) -> None:
        for name, value in params.items():
            if name in parameter_names(Configurable) or name in self._get_param_names():
                setattr(self, name, value)
            else:
                self.kwargs = getattr(self, "kwargs", {}) | {name: value}

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters for `train`. A random generator gives a new seed each time."""
        # A subclass may set parameters that its own constructor does not list.
        inherited = {name: getattr(self, name) for name in parameter_names(Configurable)}
        return parameters.for_the_booster(inherited | self.get_params(deep=False))

    def get_num_boosting_rounds(self) -> int:
        """Return the number of rounds that `fit` boosts, unless it stops early."""
        return parameters.DEFAULT_N_ESTIMATORS if self.n_estimators is None else self.n_estimators

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags
