"""Trees with vector leaves, whose growth the host directs on a device."""

import numpy as np
import pytest

import fastimpl as xgb


@pytest.mark.usefixtures("launcher")
@pytest.mark.parametrize("policy", ["depthwise", "lossguide"])
def test_a_device_grows_the_cpus_vector_trees(device, policy):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(700, 3)), rng.integers(12, size=700)])
    y = (X[:, 0] > 0) + 1 * (X[:, 1] + X[:, 3] % 3 > 1)
    X[rng.random(X.shape) < 0.1] = np.nan
    params = {"multi_strategy": "multi_output_tree", "num_class": 3, "grow_policy": policy}
    params |= {"max_leaves": 11, "subsample": 0.8, "colsample_bytree": 0.8}
    data = xgb.DMatrix(X, y, feature_types=["q", "q", "q", "c"])
    found, expected = (xgb.train(params | {"device": name}, data, 3) for name in (device, "cpu"))
    assert found.save_raw() == expected.save_raw()
    assert np.array_equal(*(m.predict(data, output_margin=True) for m in (found, expected)))
