"""The real XGBoost's callbacks, boosters and estimators, beside ours in one process."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastimpl as xgb

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")


def test_xgboosts_callbacks_act_like_ours(peer, numbers, tmp_path):
    X, y = numbers
    train, test = xgb.DMatrix(X[:200], y[:200]), xgb.DMatrix(X[200:], y[200:])
    results = []
    for library in (xgb, peer):
        (folder := tmp_path / library.__name__).mkdir()
        callbacks = [
            library.callback.LearningRateScheduler(lambda epoch: 0.9**epoch),
            library.callback.TrainingCheckPoint(folder, as_pickle=True, interval=2),
            library.callback.EarlyStopping(rounds=2, save_best=True),
        ]
        booster = xgb.train({}, train, 99, evals=[(test, "test")], callbacks=callbacks)
        checkpoint = pickle.loads((folder / "model_2.pkl").read_bytes())
        assert type(booster) is type(checkpoint) is xgb.Booster
        history = xgb.cv({}, train, 99, callbacks=[library.callback.EarlyStopping(rounds=2)])
        results.append((booster.get_dump(), checkpoint.get_dump(), history.to_dict()))
    assert results[0] == results[1]
    assert len(results[0][0]) < 99


def test_a_callback_can_tell_train_from_cv_by_xgboosts_class(peer, dtrain):
    seen = []

    class Watcher(peer.callback.TrainingCallback):
        def before_training(self, model):
            seen.append(isinstance(model, peer.Booster))
            return model

    watcher = Watcher()
    xgb.train({}, dtrain, 1, callbacks=[watcher, watcher])
    xgb.cv({}, dtrain, 1, callbacks=[watcher])
    assert seen == [True, False]


def test_a_booster_goes_to_xgboost_and_back(peer, frame):
    table, y = frame
    ours = xgb.train({"subsample": 0.5}, xgb.DMatrix(table, y), 5)
    theirs = ours.to_xgboost()
    assert type(theirs) is peer.Booster
    assert_allclose(theirs.inplace_predict(table), ours.inplace_predict(table), atol=1e-5)
    resumed = xgb.train({}, xgb.DMatrix(table, y), 2, xgb_model=theirs)
    assert resumed.get_dump() == xgb.train({"subsample": 0.5}, xgb.DMatrix(table, y), 7).get_dump()


@pytest.mark.parametrize(
    ("name", "params", "method"),
    [
        ("XGBRegressor", {"missing": 0.5}, "predict"),
        ("XGBRegressor", {"validation_fraction": 0.3, "early_stopping_rounds": 2}, "predict"),
        ("XGBClassifier", {}, "predict_proba"),
        ("XGBClassifier", {"objective": "multi:softmax"}, "predict"),
        ("XGBRFClassifier", {"n_estimators": 3}, "predict_proba"),
        ("XGBRanker", {}, "predict"),
    ],
)
def test_an_estimator_goes_to_xgboost_and_back(peer, numbers, name, params, method):
    X, y = numbers[0], np.digitize(numbers[1], [-1, 1])
    groups = {"group": [100] * 3} if name == "XGBRanker" else {}
    ours = getattr(xgb, name)(max_depth=3, **params).fit(X, y, verbose=False, **groups)
    theirs, back = ours.to_xgboost(), getattr(xgb, name)()
    assert (type(theirs), theirs.max_depth) == (getattr(peer, name), 3)
    assert_allclose(getattr(theirs, method)(X), getattr(ours, method)(X), atol=1e-5)
    back.load_model(theirs)
    assert_array_equal(getattr(back, method)(X), getattr(ours, method)(X))


def test_zeros_stay_missing_in_xgboost_after_a_sparse_fit(peer, numbers):
    X, y = np.nan_to_num(numbers[0]), numbers[1]
    ours = xgb.XGBRegressor(n_estimators=9).fit(sparse.csr_array(X), y)
    for data in (X, sparse.csr_array(X)):
        assert_allclose(ours.to_xgboost().predict(data), ours.predict(X), atol=1e-5)


def test_what_xgboost_would_score_differently_is_refused(peer, numbers):
    X, y = np.nan_to_num(numbers[0]), numbers[1]
    halves = pd.DataFrame({"half": pd.Categorical(X[:, 0].round() / 2)})
    models = {
        "its classes are": xgb.XGBClassifier().fit(X, np.where(y > 0, "up", "down")),
        "not numbers from 0": xgb.XGBClassifier().fit(X, 1 + (y > 0)),
        "margin of 0": xgb.XGBClassifier(objective="binary:logitraw").fit(X, y > 0),
        "takes -1 as missing": xgb.XGBRegressor(missing=-1).fit(X, y).get_booster(),
        "takes -1 and 0 as missing": xgb.XGBRegressor(missing=-1).fit(sparse.csr_array(X), y),
        "categories of column 'half'": xgb.XGBRegressor().fit(halves, y),
    }
    for reason, model in models.items():
        with pytest.raises(ValueError, match=f"XGBoost would misread.*{reason}"):
            model.to_xgboost()


def test_to_xgboost_says_when_xgboost_is_absent_or_replaced(booster, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(ImportError, match="needs XGBoost"):
        booster.to_xgboost()
    monkeypatch.setitem(sys.modules, "xgboost", xgb)
    with pytest.raises(RuntimeError, match="standing in"):
        booster.to_xgboost()


def test_xgboosts_estimator_is_taken_with_its_marker_and_its_kind(peer, numbers):
    X, y = numbers
    theirs = peer.XGBRegressor(n_estimators=5, missing=0.5).fit(X, y)
    resumed = xgb.XGBRegressor(n_estimators=1).fit(X, y, xgb_model=theirs)
    assert_allclose(resumed.predict(X, iteration_range=(0, 5)), theirs.predict(X), atol=1e-5)
    values, bias = xgb.interpret.shap_values(theirs, X)
    assert_allclose(values.sum(axis=1) + bias, theirs.predict(X), atol=1e-4)
    with pytest.raises(TypeError, match="different type"):
        xgb.XGBClassifier().load_model(theirs)
