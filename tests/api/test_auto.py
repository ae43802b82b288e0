"""The estimators that choose their own settings."""

import io
import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastimpl as xgb
from fastimpl.auto import search
from fastimpl.runtime import progress

QUICK = {"effort": 0.05, "n_jobs": 1}


def raw(model):
    return model.get_booster().save_raw()


@pytest.fixture(scope="module")
def table():
    """(frame, y): numbers with gaps and text, and a noisy label that needs both."""
    rng = np.random.default_rng(0)
    x, z, town = rng.normal(size=900), rng.normal(size=900), rng.integers(12, size=900)
    y = x + np.sin(town) * (z > 0) + rng.normal(size=900)
    x[::9] = np.nan
    return pd.DataFrame({"x": x, "z": z, "town": [f"t{k}t" for k in town]}), y


@pytest.fixture(scope="module")
def fitted(table):
    return xgb.AutoRegressor(n_jobs=1).fit(table[0][:600], table[1][:600])


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [xgb.AutoRegressor(**QUICK), xgb.AutoClassifier(**QUICK)],
    expected_failed_checks=lambda _: {
        "check_regressor_multioutput": "It wants float64; predictions are float32, as XGBoost's.",
        "check_dtype_object": "It wants NumPy's TypeError for a dict; ours is a ValueError.",
        "check_sample_weight_equivalence_on_dense_data": "Copies are spread over the folds.",
        "check_sample_weight_equivalence_on_sparse_data": "Copies are spread over the folds.",
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_beats_the_plain_defaults_and_knows_how_well_it_does(table, fitted):
    X, y = table
    plain = xgb.XGBRegressor().fit(X[:600], y[:600])
    ours, theirs = (
        metrics.root_mean_squared_error(y[600:], m.predict(X[600:])) for m in (fitted, plain)
    )
    assert ours < 0.92 * theirs
    assert fitted.oof_metric_ == "rmse" and fitted.oof_score_ == pytest.approx(ours, rel=0.1)
    assert fitted.oof_score_ == pytest.approx(
        metrics.root_mean_squared_error(y[:600], fitted.oof_predictions_)
    )
    assert len(fitted.choices_) > 1
    assert sum(choice["share"] for choice in fitted.choices_) == pytest.approx(1)
    rounds = sum(choice["n_estimators"] for choice in fitted.choices_)
    assert fitted.get_booster().num_boosted_rounds() == rounds


def test_the_result_is_one_ordinary_model(table, fitted, peer, tmp_path):
    X = table[0][600:].astype({"town": "category"})
    expected = fitted.predict(X)
    fitted.save_model(path := tmp_path / "model.json")
    for other in (xgb.XGBRegressor(), xgb.AutoRegressor(**QUICK)):
        other.load_model(path)
        assert_array_equal(other.predict(X), expected)
    clone(other).fit(*table)
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), expected)
    assert_allclose(peer.Booster(model_file=path).inplace_predict(X), expected, atol=1e-5)
    values, bias = xgb.interpret.shap_values(fitted, X)
    assert_allclose(values.sum(axis=1) + bias, expected, atol=1e-4)


@pytest.mark.parametrize("grouped", [False, True])
def test_row_order_threads_and_containers_change_nothing(table, grouped):
    rng = np.random.default_rng(1)
    rows = rng.integers(300, size=500)  # Many rows have copies, with other weights and groups.
    X, y = table[0].iloc[rows], np.where(table[1][rows] > 0, "yes", "no")
    fields = {"sample_weight": rng.integers(3, size=500)}
    fields |= {"groups": rng.integers(40, size=500)} if grouped else {}
    first = xgb.AutoClassifier(effort=0.2, n_jobs=1).fit(X, y, **fields)
    order = rng.permutation(500)
    other = pl.DataFrame({name: X[name].to_numpy()[order].tolist() for name in X})
    second = clone(first).set_params(n_jobs=2)
    second.fit(other, y[order], **{name: values[order] for name, values in fields.items()})
    assert raw(second) == raw(first) and second.oof_score_ == first.oof_score_
    assert_array_equal(np.isnan(first.oof_predictions_[:, 0]), fields["sample_weight"] == 0)
    assert raw(clone(first).set_params(random_state=1).fit(X, y, **fields)) != raw(first)


def test_constraints_and_fixed_parameters_hold(table):
    X, y = table
    model = xgb.AutoRegressor(monotone_constraints={"z": -1}, max_depth=3, effort=0.2).fit(X, y)
    curves = np.array([model.predict(X[:50].assign(z=z)) for z in np.linspace(-3, 3, 40)])
    assert (np.diff(curves, axis=0) <= 0).all() and np.ptp(curves, axis=0).any()
    assert {choice["max_depth"] for choice in model.choices_} == {3}


def test_a_table_of_few_distinct_rows_is_learned():
    counts = [[5, 140], [120, 30], [60, 60], [200, 10]]
    X = np.repeat(np.arange(8) // 2, np.ravel(counts))[:, None]
    y = np.repeat(np.arange(8) % 2, np.ravel(counts))
    chances = xgb.AutoClassifier(effort=0.2).fit(X, y).predict_proba(np.arange(4)[:, None])
    assert_allclose(chances, counts / np.sum(counts, axis=1, keepdims=True), atol=0.04)


def test_groups_keep_a_label_that_only_names_the_group_from_looking_learnable():
    rng, groups = np.random.default_rng(0), np.arange(600) // 10
    X, y = rng.normal(size=(60, 3))[groups], rng.normal(size=60)[groups]
    model = xgb.AutoRegressor(**QUICK)
    assert model.fit(X, y).oof_score_ < 0.3 * y.std()
    assert model.fit(X, y, groups=groups).oof_score_ > 0.9 * y.std()


def test_a_splitter_decides_the_folds(table):
    model = xgb.AutoRegressor(**QUICK).fit(*table, cv=TimeSeriesSplit(2))
    assert_array_equal(np.isnan(model.oof_predictions_), np.arange(900) < 300)
    pairs = list(TimeSeriesSplit(2).split(table[1]))
    assert raw(clone(model).fit(*table, cv=pairs)) == raw(model)


def test_objectives_and_metrics_can_be_chosen(table):
    X, y = table
    upper = xgb.AutoRegressor(objective="reg:quantileerror", quantile_alpha=0.9, **QUICK).fit(X, y)
    assert np.mean(y < upper.oof_predictions_) == pytest.approx(0.9, abs=0.05)
    for metric in ("auc", metrics.roc_auc_score):
        model = xgb.AutoClassifier(eval_metric=metric, **QUICK).fit(X, y > 0)
        area = metrics.roc_auc_score(y > 0, model.oof_predictions_[:, 1])
        assert model.oof_score_ == pytest.approx(area) and area > 0.7
    custom = xgb.AutoRegressor(objective=lambda y, m: (m - y, m * 0 + 1), **QUICK).fit(X, y)
    assert custom.score(X, y) > 0.4


def test_dates_and_tiny_tables_give_sensible_models():
    when = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=200, freq="s")})
    y = np.arange(200) >= 77
    assert xgb.AutoClassifier(**QUICK).fit(when, y).score(when, y) > 0.98
    X = np.arange(9.0)[:, None]
    assert_array_equal(xgb.AutoRegressor().fit(X, np.full(9, 7)).predict(X), 7)
    assert (abs(xgb.AutoRegressor().fit(X[:2], [1, 3]).predict(X) - 2) <= 1).all()
    lone = xgb.AutoClassifier(effort=0.5).fit(X, list("aaaabbbbc"))
    assert lone.classes_.tolist() == ["a", "b", "c"] and lone.predict(X[:1]) == "a"


def test_a_large_table_gets_fewer_folds_and_candidates():
    small, large = search.Plan.of(1, 5000), search.Plan.of(1, 10**6)
    assert large.n_folds < small.n_folds and len(large.kinds) < len(small.kinds)


def test_a_long_fit_shows_progress(table, monkeypatch):
    screen = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "SECONDS_BEFORE_BAR", 0)
    xgb.AutoRegressor(**QUICK).fit(*table)
    assert f"/{search.Plan.of(QUICK['effort'], 900).most_rounds} " in screen.getvalue()


@pytest.mark.parametrize(
    ("params", "options", "text"),
    [
        ({"effort": 0}, {}, "effort=0 is not a positive"),
        ({"n_estimators": 9}, {}, "remove n_estimators"),
        ({"rate_drop": 0.1}, {}, "Only plain trees"),
        ({"eta": 0.1}, {}, "remove learning_rate"),
        ({"eval_metric": lambda y, p: 1.0}, {}, "whether a higher <lambda> is better"),
        ({}, {"groups": np.zeros(900)}, "2 folds of 1 group"),
        ({}, {"groups": [1, 2]}, "one value for each of 900 rows"),
        ({}, {"cv": 1}, "at least 2 folds"),
        ({}, {"cv": [([0, 1], [1, 2])]}, "others to test"),
    ],
)
def test_mistakes_are_refused_by_name(table, params, options, text):
    with pytest.raises(ValueError, match=text):
        xgb.AutoRegressor(**QUICK | params).fit(*table, **options)
