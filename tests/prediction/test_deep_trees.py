"""Rows that a sweep leaves above the leaves, which walk on through packed nodes."""

import numpy as np
import pytest

import fastimpl as xgb
from fastimpl.backends.cpu.predicting.predictor import CpuPredictor


@pytest.mark.parametrize("order", "CF")
def test_packed_nodes_lead_where_the_plain_walk_does(order):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.normal(size=(5003, 9)), np.float32, order)
    X[rng.random(X.shape) < 0.2] = np.nan
    booster = xgb.train({"max_depth": 14}, xgb.DMatrix(X, rng.normal(size=len(X))), 3)
    predictor = CpuPredictor(booster._learner.model.trees, 9, 1, n_threads=2)
    expected = np.zeros((len(X), 1), np.float32)
    predictor._forest.walk(X, expected, None, 1)
    assert predictor.margins(X, np.zeros(1, np.float32)).tobytes() == expected.tobytes()
    assert predictor._plan.packed is not None
