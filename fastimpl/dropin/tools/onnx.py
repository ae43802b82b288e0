"""onnxmltools, whose converter guesses a model's layout and link from its parameters."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

from fastimpl import core
from fastimpl.booster import Booster, booster_of
from fastimpl.dropin.tools.common import is_ours, model_of, wrap
from fastimpl.engine.missing import MissingRule
from fastimpl.foreign import differences
from fastimpl.objectives import make_objective
from fastimpl.sklearn import XGBClassifier, XGBModel, XGBRegressor

# This maps each objective that the converter can express as a classifier to the name it needs.
_CLASSIFIERS = {
    "binary:logistic": "binary:logistic",
    "reg:logistic": "binary:logistic",
    "multi:softprob": "multi:softprob",
    "multi:softmax": "multi:softprob",
}
# Its regressors apply no link, except for these.
_EXPONENTIAL = ("count:poisson", "reg:gamma", "reg:tweedie")
# These links leave a single output as it is. The second orders several quantiles.
_IDENTITIES = ("identity", "sort")


def adapt(onnxmltools: ModuleType) -> None:
    """Give the converter each model in the one plain form that it converts correctly."""
    # onnxmltools looks for this function of XGBoost's native library, but never calls it.
    vars(core)["_LIB"] = SimpleNamespace(XGBoosterDumpModelEx=None)
    wrap(import_module("onnxmltools.convert.xgboost.convert"), "convert", _convert)


def _convert(original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    return original(_plain(model) if is_ours(model) else model, *args, **kwargs)


def _plain(given: Any) -> XGBModel:
    """Return an estimator of the trees that predict, unnamed and with one per output and round."""
    params, model = booster_of(given).params, model_of(given)
    is_booster, link = isinstance(given, Booster), make_objective(params).spec.link
    classifies = params.objective in _CLASSIFIERS if is_booster else hasattr(given, "classes_")
    if classifies:
        is_known = params.objective in _CLASSIFIERS
    else:
        is_known = params.objective in _EXPONENTIAL or link in _IDENTITIES
    differences.refuse(
        "onnxmltools",
        "Score it with this library.",
        differences.trees(model),
        differences.markers(model),
        None if is_known else f"it does not apply the link of {params.objective} here",
        "it has several targets" if model.n_outputs > 1 and not params.num_class else None,
        # onnxruntime takes any model of two classes to have a single margin.
        "it has a margin for each of two classes" if params.num_class == 2 else None,
    )
    last = 0 if is_booster else given._get_iteration_range(None)[1]
    trees = [tree for trees in model.rounds[: last or None] for tree in trees]
    by_output = [[tree for tree in trees if tree.output == k] for k in range(model.n_outputs)]
    # Dumps round the thresholds of integer columns, which is wrong for any other input.
    types = tuple("c" if is_coded else "q" for is_coded in model.schema.categorical)
    plain = replace(
        model,
        schema=replace(model.schema, names=None, types=types),
        rounds=[list(trees) for trees in zip(*by_output, strict=True)],
        attributes={},
    )
    if classifies:
        estimator: XGBModel = XGBClassifier(objective=_CLASSIFIERS[params.objective])
    else:
        estimator = XGBRegressor(objective=params.objective)
    estimator._adopt(booster_of(given)._with_model(plain), MissingRule(), {})
    return estimator
