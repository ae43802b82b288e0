import numpy as np
import onnxmltools
import onnxruntime
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from onnxmltools.convert.common.data_types import FloatTensorType
from scipy import sparse

STOPPING = {"validation_fraction": 0.3, "early_stopping_rounds": 2, "n_estimators": 100}


def through_onnx(model, X):
    types = [("X", FloatTensorType([None, X.shape[1]]))]
    graph = onnxmltools.convert_xgboost(model, initial_types=types)
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": X})


@pytest.mark.parametrize(
    "params",
    [
        {},
        STOPPING | {"num_parallel_tree": 2, "subsample": 0.7},
        *({"objective": name} for name in ("count:poisson", "reg:gamma", "reg:tweedie")),
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.8},
    ],
    ids=str,
)
def test_regressors(numbers, params):
    X, y = numbers[0], np.abs(numbers[1])
    model = xgb.XGBRegressor(**{"n_estimators": 9} | params).fit(X, y, verbose=False)
    assert_allclose(through_onnx(model, X)[0].ravel(), model.predict(X), atol=1e-4)


@pytest.mark.parametrize("classes", [[0, 1], [7, 9], ["no", "yes"], [0, 1, 2], ["c", "a", "b"]])
@pytest.mark.parametrize(
    "params",
    [
        {},
        STOPPING,
        {"num_parallel_tree": 3, "subsample": 0.7},
        {"gamma": 1e9},
    ],
    ids=str,
)
def test_classifiers_keep_their_labels(numbers, params, classes):
    X, y = numbers[0], np.array(classes)[np.digitize(numbers[1], [2, 4][: len(classes) - 1])]
    model = xgb.XGBClassifier(**{"n_estimators": 5} | params).fit(X, y, verbose=False)
    labels, chances = through_onnx(model, X)
    assert_allclose(chances, model.predict_proba(X), atol=1e-5)
    assert_array_equal(labels, model.predict(X))


def test_a_softmax_classifier_gives_probabilities(numbers):
    X, y = numbers[0], np.digitize(numbers[1], [0, 2])
    model = xgb.XGBClassifier(n_estimators=3, objective="multi:softmax").fit(X, y)
    assert_allclose(through_onnx(model, X)[1], model.predict_proba(X), atol=1e-5)


def test_a_resumed_classifier_has_more_trees_than_its_parameters_say(numbers):
    X, y = numbers[0], numbers[1] > 0
    model = xgb.XGBClassifier(n_estimators=3).fit(X, y)
    model.fit(X, y, xgb_model=model.get_booster())
    assert_allclose(through_onnx(model, X)[1], model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("objective", ["reg:squarederror", "rank:ndcg", "reg:logistic"])
def test_boosters(numbers, objective):
    X, y = numbers
    booster = xgb.train({"objective": objective}, xgb.DMatrix(X, y > 0, group=[100] * 4), 5)
    assert_allclose(through_onnx(booster, X)[-1][:, -1], booster.inplace_predict(X), atol=1e-5)


def test_named_columns_go_by_position_and_categories_by_code(frame):
    table, y = frame
    model = xgb.XGBRegressor(n_estimators=9).fit(table, y)
    codes = table.assign(tree=table["tree"].cat.codes).to_numpy(np.float32)
    assert_allclose(through_onnx(model, codes)[0].ravel(), model.predict(table), atol=1e-4)


def test_what_the_converter_would_get_wrong_is_refused(numbers):
    X, y = np.nan_to_num(numbers[0]), numbers[1]
    models = {
        "-1 as missing": xgb.XGBRegressor(missing=-1).fit(X, y).get_booster(),
        "sparse data": xgb.XGBRegressor().fit(sparse.csr_array(X), y),
        "several targets": xgb.XGBRegressor().fit(X, np.column_stack([y, -y])),
        "two classes": xgb.XGBClassifier(objective="multi:softprob").fit(X, y > 0),
        "link of reg:logistic": xgb.XGBRegressor(objective="reg:logistic").fit(X, y > 0),
        "link of binary:logitraw": xgb.XGBClassifier(objective="binary:logitraw").fit(X, y > 0),
    }
    for reason, model in models.items():
        with pytest.raises(ValueError, match=f"onnxmltools would misread.*{reason}"):
            through_onnx(model, X)
