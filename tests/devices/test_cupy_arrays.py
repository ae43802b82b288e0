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


def test_an_estimator_with_an_evaluation_set(launcher, cupy, data):
    def fit(device, X, y, weight):
        model = xgb.XGBClassifier(n_estimators=2, max_depth=2, device=device)
        return model.fit(X, y, sample_weight=weight, eval_set=[(X[:50], y[:50])], verbose=False)

    found, expected = fit(launcher.device, *map(cupy.asarray, data)), fit("cpu", *data)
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
    X, y, _ = data
    given, options = cupy.asarray(X.astype(np.float64)), {"feature_types": ["q", "q", "c"]}
    with cupy.cuda.Device(int(given.device.id == 0)):
        matrix = matrix_class(given, y, **options)
        booster = train(launcher.device, matrix, objective="multi:softmax", num_class=2)
        predictions = booster.inplace_predict(given)
    assert predictions.device == given.device
    assert_same(predictions.get(), booster.inplace_predict(X))
