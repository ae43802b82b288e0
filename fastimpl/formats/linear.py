"""The weights of a linear model in XGBoost's `gradient_booster` record."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastimpl.formats.packing import require
from fastimpl.model.ensemble import Model
from fastimpl.model.tree import Tree

MAX_ROUNDS = 2**24
# A linear model is read as if it had this forest too.
NO_FOREST = {"gbtree_model_param": {"num_trees": "0"}, "tree_info": [], "trees": []}


def write_linear(model: Model, weights: np.ndarray) -> dict[str, Any]:
    record = {"boosted_rounds": len(model.rounds), "weights": weights.ravel()}
    return {"model": record, "name": "gblinear"}


def read_linear(
    record: Mapping[str, Any], n_features: int, n_outputs: int
) -> tuple[np.ndarray, list[list[Tree]]]:
    """Return the validated weights, and an empty list of trees for each round."""
    weights, n_rounds = np.array(record["weights"], np.float64), record.get("boosted_rounds", 1)
    require(weights.shape == ((n_features + 1) * n_outputs,), "its weights do not fit its columns")
    require((np.abs(weights) <= 3.4028235e38).all(), "a weight is not finite")
    require(type(n_rounds) is int and 0 <= n_rounds <= MAX_ROUNDS, "its round count is impossible")
    return weights.astype(np.float32).reshape(-1, n_outputs), [[]] * n_rounds
