"""Linear models through the public API, beside XGBoost's."""

import json
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastimpl as xgb

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")
LINEAR = {"booster": "gblinear", "nthread": 1}


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"updater": "coord_descent", "lambda": 0.1, "alpha": 0.05},
        {"updater": "coord_descent", "feature_selector": "greedy", "top_k": 2},
        {"updater": "coord_descent", "feature_selector": "thrifty", "top_k": 2},
        {"objective": "multi:softprob", "num_class": 3, "base_score": 0.5},
        {"objective": "count:poisson", "eta": 0.2},
    ],
)
def test_rounds_and_files_agree_with_xgboost(peer, numbers, params):
    X, y = numbers[0], np.digitize(numbers[1], [-1, 1])
    ours, theirs = (m.train(LINEAR | params, m.DMatrix(X, y), 3) for m in (xgb, peer))
    expected = theirs.predict(peer.DMatrix(X))
    assert_allclose(ours.inplace_predict(X), expected, atol=1e-4)
    theirs = peer.train(LINEAR | params | {"base_score": None}, peer.DMatrix(X, y), 3)
    expected = theirs.predict(peer.DMatrix(X))
    for form in ("json", "ubj"):
        loaded = xgb.Booster(model_file=theirs.save_raw(form))
        assert_allclose(loaded.predict(xgb.DMatrix(X)), expected, atol=1e-5)
        back = peer.Booster(model_file=loaded.save_raw(form))
        assert_array_equal(back.predict(peer.DMatrix(X)), expected)
        assert back.num_boosted_rounds() == loaded.num_boosted_rounds() == 3
    assert loaded.get_score() == theirs.get_score()
    assert_allclose(
        loaded.predict(xgb.DMatrix(X), pred_contribs=True),
        theirs.predict(peer.DMatrix(X), pred_contribs=True),
        atol=1e-6,
        strict=True,
    )
    found, wanted = (json.loads(m.get_dump(dump_format="json")[0]) for m in (loaded, theirs))
    assert_allclose(found["weight"] + found["bias"], wanted["weight"] + wanted["bias"], 1e-5)


def test_every_way_of_scoring_agrees(numbers, dtrain, device):
    model, X = xgb.train(LINEAR | {"device": device}, dtrain, 3), numbers[0]
    expected, many = model.predict(dtrain), np.arange(30_000) % 300
    for data in (np.asfortranarray(X), X.astype(float), sp.csr_array(np.nan_to_num(X))):
        assert_array_equal(model.inplace_predict(data[many]), expected[many])
    assert_array_equal(pickle.loads(pickle.dumps(model)).inplace_predict(X[:1]), expected[:1])
    pairs = model.predict(dtrain, pred_interactions=True)
    assert_allclose(pairs.sum(axis=(1, 2)), expected, atol=1e-5)
    loaded = xgb.Booster()
    loaded.load_config(model.save_config())
    assert (loaded.params.booster, loaded.params.learning_rate) == ("gblinear", 0.5)


def test_estimators_have_coefficients_that_give_their_margins(numbers, tmp_path):
    X, y = np.nan_to_num(numbers[0]), numbers[1] + 5
    for kind, labels in [(xgb.XGBRegressor, y), (xgb.XGBClassifier, np.digitize(y, [4, 6]))]:
        fitted = kind(booster="gblinear", early_stopping_rounds=2)
        fitted.fit(X[:20], labels[:20], eval_set=[(X, labels)], verbose=False)
        fitted.save_model(tmp_path / "model.json")
        (model := kind()).load_model(tmp_path / "model.json")
        margins = fitted.predict(X, output_margin=True)
        assert_allclose(X @ model.coef_.T + model.intercept_, margins, atol=1e-4)
        assert model.booster == "gblinear"
        assert model.feature_importances_.sum() == pytest.approx(1)


def test_a_damaged_or_malformed_file_is_refused(dtrain):
    document = json.loads(xgb.train(LINEAR, dtrain, 1).save_raw("json"))
    weights = document["learner"]["gradient_booster"]["model"]["weights"]
    weights[0] += 1
    with pytest.raises(ValueError, match="damaged"):
        xgb.Booster(model_file=json.dumps(document).encode())
    document["learner"]["attributes"] = {}
    weights.pop()
    with pytest.raises(ValueError, match="weights do not fit"):
        xgb.Booster(model_file=json.dumps(document).encode())


def test_what_a_linear_model_cannot_do_is_refused_and_changes_nothing(numbers, dtrain, frame):
    model = xgb.train(LINEAR, dtrain, 3)
    before, binned = model.save_raw(), xgb.QuantileDMatrix(*numbers)
    for message, attempt in [
        ("raw values", lambda: model.update(binned, 3)),
        ("raw values", lambda: model.predict(binned)),
        ("Slice is not supported", lambda: model[:1]),
        ("prediction range", lambda: model.predict(dtrain, iteration_range=(0, 2))),
        ("leaf index", lambda: model.predict(dtrain, pred_leaf=True)),
        ("has no trees", model.trees_to_dataframe),
        ("has no trees", lambda: xgb.interpret.shap_model(model)),
        ("only has `weight`", lambda: model.get_score(importance_type="gain")),
        ("cannot go on", lambda: model.set_param("booster", "gbtree")),
        ("categorical features", lambda: xgb.train(LINEAR, xgb.DMatrix(*frame))),
        ("monotone", lambda: xgb.train(LINEAR | {"monotone_constraints": (1,)}, dtrain)),
        ("top_k=2 has no effect", lambda: xgb.train({"top_k": 2}, dtrain)),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
    assert model.save_raw() == before


@pytest.mark.parametrize("params", [LINEAR, {"rate_drop": 0.5}], ids=["linear", "dropout"])
def test_labels_may_change_between_rounds(numbers, params):
    X, y = numbers
    data = xgb.DMatrix(X, y)
    model = xgb.Booster(params, [data])
    for round in range(3):
        model.update(data, round)
    expected = xgb.train({}, xgb.DMatrix(X, -y), 1, xgb_model=model)
    data.set_label(-y)
    model.update(data, 3)
    assert model.save_raw() == expected.save_raw()
