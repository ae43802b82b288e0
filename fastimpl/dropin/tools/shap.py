"""`shap.TreeExplainer`, which would read data by position and with only one missing marker."""

import copy
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from fastimpl.booster import booster_of
from fastimpl.dropin.tools.common import is_ours, model_of, wrap
from fastimpl.foreign import differences
from fastimpl.interpret import matrix_for, numbers_read


def adapt(shap: ModuleType) -> None:
    """Make the explainer read its data as the model's own predictions do."""
    wrap(shap.TreeExplainer, "__init__", _start)
    for method in ("shap_values", "shap_interaction_values"):
        wrap(shap.TreeExplainer, method, _explain)


def _start(
    original: Callable[..., None], self: Any, model: Any, data: Any = None, *args: Any, **kw: Any
) -> None:
    self._lockstep_model = model if is_ours(model) else None
    if is_ours(model) and data is not None:
        # With background data, shap walks the trees itself.
        advice = "Leave out the background data, or use fastimpl.interpret.explain."
        differences.refuse("shap", advice, differences.trees(model_of(model)))
        data = _background(model, data)
        if hasattr(model, "missing"):  # From here on, every missing value is NaN.
            model = copy.copy(model)
            model.missing = np.nan
    original(self, model, data, *args, **kw)


def _explain(original: Callable[..., Any], self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
    if (model := getattr(self, "_lockstep_model", None)) is not None:
        if self.data is None:
            X = matrix_for(model, X)
            _check_order(model, X.feature_names)
        elif np.ndim(X) == 1:  # shap takes a single row, and answers without a row axis.
            X = _numbers(model, X.to_frame().T if isinstance(X, pd.Series) else [X])[0]
        else:
            X = _numbers(model, X)
    return original(self, X, *args, **kwargs)


def _background(model: Any, data: Any) -> Any:
    """Convert background data, which may be inside a masker, and keep any column names."""
    if type(data).__module__.startswith("shap.") and hasattr(data, "data"):
        _check_order(model, getattr(data, "feature_names", None))
        masker = copy.copy(data)
        masker.data = _numbers(model, data.data)
        return masker
    numbers = _numbers(model, data)
    return pd.DataFrame(numbers, columns=data.columns) if hasattr(data, "columns") else numbers


def _numbers(model: Any, X: Any) -> np.ndarray:
    matrix = matrix_for(model, X)
    _check_order(model, matrix.feature_names)
    return numbers_read(booster_of(model), matrix)


def _check_order(model: Any, names: Any) -> None:
    expected = booster_of(model).feature_names
    if expected and names is not None and list(map(str, names)) != expected:
        raise ValueError(
            "feature_names mismatch: shap reads columns by position, and these are not the "
            "model's in its order; pass X[booster.feature_names]."
        )
