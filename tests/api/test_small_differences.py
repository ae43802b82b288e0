"""Small behaviours of XGBoost that programs rely on."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastimpl as xgb


@pytest.mark.parametrize(
    ("content", "query"),
    [
        ("1 1:2 3:4\n0 2:1\n", "format=libsvm&indexing_mode=1"),
        ("1 1:2 3:4\n0 2:1\n", "format=libsvm&indexing_mode=-1"),
        ("1 0:2 3:4\n0 2:1\n", "format=libsvm&indexing_mode=-1"),
        ("1,2,3.5,4\n0,5,6,0\n", "format=csv&label_column=0"),
        ("1;2;3.5;4\n0;5;6;0\n", "format=csv&label_column=3&weight_column=1&delimiter=;"),
    ],
)
def test_options_in_paths(peer, tmp_path, content, query):
    (path := tmp_path / "rows").write_text(content)
    ours, theirs = (library.DMatrix(f"{path}?{query}") for library in (xgb, peer))
    assert_array_equal(ours.get_data().toarray(), theirs.get_data().toarray(), strict=True)
    assert_array_equal(ours.get_label(), theirs.get_label())
    assert_array_equal(ours.get_weight(), theirs.get_weight())


def test_empty_cells_of_a_csv_file_are_missing(tmp_path):
    (path := tmp_path / "rows").write_bytes(b'\xef\xbb\xbfNA,"1",\r\n\r\n0, ,""\r\n,,\r\n')
    data = xgb.DMatrix(f"{path}?format=csv").get_data()
    assert (data.shape, data.indices.tolist(), data.data.tolist()) == ((2, 3), [1, 0], [1, 0])


@pytest.mark.parametrize(
    ("content", "query", "message"),
    [
        ("a,b\n1,2\n", "format=csv", "without a header.*'a'"),
        ("1,2\n3\n", "format=csv", "number of columns changed"),
        ("1,2\n", "format=csv&label_column=2", "from 0 to 1"),
        ("", "format=csv", "holds no rows"),
        ("1 0:1\n", "format=libsvm&indexing_mode=1", "has the index 0"),
        ("1 0:1\n", "format=libsvm&label_column=1", "label_column=1 is invalid"),
    ],
)
def test_bad_text_files(tmp_path, content, query, message):
    (path := tmp_path / "rows").write_text(content)
    with pytest.raises(ValueError, match=message):
        xgb.DMatrix(f"{path}?{query}")


def test_dlpack_capsules(numbers, booster):
    X, y = numbers
    data = xgb.DMatrix(X.__dlpack__(), y.__dlpack__())
    assert_array_equal(data.get_label(), y)
    assert_array_equal(booster.predict(data), booster.inplace_predict(X.__dlpack__()))


def test_set_params_reaches_the_metric_of_a_fitted_model(numbers, dtrain):
    model = xgb.XGBRegressor(n_estimators=1).fit(*numbers).set_params(eval_metric=["mae", max])
    assert "eval-mae:" in model.get_booster().eval(dtrain)


def test_a_loaded_estimator_reports_its_categorical_columns(frame):
    table, y = frame
    model, loaded = xgb.XGBRegressor(n_estimators=2).fit(table, y), xgb.XGBRegressor()
    loaded.load_model(model.get_booster().save_raw())
    assert loaded.feature_types == ["float", "c", "c", "int"]
    assert_array_equal(loaded.apply(table[table.columns[::-1]]), model.apply(table))


@pytest.mark.parametrize("given", [[], "[]", ""])
def test_an_empty_list_of_interaction_groups_allows_none(peer, numbers, given):
    params = {"interaction_constraints": given, "max_depth": 3}
    X, y = np.nan_to_num(numbers[0]), numbers[1]
    ours, theirs = (library.train(params, library.DMatrix(X, y), 3) for library in (xgb, peer))
    assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-5)


def test_the_configuration_has_the_position_biases(numbers):
    params = {"objective": "rank:ndcg", "lambdarank_unbiased": True, "max_depth": 2}
    model = xgb.train(params, xgb.DMatrix(numbers[0], numbers[1] > 0, qid=np.arange(300) // 10), 2)
    config, file = (json.loads(text) for text in (model.save_config(), model.save_raw("json")))
    for key in ("ti+", "tj-"):
        found, expected = (np.float32(own["learner"]["objective"][key]) for own in (config, file))
        assert_array_equal(found, expected)
        assert len(set(found)) > 1


def test_names_in_text_dumps_are_escaped(peer, numbers):
    data = xgb.DMatrix(numbers[0][:, :1], numbers[1], feature_names=['a"b\\c\td\né'])
    model = xgb.train({"max_depth": 1}, data, 1)
    assert model.get_dump() == peer.Booster(model_file=model.save_raw()).get_dump()


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_position_overrides_a_keyword():
    with pytest.warns(FutureWarning, match="Pass `learning_rate` as keyword"):
        assert xgb.XGBRFRegressor(0.5, learning_rate=0.1).learning_rate == 0.5


@pytest.mark.parametrize(
    ("container", "name"),
    [
        (np.asarray, "37"),
        (np.float32, "37"),
        (sp.csr_array, "37"),
        (lambda X: pd.DataFrame(X).add_prefix("x"), "'x37'"),
        (lambda X: pd.DataFrame(X).add_prefix("x").astype({"x0": int}), "'x37'"),
    ],
)
def test_an_infinity_is_refused_with_its_column(container, name):
    X = np.ones((40_000, 40))
    model = xgb.train({}, xgb.DMatrix(X[:9], X[:9, 0]), 1)
    X[30_000, 37] = -np.inf
    for read in (xgb.DMatrix, xgb.QuantileDMatrix, model.inplace_predict):
        with pytest.raises(ValueError, match=f"Input data contains `inf`.*column {name}"):
            read(container(X))


ONE = np.ones((2, 1))
MISTAKES = {
    "Weights must be positive values": lambda m: m.DMatrix(ONE, weight=[1, -1]),
    "Invalid shape of labels": lambda m: m.train({}, m.DMatrix(ONE), 1),
    "Invalid argument for `device`": lambda m: m.train({"device": "a"}, m.DMatrix(ONE, ONE), 1),
    "valid values are": lambda m: m.train({"tree_method": "a"}, m.DMatrix(ONE, ONE), 1),
    "binary labels": lambda m: m.train({"objective": "rank:map"}, m.DMatrix(ONE, [0, 3]), 1),
    "DataFrame.dtypes for data must be": lambda m: m.DMatrix(pd.DataFrame({"a": [[1]]})),
    "DataFrame.dtypes for data must be int": lambda m: m.DMatrix(
        pd.DataFrame({"a": pd.Categorical([1])}), enable_categorical=False
    ),
    "does not match number of features in booster": lambda m: m.train(
        {}, m.DMatrix(ONE, ONE), 1
    ).predict(m.DMatrix(np.ones((2, 2)))),
    "expected a in input data\\s+training data did not have the following fields: b": lambda m: (
        m.train({}, m.DMatrix(ONE, ONE, feature_names=["a"]), 1).predict(
            m.DMatrix(ONE, feature_names=["b"])
        )
    ),
}


@pytest.mark.parametrize("phrase", MISTAKES)
def test_errors_have_xgboosts_key_phrases(peer, phrase):
    for library in (peer, xgb):
        with pytest.raises(ValueError, match=phrase):
            MISTAKES[phrase](library)
