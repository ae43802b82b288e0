"""Training on after a matrix's fields have changed."""

import numpy as np
import pytest

import fastimpl as xgb
from fastimpl.matrix.local_rows import LocalRows


@pytest.mark.parametrize("field", ["label", "weight", "base_margin"])
def test_the_model_is_that_of_a_fresh_matrix_in_each_round(monkeypatch, field):
    rng = np.random.default_rng(0)
    X, values = rng.normal(size=(300, 3)), rng.random((4, 300))
    fields, expected = {"label": X[:, 0]}, None
    for own in values:
        expected = xgb.train({}, xgb.DMatrix(X, **fields | {field: own}), 1, xgb_model=expected)
    if field != "base_margin":
        monkeypatch.setattr(LocalRows, "_predict", None)  # No tree needs to be scored again.
    dtrain, booster = xgb.DMatrix(X, **fields), xgb.Booster()
    for number, own in enumerate(values):
        dtrain.set_info(**{field: own})
        booster.update(dtrain, number)
    assert booster.save_raw() == expected.save_raw()
