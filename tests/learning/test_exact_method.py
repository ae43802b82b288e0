"""`tree_method="exact"`, against scikit-learn's trees and XGBoost's."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.tree import DecisionTreeRegressor

import fastimpl as xgb
import refimpl

PLAIN = {"tree_method": "exact", "eta": 1, "lambda": 0, "base_score": 0, "max_depth": 4}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 5)).astype(np.float32)
    return X, np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.3, len(X))


def test_one_plain_tree_is_scikit_learns_on_unseen_rows(table):
    (X, unseen), y = np.split(table[0], 2), table[1][:3000]
    peer = DecisionTreeRegressor(max_depth=4, min_samples_leaf=20).fit(X, y).predict(unseen)
    params = PLAIN | {"min_child_weight": 20}
    np.testing.assert_allclose(refimpl.train(params, X, y, 1).predict(unseen), peer, atol=1e-6)
    booster = xgb.train(params, xgb.DMatrix(X, y), 1)
    np.testing.assert_allclose(booster.inplace_predict(unseen), peer, atol=1e-6)


@pytest.mark.parametrize(
    ("low", "high", "threshold"), [(1, 4, 2.5), (-3e38, 3e38, 0), (1, 1 + 2**-23, 1 + 2**-23)]
)
def test_a_threshold_lies_midway_if_float32_has_a_value_there(low, high, threshold):
    booster = xgb.train(PLAIN, xgb.DMatrix([[low], [high]], [0, 1]), 1)
    below = np.nextafter(np.float32(threshold), -np.inf)
    assert booster.inplace_predict(np.float32([[below], [threshold]])).tolist() == [0, 1]


@pytest.mark.parametrize("origin", [0, 2**40])
def test_any_two_of_many_values_can_be_parted(origin):
    X = origin + np.arange(70_000)[:, None]
    y = X[:, 0] > origin + 41_234
    assert (xgb.train(PLAIN, xgb.DMatrix(X, y), 1).inplace_predict(X) == y).all()


def test_threads_and_containers_give_one_model(table):
    X, y = np.tile(table[0], (5, 1)), np.tile(table[1], 5)
    X[np.abs(X) < 0.4] = np.nan
    params = {"tree_method": "exact", "subsample": 0.8}
    dense = xgb.train(params | {"nthread": 1}, xgb.DMatrix(X, y), 3)
    stored = xgb.DMatrix(scipy.sparse.csr_matrix(np.nan_to_num(X)), y)
    assert xgb.train(params | {"nthread": 3}, stored, 3).save_raw() == dense.save_raw()


def test_xgboost_scores_the_model_alike_and_learns_no_more(table):
    peer = pytest.importorskip("xgboost")
    (X, unseen), (y, truth) = (np.split(array, 2) for array in table)
    ours, theirs = (m.XGBRegressor(tree_method="exact").fit(X, y) for m in (xgb, peer))
    crossed = peer.Booster(model_file=ours.get_booster().save_raw())
    np.testing.assert_allclose(crossed.inplace_predict(unseen), ours.predict(unseen), atol=1e-5)
    losses = [np.sqrt(np.mean((model.predict(unseen) - truth) ** 2)) for model in (ours, theirs)]
    assert losses[0] < 1.01 * losses[1]


@pytest.mark.parametrize(
    ("updater", "method"), [("grow_colmaker,prune", "exact"), ("grow_histmaker", "approx")]
)
def test_xgboosts_updater_names_mean_tree_methods(table, updater, method):
    named = {"updater": updater, "tree_method": "hist"}, {"tree_method": method}
    assert len({bytes(xgb.train(p, xgb.DMatrix(*table), 2).save_raw()) for p in named}) == 1


def test_what_it_cannot_do_is_refused_by_name(table):
    X, y = table
    with pytest.raises(ValueError, match="raw values in one process"):
        xgb.train(PLAIN, xgb.QuantileDMatrix(X, y))
    with pytest.raises(ValueError, match="doesn't support categorical"):
        xgb.train(PLAIN, xgb.DMatrix(X[:, :1] > 0, y, feature_types=["c"]))
    with pytest.raises(ValueError, match="not supported on GPU"):
        xgb.train(PLAIN | {"device": "cuda"}, xgb.DMatrix(X, y))
