"""Whole numbers that are equal in float32 stay apart."""

from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from properties.compare import assert_same_model, assert_same_values
from properties.laws import law
from properties.problem import Problem, Setup
from properties.strategies import problems, seeds
from properties.targets import Target
from properties.targets.reference import Reference, fit_reference

# These are the first integers that float32 rounds, a date, seconds and nanoseconds since 1970.
_ORIGINS = [2**24 - 20, 20_240_101, 1_700_000_000, -1_700_000_000, 1_700_000_000 * 10**9]
_MATRICES = ["DMatrix", "QuantileDMatrix", "ExtMemQuantileDMatrix"]


def with_wide_columns(problem: Problem, rng: np.random.Generator) -> Problem:
    """Replace numeric columns by large numbers in the same order: close, far apart or both."""
    X = problem.X.astype(np.float64)
    for feature in np.flatnonzero(~problem.categorical)[:4]:
        present = ~np.isnan(X[:, feature])
        distinct, ranks = np.unique(X[present, feature], return_inverse=True)
        origin = rng.choice(_ORIGINS)
        gaps = np.where(rng.random(len(distinct)) < rng.choice([0, 0.05, 0.5]), 1e6, 1)
        values = origin + np.cumsum(gaps) * max(
            np.spacing(abs(origin) * 2.0), rng.choice([1, 0.25])
        )
        if len(values) > 2 and rng.random() < 0.3:
            values[[0, -1]] = np.finfo(np.float32).min, np.finfo(np.float32).max
        X[present, feature] = values[ranks]
    return replace(problem, X=X)


@law(
    examples=30,
    needs={"exact"},
    problem=problems(["reg:squarederror", "binary:logistic"], ["small", "small", "many_bins"]),
    seed=seeds,
)
def test_equal_models_of_wide_values(impl: Target, problem: Problem, seed: int) -> None:
    """On numbers beyond 2^24, every container, matrix and batching gives the reference's model."""
    rng = np.random.default_rng(seed)
    problem, setup = with_wide_columns(problem, rng), Setup()
    if {"sparse", "batches", "resume"} <= {*impl.capabilities}:
        is_hist = problem.params.get("tree_method", "hist") == "hist"
        matrix = str(rng.choice(_MATRICES if is_hist else _MATRICES[:1]))
        n_ends = rng.integers(matrix == _MATRICES[-1], 3)
        setup = Setup(
            container=str(rng.choice(["array", "csr", "frame", "strided"])),
            matrix=matrix,
            batch_ends=tuple(sorted(rng.integers(len(problem.X), size=n_ends).tolist())),
            resume_after=int(rng.integers(problem.rounds)),
        )
    found, expected = impl.fit(problem, setup), fit_reference(problem, setup)
    if not isinstance(impl, Reference):
        assert_same_model(impl, found, expected)
    for X in (problem.X, np.where(problem.categorical, problem.X, problem.X - 1)):
        assert_same_values(impl, found.margins(X), expected.margins(X), "margins")


@law(examples=15, needs={"exact"}, origin=st.sampled_from(_ORIGINS), seed=seeds)
def test_wide_values_are_told_apart(impl: Target, origin: int, seed: int) -> None:
    """A tree can part any two neighbouring integers, also if the rest of the column is far away."""
    rng = np.random.default_rng(seed)
    far = rng.integers(10**4, abs(origin), rng.choice([0, 5, 2000]))
    offsets = np.append(np.arange(40).repeat(100), far)
    y = 1.0 * (offsets >= rng.integers(1, 40))
    params = {"eta": 1, "lambda": 0, "max_depth": 1, "base_score": 0}
    problem = Problem(params, (origin + offsets)[:, None], y, rounds=1)
    assert_same_values(impl, impl.fit(problem).predict(problem.X), y.astype(np.float32))
