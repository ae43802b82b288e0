"""What follows from the definition of gradient boosting, whoever implements it."""

import ast
from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from properties.compare import ROUNDING, assert_same_model, assert_same_values
from properties.laws import law
from properties.problem import Problem, Setup
from properties.strategies import (
    ROW_SAMPLING,
    interaction_constraints,
    monotone_constraints,
    problems,
    seeds,
    setups,
)
from properties.targets import Target

_SQUARED_ERROR = ["reg:squarederror"]


@law(
    examples=20,
    problem=problems(
        _SQUARED_ERROR,
        without={*ROW_SAMPLING, "custom_loss", "eval_metric", "monotone_constraints"},
        hard=False,
    ),
)
def test_squared_error_never_rises(impl: Target, problem: Problem) -> None:
    """On any data, no round without row sampling raises the training squared error."""
    (losses,) = impl.fit(replace(problem, rounds=5)).history.values()
    rises = np.diff(losses) > ROUNDING * losses[0]
    assert len(losses) == 5 and not rises.any(), f"the training RMSE went {losses}"


@law(
    examples=20,
    needs={"constraints"},
    applies_to=lambda problem: "monotone_constraints" in problem.params,
    problem=problems(without={"base_margin"}),
    seed=seeds,
)
def test_monotone_constraints(impl: Target, problem: Problem, seed: int) -> None:
    """Raising a feature never moves a margin against that feature's constraint."""
    rng, X = np.random.default_rng(seed), problem.X
    drawn = monotone_constraints(rng, problem.feature_types or ["q"] * X.shape[1])
    directions = problem.params.get("monotone_constraints", drawn)
    fitted = impl.fit(problem.with_params(monotone_constraints=directions))
    rows = problem.unseen_rows()[:20]
    for feature in np.flatnonzero(directions):
        values = np.unique(X[~np.isnan(X[:, feature]), feature])
        if len(values) < 2:
            continue
        values = values[:: len(values) // 500 + 1]
        grid = np.repeat(rows, len(values), axis=0)
        grid[:, feature] = np.tile(values, len(rows))
        margins = directions[feature] * fitted.margins(grid).reshape(len(rows), len(values), -1)
        falls = margins[:, 1:] < margins[:, :-1]
        assert not falls.any(), f"a margin goes against the constraint on feature {feature}"


@law(
    examples=20,
    needs={"constraints"},
    applies_to=lambda problem: "interaction_constraints" in problem.params,
    problem=problems(),
    seed=seeds,
)
def test_interaction_constraints(impl: Target, problem: Problem, seed: int) -> None:
    """The features on a path from root to leaf are one feature, or lie in one group."""
    drawn = interaction_constraints(np.random.default_rng(seed), problem.X.shape[1])
    groups = problem.params.get("interaction_constraints", drawn)
    fitted = impl.fit(problem.with_params(interaction_constraints=groups))
    for at, tree in enumerate(fitted.model.trees):
        for features in map(set, tree.paths().values()):
            within = any(features <= set(group) for group in ast.literal_eval(groups))
            assert within or len(features) < 2, f"tree {at} joins {features}; groups: {groups}"


@law(examples=20, applies_to=lambda problem: True, problem=problems())
def test_tree_limits(impl: Target, problem: Problem) -> None:
    """No tree passes `max_depth` or `max_leaves`, and no child is below `min_child_weight`."""
    limits = {"max_depth": 6, "max_leaves": 0, "min_child_weight": 1} | problem.params
    for at, tree in enumerate(impl.fit(problem).model.trees):
        paths = tree.paths()
        depth, lightest = max(map(len, paths.values())), tree.nodes["cover"][list(paths)].min()
        assert depth <= (limits["max_depth"] or depth), f"tree {at} has depth {depth}"
        assert len(paths) <= (limits["max_leaves"] or np.inf), f"tree {at} has {len(paths)} leaves"
        least = limits["min_child_weight"] * (1 - ROUNDING)
        assert not depth or lightest >= least, f"tree {at} has a leaf of weight {lightest}"


@law(examples=20, problem=problems(without={*ROW_SAMPLING, "weight"}), seed=seeds)
def test_rows_of_zero_weight(impl: Target, problem: Problem, seed: int) -> None:
    """A row of zero weight counts as little as a row that is not there."""
    weight = np.random.default_rng(seed).choice([0, 1, 2.5], len(problem.X)).astype(np.float32)
    weight[0] = 1
    problem = replace(problem, weight=weight, custom_loss=None)  # a custom loss ignores weights
    assert_same_model(impl, impl.fit(problem), impl.fit(problem.take(weight > 0)))


@law(
    examples=8,
    needs={"xgboost_api"},
    problem=problems(
        _SQUARED_ERROR,
        ["many_bins", "small", "wide"],
        params={"max_depth": [3, 6, 6, 9], "max_leaves": [None], "min_child_weight": [0]},
        without={"base_margin", "num_parallel_tree", "gamma", "tree_method"},
    ),
    rounds=st.sampled_from([3, 20, 40, 40]),
    setup=setups(),
)
def test_margins_are_sums_of_leaves(
    impl: Target, problem: Problem, rounds: int, setup: Setup
) -> None:
    """With many trees and rows, a margin is the intercept plus the leaves that the row reaches."""
    fitted, X = impl.fit(replace(problem, rounds=rounds), setup), problem.unseen_rows()
    expected = np.tile(fitted.model.base_score, (len(X), 1))
    for tree in fitted.model.trees:
        expected[:, tree.output] += tree.leaf_values(X)
    rows = np.arange(4161) % len(X)
    found = fitted.margins(X[rows]).reshape(len(rows), -1)
    assert_same_values(impl, found, expected[rows], "margins")
