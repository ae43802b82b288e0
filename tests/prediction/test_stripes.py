"""Data that needs converting is scored a stripe at a time, with the results of a whole matrix."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastimpl as xgb
from fastimpl.data import block
from fastimpl.data.arrays import dense_block

ROWS = 5003


@pytest.fixture
def short_stripes(monkeypatch):
    monkeypatch.setattr(block, "VALUES_PER_STRIPE", 1)


def test_a_frame_is_matched_in_every_stripe(short_stripes):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=ROWS), "kind": rng.choice([*"abcde"], ROWS)})
    X = X.astype({"kind": "category"})
    y = X["kind"].cat.codes % 3 + (X["size"] > 1)
    model = xgb.train({"objective": "multi:softprob", "num_class": 4}, xgb.DMatrix(X, y), 2)
    start = rng.normal(size=(ROWS, 4))
    other = X.assign(kind=X["kind"].cat.reorder_categories([*"edcba"]))[["kind", "size"]]
    expected = model.predict(xgb.DMatrix(X, base_margin=start))
    assert_array_equal(model.inplace_predict(other, base_margin=start), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_infinity_is_refused_in_the_last_row(short_stripes, dtype):
    X = np.zeros((ROWS, 100), dtype)
    model = xgb.train({"nthread": 2}, xgb.DMatrix(X[:9], np.arange(9)), 1)
    X[-1, -1] = np.inf
    with pytest.raises(ValueError, match="contains `inf`"):
        model.inplace_predict(X)


@pytest.mark.parametrize("shape", [(70_001, 1), (ROWS, 30), (2100, 101), (700, 101)])
def test_a_large_array_is_checked_as_it_is_scored(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape).astype(np.float32)
    X[rng.random(shape) < 0.1] = np.nan
    X[1, 0] = np.finfo(np.float32).max
    model = xgb.train({"nthread": 2}, xgb.DMatrix(X, rng.normal(size=len(X))), 2)
    expected = model.predict(xgb.DMatrix(X))
    for place in [0, X.size - 1, *rng.integers(X.size, size=20)]:
        assert_array_equal(model.inplace_predict(X), expected)
        spoilt = X.copy()
        spoilt.flat[place] = rng.choice([-np.inf, np.inf])
        with pytest.raises(ValueError, match="contains `inf`"):
            model.inplace_predict(spoilt)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_no_whole_copy_is_made(container):
    X = container(np.random.default_rng(0).normal(size=(100_000, 50)))
    model = xgb.train({}, xgb.DMatrix(X[:99], np.arange(99)), 1)
    tracemalloc.start()
    model.inplace_predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * X.size / 3


@pytest.mark.parametrize(
    "view",
    [
        np.s_[:, :],
        np.s_[::-3, 5:60],
        np.s_[7:, ::2],
        np.s_[:, 3:4],
        np.s_[9:10],
        np.s_[:0],
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_float64_narrows_like_numpy_in_any_layout(view, order):
    X = np.asarray(np.random.default_rng(0).normal(size=(ROWS, 70)), order=order)[view]
    assert_array_equal(dense_block(X, np.nan, n_threads=2), X.astype(np.float32), strict=True)
