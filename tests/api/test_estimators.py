import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastimpl as xgb

SMALL = {"n_estimators": 5, "max_depth": 3}


def reloaded(model, folder):
    model.save_model(folder / "model.json")
    other = type(model)()
    other.load_model(folder / "model.json")
    return other


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [xgb.XGBRegressor(**SMALL), xgb.XGBClassifier(**SMALL)],
    expected_failed_checks=lambda _: {
        "check_regressor_multioutput": "It wants float64; predictions are float32, as XGBoost's.",
        "check_dtype_object": "It wants NumPy's TypeError for a dict; ours is a ValueError.",
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_an_estimator_has_the_bytes_that_train_gives(numbers, booster):
    model = xgb.XGBRegressor(n_estimators=6, max_depth=3).fit(*numbers)
    assert model.get_booster().save_raw() == booster.save_raw()


def test_parameters_are_xgboosts(peer):
    for name in ("XGBModel", "XGBClassifier", "XGBRanker"):
        ours, theirs = (getattr(m, name)(max_depth=2, huber_slope=3) for m in (xgb, peer))
        expected = theirs.get_params() | {"validation_fraction": None}
        assert clone(ours).get_params() == pytest.approx(expected, nan_ok=True)
        assert ours.get_xgb_params() == theirs.get_xgb_params()


def test_a_subclass_may_fix_parameters(numbers, booster):
    class Shallow(xgb.XGBRegressor):
        def __init__(self, n_estimators=6):
            super().__init__(n_estimators=n_estimators, max_depth=3)

    assert clone(Shallow()).fit(*numbers).get_booster().save_raw() == booster.save_raw()


def test_a_search_over_a_pipeline_runs_in_worker_processes(numbers):
    X, y = numbers
    pipeline = make_pipeline(StandardScaler(), xgb.XGBClassifier(n_estimators=5))
    grid = {"xgbclassifier__eta": [0.0, 0.5]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(X, np.where(y > 0, "high", "low"))
    assert search.best_params_ == {"xgbclassifier__eta": 0.5}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@pytest.mark.parametrize(
    "classes",
    [
        np.array([1, 2, 5], np.uint8),
        np.array([-1.0, 1.0]),
        np.array([True, False]),
        np.array(["low", "mid", "high"]),
        np.array(["low", "high"], object),
        np.array([b"x", b"y"]),
        np.array(["2020-01-01", "2021-06-30"], "datetime64[D]"),
    ],
    ids=str,
)
def test_any_labels_are_predicted_back_and_survive_saving(numbers, classes, tmp_path):
    X, y = numbers
    labels = classes[np.digitize(y, [0, 2][: len(classes) - 1])]
    rare = labels == classes[-1]
    model = xgb.XGBClassifier(**SMALL).fit(X, labels, eval_set=[(X[rare], labels[rare])], verbose=0)
    assert np.mean(model.predict(X) == labels) > 0.85
    chances = model.predict_proba(X[rare])[:, model.classes_ == classes[-1]]
    (losses,) = model.evals_result()["validation_0"].values()
    assert losses[-1] == pytest.approx(-np.log(chances).mean(), rel=1e-5)
    assert_array_equal(reloaded(model, tmp_path).predict(X), model.predict(X), strict=True)


def test_labels_come_in_any_container(numbers):
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    X, labels = numbers[0], np.where(numbers[1] > 0, "up", "down")
    expected = xgb.XGBClassifier(**SMALL).fit(X, labels).predict(X)
    for wrap in (list, pd.Series, pd.Categorical, pl.Series, pa.array, lambda y: y.astype("T")):
        assert_array_equal(xgb.XGBClassifier(**SMALL).fit(X, wrap(labels)).predict(X), expected)
    with pytest.raises(ValueError, match="NoneType and str"):
        xgb.XGBClassifier().fit(X, [None, *labels.tolist()[1:]])
    with pytest.raises(ValueError, match="masked"):
        xgb.XGBClassifier().fit(X, np.ma.masked_equal(np.arange(300) % 3, 2))


def test_a_resumed_classifier_keeps_its_classes(numbers):
    X, y = numbers
    labels = pd.Series(pd.cut(y, [-99, -1, 1, 99], labels=["low", "mid", "high"]))
    first = xgb.XGBClassifier(**SMALL).fit(X, labels)
    some = (labels != "high").to_numpy()
    second = xgb.XGBClassifier(**SMALL).fit(X[some], labels[some], xgb_model=first)
    assert second.classes_.tolist() == ["high", "low", "mid"]
    assert second.score(X[some], labels[some]) > 0.9
    with pytest.raises(ValueError, match="y holds 'new'"):
        clone(first).fit(X, labels, eval_set=[(X[:1], ["new"])])


@pytest.mark.parametrize("objective", ["binary:logitraw", "multi:softmax", "multi:softprob"])
def test_every_classifying_objective_gives_probabilities(numbers, objective):
    X, y = numbers
    model = xgb.XGBClassifier(**SMALL, objective=objective).fit(X, y > 0)
    chances = model.predict_proba(X)
    assert 0 < chances.min() < chances.max() < 1
    assert_allclose(chances.sum(axis=1), 1, atol=1e-6)
    assert_array_equal(model.predict(X), chances.argmax(axis=1))
    assert model.score(X, y > 0) > 0.9


@pytest.mark.parametrize("missing", [np.nan, 2.0])
@pytest.mark.parametrize("fitted_on", [np.asarray, sparse.csr_array])
def test_sparse_and_dense_forms_score_alike(numbers, fitted_on, missing, tmp_path, monkeypatch):
    monkeypatch.setattr("fastimpl.engine.missing._CHUNK_CELLS", 500)
    X, y = np.where(np.abs(numbers[0]) < 1, 0, numbers[0]), numbers[1]
    stored_zeros = sparse.csr_array(np.ones_like(X))
    stored_zeros.data[:] = X.ravel()
    forms = [X, sparse.csc_matrix(X), stored_zeros]
    model = xgb.XGBRegressor(**SMALL, missing=missing)
    model.fit(fitted_on(X), y, eval_set=[(form, y) for form in forms], verbose=False)
    assert len({tuple(log["rmse"]) for log in model.evals_result().values()}) == 1

    blank = (missing == X) | ((X == 0) & (fitted_on is not np.asarray))
    expected = xgb.XGBRegressor(**SMALL).fit(np.where(blank, np.nan, X), y)
    for scorer in (model, reloaded(model, tmp_path), pickle.loads(pickle.dumps(model))):
        for form in forms:
            want = expected.predict(np.where(blank, np.nan, X), base_margin=y)
            assert_array_equal(scorer.predict(form, base_margin=y), want)
            assert_array_equal(scorer.apply(form), model.apply(X))


def test_the_best_round_and_the_parameters_survive_saving(numbers, tmp_path):
    X, y = numbers
    model = xgb.XGBRegressor(learning_rate=0.9, early_stopping_rounds=3, random_state=5)
    model.fit(X[:99], y[:99], eval_set=[(X[99:], y[99:])], verbose=False)
    loaded = reloaded(model, tmp_path)
    expected = model.get_booster()[: model.best_iteration + 1].inplace_predict(X)
    assert_array_equal(loaded.predict(X), expected)
    assert loaded.apply(X).shape == (300, model.best_iteration + 1)
    assert (loaded.learning_rate, loaded.random_state) == (0.9, 5)


def test_resuming_gives_the_bytes_of_an_unbroken_fit(frame, tmp_path):
    def model(rounds):
        return xgb.XGBRegressor(n_estimators=rounds, subsample=0.7, max_bin=16)

    model(2).fit(*frame).save_model(tmp_path / "half.ubj")
    resumed = model(3).fit(*frame, xgb_model=tmp_path / "half.ubj")
    assert resumed.get_booster().save_raw() == model(5).fit(*frame).get_booster().save_raw()


def test_a_resumed_model_keeps_its_missing_marker(numbers, tmp_path):
    X, y = np.nan_to_num(numbers[0], nan=-999), numbers[1]
    first = xgb.XGBRegressor(n_estimators=3, missing=-999).fit(X, y)
    first.save_model(tmp_path / "first.json")
    whole = xgb.XGBRegressor(n_estimators=6, missing=-999).fit(X, y)
    for start in (first, first.get_booster(), tmp_path / "first.json"):
        resumed = xgb.XGBRegressor(n_estimators=3).fit(X, y, xgb_model=start)
        assert resumed.get_booster().save_raw() == whole.get_booster().save_raw()
        assert_array_equal(resumed.predict(X), whole.predict(X))


def test_functions_serve_as_objective_and_metric(numbers):
    def squared_error(y_true, y_pred, sample_weight):
        return sample_weight * (y_pred - y_true), sample_weight

    weights = np.arange(300) % 2 + 1
    options = {"sample_weight": weights, "sample_weight_eval_set": [weights], "verbose": False}
    model = xgb.XGBRegressor(**SMALL, objective=squared_error)
    model.set_params(eval_metric=["mae", mean_absolute_error])
    model.fit(*numbers, eval_set=[numbers], **options)
    expected = xgb.XGBRegressor(**SMALL, base_score=0.5).fit(*numbers, sample_weight=weights)
    assert_array_equal(model.predict(numbers[0]), expected.predict(numbers[0]))
    log = model.evals_result()["validation_0"]
    assert_allclose(log["mean_absolute_error"], log["mae"], rtol=1e-5)


def test_fitted_attributes_match_xgboosts(peer, numbers):
    table = pd.DataFrame(numbers[0], columns=list("abcd"))
    ours, theirs = (m.XGBRegressor(**SMALL).fit(table, numbers[1]) for m in (xgb, peer))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-5, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6, strict=True)
    assert_array_equal(ours.feature_names_in_, theirs.feature_names_in_)


def test_the_ranker_takes_queries_in_three_ways(numbers):
    X, y = numbers
    grades, qid = np.digitize(y, [0, 2]), np.arange(300) // 15
    table = pd.DataFrame(X, columns=list("abcd")).assign(qid=qid)
    model = xgb.XGBRanker(**SMALL).fit(table, grades, eval_set=[(table, grades)], verbose=False)
    for fields in ({"qid": qid}, {"group": [15] * 20}):
        other = xgb.XGBRanker(**SMALL).fit(X, grades, **fields)
        assert_array_equal(other.predict(X), model.predict(table))
    lazy = xgb.XGBRanker(**SMALL).fit(pytest.importorskip("polars").LazyFrame(table), grades)
    assert_array_equal(lazy.predict(table), model.predict(table))
    assert model.score(table, grades) == model.evals_result()["validation_0"]["ndcg@32"][-1]
    with pytest.raises(ValueError, match="Either `group` or `qid`"):
        xgb.XGBRanker().fit(X, grades)


@pytest.mark.parametrize("name", ["XGBRFRegressor", "XGBRFClassifier"])
def test_a_forest_is_one_round_of_different_trees(numbers, name):
    X, y = numbers[0], numbers[1] > 0
    with pytest.warns(FutureWarning, match="deprecated"):
        forest = clone(getattr(xgb, name)(n_estimators=7)).fit(X, y)
    assert forest.get_booster().num_boosted_rounds() == 1
    assert len(set(forest.get_booster().get_dump())) == 7
    assert forest.score(X, y) > 0.8
    with pytest.raises(NotImplementedError, match="early_stopping_rounds"):
        forest.set_params(early_stopping_rounds=2).fit(X, y)


def test_importances_and_files_follow_the_rounds_that_predict(numbers, tmp_path):
    X, y = numbers[0], numbers[1] + 5 * np.random.default_rng(2).normal(size=300)
    model = xgb.XGBRegressor(n_estimators=99, early_stopping_rounds=20)
    model.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False)
    model.save_model(tmp_path / "model.json")
    loaded = xgb.XGBRegressor()
    loaded.load_model(tmp_path / "model.json")
    assert loaded.n_estimators == model.best_iteration + 1 < 79
    short = clone(loaded).fit(X[:200], y[:200])
    assert_array_equal(short.predict(X), model.predict(X))
    assert_array_equal(short.feature_importances_, model.feature_importances_)


@pytest.mark.parametrize(("fitted_on", "missing"), [(np.asarray, 2.0), (sparse.csr_array, np.nan)])
def test_a_booster_takes_as_missing_what_its_estimator_did(numbers, fitted_on, missing, tmp_path):
    X, y = numbers[0].round(), numbers[1]
    y = y + 9 * (X[:, 2] == np.nan_to_num(missing))
    model = xgb.XGBRegressor(missing=missing, **SMALL).fit(fitted_on(X), y)
    model.save_model(tmp_path / "model.json")
    booster = xgb.Booster(model_file=tmp_path / "model.json")
    assert_array_equal(booster.inplace_predict(X), model.predict(X))
    assert_array_equal(booster.predict(xgb.DMatrix(X)), model.predict(X))
    assert_array_equal(booster.predict(xgb.DMatrix(X), pred_leaf=True), model.apply(X))
    with pytest.raises(ValueError, match="build it with missing="):
        xgb.train({}, xgb.DMatrix(X, y), 1, xgb_model=booster)
