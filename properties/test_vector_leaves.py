"""Trees with a value for every output in each leaf."""

from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from properties.laws import law
from properties.problem import Problem, Setup
from properties.strategies import problems, seeds, setups
from properties.targets import Target
from properties.test_boosters import DROPOUT
from properties.test_precision import with_wide_columns
from properties.test_reference import assert_equals_reference

VECTOR_LEAVES: dict[str, list[Any]] = {
    "multi_strategy": ["multi_output_tree"],
    "tree_method": [None],
    "sampling_method": [None, "gradient_based"],
}
_STRATEGIES = ["multi_output_tree", "multi_output_tree", "one_output_per_tree"]
_OBJECTIVES = ["multi:softprob", "reg:squarederror", "binary:logistic", "reg:quantileerror"]


@law(
    examples=40,
    needs={"lockstep"},
    problem=problems(_OBJECTIVES, ["small", "small", "tiny", "sparse"], params=VECTOR_LEAVES),
    setup=setups(),
    first=st.integers(0, 2),
    seed=seeds,
)
def test_equal_models_with_vector_leaves(
    impl: Target, problem: Problem, setup: Setup, first: int, seed: int
) -> None:
    """With vector leaves, the model equals the reference's, also if training resumes."""
    assume(problem.n_outputs > 1)
    problem = with_wide_columns(problem, np.random.default_rng(seed)) if seed % 4 == 1 else problem
    if seed % 3 == 1 and len(problem.X):
        setup = replace(setup, matrix="ExtMemQuantileDMatrix", batch_ends=(len(problem.X) // 2,))
    assert_equals_reference(impl, replace(problem, rounds=3), replace(setup, resume_after=first))


@law(
    examples=20,
    needs={"lockstep"},
    problem=problems(_OBJECTIVES, params=VECTOR_LEAVES | DROPOUT | {"subsample": [None, 0.6]}),
    setup=setups(),
    strategies=st.tuples(st.sampled_from(_STRATEGIES), st.sampled_from(_STRATEGIES)),
    first=st.integers(0, 3),
)
def test_equal_models_with_both_kinds_of_leaves(
    impl: Target, problem: Problem, setup: Setup, strategies: tuple[str, str], first: int
) -> None:
    """With dropout, and rounds of vector and scalar leaves, the model equals the reference's."""
    assume(problem.n_outputs > 1)
    problem = replace(problem.with_params(multi_strategy=strategies[1]), rounds=4)
    earlier = {"multi_strategy": strategies[0]}
    assert_equals_reference(
        impl, problem, replace(setup, resume_after=first, before_resuming=earlier)
    )


@law(
    examples=4,
    needs={"lockstep"},
    problem=problems(_OBJECTIVES[:1], ["long", "many_bins"], params=VECTOR_LEAVES),
    setup=setups(),
)
def test_equal_vector_leaves_of_long_data(impl: Target, problem: Problem, setup: Setup) -> None:
    """With vector leaves, the model equals the reference's on thousands of rows or of bins."""
    assert_equals_reference(impl, replace(problem, rounds=2), setup)
