"""A model makes little of what its training rows could not have shown."""

from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from properties.laws import law
from properties.problem import Problem
from properties.strategies import problems, seeds
from properties.targets import Target

N_ROWS = 2000
LITTLE = 1.03  # The held-out squared error may rise by this factor.
_SHORT = {"max_depth": 3, "eta": 0.25, "max_bin": 32}


@law(
    examples=5,
    needs={"categorical"},
    seed=seeds,
    n_levels=st.sampled_from([300, 40, 2 * N_ROWS]),
    objective=st.sampled_from(["reg:squarederror", "binary:logistic"]),
)
def test_useless_columns_do_little_harm(
    impl: Target, seed: int, n_levels: int, objective: str
) -> None:
    """A column of many random categories, or of identifiers, adds under 3% to held-out error."""
    rng, n_rows = np.random.default_rng(seed), 10 * N_ROWS
    X = np.column_stack([rng.normal(size=(n_rows, 2)), rng.permutation(n_rows) % n_levels])
    y = X[:, 0] + np.sin(2 * X[:, 1]) + 2 * rng.normal(size=n_rows)
    y = 1.0 * (y > 0) if objective == "binary:logistic" else y
    params = _SHORT | {"objective": objective}

    def error(kinds: list[str]) -> float:
        table = X[:, : len(kinds)]
        fitted = impl.fit(Problem(params, table[:N_ROWS], y[:N_ROWS], 15, feature_types=kinds))
        return np.mean(np.square(fitted.predict(table[N_ROWS:]) - y[N_ROWS:]))

    ratio = error(["q", "q", "c"]) / error(["q", "q"])
    assert ratio < LITTLE, f"{n_levels} useless levels multiply the error by {ratio:.3f}"


@law(examples=3, needs={"exact", "categorical"}, seed=seeds)
def test_one_useful_category_among_many_is_found(impl: Target, seed: int) -> None:
    """Among 400 categories of five rows each, one that lies far from the others is learned."""
    rng = np.random.default_rng(seed)
    X, special = (np.arange(N_ROWS) % 400.0)[:, None], rng.integers(400)
    y = rng.normal(size=N_ROWS) + 6 * (X[:, 0] == special)
    found = impl.fit(Problem(_SHORT, X, y, 10, feature_types=["c"])).predict(X[:400])
    assert found[special] > 2, f"the category's mean is about 6, but it scores {found[special]:g}"


@law(
    examples=15,
    needs={"exact"},
    problem=problems(params={"max_cat_threshold": [10**6]}, categorical=True)
    | problems(categorical=False),
)
def test_new_gaps_follow_the_heavier_child(impl: Target, problem: Problem) -> None:
    """Where no value was missing in training, a missing one goes to the heavier child."""
    trees = impl.fit(replace(problem, X=np.nan_to_num(problem.X))).model.trees
    for at, tree in enumerate(trees):
        splits = tree.nodes[tree.nodes["left"] >= 0]
        left, right = (tree.nodes["cover"][splits[side]] for side in ("left", "right"))
        is_lighter = np.where(splits["missing_left"], left < right, right < left)
        assert not is_lighter.any(), f"tree {at} sends missing values to a lighter child"
