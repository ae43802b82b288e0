"""Objectives and metrics in scikit-learn's form, `f(y_true, y_pred)`, adapted to `train`."""

import inspect
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastimpl.booster import CustomObjective, Metric
from fastimpl.objective import Objective


def adapt_objective(function: Any) -> CustomObjective | None:
    """Return an estimator's `objective` as `obj` for `train`, or None if it is a built-in name."""
    if not callable(function):
        return None
    if isinstance(function, Objective):
        return function
    takes_weights = "sample_weight" in inspect.signature(function).parameters

    def gradients(margins: np.ndarray, matrix: Any) -> tuple[Any, Any]:
        weights = _weights(matrix)
        if weights and not takes_weights:
            raise ValueError(
                "Custom objective doesn't have the `sample_weight` parameter while sample_weight "
                "is used; add it."
            )
        return function(matrix.get_label(), margins, **weights)

    return gradients


def split_metrics(
    given: Any, score: Callable[..., float]
) -> tuple[list[str] | None, Metric | None]:
    """Split `eval_metric` into built-in names and one custom metric that calls its functions."""
    if given is None:
        return None, None
    items = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    functions = [item for item in items if not isinstance(item, str)]
    if not all(map(callable, functions)):
        raise TypeError(f"Invalid type for the `eval_metric`: {given!r}; pass names or functions.")

    def metric(predictions: np.ndarray, matrix: Any) -> list[tuple[str, float]]:
        return [(_name(f), score(f, predictions, matrix)) for f in functions]

    vars(metric)["names_mislead"] = True  # No one chose a function's name to guide early stopping.
    return [item for item in items if isinstance(item, str)] or None, metric if functions else None


def score_rows(function: Any, predictions: np.ndarray, matrix: Any) -> float:
    """Apply a scikit-learn metric to all the rows, with their weights if they have any."""
    return function(matrix.get_label(), predictions, **_weights(matrix))


def score_queries(function: Any, predictions: np.ndarray, matrix: Any) -> float:
    """Return a metric's weighted mean over the queries. A query of one document scores 1."""
    labels = matrix.get_label()
    scores = [
        function(labels[a:b], predictions[a:b]) if b - a > 1 else 1.0
        for a, b in pairwise(matrix.info.group_ptr)
    ]
    return float(np.average(scores, weights=matrix.info.weights))


def _weights(matrix: Any) -> dict[str, np.ndarray]:
    return {} if matrix.info.weights is None else {"sample_weight": matrix.get_weight()}


def _name(function: Any) -> str:
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)
