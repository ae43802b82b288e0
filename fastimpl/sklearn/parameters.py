"""An estimator's parameters: scikit-learn's protocol over XGBoost's open-ended constructor."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from fastimpl.params import Params
from fastimpl.params.checks import is_read
from fastimpl.params.table import BY_ANY_NAME, RUNNING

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
    "validation_fraction",
)


@cache
def parameter_names(cls: type) -> list[str]:
    """List the arguments of a class's constructor, and of those that it passes `**kwargs` to."""
    names = set()
    for base in cls.__mro__:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names |= {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
            passes_on = any(p.kind is p.VAR_KEYWORD for p in parameters)
            if not passes_on or vars(base).get("_keeps_kwargs"):
                break
    return sorted(names)


def for_the_booster(given: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the parameters that `train` takes, with a seed drawn from any random generator."""
    params = {k: v for k, v in given.items() if k not in _NOT_FOR_THE_BOOSTER and not callable(v)}
    source, limit = params.get("random_state"), np.iinfo(np.int32).max
    if isinstance(source, np.random.RandomState):
        params["random_state"] = source.randint(limit)
    elif isinstance(source, np.random.Generator):
        params["random_state"] = int(source.integers(limit))
    return params


def for_running(given: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the parameters that say where and how to run, and that do not shape a model."""
    return {name: value for name, value in given.items() if BY_ANY_NAME.get(name) in RUNNING}


def left_to_a_file(given: Mapping[str, Any], stored: Params) -> dict[str, Any]:
    """Pick the training parameters of a loaded file that the estimator has no value for."""
    taken = {BY_ANY_NAME[k].name for k, v in given.items() if k in BY_ANY_NAME and v is not None}
    users = stored.objective, *stored.eval_metric
    return {
        "random_state" if name == "seed" else name: value
        for name, value in stored.portable().items()
        if name not in taken and name != "num_class" and is_read(name, users)
    }
