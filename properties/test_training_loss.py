"""On the standard data sets, the training loss never rises.

That is a fact about these data sets and parameters, not a theorem. Row sampling can raise the loss,
and so can absolute error with `max_leaves=1`, so neither is drawn.
"""

from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

import generators
from fastimpl.backends.registry import get_backend, list_devices
from properties.divergence import Skip
from properties.laws import law
from properties.problem import Problem, Setup
from properties.strategies import seeds
from properties.targets import Target

LARGEST_RISE = 1e-4

_SQUARED = {"objective": "reg:squarederror", "eval_metric": "rmse"}
_ABSOLUTE = {"objective": "reg:absoluteerror", "eval_metric": "mae"}
DATA_SETS: dict[str, tuple[Callable[[], Any], dict[str, Any]]] = {
    "cancer": (generators.get_cancer, {"objective": "binary:logistic", "eval_metric": "logloss"}),
    "digits": (
        generators.get_digits,
        {"objective": "multi:softmax", "eval_metric": "mlogloss", "num_class": 10},
    ),
    "sparse, squared error": (generators.get_sparse, _SQUARED),
    "sparse, absolute error": (generators.get_sparse, _ABSOLUTE),
    "housing, squared error": (generators.get_california_housing, _SQUARED),
    "housing, absolute error": (generators.get_california_housing, _ABSOLUTE),
    "empty": (lambda: (np.empty((0, 100)), np.empty(0)), _SQUARED),
}

_any_parameters: st.SearchStrategy[Any] = st.fixed_dictionaries(
    {
        "max_depth": st.integers(0, 11),
        "max_leaves": st.integers(0, 256),
        "max_bin": st.integers(2, 1024),
        "grow_policy": st.sampled_from(["depthwise", "lossguide"]),
        "min_child_weight": st.floats(0.5, 2.0),
        "colsample_bytree": st.floats(0.5, 1.0),
        "colsample_bylevel": st.floats(0.5, 1.0),
        "seed": st.integers(0, 10),
        "single_precision_histogram": st.booleans(),
    }
)
_tree_parameters = _any_parameters.filter(
    lambda p: p["max_depth"] > 0 or (p["grow_policy"] == "lossguide" and p["max_leaves"] > 0)
)


def make_problem(
    name: str, params: dict[str, Any], rounds: int, weights: int | None, margins: int | None
) -> Problem:
    """Make the problem of the data set `name`.

    `weights` and `margins` are seeds for random row weights and base margins, or None for none.
    """
    load, task = DATA_SETS[name]
    X, y = load()
    shape = (len(y), task["num_class"]) if "num_class" in task else len(y)
    return Problem(
        {"tree_method": "hist", **task, **params},
        X,
        y,
        rounds,
        weight=None if weights is None else np.random.default_rng(weights).uniform(0.1, 2, len(y)),
        base_margin=None
        if margins is None
        else np.random.default_rng(margins).uniform(0.5, 1, shape),
    )


def assert_loss_never_rises(impl: Target, name: str, problem: Problem, setup: Setup) -> None:
    (losses,) = impl.fit(problem, setup).history.values()
    if len(losses) > 2 and len(problem.X):
        impl.curves[f"{name} ({problem.params['eval_metric']})"] = losses
    assert len(losses) == problem.rounds and np.isfinite(losses).all(), f"{name}: {losses}"
    assert (np.diff(losses) < LARGEST_RISE).all(), f"{name}: the training loss went {losses}"
    assert len(problem.X) or not any(losses), f"no rows have the loss {losses}"


@law(
    examples=30,
    name=st.sampled_from(list(DATA_SETS)),
    params=_tree_parameters,
    rounds=st.sampled_from([5, 1, 2, 3, 4]),
    weights=st.none() | seeds,
    margins=st.none() | seeds,
)
def test_training_loss_never_rises(
    impl: Target,
    name: str,
    params: dict[str, Any],
    rounds: int,
    weights: int | None,
    margins: int | None,
) -> None:
    """On the standard data sets, no round raises the training loss by 1e-4 or more."""
    assume(params["max_leaves"] != 1 or DATA_SETS[name][1] is not _ABSOLUTE)
    assume(name != "empty" or impl.exact)  # Other libraries need not define the loss of no rows.
    problem = make_problem(name, params, rounds, weights, margins)
    assert_loss_never_rises(impl, name, problem, Setup())


@law(examples=1, needs={"lockstep"}, weights=st.none() | seeds, margins=st.none() | seeds)
def test_sycl_ordinals(impl: Target, weights: int | None, margins: int | None) -> None:
    """On every SYCL device, addressed by its ordinal, the training loss never rises."""
    if not impl.device.startswith("sycl"):
        raise Skip("needs a SYCL device")
    listed = [d.device for d in list_devices() if d.device.startswith("sycl:") and not d.problem]
    assert listed, "SYCL is in use, yet no SYCL device is listed"
    for device in listed:
        kind = type(get_backend(device))
        with mock.patch.object(kind, "part", autospec=True, side_effect=kind.part) as part:
            for name in DATA_SETS:
                problem = make_problem(name, {}, 10, weights, margins)
                assert_loss_never_rises(impl, name, problem, Setup(device=device))
        ran = {call.args[0].device for call in part.call_args_list}
        assert ran == {device}, f"{device} was asked for, but training ran on {ran}"
