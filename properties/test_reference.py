"""The target builds the reference's model."""

from dataclasses import replace

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

import generators
from properties.compare import assert_same_model, assert_same_predictions, assert_same_values
from properties.divergence import Mismatch, Skip
from properties.laws import any_problem, law
from properties.problem import CUSTOM_LOSSES, Problem, Setup
from properties.strategies import CONSTRAINTS, OBJECTIVES, RANKING, SAMPLING, problems, setups
from properties.targets import Target
from properties.targets.engine import Engine
from properties.targets.reference import Reference, fit_reference

# Another library sums float32 gradients in its own order, and may keep gains in float32.
OTHER_ARITHMETIC = 1e-4
_CHEAP = ["reg:squarederror", "binary:logistic"]  # The reference trains these quickly enough.


def _refuse_the_reference(impl: Target) -> None:
    if isinstance(impl, Reference):
        raise Skip("the reference would be compared with itself")


def assert_equals_reference(impl: Target, problem: Problem, setup: Setup) -> None:
    """Check that trees, node statistics, metrics and predictions have the reference's bytes."""
    _refuse_the_reference(impl)
    found, expected = impl.fit(problem, setup), fit_reference(problem, setup)
    assert_same_model(impl, found, expected)
    assert_same_predictions(impl, found, expected)


@law(
    examples=40,
    needs={"lockstep"},
    trains=False,
    applies_to=any_problem,
    problem=problems(["reg:squarederror"], ["small", "tiny", "many_bins", "sparse", "long"]),
    setup=setups(),
)
def test_equal_cuts(impl: Engine, problem: Problem, setup: Setup) -> None:
    """Every column has the reference's cuts, and every value its bin."""
    if divergence := impl.locate_in_cuts(problem, setup):
        raise Mismatch("the bins differ", divergence)


@law(examples=120, needs={"exact"}, applies_to=any_problem, problem=problems(), setup=setups())
def test_equal_models(impl: Target, problem: Problem, setup: Setup) -> None:
    """Trees, node statistics, metric histories and predictions equal the reference's."""
    assert_equals_reference(impl, problem, setup)


@law(examples=40, needs={"exact"}, problem=problems(shape="tiny"), setup=setups())
def test_equal_models_of_few_rows(impl: Target, problem: Problem, setup: Setup) -> None:
    """The model equals the reference's on 0 to 8 rows."""
    assert_equals_reference(impl, problem, setup)


@law(examples=10, needs={"exact"}, problem=problems(shape="deep"), setup=setups())
def test_equal_deep_trees(impl: Target, problem: Problem, setup: Setup) -> None:
    """The model equals the reference's when trees grow until their leaves hold single rows."""
    assert_equals_reference(impl, problem, setup)


@law(
    examples=2,
    needs={"exact"},
    problem=problems(
        ["reg:squarederror"],
        "many_bins",
        params={"max_depth": [10], "min_child_weight": [0], "lambda": [0], "max_bin": [None]},
        without={"max_leaves", "gamma", "alpha", "max_delta_step", *CONSTRAINTS},
        hard=False,
    ),
    setup=setups(),
)
def test_equal_large_trees(impl: Target, problem: Problem, setup: Setup) -> None:
    """The model equals the reference's when a tree has hundreds of nodes."""
    assert_equals_reference(impl, replace(problem, rounds=1), setup)


@law(
    examples=15,
    needs={"exact"},
    problem=problems(["reg:squarederror"]),
    loss=st.sampled_from(list(CUSTOM_LOSSES)),
    setup=setups(),
)
def test_equal_custom_models(impl: Target, problem: Problem, loss: str, setup: Setup) -> None:
    """The model equals the reference's for custom losses, with zero and negative Hessians too."""
    assert_equals_reference(impl, replace(problem, custom_loss=loss), setup)


@law(examples=12, needs={"exact"}, problem=problems(shape="wide"), setup=setups())
def test_equal_models_of_wide_data(impl: Target, problem: Problem, setup: Setup) -> None:
    """The model equals the reference's on 33 to 100 columns."""
    assert_equals_reference(impl, problem, setup)


@law(examples=8, needs={"exact"}, problem=problems(shape="sparse"), setup=setups(["csr", "array"]))
def test_equal_models_of_sparse_data(impl: Target, problem: Problem, setup: Setup) -> None:
    """The model equals the reference's on wide data that is 90% to 99.5% missing."""
    assert_equals_reference(impl, problem, setup)


@law(examples=15, needs={"exact"}, problem=problems(shape="many_bins"), setup=setups())
def test_equal_models_with_many_bins(impl: Target, problem: Problem, setup: Setup) -> None:
    """The model equals the reference's with 255 to 65,536 bins."""
    assert_equals_reference(impl, problem, setup)


@law(
    examples=12,
    needs={"exact"},
    problem=problems(shape=["long"] * 4 + ["long_and_wide"]),
    setup=setups(),
)
def test_equal_models_of_long_data(impl: Target, problem: Problem, setup: Setup) -> None:
    """The model equals the reference's on more than 4,096 rows."""
    assert_equals_reference(impl, problem, setup)


@law(
    examples=6,
    needs={"exact"},
    problem=problems(_CHEAP, "few_values", without={"eval_metric"}),
    setup=setups(),
)
def test_equal_models_of_few_valued_columns(impl: Target, problem: Problem, setup: Setup) -> None:
    """The model equals the reference's on 16,384 rows or more of columns with few values."""
    assert_equals_reference(impl, problem, setup)


@law(
    examples=3,
    needs={"exact"},
    problem=problems(_CHEAP, "very_long", without={"eval_metric"}),
    setup=setups(),
)
def test_equal_models_of_very_long_data(impl: Target, problem: Problem, setup: Setup) -> None:
    """The model equals the reference's on more than 65,536 rows."""
    assert_equals_reference(impl, problem, setup)


@law(examples=30, needs={"exact"}, problem=problems(categorical=True), setup=setups())
def test_equal_categorical_models(impl: Target, problem: Problem, setup: Setup) -> None:
    """The model equals the reference's on categorical features."""
    assert_equals_reference(impl, problem, setup)


@law(examples=20, needs={"exact", "ranking"}, problem=problems(RANKING), setup=setups())
def test_equal_ranking_models(impl: Target, problem: Problem, setup: Setup) -> None:
    """The model equals the reference's for the ranking objectives."""
    assert_equals_reference(impl, problem, setup)


@law(examples=3, needs={"exact"}, each=st.tuples(*(problems([name]) for name in OBJECTIVES)))
def test_every_objective_and_metric_equals_the_reference(
    impl: Target, each: tuple[Problem, ...]
) -> None:
    """Under every objective, the model, predictions and all its metrics are the reference's."""
    for problem in each:
        metrics = list(OBJECTIVES[problem.objective].metrics)
        assert_equals_reference(impl, problem.with_params(eval_metric=metrics), Setup())


@law(examples=2, needs={"exact"}, seed=st.integers(0, 1000), policy=st.booleans(), setup=setups())
def test_equal_models_of_real_tables(impl: Target, seed: int, policy: bool, setup: Setup) -> None:
    """The model equals the reference's on scikit-learn's breast-cancer and digits tables."""
    params = {"seed": seed, "subsample": 0.8, "grow_policy": "lossguide" if policy else "depthwise"}
    cancer = {"objective": "binary:logistic", "colsample_bynode": 0.8}
    digits = {"objective": "multi:softprob", "num_class": 10, "max_depth": 3}
    assert_equals_reference(impl, Problem(params | cancer, *generators.get_cancer(), 3), setup)
    assert_equals_reference(impl, Problem(params | digits, *generators.get_digits(), 1), setup)


@law(
    examples=20,
    problem=problems(
        ["reg:squarederror"],
        params={"min_child_weight": [0.75, 2.75], "gamma": [0.001, 0.3]},
        without={*SAMPLING, *CONSTRAINTS, "max_bin", "max_leaves", "max_delta_step", "base_margin"}
        | {"num_parallel_tree", "alpha"},
        categorical=False,
        hard=False,
    ),
)
def test_close_to_reference(impl: Target, problem: Problem) -> None:
    """Where the answer is unique, training predictions are within 1e-4 of the reference's."""
    _refuse_the_reference(impl)
    # With few distinct values, every library cuts between all of them. Missing values are filled
    # in, as libraries differ on whether a split may set them apart from all the other values.
    problem = replace(problem, X=np.nan_to_num(problem.X).clip(-20, 20).round())
    if not impl.exhaustive:  # Without penalties every feature gains, so none is passed over.
        problem = problem.with_params(**{"lambda": 0, "gamma": 0})
    if not impl.takes("min_child_weight"):
        problem = problem.with_params(min_child_weight=0)
    if impl.symmetric:  # Only a stump is both symmetric and the best tree of its depth.
        problem = problem.with_params(max_depth=1)
    found = impl.fit(problem).predict(problem.X)  # This ends an example that both must refuse.
    expected = fit_reference(problem, Setup()).predict(problem.X)
    for sign in (1, -1):  # Discard near ties, which a nudge to the labels decides otherwise.
        nudge = sign * 1e-5 * np.random.default_rng(0).normal(size=problem.y.shape)
        nudged = fit_reference(replace(problem, y=problem.y + nudge), Setup())
        assume(np.allclose(nudged.predict(problem.X), expected, atol=OTHER_ARITHMETIC))
    assert_same_values(impl, found, expected, tolerance=OTHER_ARITHMETIC)
