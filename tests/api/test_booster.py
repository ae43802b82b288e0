import copy
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastimpl as xgb
from fastimpl.backends.cpu.predicting import explain

KINDS = ["output_margin", "pred_leaf", "pred_contribs", "pred_interactions", "training"]


@pytest.mark.parametrize(
    ("params", "rounds", "targets"),
    [
        ({}, 1, 1),
        ({}, 2, 2),
        ({"objective": "multi:softmax", "num_class": 3}, 2, 1),
        ({"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2}, 2, 1),
    ],
)
def test_every_kind_of_prediction_matches_xgboosts(peer, numbers, params, rounds, targets):
    X, y = numbers
    labels = np.digitize(np.c_[y, -y][:, :targets], [-1, 1])
    ours = xgb.train(params | {"max_depth": 3}, xgb.DMatrix(X, labels), rounds)
    theirs = peer.Booster(model_file=ours.save_raw())
    for kind, strict, rows in itertools.product(KINDS, (False, True), (1, 20)):
        options = {kind: True, "strict_shape": strict}
        got, want = ours.predict(xgb.DMatrix(X[:rows]), **options), peer.DMatrix(X[:rows])
        assert_allclose(got, theirs.predict(want, **options), atol=1e-5, strict=True)
    options = {"pred_contribs": True, "approx_contribs": True, "iteration_range": (0, 1)}
    got = ours.predict(xgb.DMatrix(X), **options)
    assert_allclose(got, theirs.predict(peer.DMatrix(X), **options), atol=1e-5)
    for kind, strict in itertools.product(("value", "margin"), (False, True)):
        got, want = (
            m.inplace_predict(X, predict_type=kind, strict_shape=strict) for m in (ours, theirs)
        )
        assert_allclose(got, want, atol=1e-5, strict=True)


def test_a_range_of_rounds_predicts_like_their_slice(numbers, dtrain, booster):
    for begin, end in [(0, 2), (2, 5), (4, 0)]:
        expected = booster[begin:end].predict(dtrain)
        assert_array_equal(booster.predict(dtrain, iteration_range=(begin, end)), expected)
        assert_array_equal(
            booster.inplace_predict(numbers[0], iteration_range=[begin, end]), expected
        )
    for bad in [(0, 7), (3, 2), (-1, 2)]:
        with pytest.raises(ValueError, match="iteration_range"):
            booster.predict(dtrain, iteration_range=bad)


def test_slicing(booster):
    dumps = booster.get_dump()
    assert [one.get_dump()[0] for one in booster] == dumps
    assert booster[1::4].get_dump() == dumps[1::4]
    assert booster[-1].get_dump() == dumps[-1:]
    assert booster[...].get_dump() == dumps
    for key, error in [(6, IndexError), (slice(9), IndexError), (slice(2, 2), ValueError)]:
        with pytest.raises(error):
            booster[key]


def test_a_base_margin_replaces_the_intercept(numbers, booster):
    X, y = numbers
    expected = booster.predict(xgb.DMatrix(X, base_margin=y))
    assert_array_equal(booster.inplace_predict(X, base_margin=y), expected)
    assert_allclose(expected - y, booster.inplace_predict(X) - booster.model.base_score, atol=1e-5)
    with pytest.raises(ValueError, match="base_margin"):
        booster.inplace_predict(X, base_margin=np.c_[y, y])


def test_predictions_follow_every_change_to_the_booster(numbers, dtrain, booster):
    other = xgb.train({}, dtrain, 1).save_raw()
    seen = [booster.inplace_predict(numbers[0])]
    for change in (
        lambda: booster.update(dtrain, 6),
        lambda: booster.set_param("base_score", 0.25),
        lambda: booster.set_param({"objective": "reg:logistic"}),
        lambda: booster.load_model(other),
    ):
        change()
        seen.append(booster.inplace_predict(numbers[0]))
        assert not np.array_equal(*seen[-2:])
        assert_array_equal(seen[-1], xgb.Booster(model_file=booster.save_raw()).predict(dtrain))


def test_columns_are_matched_by_name_unless_told_otherwise(frame):
    table, y = frame[0][["x", "count"]], frame[1]
    model = xgb.train({}, xgb.DMatrix(table, y), 2)
    expected, renamed = model.inplace_predict(table), xgb.DMatrix(table.add_prefix("new_"))
    assert_array_equal(model.predict(xgb.DMatrix(table[["count", "x"]])), expected)
    assert_array_equal(model.predict(renamed, validate_features=False), expected)
    with pytest.raises(ValueError, match="feature_names mismatch"):
        model.predict(renamed)
    with pytest.raises(ValueError, match=r"SHAP.*X\[booster.feature_names\]"):
        xgb.interpret.shap_values(model, table[["count", "x"]])
    with pytest.raises(ValueError, match="data did not contain feature names"):
        model.predict(xgb.DMatrix(table.to_numpy()))
    model.feature_names = ["new_x", "new_count"]
    assert_array_equal(model.predict(renamed), expected)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda b: pickle.loads(pickle.dumps(b))]
)
def test_a_copy_is_equal_and_independent(dtrain, booster, clone):
    booster.set_attr(note=1.5, gone="x")
    booster.set_attr(gone=None)
    booster.set_param({"nthread": 1})
    before, other = booster.save_raw(), clone(booster)
    assert (other.save_raw(), other.save_config()) == (before, booster.save_config())
    assert other.attributes() == {"note": "1.5"}
    other.update(dtrain, 6)
    other.set_attr(note=2)
    assert booster.save_raw() == before
    assert clone(xgb.Booster({"eta": 0.1})).params.learning_rate == 0.1


def test_an_empty_booster_says_so(dtrain):
    for call in (xgb.Booster().save_raw, lambda: xgb.Booster().predict(dtrain)):
        with pytest.raises(xgb.core.XGBoostError, match="empty"):
            call()


@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_array])
def test_shap_values_are_the_same_in_stripes_of_rows(numbers, booster, container, monkeypatch):
    rows = xgb.DMatrix(container(numbers[0]), base_margin=numbers[1])
    expected = booster.predict(rows, pred_contribs=True)
    monkeypatch.setattr(explain, "VISITS_PER_CALL", 1)
    monkeypatch.setattr(explain, "FEWEST_ROWS", 1)
    assert_array_equal(booster.predict(rows, pred_contribs=True), expected)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_shap_package_explains_our_models(numbers, n_classes):
    shap = pytest.importorskip("shap")
    X, y = numbers
    labels = np.digitize(y, [-1, 1][: n_classes - 1])
    model = xgb.XGBClassifier(n_estimators=4, max_depth=3).fit(X, labels)
    values, bias = xgb.interpret.shap_values(model, X)
    explanation = shap.TreeExplainer(xgb.interpret.shap_model(model))(X)
    assert_allclose(explanation.values, np.moveaxis(values, 1, -1), atol=1e-5)
    assert_allclose(explanation.base_values, bias, atol=1e-5)
    margins = model.predict(X, output_margin=True)
    assert_allclose(values.sum(axis=-1) + bias, margins, atol=1e-5)
    against = shap.TreeExplainer(xgb.interpret.shap_model(model), X[:20])(X)
    assert_allclose(against.values.sum(axis=1) + against.base_values, margins, atol=1e-5)


def test_what_the_shap_package_would_misread_is_refused(numbers, frame):
    X, y = np.nan_to_num(numbers[0]), numbers[1]
    for model, fault in [
        (xgb.XGBRegressor(n_estimators=1).fit(*frame), "categorical splits"),
        (xgb.XGBRegressor(n_estimators=1, missing=-999).fit(X, y), "-999 for a value"),
        (xgb.XGBRegressor(n_estimators=1).fit(sparse.csr_array(X), y), "0 for a value"),
    ]:
        with pytest.raises(ValueError, match=f"{fault}.*shap_values"):
            xgb.interpret.shap_model(model)
