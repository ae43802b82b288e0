"""Models keep to their monotone and interaction constraints."""

import json
from contextlib import suppress

import numpy as np

from properties.divergence import Skip, Unsupported
from properties.laws import law
from properties.problem import Problem
from properties.strategies import (
    OBJECTIVES,
    interaction_constraints,
    monotone_constraints,
    ordinary_problem,
    problems,
    seeds,
)
from properties.targets import Fitted, Target


def assert_monotone(fitted: Fitted) -> None:
    """Check that margins obey each constraint as its feature sweeps its values, in 20 rows."""
    problem = fitted.problem
    directions, rows = problem.params["monotone_constraints"], problem.unseen_rows()[:20]
    for feature in np.flatnonzero(directions):
        column = problem.X[:, feature]
        values = np.unique(column[~np.isnan(column)])
        if len(values) < 2:
            continue
        values = values[:: len(values) // 500 + 1]
        grid = np.repeat(rows, len(values), axis=0)
        grid[:, feature] = np.tile(values, len(rows))
        margins = directions[feature] * fitted.margins(grid).reshape(len(rows), len(values), -1)
        falls = margins[:, 1:] < margins[:, :-1]
        assert not falls.any(), f"{problem.objective}: a margin goes against feature {feature}"


def assert_paths_stay_in_groups(fitted: Fitted) -> None:
    name, groups = fitted.problem.objective, fitted.problem.params["interaction_constraints"]
    allowed = list(map(set, json.loads(groups)))
    for at, tree in enumerate(fitted.model.trees):
        for path in map(set, tree.paths().values()):
            within = len(path) < 2 or any(path <= group for group in allowed)
            assert within, f"{name}: tree {at} joins features {path}, but the groups are {groups}"


@law(
    examples=20,
    needs={"constraints"},
    applies_to=lambda problem: "monotone_constraints" in problem.params,
    problem=problems(without={"base_margin"}),
    seed=seeds,
)
def test_monotone_constraints(impl: Target, problem: Problem, seed: int) -> None:
    """Raising a feature never moves a margin against that feature's constraint."""
    if "monotone_constraints" not in problem.params:
        drawn = monotone_constraints(np.random.default_rng(seed), problem.categorical)
        problem = problem.with_params(monotone_constraints=drawn)
    assert_monotone(impl.fit(problem))


@law(
    examples=20,
    needs={"constraints"},
    applies_to=lambda problem: "interaction_constraints" in problem.params,
    problem=problems(),
    seed=seeds,
)
def test_interaction_constraints(impl: Target, problem: Problem, seed: int) -> None:
    """The features on a path from root to leaf are one feature, or lie in one group."""
    if not impl.takes("interaction_constraints"):
        raise Skip("needs interaction constraints")
    if "interaction_constraints" not in problem.params:
        drawn = interaction_constraints(np.random.default_rng(seed), problem.X.shape[1])
        problem = problem.with_params(interaction_constraints=drawn)
    assert_paths_stay_in_groups(impl.fit(problem))


@law(examples=2, needs={"constraints"}, seed=seeds)
def test_constraints_hold_under_every_objective(impl: Target, seed: int) -> None:
    """Margins follow monotone constraints, and a path's features share an interaction group."""
    rng = np.random.default_rng(seed)
    for name in impl.offered(OBJECTIVES):
        problem = ordinary_problem(name, rng, 120).with_params(
            monotone_constraints=tuple(rng.permutation([1, -1, 1, 0]).tolist()),
            interaction_constraints=interaction_constraints(rng, 4),
            min_child_weight=0,
            max_depth=4,
        )
        if name == "reg:quantileerror" and "xgboost_api" not in impl.capabilities:
            problem = problem.with_params(quantile_alpha=0.3)  # Others fit one quantile at a time.
        with suppress(Unsupported):
            fitted = impl.fit(problem)
            assert_monotone(fitted)
            if impl.takes("interaction_constraints"):
                assert_paths_stay_in_groups(fitted)
