"""The reference against searches that share no code with it: row masks and plain formulas."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import refimpl
from refimpl import arithmetic

EXACT = {"base_score": 0, "max_depth": 3, "eta": 1}


def table(seed, n_rows=60):
    rng = np.random.default_rng(seed)
    X = rng.integers(6, size=(n_rows, 3)).astype(float)
    y = np.sin(X[:, 0] * 2) + X[:, 1] * (X[:, 2] > 2) / 4 + rng.normal(0, 0.5, n_rows)
    X[rng.random(X.shape) < 0.15] = np.nan
    return X, y.astype(np.float32), rng.uniform(0.5, 2, n_rows).astype(np.float32)


def best_leaf(y, w, params):
    """The penalised squared error at its minimum, and the minimiser, found among the kinks."""
    l1, l2, step = params["alpha"], params["lambda"], params["max_delta_step"] or np.inf
    total, mass = float(np.sum(w * y, dtype=float)), float(np.sum(w, dtype=float))
    tries = np.clip([0, (total - l1) / (mass + l2), (total + l1) / (mass + l2)], -step, step)
    return min((np.sum(w * (y - v) ** 2) + l2 * v * v + 2 * l1 * abs(v), v) for v in tries)


def divisions(column, categorical):
    values, missing = np.unique(column[~np.isnan(column)]), np.isnan(column)
    if categorical:
        sets = (s for k in range(1, len(values) + 1) for s in itertools.combinations(values, k))
        return [np.isin(column, levels) for levels in sets]
    return [(column < v) | (missing & left) for v in values for left in (False, True)]


def best_gain(X, y, w, params, kinds):
    loss = best_leaf(y, w, params)[0]
    gains = [
        loss - best_leaf(y[m], w[m], params)[0] - best_leaf(y[~m], w[~m], params)[0]
        for column, kind in zip(X.T, kinds, strict=True)
        for m in divisions(column, kind == "c")
        if min(w[m].sum(), w[~m].sum()) >= params["min_child_weight"]
    ]
    return max(gains, default=0)


def check_node(tree, at, depth, X, y, w, params, kinds):
    node = tree.nodes[at]
    assert node.weight == pytest.approx(best_leaf(y, w, params)[1], abs=1e-6)
    assert node.cover == pytest.approx(w.sum(), rel=1e-6)
    gain = best_gain(X, y, w, params, kinds)
    assert bool(node.children) == (depth < params["max_depth"] and gain > params["gamma"] + 1e-6)
    if node.children:
        assert node.gain == pytest.approx(gain, abs=1e-5)
        left = node.goes_left(X[:, node.feature])
        for child, m in zip(node.children, (left, ~left), strict=True):
            check_node(tree, child, depth + 1, X[m], y[m], w[m], params, kinds)


@pytest.mark.parametrize("seed", range(12))
def test_every_numeric_split_is_the_best_of_all(seed):
    rng, (X, y, w) = np.random.default_rng(seed), table(seed)
    choices = {
        "lambda": [0, 2],
        "alpha": [0, 1.5],
        "gamma": [0, 1],
        "max_delta_step": [0, 0.4],
        "min_child_weight": [0.1, 6],
    }
    params = EXACT | {name: float(rng.choice(values)) for name, values in choices.items()}
    (tree,) = refimpl.train(params, X, y, 1, weight=w).trees
    assert len(tree.nodes) > 1
    check_node(tree, 0, 0, X, y, w, params, "qqq")


@pytest.mark.parametrize("seed", range(4))
def test_every_categorical_split_is_the_best_of_all_sets(seed):
    """Without penalties or gaps, sorting the levels loses nothing (Fisher's theorem)."""
    X, y, w = table(seed)
    X = np.nan_to_num(X)
    params = EXACT | dict.fromkeys(["lambda", "alpha", "gamma", "max_delta_step"], 0)
    params["min_child_weight"] = 0.1
    (tree,) = refimpl.train(params, X, y, 1, weight=w, feature_types="cqc").trees
    assert any(len(node.right_levels) > 1 for node in tree.nodes)
    check_node(tree, 0, 0, X, y, w, params, "cqc")


@pytest.mark.parametrize("n_apart", [1, 15])
def test_a_set_of_levels_pays_for_its_freedom_and_weights_count_as_copies(n_apart):
    rng = np.random.default_rng(0)
    X, counts = (np.arange(300) % 30.0)[:, None], rng.integers(1, 4, 300)
    y = 9 * (X[:, 0] < n_apart) + rng.normal(size=300)

    def gain(penalty, *data, **weight):
        params = EXACT | {"cat_penalty": penalty, "max_depth": 1}
        return refimpl.train(params, *data, 1, feature_types="c", **weight).trees[0].nodes[0].gain

    freedom = min(30, 2 * n_apart * math.log(math.e * 30 / n_apart)) - 8
    expected = gain(0, X, y, weight=counts) - 0.5 * freedom * np.average(y**2, weights=counts)
    assert gain(0.5, X, y, weight=counts) == pytest.approx(expected, rel=1e-6)
    assert gain(0.5, X.repeat(counts, 0), y.repeat(counts)) == pytest.approx(expected, rel=1e-6)


def test_leafwise_growth_takes_the_highest_gain_on_offer():
    X, y, _ = table(0, 200)
    params = EXACT | {"max_depth": 0, "grow_policy": "lossguide"}
    nodes = refimpl.train(params, X, y, 1).trees[0].nodes
    on_offer = {0}
    for at in sorted(
        (i for i, n in enumerate(nodes) if n.children), key=lambda i: nodes[i].children
    ):
        assert nodes[at].gain == max(nodes[i].gain for i in on_offer)
        on_offer = on_offer - {at} | set(nodes[at].children)
    limited = refimpl.train(params | {"max_leaves": 5}, X, y, 1).trees[0].nodes
    assert [node.cover for node in limited] == [node.cover for node in nodes[:9]]


def test_cuts_share_rows_evenly_and_spend_one_bin_on_a_heavy_value():
    column = np.concatenate([np.arange(900.0), np.full(5000, 450.0)])
    (cuts,) = refimpl.quantile_cuts(column[:, None], 10)
    assert cuts.tolist() == [0, 100, 200, 300, 400, 451, 501, 601, 701, 801]


@pytest.mark.parametrize(
    ("max_bin", "gap", "bins"), [(256, 0, 256), (256, 1, 255), (255, 1, 255), (65536, 1, 65535)]
)
def test_a_missing_value_takes_one_bin_only_where_the_codes_are_full(max_bin, gap, bins):
    column = np.append(np.arange(max_bin + 9.0), [np.nan] * gap)
    assert len(refimpl.quantile_cuts(column[:, None], max_bin)[0]) == bins


def test_weights_shape_cuts_like_repeated_rows():
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(300, 1)), rng.integers(4, size=300)
    weighted = refimpl.quantile_cuts(X, 16, weight=counts)
    np.testing.assert_array_equal(weighted, refimpl.quantile_cuts(np.repeat(X, counts, 0), 16))


def test_exp_and_log_are_accurate():
    x = np.linspace(-700, 700, 2001)
    np.testing.assert_allclose(arithmetic.exp(x), [math.exp(v) for v in x], rtol=1e-14)
    x = np.geomspace(1e-300, 1e300, 2000)
    np.testing.assert_allclose(arithmetic.log(x), [math.log(v) for v in x], rtol=1e-14)
    assert arithmetic.exp([1e9, -1e9]).tolist() == arithmetic.exp([700, -700]).tolist()


def test_random_numbers_are_those_of_splitmix64():
    state, expected = 1234567, []
    for _ in range(3):  # the generator as it is usually written, with a state
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        expected.append(z ^ z >> 31)
    assert arithmetic.random(1234567, np.arange(3)).tolist() == expected
    assert arithmetic.uniform(1234567, 0) == Fraction(2 * (expected[0] >> 12) + 1, 2**53)


def test_fixed_point_rounds_ties_to_even_and_keeps_a_positive_hessian():
    values = np.array([2.0**29, 0.5, 1.5, -2.5, 1e-9, 0])
    assert arithmetic.to_fixed_point(values)[0].tolist() == [2**29, 0, 2, -2, 0, 0]
    steps, unit = arithmetic.to_fixed_point(values / 8, keep_positive=True)
    assert (steps.tolist(), unit) == ([2**29, 1, 2, -2, 1, 0], 1 / 8)


@pytest.mark.parametrize("method", ["uniform", "gradient_based"])
def test_a_row_sample_has_the_size_asked_for(method):
    X, y, _ = table(0, 4000)
    seen = []
    refimpl.train(
        {"subsample": 0.3, "sampling_method": method, "max_depth": 1},
        *(X, y, 1),
        observe=lambda stage, **facts: seen.append(facts.get("gradients")),
    )
    steps, _, unit, _ = seen[1]
    assert np.count_nonzero(steps[:, 1]) == pytest.approx(1200, rel=0.08)
    assert steps[:, 1].sum() * unit == pytest.approx(
        1200 if method == "uniform" else 4000, rel=0.08
    )
