"""The target agrees with itself, however the work is arranged."""

from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fastimpl.runtime.processor import instruction_sets
from properties.compare import assert_same_model, assert_same_predictions, assert_same_values
from properties.divergence import Skip
from properties.fingerprinting import fingerprint
from properties.laws import any_problem, law
from properties.problem import Problem, Setup
from properties.report import OWN
from properties.strategies import (
    OBJECTIVES,
    POINTWISE,
    RANKING,
    ROW_SAMPLING,
    problems,
    seeds,
    setups,
)
from properties.targets import Target
from properties.targets.containers import CONTAINERS

_MIXED = ["small", "long"] * 2 + ["tiny", "wide", "sparse", "deep", "many_bins", "few_values"]
_LARGE = ["long"] * 4 + ["long_and_wide", "sparse", "wide", "few_values", "very_long"]
_USUAL = ["small", "small", "long"]


def _without_queries(problem: Problem) -> bool:
    return problem.qid is None


def _not_approx(problem: Problem) -> bool:
    return problem.params.get("tree_method") != "approx"


def _unordered(problem: Problem) -> bool:
    """Tell whether the model should be independent of the order of the rows.

    Even without queries, a ranking objective breaks ties by row order.
    """
    ranks = problem.objective.startswith("rank:")
    return _without_queries(problem) and not ranks and problem.params.get("subsample", 1) == 1


def assert_setups_agree(impl: Target, problem: Problem, usual: Setup, *others: Setup) -> None:
    expected = impl.fit(problem, usual)
    for setup in others:
        found = impl.fit(problem, setup)
        assert_same_model(impl, found, expected)
        assert_same_predictions(impl, found, expected)


@law(examples=5, applies_to=any_problem, problem=problems(shape=_USUAL))
def test_repeatable(impl: Target, problem: Problem) -> None:
    """Training twice gives the same model."""
    fitted = impl.fit(problem)
    assert_same_model(impl, impl.fit(problem), fitted)
    if problem.usage is not None:
        impl.fingerprints[OWN] = fingerprint(fitted.model.with_usage(problem.usage))
        impl.curves |= {f"{OWN} ({name})": values for name, values in fitted.history.items()}


@law(
    examples=15,
    needs={"threads"},
    applies_to=any_problem,
    problem=problems(shape=_LARGE),
    threads=st.sampled_from([2, 3, 7]),
)
def test_thread_count(impl: Target, problem: Problem, threads: int) -> None:
    """The number of threads does not change the model."""
    assert_setups_agree(impl, problem, Setup(), Setup(threads=threads))


@law(
    examples=25,
    needs={"instruction_sets"},
    applies_to=any_problem,
    problem=problems(shape=_MIXED),
    setup=setups(),
)
def test_instruction_sets(impl: Target, problem: Problem, setup: Setup) -> None:
    """The portable, AVX2 and AVX-512 code give the same model and predictions."""
    if impl.device != "cpu":
        raise Skip("only the device cpu has a choice of instruction set")
    if len(instruction_sets()) == 1:
        raise Skip("this processor runs only the portable code")
    each = [replace(setup, instruction_set=name) for name in instruction_sets()]
    assert_setups_agree(impl, problem, *each)


@law(
    examples=20,
    needs={"devices"},
    applies_to=any_problem,
    problem=problems(shape=[*_MIXED, "long_and_wide"]) | problems(RANKING),
    setup=setups(),
)
def test_devices(impl: Target, problem: Problem, setup: Setup) -> None:
    """The device gives the CPU's model and predictions."""
    if impl.device == "cpu":
        raise Skip("compares another device with the CPU")
    assert_setups_agree(impl, problem, replace(setup, device="cpu"), setup)


@law(
    examples=25,
    applies_to=_unordered,
    problem=problems(shape=_USUAL, without=ROW_SAMPLING),
    seed=seeds,
)
def test_row_order(impl: Target, problem: Problem, seed: int) -> None:
    """Without row sampling, shuffling the training rows does not change the model."""
    order = np.random.default_rng(seed).permutation(len(problem.X))
    assert_same_model(impl, impl.fit(problem.take(order)), impl.fit(problem))


@law(
    examples=20,
    needs={"exact"},
    trains=False,
    problem=problems(RANKING) | problems(),
    seed=seeds,
)
def test_metrics_ignore_row_order(impl: Target, problem: Problem, seed: int) -> None:
    """Shuffling the rows, within their queries, changes no metric, even where predictions tie."""
    rng, n_rows = np.random.default_rng(seed), len(problem.X)
    margins = rng.integers(3, size=(n_rows, problem.n_outputs)).astype(np.float32)
    metrics = list(OBJECTIVES[problem.objective].metrics)
    problem = replace(problem.with_params(eta=0, eval_metric=metrics), base_margin=margins)
    order = rng.permutation(n_rows)
    if problem.qid is None:
        shuffled = problem.take(order)
    else:
        order = order[np.argsort(problem.qid[order], kind="stable")]
        shuffled = replace(replace(problem, weight=None).take(order), weight=problem.weight)
    found, expected = impl.fit(shuffled).history, impl.fit(problem).history
    for name, values in expected.items():
        assert_same_values(impl, np.array(found[name]), np.array(values), name)


@law(
    examples=25,
    needs={"resume"},
    applies_to=any_problem,
    problem=problems(params={"subsample": [0.6, None]}),
    first=st.integers(1, 3),
)
def test_resuming(impl: Target, problem: Problem, first: int) -> None:
    """Saving a model, loading it and training on gives the model of an unbroken run."""
    problem = replace(problem, rounds=max(problem.rounds, first + 1))
    assert_setups_agree(impl, problem, Setup(), Setup(resume_after=first))


@law(examples=8, needs={"resume", "ranking", "exact"}, problem=problems(RANKING))
def test_resuming_ranking(impl: Target, problem: Problem) -> None:
    """Resuming keeps the pairs that ranking draws and the position biases that it has learned."""
    problem = replace(problem.with_params(lambdarank_unbiased=True), rounds=3)
    assert_setups_agree(impl, problem, Setup(), Setup(resume_after=2))


@law(
    examples=20,
    needs={"sparse"},
    applies_to=lambda problem: problem.X.dtype != np.longdouble,  # Float64 would round these.
    problem=problems(shape=[*_USUAL, "tiny", "sparse"]),
    container=st.sampled_from(list(CONTAINERS)[1:]),
)
def test_containers(impl: Target, problem: Problem, container: str) -> None:
    """Sparse, column-major, strided, float64 and data-frame input give the array's model."""
    assert_setups_agree(impl, problem, Setup(), Setup(container=container))


@law(
    examples=20,
    needs={"batches"},
    applies_to=lambda problem: _without_queries(problem) and _not_approx(problem),
    problem=problems(POINTWISE[:3], _USUAL, without={"tree_method", "feature_weights"}),
    ends=st.lists(st.integers(1, 99), min_size=1, max_size=4, unique=True),
    matrix=st.sampled_from(["QuantileDMatrix", "ExtMemQuantileDMatrix"]),
)
def test_batches(impl: Target, problem: Problem, ends: list[int], matrix: str) -> None:
    """Rows that arrive in batches, kept in memory or on disk, give the model of one array."""
    rows = sorted({max(1, len(problem.X) * percent // 100) for percent in ends})
    matrix = matrix if hasattr(impl.library, matrix) else "QuantileDMatrix"
    assert_setups_agree(impl, problem, Setup(), Setup(matrix=matrix, batch_ends=tuple(rows)))


@law(
    examples=12,
    needs={"batches"},
    applies_to=_not_approx,
    problem=problems(shape=[*_USUAL, "sparse"], without={"tree_method"}),
)
def test_quantile_matrix(impl: Target, problem: Problem) -> None:
    """`QuantileDMatrix` gives the model and the test-set metrics of `DMatrix`."""
    usual = Setup(held_out=True)
    assert_setups_agree(impl, problem, usual, replace(usual, matrix="QuantileDMatrix"))


@law(
    examples=12,
    needs={"lockstep"},
    applies_to=any_problem,
    problem=problems(),
    before=st.sampled_from([{"max_bin": 5}, {"tree_method": "approx"}, {"eta": 0.9, "seed": 5}]),
)
def test_matrix_reuse(impl: Target, problem: Problem, before: dict[str, Any]) -> None:
    """What a matrix was used for before does not change the next model trained on it."""
    assert_setups_agree(impl, problem, Setup(), Setup(used_before=before))


@law(examples=15, applies_to=any_problem, problem=problems(shape=_USUAL), seed=seeds)
def test_rows_are_predicted_alone(impl: Target, problem: Problem, seed: int) -> None:
    """A row's prediction does not depend on which rows come with it."""
    rng, fitted, X = np.random.default_rng(seed), impl.fit(problem), problem.unseen_rows()
    together = fitted.margins(X)
    # The engine changes its method at 2,000 rows, or at 40,000 for a model of one tree.
    for count in (1, 67, 41_000 if len(fitted.model.trees) == 1 else 2100):
        rows = rng.integers(len(X), size=count)
        assert_same_values(impl, fitted.margins(X[rows]), together[rows], "margins")


@law(examples=12, needs={"xgboost_api", "resume"}, applies_to=any_problem, problem=problems())
def test_prediction_paths(impl: Target, problem: Problem) -> None:
    """Predicting in place, or with a model that was saved and loaded, changes no prediction."""
    fitted, X = impl.fit(problem), problem.unseen_rows()
    expected = fitted.margins(X)
    boosters = [fitted.booster]
    boosters += [
        impl.library.Booster(model_file=fitted.booster.save_raw(f)) for f in ("json", "ubj")
    ]
    for booster in boosters:
        booster.set_param({"device": impl.device, "nthread": 1, "verbosity": 0})
        found = booster.inplace_predict(X, predict_type="margin")
        assert_same_values(impl, found, expected, "margins")
