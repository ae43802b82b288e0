"""Dropout and linear models: equal to the reference, and right by their definitions."""

from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from properties.compare import ROUNDING, assert_same_model
from properties.laws import law
from properties.problem import Problem, Setup
from properties.strategies import (
    CONSTRAINTS,
    ROW_SAMPLING,
    ordinary_problem,
    problems,
    seeds,
    setups,
)
from properties.targets import Target
from properties.test_precision import with_wide_columns
from properties.test_reference import assert_equals_reference

DROPOUT: dict[str, list[Any]] = {
    "rate_drop": [0.5, 1, 0.1, 0],
    "one_drop": [True, None, None],
    "skip_drop": [None, None, 0.4],
    "sample_type": [None, "weighted"],
    "normalize_type": [None, "forest"],
}
SELECTORS = ["cyclic", "shuffle", "random", "greedy", "thrifty"]
LINEAR: dict[str, list[Any]] = {
    "booster": ["gblinear"],
    "feature_selector": SELECTORS,
    "top_k": [None, 1, 3],
    "tolerance": [None, None, 0.05],
    "lambda": [None, 0.01, 1],
    "alpha": [None, 0.01, 0.2],
}


def _linear_problems(shapes: list[str], *without: str) -> st.SearchStrategy[Problem]:
    return problems(
        None, shapes, params=LINEAR, without={*CONSTRAINTS, *without}, categorical=False
    )


@law(
    examples=30,
    needs={"exact"},
    problem=problems(shape=["small", "small", "tiny"], params=DROPOUT),
    setup=setups(),
    first=st.integers(0, 4),
    seed=seeds,
)
def test_equal_models_with_dropout(
    impl: Target, problem: Problem, setup: Setup, first: int, seed: int
) -> None:
    """With dropout, the model and its metrics equal the reference's, also if training resumes."""
    problem = with_wide_columns(problem, np.random.default_rng(seed)) if seed % 4 == 1 else problem
    if seed % 3 == 1 and problem.params.get("tree_method") is None and len(problem.X):
        setup = replace(setup, matrix="ExtMemQuantileDMatrix", batch_ends=(len(problem.X) // 2,))
    assert_equals_reference(impl, replace(problem, rounds=5), replace(setup, resume_after=first))


@law(examples=6, needs={"exact"}, seed=seeds, kind=st.sampled_from(["tree", "forest"]))
def test_dropout_follows_its_definition(impl: Target, seed: int, kind: str) -> None:
    """If every tree is dropped, each round fits the first tree again, and only the weights vary."""
    problem = ordinary_problem("reg:squarederror", np.random.default_rng(seed), 60)
    problem = problem.with_params(eta=0.4, max_depth=2)
    (first,) = impl.fit(replace(problem, rounds=1)).model.trees
    fitted = impl.fit(replace(problem.with_params(rate_drop=1, normalize_type=kind), rounds=4))
    weights = np.ones(1)
    for n_dropped in range(1, 4):
        count = n_dropped if kind == "tree" else 1
        weights = np.append(weights * count, 1) / (count + 0.4)
    for tree, weight in zip(fitted.model.trees, weights, strict=True):
        error = np.abs(tree.leaf_values(problem.X) - weight * first.leaf_values(problem.X)).max()
        assert error < ROUNDING, f"a tree of weight {weight:g} is off by {error:g}"


@law(
    examples=40,
    needs={"exact"},
    problem=_linear_problems(["small"] * 6 + ["tiny", "long"]),
    setup=setups(),
    first=st.integers(0, 2),
)
def test_equal_linear_models(impl: Target, problem: Problem, setup: Setup, first: int) -> None:
    """A linear model and its metrics equal the reference's, also if training resumes."""
    assert_equals_reference(impl, replace(problem, rounds=3), replace(setup, resume_after=first))


@law(
    examples=10,
    needs={"exact"},
    problem=_linear_problems(["small", "long", "sparse"], *ROW_SAMPLING, "weight", "custom_loss"),
    seed=seeds,
)
def test_linear_models_ignore_row_order(impl: Target, problem: Problem, seed: int) -> None:
    """Neither the order of the rows nor rows of zero weight change a linear model."""
    rng = np.random.default_rng(seed)
    weight = np.append(1, rng.choice([0, 1, 2.5], len(problem.X) - 1)).astype(np.float32)
    problem = replace(problem.with_params(top_k=2), weight=weight)
    shuffled = problem.take(rng.permutation(np.flatnonzero(weight)))
    assert_same_model(impl, impl.fit(problem), impl.fit(shuffled))


@law(
    examples=8,
    needs={"exact"},
    seed=seeds,
    selector=st.sampled_from(SELECTORS),
    l1=st.sampled_from([0.2, 0.01, 0]),
    l2=st.sampled_from([0.01, 1]),
)
def test_linear_models_solve_the_elastic_net(
    impl: Target, seed: int, selector: str, l1: float, l2: float
) -> None:
    """Under squared error, a linear model converges to scikit-learn's elastic net."""
    from sklearn.linear_model import ElasticNet, Ridge

    rng = np.random.default_rng(seed)
    X, weight = rng.normal(0.3, 1, (80, 4)).astype(np.float32), rng.integers(1, 4, 80)
    y = (X @ [2, -1, 0.1, 0] + rng.normal(3, 0.5, 80)).astype(np.float32)
    params = {"booster": "gblinear", "feature_selector": selector, "alpha": l1, "lambda": l2}
    model = impl.fit(Problem(params | {"eta": 1}, X, y, 60, weight)).model
    judge = (
        ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-12) if l1 else Ridge(l2 * sum(weight))
    )
    judge.fit(X.astype(float), y.astype(float), weight)
    assert model.linear is not None
    expected = np.append(judge.coef_, judge.intercept_ - model.base_score)
    error = np.abs(model.linear[:, 0] - expected).max()
    assert error < ROUNDING, f"the weights are off by {error:g}"
