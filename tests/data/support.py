"""Data, iterators and comparisons that the tests of matrices share."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import fastimpl as xgb

TREES = ["ash", "birch", "cedar", "elm", "fir"]


def numbers(rows=200, columns=4, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)).astype(np.float32)
    y = X[:, 0] + np.sin(3 * X[:, -1])
    X[rng.random(X.shape) < missing] = np.nan
    return X, y


def words(levels=TREES, rows=100):
    codes = np.random.default_rng(0).integers(len(levels), size=rows)
    return [levels[code] for code in codes], np.array([3.0, -2.0, 7.0, 0.0, -6.0])[codes]


def kinds(values, order=None):
    return pd.DataFrame({"kind": pd.Categorical(values, categories=order)})


def csr(X):
    """NaN is absent, and zeros are stored."""
    rows, columns = np.nonzero(~np.isnan(X))
    return sp.csr_matrix((X[rows, columns], (rows, columns)), X.shape)


def dense(matrix):
    entries = matrix.get_data().tocoo()
    X = np.full(entries.shape, np.nan, np.float32)
    X[entries.row, entries.col] = entries.data
    return X


def train(data, rounds=4, start=None, evals=(), **params):
    return xgb.train(params, data, rounds, xgb_model=start, evals=evals, verbose_eval=False)


def history(data, evals, rounds=4, **params):
    result = {}
    named = [(matrix, str(index)) for index, matrix in enumerate(evals)]
    xgb.train(params, data, rounds, evals=named, evals_result=result, verbose_eval=False)
    return [metrics["rmse"] for metrics in result.values()]


def assert_same_data(a, b):
    a, b = a.get_data(), b.get_data()
    assert a.shape == b.shape
    assert_array_equal(a.indptr, b.indptr)
    assert_array_equal(a.indices, b.indices)
    assert a.data.tobytes() == b.data.tobytes()


def assert_same_cuts(a, b):
    for ours, theirs in zip(a.get_quantile_cut(), b.get_quantile_cut(), strict=True):
        assert_array_equal(ours, theirs, strict=True)


def assert_same_trees(a, b):
    assert a.get_dump(with_stats=True) == b.get_dump(with_stats=True)
    assert "yes=" in a.get_dump()[0]


class Batches(xgb.DataIter):
    """`source` is a list of `input_data`'s arguments, or a function of the pass that gives one."""

    def __init__(self, source, **options):
        super().__init__(**options)
        self.source, self.passes = source, 0
        self.reset()

    def reset(self):
        self.left = None

    def next(self, input_data):
        if self.left is None:
            self.left = iter(self.source(self.passes) if callable(self.source) else self.source)
            self.passes += 1
        batch = next(self.left, None)
        if batch is not None:
            input_data(**batch)
        return batch is not None


def split(count, **arrays):
    pieces = zip(*(np.array_split(array, count) for array in arrays.values()), strict=True)
    return [dict(zip(arrays, piece, strict=True)) for piece in pieces]
