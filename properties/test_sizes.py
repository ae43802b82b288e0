"""Problems at the sizes where kernels change their method, which drawn problems seldom reach."""

import numpy as np
from hypothesis import strategies as st

from properties.compare import assert_same_values
from properties.laws import law
from properties.problem import Problem, Setup
from properties.strategies import seeds
from properties.targets import Target
from properties.targets.reference import fit_reference
from properties.test_reference import assert_equals_reference

_ODD_CODES = [-1, -0.5, 0.5, 2**24, 2**32, 1e30, np.nan]


def _with_levels(rng: np.random.Generator, codes: np.ndarray, **params: float) -> Problem:
    """Make a problem of one categorical column, whose levels' labels often tie."""
    y = rng.normal(0, 4, codes.max() + 1).round()[codes]
    params = {"max_depth": 2, "min_child_weight": 0, "lambda": 0, **params}
    return Problem(params, codes[:, None].astype(np.float32), y, 1, feature_types=["c"])


@law(examples=1, needs={"exact"}, seed=seeds)
def test_equal_models_of_many_levels(impl: Target, seed: int) -> None:
    """The model equals the reference's on more categories than a group of threads sorts at once."""
    rng = np.random.default_rng(seed)
    for n_levels, most in (600, 3), (1500, 200), (1100, 600):
        codes = rng.permutation(3 * n_levels) % n_levels
        assert_equals_reference(impl, _with_levels(rng, codes, max_cat_threshold=most), Setup())


@law(examples=3, needs={"exact", "xgboost_api"}, seed=seeds, gap=st.sampled_from([1, 7, 5000]))
def test_equal_predictions_of_any_code(impl: Target, seed: int, gap: int) -> None:
    """Category codes that are far apart, unknown or out of range are scored as by the reference."""
    rng = np.random.default_rng(seed)
    for step in {gap, 5000}:
        problem = _with_levels(rng, step * rng.integers(12, size=200), max_cat_threshold=3)
        problem.y[problem.X[:, 0] == 0] = 99  # A code near 0 must not pass for this level.
        near = np.unique(problem.X)[:, None] + [0, 1, 32, 64]
        X = np.append(near, _ODD_CODES).astype(np.float32)[:, None]
        found = impl.fit(problem).booster.inplace_predict(X)
        assert_same_values(impl, found, fit_reference(problem, Setup()).predict(X))


@law(examples=1, needs={"exact"}, seed=seeds)
def test_equal_models_where_bins_fill_a_byte(impl: Target, seed: int) -> None:
    """The model equals the reference's on 255 to 257 bins, with gaps in the test set alone."""
    rng = np.random.default_rng(seed)
    for n_bins in (255, 256, 257):
        X = np.column_stack([np.zeros(600), rng.permutation(600) % n_bins]).astype(np.float32)
        y = (X[:, 1] == n_bins - 1) * 9 + rng.normal(size=600)
        problem = Problem({"max_bin": 300, "max_depth": 2}, X, y, 1)
        assert_equals_reference(impl, problem, Setup(held_out=True))


@law(examples=1, needs={"exact"}, seed=seeds)
def test_equal_models_of_huge_histograms(impl: Target, seed: int) -> None:
    """The model equals the reference's when a column has more bins than shared memory holds."""
    X = np.random.default_rng(seed).normal(size=(12_000, 2)).astype(np.float32)
    problem = Problem({"max_bin": 65_536, "max_depth": 2}, X, np.sin(3 * X).sum(axis=1), 1)
    assert_equals_reference(impl, problem, Setup())
    if "sparse" in impl.capabilities:
        assert_equals_reference(impl, problem, Setup(container="csr"))


@law(examples=1, needs={"exact"}, seed=seeds)
def test_equal_models_with_a_late_outlier(impl: Target, seed: int) -> None:
    """The model equals the reference's when one late row of many decides the gradients' scale."""
    rng = np.random.default_rng(seed)
    X, y = rng.integers(9, size=(9000, 1)).astype(np.float32), rng.normal(size=(9000, 3))
    y[rng.integers(4000, 9000, 3), range(3)] = 500
    assert_equals_reference(impl, Problem({"max_depth": 1}, X, y, 1), Setup())


@law(examples=1, needs={"xgboost_api"}, seed=seeds)
def test_margins_of_very_wide_rows(impl: Target, seed: int) -> None:
    """With up to 33,000 columns, a margin is the intercept plus the leaves that the row reaches."""
    rng = np.random.default_rng(seed)
    for shape in (33, 33_000), (2200, 130):
        X, used = np.zeros(shape, np.float32), [7, -100, -1]
        X[:, used] = rng.choice([np.nan, 1, 2, 3], (len(X), len(used)))
        y = np.nan_to_num(X[:, used], nan=5) @ [1, 2, 4]
        fitted = impl.fit(Problem({"max_depth": 3, "max_bin": 4}, X, y, 2))
        expected = np.tile(fitted.model.base_score, len(X))
        for tree in fitted.model.trees:
            expected += tree.leaf_values(X)
        assert_same_values(impl, fitted.margins(X), expected, "margins")


@law(examples=4, needs={"lockstep"}, trains=False, row=st.integers(0, 2999), which=st.booleans())
def test_one_infinite_gradient_is_refused(impl: Target, row: int, which: bool) -> None:
    """A single gradient or Hessian that is not finite stops training, wherever its row lies."""
    data = impl.library.DMatrix(np.arange(3000.0)[:, None], np.zeros(3000))
    for wrong in (np.inf, np.nan):
        pair = np.ones((2, 3000))
        pair[int(which), row] = wrong
        try:
            impl.train({}, data, 1, obj=lambda *_, pair=pair: pair)
        except ValueError as error:
            assert "infinity" in str(error), f"the refusal does not name its cause: {error}"
        else:
            raise AssertionError(f"a tree grew although row {row} has {wrong}")
