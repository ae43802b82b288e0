"""Each tool, run for real with this library standing in for XGBoost: `tox -e tools`."""

import os

import matplotlib
import numpy as np
import pandas as pd
import pytest

import fastimpl
from fastimpl.dropin.switch import SEARCH_PATH

fastimpl.install()
matplotlib.use("agg")


@pytest.fixture
def switched_off():
    """The environment of a process in which `import xgboost` gives the real library."""
    folders = [path for path in os.environ["PYTHONPATH"].split(os.pathsep) if path != SEARCH_PATH]
    return os.environ | {"PYTHONPATH": os.pathsep.join(folders)}


@pytest.fixture
def numbers():
    """(X, y): 400 x 4, with gaps in one column, and zeros and a marker of -1 that matter."""
    rng = np.random.default_rng(0)
    X = (rng.integers(-8, 9, (400, 4)) / 4).astype(np.float32)
    y = 2 * X[:, 0] + np.sin(2 * X[:, 1]) + 3 * np.isin(X[:, 2], [0, -1]) + rng.normal(0, 0.5, 400)
    X[::7, 1] = np.nan
    return X, y


@pytest.fixture
def frame(numbers):
    """(frame, y), with categories whose declared order is not their sorted one."""
    X, y = numbers
    codes = np.random.default_rng(1).integers(5, size=400)
    tree = pd.Categorical.from_codes(codes, ["fir", "ash", "yew", "elm", "oak"])
    table = pd.DataFrame({"f1": X[:, 0], "f0": X[:, 1], "tree": tree})
    return table, y + np.array([3, -2, 7, 0, -6])[codes]
