"""Pickles that the real XGBoost wrote, opened where this library stands in for it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import fastimpl as xgb

peer = pytest.importorskip("xgboost")

READER = """
    import pickle, sklearn.base, xgboost

    X, y, booster, estimators = pickle.load(open("theirs.pkl", "rb"))
    assert "lockstep" in xgboost.build_info()
    assert (booster.params.max_depth, booster.params.subsample, booster.attr("a")) == (2, 0.5, "b")
    assert xgboost.train({}, xgboost.DMatrix(X, y), 1, xgb_model=booster).num_boosted_rounds() == 4
    results = [booster.inplace_predict(X), *(model.predict(X) for model in estimators)]
    results.append(estimators[0].predict_proba(X))
    pickle.dump(results, open("results.pkl", "wb"))
    assert len(estimators[0].evals_result()["validation_0"]["mlogloss"]) < 100
    for model in (estimators[0], sklearn.base.clone(estimators[0])):
        assert model.fit(X, y, eval_set=[(X, y)], verbose=False).score(X, y) > 0.7
"""


def test_they_score_alike_and_train_further(python, tmp_path):
    rng = np.random.default_rng(0)
    kind = pd.Categorical(rng.choice(["ash", "elm", "fir"], 300))
    X = pd.DataFrame({"x": rng.integers(9, size=300) / 2, "kind": kind})
    y = np.digitize(X["x"] + kind.codes + rng.normal(0, 0.5, 300), [2, 4])
    booster = peer.train({"max_depth": 2, "subsample": 0.5}, peer.DMatrix(X, y), 3)
    booster.set_attr(a="b")
    callbacks = [
        peer.callback.EarlyStopping(rounds=2),
        peer.callback.EvaluationMonitor(period=1000),
        peer.callback.TrainingCheckPoint(tmp_path, interval=50),
    ]
    classifier = peer.XGBClassifier(callbacks=callbacks)
    estimators = [
        classifier.fit(X[:150], y[:150], eval_set=[(X[150:], y[150:])], verbose=False),
        peer.XGBClassifier(n_estimators=3).fit(X, y > 0),
        make_pipeline(FunctionTransformer(), peer.XGBRegressor(missing=2.5)).fit(X, y),
        peer.XGBRanker(n_estimators=3).fit(X, y, group=[100] * 3),
    ]
    (tmp_path / "theirs.pkl").write_bytes(pickle.dumps((X, y, booster, estimators)))
    assert python("-m", "fastimpl", "reader.py", reader=READER).startswith("[0]\tvalidation_0")
    assert xgb.Booster(model_file=tmp_path / "model_50.ubj").num_boosted_rounds() == 51
    expected = [booster.inplace_predict(X), *(model.predict(X) for model in estimators)]
    expected.append(classifier.predict_proba(X))
    found = pickle.loads((tmp_path / "results.pkl").read_bytes())
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-5)


def test_parameters_that_are_refused_here_do_not_stop_scoring():
    X = np.arange(40.0).reshape(20, 2)
    theirs = peer.train({"max_bin": 2**20}, peer.DMatrix(X, X[:, 0]), 2)
    ours = xgb.Booster.__new__(xgb.Booster)
    with pytest.warns(UserWarning, match="parameters were dropped.*max_bin"):
        ours.__setstate__(theirs.__getstate__())
    assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-5)


@pytest.mark.parametrize("handle", [None, bytearray(b"CONFIG-offset:"), bytearray(b"{}")])
def test_an_unreadable_pickle_says_what_to_do(handle):
    with pytest.raises(xgb.core.XGBoostError, match="use save_model"):
        xgb.Booster.__new__(xgb.Booster).__setstate__({"handle": handle})
