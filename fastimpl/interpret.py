"""SHAP values, from this library or from the `shap` package."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.booster import booster_of
from fastimpl.engine.prediction import Scorer
from fastimpl.matrix.dmatrix import DMatrix
from fastimpl.model.tree import Tree


def shap_values(
    model: Any,
    X: Any,
    *,
    X_background: Any = None,
    output_margin: bool = False,
    iteration_range: Sequence[int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the SHAP value of each feature in each row.

    Args:
        model: A booster or a fitted estimator.
        X: A `DMatrix`, or any data that one can be made from.
        X_background: Is not supported. For background data, use `shap_model`.
        output_margin: Has no effect, as the values always explain the margin.
        iteration_range: The first round to use and one past the last. By default, a booster uses
            all its rounds, and an estimator stops at its best round.
        missing: The value that marks missing entries. Leave it out if `X` is a `DMatrix`.
        validate_features: Match columns by name. If false, they are matched by position.

    Returns:
        `(values, bias)`, which add up to the margin. Their shapes are (rows, features) and (rows,),
        or (rows, outputs, features) and (rows, outputs) for a model with several outputs.
    """
    booster = booster_of(model)
    if X_background is not None:
        raise NotImplementedError("`X_background` is not supported; see `shap_model`.")
    if isinstance(X, DMatrix):
        if missing is not None:
            raise ValueError("`missing` must not be specified when `X` is a DMatrix.")
    elif model is booster:
        X = DMatrix(X, missing=missing)
    else:
        X = model._prediction_matrix(X, missing)
    both = booster.predict(
        X,
        pred_contribs=True,
        validate_features=validate_features and (model is booster or bool(X.feature_names)),
        iteration_range=_rounds(model, iteration_range),
    )
    return both[..., :-1], both[..., -1]


def shap_model(model: Any) -> dict[str, Any]:
    """Return a booster or a fitted estimator as a dict that `shap.TreeExplainer` accepts.

    The model must have no categorical splits. The explainer explains the margin, reads columns by
    position, and treats only NaN as missing.
    """
    booster = booster_of(model)
    scorer = Scorer(booster.model, booster.params, _rounds(model, None))
    if any(len(tree.categories) for tree in scorer.trees):
        raise ValueError("shap cannot follow categorical splits; use `shap_values`.")
    if model is not booster and (marker := model._missing_rule.missing) is not None:
        raise ValueError(
            f"shap would take {marker:g} for a value, but to this estimator it is missing; use "
            "`shap_values`, or pass `get_booster()` and data with NaN in its place."
        )
    is_logistic = booster.params.objective in ("binary:logistic", "reg:logistic")
    return {
        "trees": [_shap_tree(tree, scorer.n_outputs) for tree in scorer.trees],
        "base_offset": scorer.intercept.astype(np.float64),
        "input_dtype": np.float32,
        "tree_output": "log_odds" if is_logistic else "raw_value",
    }


def _shap_tree(tree: Tree, n_outputs: int) -> dict[str, np.ndarray]:
    nodes = tree.nodes
    values = np.zeros((len(nodes), n_outputs))
    values[:, tree.output] = np.where(nodes["left"] < 0, nodes["value"], 0)
    # shap sends equal values left, and with background data it rounds thresholds to float32.
    with np.errstate(over="ignore"):
        below = np.nextafter(nodes["value"], np.float32(-np.inf))
    return {
        "children_left": nodes["left"],
        "children_right": nodes["right"],
        "children_default": np.where(nodes["default_left"], nodes["left"], nodes["right"]),
        "features": nodes["feature"],
        "thresholds": below.astype(np.float64),
        "values": values,
        "node_sample_weight": nodes["cover"].astype(np.float64),
    }


def _rounds(model: Any, given: Sequence[int] | None) -> Sequence[int]:
    """Return the range of rounds to explain. By default, an estimator stops at its best round."""
    is_estimator = hasattr(model, "get_booster")
    return model._get_iteration_range(given) if is_estimator else given or (0, 0)
