import gc
import resource
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastimpl as xgb

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def as_frame(X):
    return pd.DataFrame({str(at): column.copy() for at, column in enumerate(X.T)})


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, as_frame])
def test_quantile_matrix_never_holds_a_float32_copy(container):
    X = np.random.default_rng(0).normal(size=(150_000, 32))
    data = container(X)
    tracemalloc.start()
    train = xgb.QuantileDMatrix(data, nthread=2)
    test = xgb.QuantileDMatrix(data, ref=train, nthread=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.size * 4
    expected = xgb.QuantileDMatrix(X.astype(np.float32)).get_data()
    assert (train.get_data() != expected).nnz == (test.get_data() != expected).nnz == 0


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@on_linux
@pytest.mark.measures_memory
def test_a_thousand_fits_do_not_grow_memory():
    X = np.random.default_rng(0).normal(size=(2000, 8))

    def fit(times):
        for _ in range(times):
            data = xgb.QuantileDMatrix(X, X[:, 0] > 0)
            params = {"objective": "binary:logistic", "nthread": 2}
            model = xgb.train(params, data, 2, evals=[(data, "train")], verbose_eval=False)
            model.inplace_predict(X)
        return resident_bytes()

    warm = fit(100)
    assert fit(1000) - warm < 2_000_000  # leaking one array of labels a fit would be 8 MB
