from itertools import combinations
from math import comb

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastimpl.backends.cpu.predicting.explain import Explainer

VALUES, PAIRS = False, True


def expectation(case, X, known):
    """Margins when only the `known` features are; other splits are averaged by cover."""

    def below(tree, place):
        node = tree.nodes[place]
        if node["left"] < 0:
            return np.float64(node["value"])
        left, right = np.float64(tree.nodes["cover"][[node["left"], node["right"]]])
        share = left / (left + right) if left + right else 0.5
        if node["feature"] in known:
            share = case.goes_left(tree, node, X[:, node["feature"]])
        return share * below(tree, node["left"]) + (1 - share) * below(tree, node["right"])

    margins = np.zeros((len(X), case.n_outputs))
    for tree in case.trees:
        margins[:, tree.output] += below(tree, 0)
    return margins


def shapley_by_definition(case, X):
    """Values and interaction values, from every coalition of features."""
    n = X.shape[1]
    coalitions = [frozenset(c) for size in range(n + 1) for c in combinations(range(n), size)]
    worth = {known: expectation(case, X, known) for known in coalitions}
    values = np.zeros((len(X), case.n_outputs, n + 1))
    pairs = np.zeros((*values.shape, n + 1))
    values[..., n] = worth[frozenset()]
    for known in coalitions:
        for i in set(range(n)) - known:
            gain = worth[known | {i}] - worth[known]
            values[..., i] += gain / (n * comb(n - 1, len(known)))
            for j in set(range(n)) - known - {i}:
                extra = worth[known | {i, j}] - worth[known | {j}] - gain
                pairs[..., i, j] += extra / (2 * (n - 1) * comb(n - 2, len(known)))
    pairs[..., range(n + 1), range(n + 1)] = values - pairs.sum(axis=-1)
    return values, pairs


def explain(pairs, case, X, *, layout="C", n_threads=1, start=0, approximate=False):
    start = np.zeros(case.n_outputs, np.float32) + start
    explainer = Explainer(case.trees, X.shape[1], case.n_outputs, n_threads)
    return explainer.values(case.block(X, layout), start, pairs, approximate)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    n_rows=st.sampled_from([9, 70, 1, 0]),
    zero_covers=st.booleans(),
    shape=st.fixed_dictionaries(
        {
            "n_features": st.sampled_from([5, 3, 2, 1]),
            "leaves": st.lists(st.sampled_from([14, 6, 2, 1]), max_size=3),
            "n_outputs": st.sampled_from([1, 2]),
            "chain": st.sampled_from([0, 0.9]),
        }
    ),
)
def test_values_and_interactions_equal_the_definition(draw_case, seed, n_rows, zero_covers, shape):
    case = draw_case(seed, **shape)
    for tree in case.trees if zero_covers else []:
        tree.nodes["cover"] *= case.rng.random(len(tree.nodes)) < 0.6
    X = case.rows(n_rows)
    values, pairs = shapley_by_definition(case, X)
    # The results are rounded to float32 once.
    assert_allclose(explain(VALUES, case, X), values, rtol=2**-23, atol=1e-12)
    assert_allclose(explain(PAIRS, case, X), pairs, rtol=2**-23, atol=1e-12)


def test_a_tree_that_needs_several_passes_equals_the_definition(draw_case):
    case = draw_case(0, n_features=9, leaves=[11], chain=1, categorical=0)
    nodes = case.trees[0].nodes
    nodes["feature"][nodes["left"] >= 0] = np.arange(10) % 9
    X = case.rows(20)
    values, pairs = shapley_by_definition(case, X)
    assert_allclose(explain(VALUES, case, X), values, rtol=2**-23, atol=1e-12)
    assert_allclose(explain(PAIRS, case, X), pairs, rtol=2**-23, atol=1e-12)


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize("pairs", [VALUES, PAIRS])
def test_bytes_do_not_depend_on_how_they_are_computed(
    draw_case, each_instruction_set, pairs, approximate
):
    case = draw_case(1, n_features=12, leaves=[200, 40, 1, 64], n_outputs=2)
    X = case.rows(150)
    expected = explain(pairs, case, X, approximate=approximate)
    for _ in each_instruction_set():
        for layout, n_threads, rows in [("C", 2, 150), ("F", 3, 67), ("sparse", 1, 1)]:
            options = {"layout": layout, "n_threads": n_threads, "approximate": approximate}
            found = explain(pairs, case, X[-rows:], **options)
            assert found.tobytes() == expected[-rows:].tobytes()


@pytest.mark.parametrize(
    ("pairs", "approximate", "n_features", "depth"),
    [
        (VALUES, False, 600, 1000),
        (VALUES, False, 3, 5000),
        (VALUES, True, 600, 1000),
        (PAIRS, False, 80, 150),
    ],
)
def test_very_deep_trees_add_up(draw_case, pairs, approximate, n_features, depth):
    case = draw_case(2, n_features=n_features, leaves=[depth + 1], chain=1, categorical=0)
    nodes = case.trees[0].nodes
    splits = np.flatnonzero(nodes["left"] >= 0)
    # Missing values follow the chain to its end, against the covers.
    nodes["default_left"][splits] = nodes["left"][splits] > nodes["right"][splits]
    nodes["cover"] = case.rng.uniform(1, 100, len(nodes))
    X = np.vstack([case.rows(4, missing) for missing in (1, 0.99, 0)])
    start = np.float32(case.rng.normal(size=(len(X), 1)))
    values = explain(pairs, case, X, start=start, approximate=approximate).reshape(len(X), -1)
    error = values.sum(axis=1, dtype=np.float64) - case.margins(case.leaves(X), start)[:, 0]
    assert np.all(abs(error) <= 2**-22 * abs(values).sum(axis=1))
