"""Telling whether higher or lower values of a metric are better, for early stopping."""

import math
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fastimpl.booster import Booster, Metric
from fastimpl.metrics import METRICS, is_maximised
from fastimpl.objectives import OBJECTIVES
from fastimpl.params import Params

_RISING = re.compile(r"auc|ndcg|precision|(map|pre)(?![a-z])")
_FALLING = re.compile(r"loss|err|deviance|nloglik|rms|mse|msle|mae|mape")
_SHRINKAGE = 0.05  # Ideal predictions move this far to the mean, which keeps logarithms finite.


def of_metric(
    name: str, metric: Metric | None, model: Booster, matrix: Any, as_margins: bool
) -> bool | None:
    """Return whether higher is better, or None if that cannot be told.

    A custom `metric` is tried out on the matrix, unless its name was chosen to tell.
    """
    named = by_name(name)
    if metric is None or matrix is None or matrix.info.labels is None or not matrix.num_row():
        return named
    if named is not None and not getattr(metric, "names_mislead", False):
        return named

    def score(predictions: np.ndarray) -> float:
        result = metric(predictions, matrix)
        return dict(result if isinstance(result, list) else [result])[name]

    like = model.predict(matrix, output_margin=as_margins)
    tried = by_trial(score, matrix.get_label(), like, model.params, as_margins)
    return named if tried is None else tried


def by_name(metric: str) -> bool | None:
    """Return whether the metric's name says that higher is better, or None if it does not say."""
    if metric.partition("@")[0].removesuffix("-") in METRICS:
        return is_maximised(metric)
    rises, falls = bool(_RISING.match(metric)), bool(_FALLING.search(metric.lower()))
    return None if rises == falls or "neg" in metric else rises


def by_trial(
    score: Callable[[np.ndarray], float],
    labels: np.ndarray,
    like: np.ndarray,
    params: Params,
    as_margins: bool,
) -> bool | None:
    """Return whether good predictions score higher than the same ones given to the wrong rows.

    `like` holds real predictions. The answer is None if the metric fails on the made-up ones,
    scores them alike or is not repeatable.
    """
    order = np.lexsort(labels.reshape(len(like), -1).T)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            good = _ideal(labels, like, params, as_margins)
            bad = np.empty_like(good)
            bad[order] = np.roll(good[order], len(good) // 2, axis=0)
            high, low, again = (float(score(values.copy())) for values in (good, bad, good))
    except Exception:  # The metric never promised to take made-up predictions.
        return None
    if math.isnan(low) or not math.isclose(high, again) or math.isclose(high, low, rel_tol=1e-5):
        return None
    return high > low


def _ideal(labels: np.ndarray, like: np.ndarray, params: Params, as_margins: bool) -> np.ndarray:
    """Return nearly perfect predictions for these labels, in the shape and meaning of `like`."""
    spec, y = OBJECTIVES[params.objective], labels.reshape(len(like), -1).astype(np.float64)
    if not as_margins and params.objective in ("multi:softmax", "binary:hinge"):
        return labels.astype(like.dtype)
    has_classes = params.num_class > 1
    if has_classes:
        y = 1.0 * (y == np.arange(params.num_class))
    is_binary = np.isin(y, (0, 1)).all()
    good = y + _SHRINKAGE * (y.mean() - y)
    if as_margins and (has_classes or spec.link == "exp"):
        good = np.log(good)
    elif params.objective == "binary:logitraw" or (as_margins and is_binary):
        good = np.log(good / (1 - good))
    columns = like.reshape(len(like), -1).shape
    return np.broadcast_to(good, columns).reshape(like.shape).astype(like.dtype)
