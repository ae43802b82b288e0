"""CuPy arrays through the public API, on a card or on the simulated one."""

import numpy as np
import pytest

import fastimpl as xgb
from fastimpl.data.block import as_cupy

from .samples import assert_same, table

pytestmark = pytest.mark.cupy

CLASSES = pytest.mark.parametrize("matrix_class", [xgb.DMatrix, xgb.QuantileDMatrix])


@pytest.fixture
def cupy(launcher):
    """CuPy, making its arrays on the card under test."""
    if not launcher.device.startswith("cuda"):
        pytest.skip("needs --device cuda")
    import cupy

    with cupy.cuda.Device(int(launcher.device.partition(":")[2])):
        yield cupy


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X, _ = table(rng, 200, ["normal", "few", 4], missing=0.1)
    return X, rng.integers(2, size=len(X)), rng.random(len(X))


def train(device, matrix, **params):
    return xgb.train({"device": device, "max_depth": 2, **params}, matrix, 2)


@CLASSES
@pytest.mark.parametrize("form", ["C", "F", "float64", "strided", "marker"])
def test_features_labels_and_weights(launcher, cupy, data, matrix_class, form):
    """Host or device arrays, on either device, give one model."""
    X, y, weight = data
    options = {"feature_types": ["q", "q", "c"]}
    expected = train("cpu", matrix_class(X, y, weight=weight, **options))
    given = {
        "C": lambda: cupy.asarray(X),
        "F": lambda: cupy.asfortranarray(cupy.asarray(X)),
        "float64": lambda: cupy.asarray(X.astype(np.float64)),
        "strided": lambda: cupy.asarray(np.repeat(X, 2, axis=1))[:, ::2],
        "marker": lambda: cupy.asarray(np.nan_to_num(X, nan=-9)),
    }[form]()
    missing = -9 if form == "marker" else np.nan
    matrix = matrix_class(
        given, cupy.asarray(y), weight=cupy.asarray(weight), missing=missing, **options
    )
    assert_same(matrix.get_weight(), np.float32(weight))
    for device in "cpu", launcher.device:
        booster = train(device, matrix)
        assert booster.save_raw() == expected.save_raw()
        predictions = booster.inplace_predict(given, missing=missing)
        assert isinstance(predictions, cupy.ndarray)
        assert_same(predictions.get(), expected.inplace_predict(X))
        assert_same(booster.predict(matrix), expected.inplace_predict(X))


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob", "multi:softmax"])
def test_predictions_stay_on_the_card(launcher, cupy, data, objective, monkeypatch):
    X, y, _ = data
    params = {"objective": objective, "num_class": 2 * objective.startswith("multi")}
    booster = train("cpu", xgb.DMatrix(X, y), **params)
    expected, given = booster.inplace_predict(X), cupy.asarray(X)
    booster.set_param("device", launcher.device)
    with monkeypatch.context() as patch:
        patch.setattr(launcher, "download", None)
        patch.setattr(cupy, "asnumpy", None)
        predictions = booster.inplace_predict(given)
    assert_same(predictions.get(), expected)


@CLASSES
@pytest.mark.parametrize("objective", ["binary:logistic", "reg:squarederror", "multi:softprob"])
def test_labels_weights_and_margins_stay_on_the_card(
    launcher, cupy, data, matrix_class, objective, monkeypatch
):
    X, y, weight = data
    n_outputs = 1 + objective.startswith("multi")
    margin = np.random.default_rng(1).normal(size=(len(y), n_outputs))

    def fit(device, place):
        features, label, weights, margins = map(place, (X, y, weight, margin))
        matrix, history = matrix_class(features, label, weight=weights, base_margin=margins), {}
        params = {
            "device": device,
            "objective": objective,
            "num_class": n_outputs * (n_outputs > 1),
        }
        booster = xgb.train(params, matrix, 2, evals=[(matrix, "own")], evals_result=history)
        return booster.save_raw(), history, booster.inplace_predict(features, base_margin=margins)

    with monkeypatch.context() as patch:
        patch.setattr(cupy, "asnumpy", None)
        found = fit(launcher.device, cupy.asarray)
    expected = fit("cpu", np.asarray)
    assert found[:2] == expected[:2]
    assert_same(found[2].get(), expected[2])


def test_fields_on_a_card_are_copied_read_and_replaced(launcher, cupy, data):
    X, y, weight = data
    label = cupy.asarray(np.float32(y))
    matrix = xgb.DMatrix(X, label)
    label[:] = 5
    assert_same(matrix.get_label(), np.float32(y))
    matrix.set_info(label=cupy.asarray(1 - y), weight=weight)
    expected = xgb.DMatrix(X, 1 - y, weight=weight)
    assert train(launcher.device, matrix).save_raw() == train("cpu", expected).save_raw()
    assert_same(matrix.slice([3, 1]).get_label(), np.float32(1 - y)[[3, 1]])
    matrix.set_info(weight=cupy.asarray(weight[:2]), qid=cupy.asarray(np.arange(200) // 100))
    expected.set_info(weight=weight[:2], group=[100, 100])
    models = (train(launcher.device, m, objective="rank:ndcg") for m in (matrix, expected))
    assert len({bytes(model.save_raw()) for model in models}) == 1


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("label", np.nan, r"label\[7\] is nan"),
        ("label", 2, "row 7 has 2"),
        ("weight", -1, r"weight\[7\] is -1"),
        ("weight", -1e-42, "a negative value"),
        ("base_margin", 1e300, r"base_margin\[7\] is inf"),
    ],
)
def test_a_bad_field_on_a_card_is_named(launcher, cupy, data, field, value, message):
    fields = {"label": np.float64(data[1]), field: np.ones(200)}
    fields[field][7] = value
    given = {name: cupy.asarray(values) for name, values in fields.items()}
    with pytest.raises(ValueError, match=message):
        train(launcher.device, xgb.DMatrix(data[0], **given), objective="binary:logistic")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("missing", [np.nan, 0.0])
def test_subnormal_values_are_kept(launcher, cupy, dtype, missing):
    """CuPy's own conversions and comparisons would make them 0."""
    steps = np.arange(200) % 4
    X, y, weight = (np.asarray(a, dtype) for a in (steps[:, None] * 1e-41, steps, steps * 1e-42))
    expected = train("cpu", xgb.DMatrix(X, y, weight=weight, missing=missing))
    assert len(set(expected.inplace_predict(X, missing=missing))) >= 3
    X_on_card, label, weights = map(cupy.asarray, (X, y, weight))
    found = train(launcher.device, xgb.DMatrix(X_on_card, label, weight=weights, missing=missing))
    assert found.save_raw() == expected.save_raw()
    predictions = found.inplace_predict(X_on_card, missing=missing)
    assert_same(predictions.get(), expected.inplace_predict(X, missing=missing))


@CLASSES
def test_infinity_is_refused(cupy, matrix_class):
    """Both matrix classes refuse an infinite feature in a CuPy array."""
    X = np.zeros((8, 4), np.float32)
    X[3, 2] = np.inf
    with pytest.raises(ValueError, match="Input data contains `inf`"):
        matrix_class(cupy.asarray(X))


def test_gpu_hist_and_a_custom_objective(cupy, data):
    """`gpu_hist` gives the CPU's model, even from arrays on another card."""
    X, y, _ = data

    def fit(place, **params):
        def objective(margins, _):
            return place(margins - y), place(np.ones(len(y)))

        matrix = xgb.QuantileDMatrix(place(X), place(y))
        booster = xgb.train({"max_depth": 2, **params}, matrix, 2, obj=objective)
        return booster.inplace_predict(place(X))

    assert_same(fit(cupy.asarray, tree_method="gpu_hist").get(), fit(np.asarray))


def test_batches_of_device_arrays(launcher, cupy, data):
    """Batches of CuPy arrays give the model of the joined host array."""
    from generators import IteratorForTest

    X, y, _ = data
    batches = ([cupy.asarray(part) for part in np.split(array, 2)] for array in (X, y))
    matrix = xgb.QuantileDMatrix(IteratorForTest(*batches, None, cache=None))
    assert train(launcher.device, matrix).save_raw() == train("cpu", xgb.DMatrix(X, y)).save_raw()


@pytest.mark.parametrize("classes", [(False, True), (0.0, 1.0), (7, -3)])
def test_an_estimator_with_an_evaluation_set(launcher, cupy, data, classes, monkeypatch):
    def fit(device, X, y, weight):
        model = xgb.XGBClassifier(n_estimators=2, max_depth=2, device=device)
        return model.fit(X, y, sample_weight=weight, eval_set=[(X[:50], y[:50])], verbose=False)

    def only_classes(array, asnumpy=cupy.asnumpy):
        assert array.size == len(classes)
        return asnumpy(array)

    data = data[0], np.array(classes)[data[1]], data[2]
    with monkeypatch.context() as patch:
        patch.setattr(cupy, "asnumpy", only_classes)
        found = fit(launcher.device, *map(cupy.asarray, data))
    expected = fit("cpu", *data)
    assert_same(found.classes_, expected.classes_)
    assert found.evals_result() == expected.evals_result()
    predictions = found.predict_proba(cupy.asarray(data[0]))
    assert_same(cupy.asnumpy(predictions), expected.predict_proba(data[0]))


class Foreign:
    """Another library's array, which offers only the two standard interfaces."""

    def __init__(self, array):
        self.__cuda_array_interface__ = array.__cuda_array_interface__
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def convert_to(library, array):
    if library == "other":
        return Foreign(array)
    return pytest.importorskip(library).from_dlpack(array)


@pytest.mark.parametrize("library", ["other", "torch", "jax.dlpack"])
def test_other_libraries_arrays_are_not_copied(launcher, cupy, data, library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    X, y = (np.float32(array) for array in data[:2])
    original = cupy.asarray(X)
    features, labels = convert_to(library, original), convert_to(library, cupy.asarray(y))
    assert as_cupy(features).data.ptr == original.data.ptr
    booster = train(launcher.device, xgb.QuantileDMatrix(features, labels))
    assert booster.save_raw() == train("cpu", xgb.DMatrix(X, y)).save_raw()
    assert_same(booster.inplace_predict(features).get(), booster.inplace_predict(X))


@CLASSES
def test_an_array_stays_on_its_card_while_another_is_current(launcher, cupy, data, matrix_class):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two cards")
    X, (label, weights) = data[0], map(cupy.asarray, data[1:])
    given, options = cupy.asarray(X.astype(np.float64)), {"feature_types": ["q", "q", "c"]}
    with cupy.cuda.Device(int(given.device.id == 0)):
        matrix = matrix_class(given, label, weight=weights, **options)
        booster = train(launcher.device, matrix, objective="multi:softmax", num_class=2)
        predictions = booster.inplace_predict(given)
    assert predictions.device == given.device
    assert_same(predictions.get(), booster.inplace_predict(X))
