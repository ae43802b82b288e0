"""Laws about input data: frames, categories, bins and weights."""

from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

import generators
from properties.compare import assert_same_values
from properties.laws import law
from properties.models import read_model
from properties.problem import Problem
from properties.strategies import problems, seeds
from properties.targets import Target

matrix_classes = st.sampled_from(["DMatrix", "QuantileDMatrix"])


def _frame(problem: Problem, rng: np.random.Generator, text: bool) -> Any:
    """Make a frame of the features, with each column's levels and some unused ones shuffled."""
    import pandas as pd  # The command's own process is spared this import.

    columns: dict[str, Any] = {}
    for index, column in enumerate(problem.X.T):
        if problem.categorical[index]:
            present = column == column
            levels = rng.permutation(np.union1d(column[present], rng.integers(50, size=3)))
            codes = pd.Index(levels).get_indexer(column)
            names = [f"level {int(level):08}" if text else int(level) for level in levels]
            column = pd.Categorical.from_codes(codes, names)
        columns[f"f{index}"] = column
    return pd.DataFrame(columns)


def _margins(impl: Target, problem: Problem, matrix: str, seen: Any, scored: Any) -> np.ndarray:
    options = {"max_bin": problem.params.get("max_bin", 256)} if matrix != "DMatrix" else {}
    fields = {"weight": problem.weight, "base_margin": problem.base_margin}
    types = problem.feature_types if isinstance(seen, np.ndarray) else None
    data = getattr(impl.library, matrix)(
        seen, feature_types=types, **problem.targets | fields, **options
    )
    booster = impl.train(problem.params | {"verbosity": 0}, data, problem.rounds)
    return booster.predict(impl.library.DMatrix(scored, feature_types=types), output_margin=True)


@law(
    examples=20,
    needs={"lockstep"},
    problem=problems(
        categorical=True,
        without={"custom_loss", "feature_weights"},
        params={"tree_method": ["hist"]},
    ),
    matrix=matrix_classes,
    text=st.booleans(),
    seed=seeds,
)
def test_order_of_levels_does_not_matter(
    impl: Target, problem: Problem, matrix: str, text: bool, seed: int
) -> None:
    """Frames predict as bare codes do, in whatever order they list their levels and columns."""
    impl.fit(problem)  # This ends the example if the labels are ones that must be refused.
    rng = np.random.default_rng(seed)
    unseen = replace(problem, X=problem.unseen_rows())
    scored = _frame(unseen, rng, text)
    found = _margins(impl, problem, matrix, _frame(problem, rng, text), scored.iloc[:, ::-1])
    assert_same_values(impl, found, _margins(impl, problem, "DMatrix", problem.X, unseen.X))


@law(
    examples=10,
    needs={"xgboost_api"},
    rows=st.integers(1, 1000),
    columns=st.integers(1, 100),
    sparsity=st.floats(0, 0.99),
)
def test_bins_read_back(impl: Target, rows: int, columns: int, sparsity: float) -> None:
    """A QuantileDMatrix reads back a number in each value's bin, and none for a missing value."""
    library = impl.library
    X, y = generators.make_sparse_regression(rows, columns, sparsity, False)
    filled, _ = generators.make_sparse_regression(rows, columns, sparsity, True)
    data = library.QuantileDMatrix(X, y)
    found = data.get_data()
    containers = [filled]
    if impl.device.startswith("cuda"):
        import cupy

        containers.append(cupy.asarray(filled))
    for container in containers:
        other = library.QuantileDMatrix(container).get_data()
        for name in ("indptr", "indices", "data"):
            assert np.array_equal(getattr(found, name), getattr(other, name)), f"{name} differs"
    assert np.array_equal(found.indptr, X.indptr) and np.array_equal(found.indices, X.indices)
    assert np.isfinite(found.data).all()
    indptr, edges = data.get_quantile_cut()
    for column in range(columns):
        own, entries = edges[indptr[column] : indptr[column + 1]], X.indices == column
        values = np.array([found.data[entries], X.data[entries]], np.float32)
        assert np.array_equal(*np.searchsorted(own, values, "right")), "a value left its bin"
    booster = impl.train({"max_depth": 3}, data, 2)
    assert_same_values(impl, booster.predict(library.DMatrix(found)), booster.predict(data))


@law(
    examples=20,
    needs={"xgboost_api", "exact"},
    problem=problems(["reg:squarederror"], hard=False),
    seed=seeds,
)
def test_integer_weights_give_the_cuts_of_repeated_rows(
    impl: Target, problem: Problem, seed: int
) -> None:
    """A row of weight k gives the cuts of k copies, and their root sums up to rounding."""
    counts = np.random.default_rng(seed).integers(4, size=len(problem.X))
    y = problem.y if problem.y.ndim == 1 else problem.y[:, 0]
    params = {"max_bin": problem.params.get("max_bin", 256)}
    options = params | {"feature_types": problem.feature_types}
    make = impl.library.QuantileDMatrix
    weighted = make(problem.X, y, weight=counts, **options)
    repeated = make(problem.X.repeat(counts, axis=0), y.repeat(counts), **options)
    for found, expected in zip(
        weighted.get_quantile_cut(), repeated.get_quantile_cut(), strict=True
    ):
        assert_same_values(impl, found, expected, "cuts")
    params |= {"max_depth": 1, "base_score": 0}
    a, b = (
        read_model(impl.train(params, data, 1)).trees[0].nodes[0] for data in (weighted, repeated)
    )
    assert a["cover"] == b["cover"] == counts.sum(), "the root's cover differs"
    # Each gradient is rounded at 2^-30 of the largest, and the root's weight to float32.
    assert abs(a["weight"] - b["weight"]) <= 2.0**-22 * np.abs(y).max(initial=0)
