"""Whole numbers beyond 2^24 stay apart in every container, matrix and file."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastimpl as xgb

from .support import Batches, csr, history, split, train

ORIGIN = 1_700_000_000 * 10**9 + 1
STEPS = np.arange(300) % 30
X, y = (ORIGIN + STEPS)[:, None], np.float32(STEPS % 3 == 0)
EXACTLY = {"eta": 1, "reg_lambda": 0, "max_depth": 0, "max_leaves": 99, "base_score": 0}


def fit(data, **params):
    return train(data, 1, **EXACTLY | params)


def with_null(values):
    return [*values[:-1].tolist(), None]


COLUMNS = {
    "array": lambda v: v[:, None],
    "unsigned": lambda v: v[:, None].astype(">u8"),
    "lists": lambda v: v[:, None].tolist(),
    "sparse": lambda v: csr(v[:, None]),
    "pandas": lambda v: pd.DataFrame({"0": v}),
    "nullable": lambda v: pd.DataFrame({"0": pd.array(with_null(v), "Int64")}),
    "objects": lambda v: pd.DataFrame({"0": pd.Series(with_null(v), dtype=object)}),
    "polars": lambda v: pl.DataFrame({"0": with_null(v)}),
    "arrow": lambda v: pa.table({"0": with_null(v)}),
}


@pytest.mark.parametrize("container", COLUMNS.values(), ids=COLUMNS)
def test_single_nanoseconds_are_told_apart(matrix, container):
    data = container(X[:, 0])
    model = fit(matrix(data, y))
    for scores in (model.predict(matrix(data)), model.inplace_predict(data)):
        assert_array_equal(scores[:-1], y[:-1])
    assert [model.inplace_predict(container(X[at : at + 2, 0]))[0] for at in range(4)] == [*y[:4]]


def test_device_arrays(matrix, place):
    model = fit(matrix(place(X), y))
    assert model.inplace_predict(place(X)).tolist() == y.tolist()


def test_every_device_trains_and_scores_alike(device):
    model = fit(xgb.DMatrix(X, y), device=device)
    assert model.save_raw() == fit(xgb.DMatrix(X, y)).save_raw()
    assert_array_equal(model.inplace_predict(X), y)


def test_levels_that_are_read_as_numbers():
    frame = pd.DataFrame({"0": pd.Categorical(X[:, 0])})
    model = fit(xgb.DMatrix(frame, y, feature_types=["int"]))
    assert_array_equal(model.inplace_predict(frame), y)
    assert_array_equal(model.inplace_predict(X), y)


def test_columns_in_another_order_keep_their_remainders(matrix):
    frame = pd.DataFrame({"other": -X[::-1, 0] + STEPS[::-1], "time": X[:, 0]})
    swapped = frame[["time", "other"]]
    batches = [{"data": frame[:20], "label": y[:20]}, {"data": swapped[20:], "label": y[20:]}]
    model = fit(matrix(Batches(batches)))
    assert_array_equal(model.predict(matrix(swapped)), y)
    resumed = train(matrix(swapped, 3 * y), 1, model, **EXACTLY)
    assert_array_equal(resumed.inplace_predict(frame), 3 * y)


@pytest.mark.parametrize("reader", [xgb.DMatrix, xgb.QuantileDMatrix])
def test_saved_matrices_and_slices(matrix, reader, tmp_path):
    expected, data = fit(xgb.DMatrix(X, y)), matrix(X, y)
    data.save_binary(tmp_path / "saved")
    for copy in (reader(tmp_path / "saved"), data.slice(range(299, -1, -1))):
        assert fit(copy).save_raw() == expected.save_raw()
        assert_array_equal(expected.predict(copy), copy.get_label())
        assert_array_equal(copy.get_data().data, np.float32(ORIGIN))


def test_svmlight_files(tmp_path):
    days = 20_240_201 + STEPS
    (path := tmp_path / "rows").write_text("".join(map("{} 0:{}\n".format, y, days)))
    assert_array_equal(fit(xgb.DMatrix(path)).inplace_predict(days[:, None]), y)


def test_evaluation_sets(matrix):
    data = matrix(X, y)
    paged = xgb.ExtMemQuantileDMatrix(Batches(split(3, data=X, label=y)), ref=data)
    sets = [xgb.DMatrix(X, y), xgb.QuantileDMatrix(X, y, ref=data), paged]
    assert history(data, sets, 1, **EXACTLY) == [[0.0]] * 3


def test_bins_without_the_models_thresholds_are_refused():
    model = fit(xgb.DMatrix(X, y))
    for rows in (X[3:4], X[::2]):
        with pytest.raises(ValueError, match="inside a bin"):
            model.predict(xgb.QuantileDMatrix(rows))
    paged = xgb.ExtMemQuantileDMatrix(Batches([{"data": X[::2]}]))
    assert_array_equal(model.predict(paged), y[::2])


def test_model_files_pickles_and_explanations():
    data = xgb.DMatrix(X, y)
    model = fit(data)
    copies = [xgb.Booster(model_file=model.save_raw(form)) for form in ("json", "ubj")]
    for copy in (*copies, pickle.loads(pickle.dumps(model)), model[:1]):
        assert_array_equal(copy.inplace_predict(X), y)
    assert_allclose(model.predict(data, pred_contribs=True).sum(axis=1), y, atol=1e-6)
    assert len(np.unique(model.predict(data, pred_leaf=True))) == 20


def test_dumps_show_the_whole_threshold():
    days = 20_240_201 + STEPS
    model = fit(xgb.DMatrix(days[:, None], days >= 20_240_205))
    assert model.get_dump()[0].startswith("0:[f0<20240205]")
    assert json.loads(model.get_dump(dump_format="json")[0])["split_condition"] == 20_240_205
    assert model.trees_to_dataframe()["Split"][0] == 20_240_205


def test_xgboost_cannot_follow_but_keeps_the_thresholds():
    xgboost = pytest.importorskip("xgboost")
    model = train(xgb.DMatrix(X, y), 2, **EXACTLY)
    with pytest.raises(ValueError, match="between values that are equal in float32"):
        model.to_xgboost()
    theirs = xgboost.Booster(model_file=model.save_raw())
    assert_array_equal(xgb.Booster(model_file=theirs.save_raw()).inplace_predict(X), y)
    edited = xgb.Booster(model_file=theirs[:1].save_raw())
    assert_array_equal(edited.inplace_predict(X), theirs[:1].inplace_predict(X))


def test_large_amounts_give_the_model_of_their_float32(matrix):
    rng = np.random.default_rng(0)
    amounts, labels = rng.uniform(1e8, 1.001e8, (20_000, 2)), rng.normal(size=20_000)
    assert len(np.unique(amounts[:, 0].astype(np.float32))) < 15_000
    found, expected = (train(matrix(v, labels)) for v in (amounts, amounts.astype(np.float32)))
    assert found.save_raw() == expected.save_raw()


def test_held_out_rows_do_not_depend_on_row_order():
    def model(rows):
        estimator = xgb.XGBRegressor(n_estimators=3, validation_fraction=0.3)
        return estimator.set_params(early_stopping_rounds=3).fit(X[rows], y[rows]).get_booster()

    assert model(slice(None)).get_dump() == model(slice(None, None, -1)).get_dump()


@pytest.mark.parametrize("method", ["approx", "exact"])
@pytest.mark.parametrize("dropout", [False, True])
def test_other_tree_methods_and_dropout(method, dropout):
    params = EXACTLY | {"tree_method": method, "one_drop": dropout}
    model = train(xgb.DMatrix(X, y), 3, **params)
    expected = train(xgb.DMatrix(STEPS[:, None], y), 3, **params).inplace_predict(STEPS[:, None])
    assert_array_equal(model.inplace_predict(X), expected)
    assert len(set(expected)) > 1


def test_refreshing_and_pruning_keep_the_thresholds():
    update = EXACTLY | {"process_type": "update", "updater": "refresh,prune"}
    refreshed = train(xgb.DMatrix(X, 2 * y), 1, fit(xgb.DMatrix(X, y)), **update)
    assert_array_equal(refreshed.inplace_predict(X), 2 * y)
