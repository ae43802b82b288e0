"""Many iteration ranges of one model share its preparation, and staged ones their margins."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastimpl as xgb

RANGES = [(0, 1), (0, 2), (0, 3), (0, 3), (0, 7), (2, 5), (0, 4), (0, 0), (7, 0), (0, 8), (1, 2)]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=700), "kind": rng.choice([*"abcdefgh"], 700)})
    X = X.astype({"kind": "category"}).assign(serial=2**40 + rng.integers(99, size=700))
    return X, (X["kind"].cat.codes + (X["size"] > 0) + X["serial"] % 99 // 40) % 3


def trained(table, **params):
    params = {"objective": "multi:softprob", "num_class": 3, "max_depth": 4} | params
    return xgb.train(params, xgb.DMatrix(*table), 8)


def staged(model, matrix):
    return [model.predict(matrix, iteration_range=(0, end)) for end in range(1, 5)][-1]


@pytest.mark.parametrize(
    "params",
    [{}, {"multi_strategy": "multi_output_tree"}, {"num_parallel_tree": 2, "rate_drop": 0.3}],
)
@pytest.mark.parametrize("kind", ["output_margin", "pred_leaf", "pred_contribs", "strict_shape"])
def test_a_range_scores_as_a_slice_of_the_model(table, params, kind):
    model, matrix = trained(table, **params), xgb.DMatrix(table[0])
    for begin, end in RANGES:
        sliced, options = model[begin : end or None], {"iteration_range": (begin, end)}
        found = model.predict(matrix, **options, **{kind: True})
        assert_array_equal(found, sliced.predict(matrix, **{kind: True}), strict=True)
        found[...] = 0  # The caller owns the result.
        for rows in (table[0], table[0][:1]):
            assert_array_equal(model.inplace_predict(rows, **options), sliced.inplace_predict(rows))
    with pytest.raises(xgb.core.XGBoostError, match="Out of range"):
        model.predict(matrix, iteration_range=(0, 9))


def test_staged_margins_follow_changes_to_the_matrix_and_the_model(table):
    model, matrix = trained(table), xgb.DMatrix(*table)
    staged(model, matrix)
    matrix.set_base_margin(np.random.default_rng(0).normal(size=(700, 3)))
    assert_array_equal(model.predict(matrix, iteration_range=(0, 5)), model[:5].predict(matrix))
    other = trained(table, eta=0.05)
    model.load_model(other.save_raw())
    assert_array_equal(model.predict(matrix, iteration_range=(0, 6)), other[:6].predict(matrix))


def test_staged_margins_follow_how_columns_are_matched():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(99, 2)), columns=["a", "b"])
    model, matrix = xgb.train({}, xgb.DMatrix(X, X["a"]), 5), xgb.DMatrix(X[["b", "a"]])
    staged(model, matrix)
    found = model.predict(matrix, iteration_range=(0, 5), validate_features=False)
    assert_array_equal(found, model.copy().predict(matrix, validate_features=False))


def test_staged_margins_do_not_keep_a_matrix_alive(table):
    model, matrix = trained(table), xgb.DMatrix(table[0])
    staged(model, matrix)
    watched = weakref.ref(matrix)
    del matrix
    gc.collect()
    assert watched() is None
