import multiprocessing
import resource
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import fastimpl as xgb


@pytest.fixture(scope="session")
def peer():
    """Real XGBoost, in the release whose API this is."""
    return pytest.importorskip("xgboost", minversion="3.4.1")


@pytest.fixture
def capped():
    """Runs a function in a forked child with 10 s of processor time and 512 MiB more memory."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")

    def limited(function):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        with threadpool_limits(1, "openmp"):  # each thread would take a stack
            function()

    def run(function):
        child = multiprocessing.get_context("fork").Process(target=limited, args=[function])
        child.start()
        child.join()
        assert child.exitcode == 0

    return run


@pytest.fixture
def numbers():
    """(X, y): 300 x 4 with gaps in one column, and few enough values to need no quantiles."""
    rng = np.random.default_rng(0)
    X = (rng.integers(-20, 20, (300, 4)) / 8).astype(np.float32)
    y = 2 * X[:, 0] + np.sin(2 * X[:, 1]) + 0.5 * X[:, 3] + 0.3 * rng.normal(size=300)
    X[::7, 1] = np.nan
    return X, y.astype(np.float32)


@pytest.fixture
def frame():
    """(frame, y), with text and integer categories whose codes are not in order of value."""
    rng = np.random.default_rng(1)
    trees, sizes = ["fir", "érable", "ash", "Zelkova", "松"], np.array([40, -7, 300, 12], np.int32)
    tree, size = rng.integers(-1, 5, 400), rng.integers(4, size=400)
    table = pd.DataFrame(
        {
            "x": rng.normal(size=400),
            "tree": pd.Categorical.from_codes(tree, trees),
            "size": pd.Categorical.from_codes(size, sizes),
            "count": rng.integers(6, size=400),
        }
    )
    effects = np.array([3, -2, 7, 0, -6, 1])[tree] + np.array([2, -3, 0, 4])[size]
    return table, table["x"].to_numpy() + effects + table["count"].to_numpy()


@pytest.fixture
def dtrain(numbers):
    return xgb.DMatrix(*numbers)


@pytest.fixture
def booster(dtrain):
    return xgb.train({"max_depth": 3}, dtrain, 6)
