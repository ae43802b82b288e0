"""Needs about 14 GB of memory."""

import numpy as np

import fastimpl as xgb


def test_more_than_2_to_the_31_cells():
    """Weights count like repeated rows, and the last column's bins lie past 2^31."""
    rng = np.random.default_rng(0)
    few = rng.integers(200, size=(4096, 32)).astype(np.float32)
    y, copies = np.sin(few[:, -1] / 20) + few[:, 0] / 100, 2**14 + 2**10
    X = np.tile(few, (copies, 1))
    assert X[:, :-1].size > 2**31
    model = xgb.train({"max_depth": 3}, xgb.QuantileDMatrix(X, np.tile(y, copies)), 2)
    expected = xgb.train({"max_depth": 3}, xgb.DMatrix(few, y, weight=np.full(len(y), copies)), 2)
    predictions = model.inplace_predict(X).reshape(copies, -1)
    assert (predictions == predictions[0]).all()
    # Each row's gradient is rounded after its weight multiplies it.
    np.testing.assert_allclose(predictions[0], expected.inplace_predict(few), rtol=1e-6)
