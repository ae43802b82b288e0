"""Training on after a matrix's fields have changed."""

import numpy as np
import pytest

import fastimpl as xgb
from fastimpl.backends.cpu.backend import CpuBackend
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


@pytest.mark.parametrize("changed", ["train", "test"])
@pytest.mark.parametrize("field", ["label", "base_margin"])
@pytest.mark.parametrize("after_the_round", [False, True])
def test_evaluation_goes_on_from_earlier_margins(monkeypatch, changed, field, after_the_round):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2, 300, 3))
    sets = {"train": xgb.DMatrix(X[0], X[0, :, 0]), "test": xgb.DMatrix(X[1], X[1, :, 0])}
    evals, booster = [(matrix, name) for name, matrix in sets.items()], xgb.Booster()
    predictor, scored = CpuBackend.predictor, []

    def counting(self, trees, *sizes):
        scored.append(len(trees))
        return predictor(self, trees, *sizes)

    for number in range(5):
        with monkeypatch.context() as patch:
            patch.setattr(CpuBackend, "predictor", counting)
            if not after_the_round:
                sets[changed].set_info(**{field: rng.random(300)})
            booster.update(sets["train"], number)
            if after_the_round:
                sets[changed].set_info(**{field: rng.random(300)})
            scores, predicted = booster.evaluate(evals), booster.predict(sets["test"])
        fresh = booster.copy()
        assert scores == fresh.evaluate(evals)
        assert predicted.tobytes() == fresh.predict(sets["test"]).tobytes()
    assert max(scored) == (1 if field == "label" else 5)
