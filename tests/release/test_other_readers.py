"""Older releases of XGBoost, and Treelite, read what docs/models.md says that they read."""

import numpy as np
import pandas as pd
import pytest
import treelite
import xgboost as peer
from numpy.testing import assert_allclose

import fastimpl as xgb
from fastimpl.objectives import OBJECTIVES

RELEASE = tuple(map(int, peer.__version__.split(".")[:2]))
X = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
GRADES = np.digitize(2 * X[:, 0] + X[:, 1], [-1, 2])
X[::7, 1] = np.nan
EXTRA = {
    "reg:quantileerror": {"quantile_alpha": 0.2},
    "reg:expectileerror": {"expectile_alpha": 0.2},
    "multi:softmax": {"num_class": 3},
    "multi:softprob": {"num_class": 3},
}
FIRST_READER = {"reg:quantileerror": (2, 0), "rank:": (2, 0), "reg:expectileerror": (3, 3)}

pytestmark = pytest.mark.parametrize("form", ["json", "ubj"])


def fit(objective, **params):
    is_binary = objective.startswith(("binary", "rank", "reg:logistic"))
    labels = GRADES > 1 if is_binary else GRADES + ("multi" not in objective)
    params |= {"objective": objective, "num_parallel_tree": 2, **EXTRA.get(objective, {})}
    bounds = {"label_lower_bound": labels, "label_upper_bound": labels}
    return xgb.train(params, xgb.DMatrix(X, labels, **bounds), 3)


def assert_travels(model, form):
    expected = model.inplace_predict(X, predict_type="margin")
    theirs = peer.Booster(model_file=model.save_raw(form))
    assert_allclose(theirs.predict(peer.DMatrix(X), output_margin=True), expected, atol=1e-5)
    back = xgb.Booster(model_file=theirs.save_raw(form))
    assert_allclose(back.inplace_predict(X, predict_type="margin"), expected, atol=1e-5)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_models_with_one_intercept(objective, form):
    model = fit(objective, base_score=0.25 if "multi" in objective else None)
    if any(objective.startswith(name) and first > RELEASE for name, first in FIRST_READER.items()):
        with pytest.raises(peer.core.XGBoostError):
            assert_travels(model, form)
    else:
        assert_travels(model, form)


def test_several_intercepts_need_release_3_1(form):
    if RELEASE >= (3, 1):
        assert_travels(fit("multi:softprob"), form)
    else:
        with pytest.raises(AssertionError):
            assert_travels(fit("multi:softprob"), form)


def test_categories_are_read_as_codes(form):
    table = pd.DataFrame({"kind": pd.Categorical.from_codes(GRADES, ["b", "a", "c"])})
    model = xgb.train({}, xgb.DMatrix(table, GRADES % 2), 2)
    if form == "ubj" and RELEASE < (3, 0):
        with pytest.raises(peer.core.XGBoostError):
            peer.Booster(model_file=model.save_raw(form))
    else:
        found = peer.Booster(model_file=model.save_raw(form)).inplace_predict(GRADES[:, None])
        assert_allclose(found, model.inplace_predict(table), atol=1e-5)


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "multi:softprob"])
def test_treelite(objective, form, tmp_path):
    model = fit(objective)
    model.save_model(tmp_path / f"model.{form}")
    theirs = treelite.frontend.load_xgboost_model(tmp_path / f"model.{form}")
    assert_allclose(treelite.gtil.predict(theirs, X).squeeze(), model.inplace_predict(X), atol=1e-5)
