"""Each objective follows its documented loss, and learns at any scale."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from hypothesis import strategies as st

from properties.compare import ROUNDING
from properties.divergence import Refused, Unsupported
from properties.laws import law
from properties.problem import Problem
from properties.strategies import (
    OBJECTIVES,
    ORDINARY_SETTINGS,
    POINTWISE,
    ordinary_problem,
    problems,
    seeds,
)
from properties.targets import Target, load_target

ALPHAS = np.array(ORDINARY_SETTINGS["quantile_alpha"])
HEAVY = 2**20
STEP = 1e-4  # of the finite differences
# Finite differences err by about STEP^2 and float32 gradients by 1e-7, but a wrong formula by 1.
DIFFERENCE_ERROR = 1e-4


def _logistic(m: np.ndarray, y: np.ndarray, _: Any) -> np.ndarray:
    return np.logaddexp(0, m) - y * m


def _softmax(m: np.ndarray, y: np.ndarray, _: Any) -> np.ndarray:
    return np.log(np.exp(m).sum(1, keepdims=True)) - np.take_along_axis(m, y.astype(int), 1)


def _smooth_pinball(m: np.ndarray, y: np.ndarray, scale: np.ndarray) -> np.ndarray:
    x = (m - y) / (0.04 * scale)
    return scale / 2 * (0.04 * scale * np.logaddexp(x, -x) + (1 - 2 * ALPHAS) * (m - y))


def _stacked_expectiles(m: np.ndarray, y: np.ndarray, _: Any) -> np.ndarray:
    p = np.cumsum(np.hstack([m[:, :1], 1e-6 + np.logaddexp(0, m[:, 1:])]), axis=1)
    return np.where(p < y, ALPHAS, 1 - ALPHAS) * (p - y) ** 2 / 2


# Each objective has its loss for margins m, labels y and the residuals' scale S. The word says how
# its Hessian relates to the loss's second derivative: equal, a bound from above, or only positive.
LOSSES: dict[str, tuple[Callable[..., np.ndarray], str]] = {
    "reg:squarederror": (lambda m, y, S: (m - y) ** 2 / 2, "equal"),
    "reg:logistic": (_logistic, "equal"),
    "binary:logistic": (_logistic, "equal"),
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


@law(examples=4, needs={"exact"}, trains=False, seed=seeds, n_rows=st.sampled_from([1, 2, 7]))
def test_gradients_match_finite_differences(impl: Target, seed: int, n_rows: int) -> None:
    """A lone leaf's gradient and Hessian are the derivatives of its objective's documented loss."""
    rng = np.random.default_rng(seed)
    for name in POINTWISE:
        problem, (loss, relation) = ordinary_problem(name, rng, 40), LOSSES[name]
        y = problem.y[:n_rows].astype(np.float32)
        width = problem.n_outputs
        # Odd sixteenths keep clear of the hinge's corner.
        m = (2 * rng.integers(-7, 20, (n_rows, width)) + 1) / 16
        weight = rng.integers(1, 8, n_rows) / 4
        # Heavy rows keep the loss from being scaled up as a light one.
        heavy = weight * HEAVY
        problem = Problem(problem.params, np.zeros((n_rows, 1)), y, 1, heavy, base_margin=m)
        # This penalty keeps every step below the limit that count:poisson sets.
        trees = impl.fit(problem.with_params(**{"lambda": 1e4 * HEAVY, "eta": 1})).model.trees
        scale = np.average(np.sqrt(np.abs(m - y[:, None])), axis=0, weights=weight) ** 2
        weight = weight * np.where(y == 1, problem.params.get("scale_pos_weight", 1), 1)
        for tree, direction in zip(trees, np.eye(width), strict=True):
            below, at, above = (
                weight @ loss(m + step * direction, y[:, None].astype(float), scale).sum(1)
                for step in (-STEP, 0, STEP)
            )
            slope, bend = (above - below) / (2 * STEP), (above - 2 * at + below) / STEP**2
            hess = float(tree.nodes[0]["cover"]) / HEAVY
            grad = -float(tree.nodes[0]["value"]) * (hess + 1e4)
            error = DIFFERENCE_ERROR * (1 + abs(slope) + abs(bend))
            assert abs(grad - slope) < error, f"{name}: gradient {grad}, but the slope is {slope}"
            holds = {"equal": abs(hess - bend) < error, "bound": hess > bend - error, "positive": 1}
            assert hess > 0 and holds[relation], f"{name}: Hessian {hess}, against {bend}"


@law(
    examples=6,
    needs={"exact"},
    problem=problems(["reg:quantileerror", "reg:expectileerror"], without=["base_margin"]),
)
def test_levels_never_cross(impl: Target, problem: Problem) -> None:
    """Quantiles, and expectiles, that are fitted together are predicted in order."""
    alphas = {problem.objective[4:].replace("error", "_alpha"): [0.4, 0.5, 0.55]}
    predictions = impl.fit(problem.with_params(**alphas)).predict(problem.unseen_rows())
    assert all((low <= high).all() for low, high in pairwise(predictions.T)), "predictions cross"


def _excess_loss(problem: Problem, p: np.ndarray) -> float:
    """Return the mean loss of (rows, outputs) predictions, where 0 is that of the labels."""
    name, p, y = problem.objective, p.astype(float), problem.y.astype(float)[:, None]
    domain, side = (
        OBJECTIVES[name].domain,
        np.where(p > y, 1 - ALPHAS, ALPHAS) if "tile" in name else 1,
    )
    if domain in ("binary", "class"):
        if name == "multi:softprob":
            return np.mean(p.argmax(axis=1) != y[:, 0])
        return np.mean(np.abs((p > 0 if name == "binary:logitraw" else p.round()) - y) > 0)
    if name == "reg:squaredlogerror":
        return np.mean(np.square(np.log1p(p.clip(0)) - np.log1p(y)))
    if name == "reg:gamma":
        return np.mean(y / p - 1 - np.log(y / p))
    if domain == "count":
        return np.mean(np.square(np.sqrt(p) - np.sqrt(y)))
    is_linear = name in ("reg:absoluteerror", "reg:pseudohubererror", "reg:quantileerror")
    return np.mean(side * np.abs(p - y) ** (1 if is_linear else 2))


@law(
    examples=6,
    seed=seeds,
    label_scale=st.sampled_from([1e-6, 1e9, 1e-3, 1, 1e3, 1e6]),
    weight_scale=st.sampled_from([1, 1 / 300, 1e-9, 1e6]),
    offset=st.sampled_from([0, 0, 0, 1e4, 1e7]),
)
def test_learning_at_any_scale(
    impl: Target, seed: int, label_scale: float, weight_scale: float, offset: float
) -> None:
    """Every objective halves its intercept's loss at any label or weight scale, or refuses."""
    rng, baseline = np.random.default_rng(seed), impl if impl.exact else load_target("refimpl")
    for name in impl.offered(POINTWISE):
        problem, domain = ordinary_problem(name, rng, 300), OBJECTIVES[name].domain
        y = problem.y.astype(float)
        if domain == "share":
            y = y * min(label_scale, 1)
        elif domain not in ("binary", "class"):
            y = (y + offset) * label_scale
        weight = rng.uniform(0.5, 1.5, len(y)) * weight_scale
        problem = replace(problem, y=y.astype(np.float32), weight=weight.astype(np.float32))
        problem = problem.with_params(scale_pos_weight=None, max_depth=4, max_bin=32)
        # Only labels that are far from 0, or too small for stacked expectiles, may be refused.
        may_refuse = offset or (name == "reg:expectileerror" and label_scale < 1e-5)
        try:
            trained = impl.fit(replace(problem, rounds=40))
        except Refused as refusal:
            assert may_refuse, f"{name} refused learnable labels: {refusal}"
            continue
        except Unsupported:
            continue
        try:  # Some libraries refuse a table of constant columns.
            constant = baseline.fit(replace(problem, X=np.zeros_like(problem.X), rounds=1))
        except Refused:
            assert not impl.exact, f"{name} refused the labels only beside constant columns"
            continue
        found, start = (
            _excess_loss(problem, fit.predict(problem.X).reshape(len(y), -1))
            for fit in (trained, constant)
        )
        assert found < start / 2, f"{name} has the loss {found:g}, and its intercept {start:g}"


@law(
    examples=10,
    needs={"exact"},
    problem=problems(without={"base_score", "custom_loss"}, hard=False),
)
def test_no_intercept_beside_base_margins(impl: Target, problem: Problem) -> None:
    """A model fitted on base margins scores rows without them as if their margins were 0."""
    shape = len(problem.X), problem.n_outputs
    fitted = impl.fit(replace(problem, base_margin=np.full(shape, 0.25, np.float32)))
    expected = np.zeros(shape)
    for tree in fitted.model.trees:
        expected[:, tree.output] += tree.leaf_values(problem.X.astype(np.float32))
    error = np.abs(fitted.margins(problem.X).reshape(shape) - expected).max()
    assert error < ROUNDING * (1 + np.abs(expected).max()), f"the margins are off by {error:g}"
