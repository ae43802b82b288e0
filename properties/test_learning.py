"""Laws of objectives, metrics and constraints."""

import json
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from hypothesis import strategies as st

from properties import tables
from properties.compare import assert_same_model, assert_same_values
from properties.laws import law
from properties.problem import Problem
from properties.strategies import (
    OBJECTIVES,
    POINTWISE,
    RANKING,
    interaction_constraints,
    problems,
    seeds,
)
from properties.targets import Target, load_target

LEVELS = np.array([0.2, 0.7])
SETTINGS: dict[str, Any] = {
    "num_class": 3,
    "quantile_alpha": LEVELS.tolist(),
    "expectile_alpha": LEVELS.tolist(),
    "huber_slope": 0.5,
    "tweedie_variance_power": 1.3,
    "scale_pos_weight": 3,
}
STEP = 1e-4  # of the finite differences
# Their error is about STEP^2, and that of the float32 gradients 1e-7; a wrong formula's is about 1.
DIFFERENCE_ERROR = 1e-4


def _logistic(m: np.ndarray, y: np.ndarray, _: Any) -> np.ndarray:
    return np.logaddexp(0, m) - y * m


def _softmax(m: np.ndarray, y: np.ndarray, _: Any) -> np.ndarray:
    return np.log(np.exp(m).sum(1, keepdims=True)) - np.take_along_axis(m, y.astype(int), 1)


def _smooth_pinball(m: np.ndarray, y: np.ndarray, scale: np.ndarray) -> np.ndarray:
    x = (m - y) / (0.04 * scale)
    return scale / 2 * (0.04 * scale * np.logaddexp(x, -x) + (1 - 2 * LEVELS) * (m - y))


def _stacked_expectiles(m: np.ndarray, y: np.ndarray, _: Any) -> np.ndarray:
    p = np.cumsum(np.hstack([m[:, :1], 1e-6 + np.logaddexp(0, m[:, 1:])]), axis=1)
    return np.where(p < y, LEVELS, 1 - LEVELS) * (p - y) ** 2 / 2


# The loss of margins m and labels y, given the residuals' scale S, and how the Hessian that is used
# relates to its second derivative: equal, a bound from above, or merely positive.
LOSSES: dict[str, tuple[Callable[..., np.ndarray], str]] = {
    "reg:squarederror": (lambda m, y, S: (m - y) ** 2 / 2, "equal"),
    "reg:logistic": (_logistic, "equal"),
    "binary:logistic": (lambda m, y, S: _logistic(m, y, S) * np.where(y == 1, 3, 1), "equal"),
    "binary:logitraw": (_logistic, "equal"),
    "reg:gamma": (lambda m, y, S: m + y * np.exp(-m), "equal"),
    "reg:tweedie": (lambda m, y, S: np.exp(0.7 * m) / 0.7 + y * np.exp(-0.3 * m) / 0.3, "equal"),
    "count:poisson": (lambda m, y, S: np.exp(m) - y * m, "bound"),
    "reg:squaredlogerror": (lambda m, y, S: (np.log1p(m) - np.log1p(y)) ** 2 / 2, "bound"),
    "reg:pseudohubererror": (lambda m, y, S: 0.5 * np.hypot(0.5, m - y), "bound"),
    "reg:absoluteerror": (lambda m, y, S: S * np.hypot(S, m - y), "bound"),
    "reg:quantileerror": (_smooth_pinball, "bound"),
    "multi:softprob": (_softmax, "bound"),
    "multi:softmax": (_softmax, "bound"),
    "binary:hinge": (lambda m, y, S: np.maximum(0, 1 - (2 * y - 1) * m), "bound"),
    "reg:expectileerror": (_stacked_expectiles, "positive"),
}


def _ordinary_problem(name: str, rng: np.random.Generator, n_rows: int) -> Problem:
    """Labels that depend on all four features, and on none of them monotonically."""
    params = {"objective": name} | {
        k: SETTINGS[k] for k in OBJECTIVES[name].params if k in SETTINGS
    }
    X = rng.normal(size=(n_rows, 4)).astype(np.float32)
    signal = np.sin(3 * X).sum(axis=1) + X[:, 0] * X[:, 3] + rng.normal(0, 0.3, n_rows)
    y = tables.make_labels(signal[:, None], OBJECTIVES[name].domain, SETTINGS["num_class"])[:, 0]
    return Problem(params, X, y, qid=np.arange(n_rows) // 10 if name in RANKING else None)


def _offered(impl: Target, names: Any) -> list[str]:
    return [name for name in names if impl.objectives is None or name in impl.objectives]


@law(examples=3, needs={"exact"}, each=st.tuples(*(problems([name]) for name in OBJECTIVES)))
def test_every_objective_and_metric_equals_the_reference(impl: Target, each: Any) -> None:
    """Under every objective, the model, predictions and all its metrics are the reference's."""
    reference = load_target("refimpl")
    for drawn in each:
        problem = drawn.with_params(eval_metric=list(OBJECTIVES[drawn.objective].metrics))
        found, expected = impl.fit(problem), reference.fit(problem)
        assert_same_model(impl, found, expected)
        assert_same_values(impl, found.predict(problem.X), expected.predict(problem.X))


@law(examples=4, needs={"exact"}, trains=False, seed=seeds, n_rows=st.sampled_from([1, 2, 7]))
def test_gradients_match_finite_differences(impl: Target, seed: int, n_rows: int) -> None:
    """A lone leaf's gradient and Hessian are the derivatives of its objective's documented loss."""
    rng = np.random.default_rng(seed)
    for name in POINTWISE:
        problem, (loss, relation) = _ordinary_problem(name, rng, 40), LOSSES[name]
        y = problem.y[:n_rows].astype(np.float32)
        width = 3 if name.startswith("multi:") else 2 if name.endswith("ileerror") else 1
        # Odd sixteenths keep clear of the hinge's corner.
        m = (2 * rng.integers(-7, 20, (n_rows, width)) + 1) / 16
        weight = rng.integers(1, 8, n_rows) / 4
        problem = Problem(problem.params, np.zeros((n_rows, 1)), y, 1, weight, base_margin=m)
        # This penalty keeps every step below the limit that count:poisson sets.
        trees = impl.fit(problem.with_params(**{"lambda": 1e4, "eta": 1})).model.trees
        scale = np.average(np.sqrt(np.abs(m - y[:, None])), axis=0, weights=weight) ** 2
        for tree, direction in zip(trees, np.eye(width), strict=True):
            below, at, above = (
                weight @ loss(m + step * direction, y[:, None].astype(float), scale).sum(1)
                for step in (-STEP, 0, STEP)
            )
            slope, bend = (above - below) / (2 * STEP), (above - 2 * at + below) / STEP**2
            hess = float(tree.nodes[0]["cover"])
            grad = -float(tree.nodes[0]["value"]) * (hess + 1e4)
            error = DIFFERENCE_ERROR * (1 + abs(slope) + abs(bend))
            assert abs(grad - slope) < error, f"{name}: gradient {grad}, but the slope is {slope}"
            holds = {"equal": abs(hess - bend) < error, "bound": hess > bend - error, "positive": 1}
            assert hess > 0 and holds[relation], f"{name}: Hessian {hess}, against {bend}"


@law(examples=2, needs={"constraints", "ranking"}, seed=seeds)
def test_constraints_hold_under_every_objective(impl: Target, seed: int) -> None:
    """Margins follow monotone constraints, and a path's features share an interaction group."""
    rng = np.random.default_rng(seed)
    for name in _offered(impl, OBJECTIVES):
        signs, groups = rng.permutation([1, -1, 1, 0]), interaction_constraints(rng, 4)
        problem = _ordinary_problem(name, rng, 120).with_params(
            monotone_constraints=tuple(signs.tolist()),
            interaction_constraints=groups,
            min_child_weight=0,
            max_depth=4,
        )
        fitted = impl.fit(problem)
        for feature in np.flatnonzero(signs):
            sweep = np.repeat(problem.X[:8, None], len(problem.X), axis=1)
            sweep[:, :, feature] = np.sort(problem.X[:, feature])
            margins = fitted.margins(sweep.reshape(-1, 4)).reshape(*sweep.shape[:2], -1)
            falls = signs[feature] * np.diff(margins, axis=1) < 0
            assert not falls.any(), f"{name}: margins go against the sign of feature {feature}"
        for path in (set(path) for tree in fitted.model.trees for path in tree.paths().values()):
            allowed = len(path) < 2 or any(path <= set(group) for group in json.loads(groups))
            assert allowed, f"{name}: features {path} interact, but the groups are {groups}"


@law(
    examples=12,
    needs={"exact"},
    problem=problems(
        ["reg:squarederror"],
        hard=False,
        without={"gamma", "alpha", "max_delta_step", "base_score", "base_margin", "custom_loss"},
    ),
    exponent=st.integers(-60, 60),
)
def test_scaling_the_labels_scales_the_model(impl: Target, problem: Problem, exponent: int) -> None:
    """Labels times a power of two give a squared-error model's predictions times the same."""
    factor, rows = np.float32(2.0**exponent), problem.unseen_rows()
    scaled = impl.fit(replace(problem, y=problem.y.astype(np.float32) * factor))
    assert_same_values(impl, scaled.predict(rows), impl.fit(problem).predict(rows) * factor)


@law(examples=12, needs={"exact"}, problem=problems(categorical=False), seed=seeds)
def test_only_the_order_of_a_feature_matters(impl: Target, problem: Problem, seed: int) -> None:
    """An order-preserving change of the features leaves the training predictions alone."""
    rng, X = np.random.default_rng(seed), problem.X.astype(np.float32)
    for column in X.T:
        present = ~np.isnan(column)
        values, places = np.unique(column[present], return_inverse=True)
        column[present] = (np.cumsum(rng.integers(1, 1000, len(values))) - 5000)[places]
    found, expected = impl.fit(replace(problem, X=X)), impl.fit(problem)
    assert_same_values(impl, found.predict(X), expected.predict(problem.X))


@law(
    examples=6,
    needs={"exact"},
    problem=problems(["reg:quantileerror", "reg:expectileerror"], without=["base_margin"]),
)
def test_levels_never_cross(impl: Target, problem: Problem) -> None:
    """Quantiles, and expectiles, that are fitted together are predicted in order."""
    levels = {problem.objective[4:].replace("error", "_alpha"): [0.4, 0.5, 0.55]}
    predictions = impl.fit(problem.with_params(**levels)).predict(problem.unseen_rows())
    assert all((low <= high).all() for low, high in pairwise(predictions.T)), "levels cross"
