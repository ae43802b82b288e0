"""What follows from the definition of gradient boosting, whoever implements it."""

from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from properties.compare import ROUNDING, assert_same_model, assert_same_values
from properties.laws import any_problem, law
from properties.problem import Problem, Setup
from properties.strategies import (
    COMMON,
    ROW_SAMPLING,
    SAMPLING,
    ordinary_problem,
    problems,
    seeds,
    setups,
)
from properties.targets import Target

_SQUARED_ERROR = ["reg:squarederror"]
_OTHER_LOSSES = ("custom_loss", "scale_pos_weight")  # Each changes the loss being minimised.


@law(
    examples=20,
    problem=problems(
        _SQUARED_ERROR,
        without={*ROW_SAMPLING, *_OTHER_LOSSES, "eval_metric", "monotone_constraints"},
        hard=False,
    ),
)
def test_squared_error_never_rises(impl: Target, problem: Problem) -> None:
    """On any data, no round without row sampling raises the training squared error."""
    (losses,) = impl.fit(replace(problem, rounds=5)).history.values()
    rises = np.diff(losses) > ROUNDING * losses[0]
    assert len(losses) == 5 and not rises.any(), f"the training RMSE went {losses}"


@law(examples=20, applies_to=any_problem, problem=problems())
def test_tree_limits(impl: Target, problem: Problem) -> None:
    """No tree passes `max_depth` or `max_leaves`, and no child is below `min_child_weight`."""
    limits = {"max_depth": 6, "max_leaves": 0, "min_child_weight": 1} | problem.params
    for at, tree in enumerate(impl.fit(problem).model.trees):
        paths = tree.paths()
        depth, lightest = max(map(len, paths.values())), tree.nodes["cover"][list(paths)].min()
        assert depth <= (limits["max_depth"] or depth), f"tree {at} has depth {depth}"
        assert len(paths) <= (limits["max_leaves"] or np.inf), f"tree {at} has {len(paths)} leaves"
        least = limits["min_child_weight"] * (1 - ROUNDING) * impl.takes("min_child_weight")
        assert not depth or lightest >= least, f"tree {at} has a leaf of weight {lightest}"


_STRONG_SETTINGS = {
    "eta": 0.5,
    "lambda": 50,
    "alpha": 5,
    "gamma": 5,
    "min_child_weight": 40,
    "max_delta_step": 0.05,
    "max_depth": 2,
    "max_leaves": 3,
    "max_bin": 3,
    "seed": 1,
} | dict.fromkeys(SAMPLING, 0.3)


@law(examples=1, seed=seeds)
def test_parameters_take_effect(impl: Target, seed: int) -> None:
    """Each tree parameter that the target accepts changes the model when it is set far enough."""
    problem = ordinary_problem("reg:squarederror", np.random.default_rng(seed), 200)
    problem = problem.with_params(max_depth=4, subsample=0.9, colsample_bynode=0.7)  # for the seed
    usual = impl.fit(problem).margins(problem.X)
    for name in filter(impl.takes, _STRONG_SETTINGS):
        found = impl.fit(problem.with_params(**{name: _STRONG_SETTINGS[name]})).margins(problem.X)
        assert not np.allclose(found, usual), f"{name}={_STRONG_SETTINGS[name]} changes nothing"


@law(examples=20, problem=problems(without={*ROW_SAMPLING, "weight"}), seed=seeds)
def test_rows_of_zero_weight(impl: Target, problem: Problem, seed: int) -> None:
    """Giving a row zero weight gives the same model as leaving the row out."""
    weight = np.random.default_rng(seed).choice([0, 1, 2.5], len(problem.X)).astype(np.float32)
    weight[0] = 1
    problem = replace(problem, weight=weight, custom_loss=None)  # A custom loss ignores weights.
    assert_same_model(impl, impl.fit(problem), impl.fit(problem.take(weight > 0)))


@law(
    examples=8,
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


@law(
    examples=12,
    needs={"exact"},
    problem=problems(
        _SQUARED_ERROR,
        hard=False,
        without={"gamma", "alpha", "max_delta_step", *_OTHER_LOSSES}
        | {"base_score", "boost_from_average", "base_margin"},
    ),
    exponent=st.integers(-60, 60),
)
def test_scaling_the_labels_scales_the_model(impl: Target, problem: Problem, exponent: int) -> None:
    """Under squared error, scaling the labels by a power of two scales the predictions alike."""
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


@law(examples=8, needs={"xgboost_api"}, problem=problems(COMMON, hard=False))
def test_shap_values_add_up(impl: Target, problem: Problem) -> None:
    """A row's SHAP values add up to its margin, and its interaction values to its SHAP values."""
    fitted, X = impl.fit(problem), problem.unseen_rows()
    data = impl.library.DMatrix(X, feature_types=problem.feature_types)
    values = fitted.booster.predict(data, pred_contribs=True)
    pairs = fitted.booster.predict(data, pred_interactions=True)
    margins = fitted.margins(X)
    # These are sums of float32 numbers, so even an exact target rounds them.
    allowed = ROUNDING * np.abs(values).sum(axis=-1).max()
    assert np.abs(values.sum(axis=-1) - margins).max() <= allowed, "the values miss the margin"
    assert np.abs(pairs.sum(axis=-1) - values).max() <= allowed, "the interactions miss the values"
    assert np.abs(pairs - pairs.swapaxes(-1, -2)).max() <= allowed, "they are not symmetric"
