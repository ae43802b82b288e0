"""Dumps and importances of a linear model's (features + 1, outputs) weights, biases last."""

from typing import Any

import numpy as np

from fastimpl.model.listing import Legend
from fastimpl.runtime.errors import XGBoostError


def dump_weights(weights: np.ndarray, form: str) -> list[str]:
    """Return the one dump of a linear model, as "text" or "json" in XGBoost's layout."""
    biases, rest = (
        [f"{w:.9g}" for w in part.ravel().tolist()] for part in (weights[-1], weights[:-1])
    )
    if form == "text":
        return ["\n".join(["bias:", *biases, "weight:", *rest, ""])]
    if form != "json":
        raise XGBoostError(f"dump_format={form!r} is not supported by the gblinear model.")
    first, second = (",\n".join(f"      {text}" for text in part) for part in (biases, rest))
    return [f'  {{ "bias": [\n{first}\n    ],\n    "weight": [\n{second}\n    ]\n  }}']


def named_weights(weights: np.ndarray, legend: Legend, kind: str) -> dict[str, Any]:
    """Return each feature's weight by name, or its list of weights if there are several outputs."""
    if kind != "weight":
        raise XGBoostError(
            f"importance_type={kind!r}, but gblinear only has `weight` defined for feature "
            "importance."
        )
    scores = weights[:-1, 0] if weights.shape[1] == 1 else weights[:-1]
    return {legend.name(feature): score for feature, score in enumerate(scores.tolist())}
