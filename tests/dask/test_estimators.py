"""Predictions and estimators on a cluster, compared with those of one machine."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

import fastimpl as xgb
import fastimpl.dask as dxgb


def assert_same(found, expected):
    assert found.get_booster().save_raw() == expected.get_booster().save_raw()


@pytest.fixture(scope="module")
def booster(table):
    params = {"objective": "multi:softprob", "num_class": 3, "max_depth": 2}
    return xgb.train(params, xgb.DMatrix(table[0], table[1] + (table[0][:, 3] > 0)), 2)


@pytest.mark.parametrize(
    "options",
    [{}, {"pred_leaf": True}, {"pred_interactions": True}, {"iteration_range": (0, 1)}],
    ids=str,
)
def test_predict_has_the_values_and_the_shape_of_one_machine(client, table, booster, options):
    expected = booster.predict(xgb.DMatrix(table[0]), **options)
    found = dxgb.predict(client, booster, da.from_array(table[0], ((700, 0, 500), 2)), **options)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert_array_equal(found.compute(), expected)


def test_base_margins_and_a_frames_index_reach_predictions(client, table, booster):
    X, margin = table[0], np.random.default_rng(0).random((1200, 3))
    expected, lazy = booster.inplace_predict(X, base_margin=margin), da.from_array(margin, 250)
    frame = pd.DataFrame(X, index=np.arange(1200) * 2)
    found = dxgb.inplace_predict(client, booster, dd.from_pandas(frame, 3), base_margin=lazy)
    pd.testing.assert_frame_equal(found.compute(), pd.DataFrame(expected, frame.index))
    matrix = dxgb.DaskDMatrix(None, da.from_array(X, 500), base_margin=lazy)
    assert_array_equal(dxgb.predict(None, client.scatter([booster])[0], matrix), expected)
    with pytest.raises(ValueError, match="predict_type='odds'"):
        dxgb.inplace_predict(client, booster, da.from_array(X), predict_type="odds")


def test_a_classifier_finds_classes_that_partitions_lack(client, table):
    X, y = pd.DataFrame(table[0]), pd.Series(np.repeat(["oak", "ash", "elm"], 400))
    options = {"n_estimators": 3, "max_depth": 2, "early_stopping_rounds": 2}
    expected = xgb.XGBClassifier(**options).fit(X, y, eval_set=[(X[:600], y[:600])], verbose=0)
    X_lazy, y_lazy = dd.from_pandas(X, 3), dd.from_pandas(y, 4)
    valid = [(X_lazy.loc[:599], y_lazy.loc[:599])]
    found = dxgb.DaskXGBClassifier(**options)
    found.client = client
    found = pickle.loads(pickle.dumps(found.fit(X_lazy, y_lazy, eval_set=valid, verbose=0)))
    assert_same(found, expected)
    assert found.evals_result() == expected.evals_result()
    for method in ("predict", "predict_proba", "apply"):
        assert_array_equal(getattr(found, method)(X_lazy).compute(), getattr(expected, method)(X))


def test_a_regressor_reads_sparse_partitions_as_one_machine_does(client, table):
    X, y = np.where(table[0] > 0, table[0], 0), table[1]
    lazy, weight = da.from_array(X, 500), np.linspace(0, 1, len(y))
    expected = xgb.XGBRegressor(n_estimators=2).fit(sparse.csr_matrix(X), y, sample_weight=weight)
    found = clone(dxgb.DaskXGBRegressor(n_estimators=2))
    data = lazy.map_blocks(sparse.csr_matrix), da.from_array(y)
    assert_same(found.fit(*data, sample_weight=da.from_array(weight, 300)), expected)
    assert found.score(lazy, data[1]) == expected.score(X, y)
    with pytest.raises(ValueError, match="Every sample_weight is zero"):
        found.fit(*data, sample_weight=da.zeros(len(y)))


def test_a_ranker_takes_queries_from_a_column(client, table):
    X, y = pd.DataFrame(table[0], columns=list("abcde")), pd.Series(table[1])
    X["qid"] = np.arange(len(y)) // 70
    expected = xgb.XGBRanker(n_estimators=2).fit(X, y)
    found = dxgb.DaskXGBRanker(n_estimators=2).fit(dd.from_pandas(X, 4), dd.from_pandas(y, 4))
    assert_same(found, expected)
    assert_array_equal(found.predict(dd.from_pandas(X, 2)).compute(), expected.predict(X))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_forest_of_several_labels(client, table):
    X, y = table[0], np.column_stack([table[1], table[0][:, 4] > 0])
    found = dxgb.DaskXGBRFClassifier(n_estimators=2, max_depth=2)
    found.fit(da.from_array(X, 500), da.from_array(y, 500))
    assert_same(found, xgb.XGBRFClassifier(n_estimators=2, max_depth=2).fit(X, y))
