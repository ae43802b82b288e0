"""SHAP values, from this library or from the `shap` package."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.booster import Booster, booster_of
from fastimpl.data.block import join_rows, to_csr
from fastimpl.data.reading import missing_marker
from fastimpl.engine.prediction import Scorer
from fastimpl.foreign import differences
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
    X = matrix_for(model, X, missing)
    both = booster.predict(
        X,
        pred_contribs=True,
        validate_features=validate_features and (model is booster or bool(X.feature_names)),
        iteration_range=_rounds(model, iteration_range),
    )
    return both[..., :-1], both[..., -1]


def explain(model: Any, X: Any, *, iteration_range: Sequence[int] | None = None) -> Any:
    """Return the SHAP values of `X` as a `shap.Explanation`, for the plots of the `shap` package.

    The arguments are as for `shap_values`, but named columns may come in any order.

    Returns:
        An explanation of the margin, with its columns in the model's order. Its `values` have the
        shape (rows, features), or (rows, features, outputs) for a model with several outputs. Its
        `data` are the numbers that the model read, and `display_data` has categories by value.
    """
    import narwhals as nw
    import shap

    booster = booster_of(model)
    schema = booster.model.schema
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and schema.names:
        places = {str(name): place for place, name in enumerate(frame.columns)}
        if places.keys() == set(schema.names):
            X = frame[:, [places[name] for name in schema.names]].to_native()
    matrix = matrix_for(model, X)
    values, bias = shap_values(model, matrix, iteration_range=iteration_range)
    data = numbers_read(booster, matrix)
    shown = data.astype(object) if schema.levels else data
    for column, levels in schema.levels.items():
        known = data[:, column] < len(levels)
        shown[known, column] = np.array(levels, object)[data[known, column].astype(np.intp)]
    classes = getattr(model, "classes_", ())
    has_classes = values.ndim == 3 and booster.params.num_class == len(classes) > 0
    return shap.Explanation(
        np.moveaxis(values, 1, -1),
        bias,
        data,
        shown,
        feature_names=list(map(booster.model.legend().name, range(schema.n_features))),
        output_names=list(map(str, classes)) if has_classes else None,
    )


def matrix_for(model: Any, X: Any, missing: float | None = None) -> DMatrix:
    """Return `X` as a matrix in which the same values are missing as in the model's predictions."""
    if isinstance(X, DMatrix):
        if missing is not None:
            raise ValueError("`missing` must not be specified when `X` is a DMatrix.")
        return X
    if hasattr(model, "_prediction_matrix"):
        return model._prediction_matrix(X, missing)
    return DMatrix(X, missing=_marker(model) if missing is None else missing)


def numbers_read(booster: Booster, matrix: DMatrix) -> np.ndarray:
    """Return a matrix as a new array of the model's columns and codes, with NaN for missing."""
    entries = to_csr(join_rows(list(matrix.blocks(booster.model.schema)))).tocoo()
    numbers = np.full(entries.shape, np.nan, entries.dtype)
    numbers[entries.coords] = entries.data
    return numbers


def shap_model(model: Any) -> dict[str, Any]:
    """Return a booster or a fitted estimator as a dict that `shap.TreeExplainer` accepts.

    The model must have no categorical splits. The explainer explains the margin, reads columns by
    position, and treats only NaN as missing.
    """
    booster = booster_of(model)
    scorer = Scorer(booster.model, booster.params, _rounds(model, None))
    if any(len(tree.categories) for tree in scorer.trees):
        raise ValueError("shap cannot follow categorical splits; use `shap_values`.")
    differences.refuse("shap", "Use `shap_values`.", differences.trees(booster.model))
    if (marker := _marker(model)) is not None:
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


def _marker(model: Any) -> float | None:
    """Return the value besides NaN that an estimator, ours or XGBoost's, takes as missing."""
    if hasattr(model, "_missing_rule"):
        return model._missing_rule.missing
    marker = missing_marker(getattr(model, "missing", None))
    return None if math.isnan(marker) else marker


def _rounds(model: Any, given: Sequence[int] | None) -> Sequence[int]:
    """Return the range of rounds to explain. By default, an estimator stops at its best round."""
    is_estimator = hasattr(model, "get_booster")
    return model._get_iteration_range(given) if is_estimator else given or (0, 0)
