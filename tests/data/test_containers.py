"""Dense containers are read by value, on every path."""

import tracemalloc
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import fastimpl as xgb
import generators
from fastimpl.data.reading import read_block
from fastimpl.data.schema import Schema

from .support import Batches, assert_same_data, csr, dense, numbers, train

FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]
NAN = np.nan


@pytest.mark.parametrize(
    "pairs",
    [lambda: generators.np_dtypes(20, 3), generators.pd_dtypes, generators.pd_arrow_dtypes],
    ids=["NumPy types", "nullable and categorical types", "Arrow-backed types"],
)
def test_typed_input_gives_the_plain_data(matrix, pairs):
    for plain, typed in pairs():
        expected = np.asarray(plain, np.float32).reshape(len(plain), -1)
        built = matrix(typed)
        assert_array_equal(dense(built), expected)
        assert_array_equal(read_block(typed, built.schema), expected)


def _unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


LAYOUTS = {
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "unaligned": _unaligned,
    "long double": lambda X: X.astype(np.longdouble),
    "masked": lambda X: np.ma.masked_array(np.nan_to_num(X, nan=7), np.isnan(X)),
    "objects": lambda X: np.where(np.isnan(X), None, X.astype(object)),
    "tuples": lambda X: tuple(map(tuple, X)),
    "frame of a view": lambda X: pd.DataFrame(X[::-1].copy(), copy=False)[::-1],
    "frame reordered": lambda X: pd.DataFrame(X[:, ::-1]).iloc[:, ::-1],
    "frame swapped": lambda X: pd.DataFrame(X.astype(X.dtype.newbyteorder())),
    "frame sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(np.float32)),
    "lazy frame": lambda X: pl.DataFrame(X).lazy(),
    "record batch": lambda X: pa.record_batch(list(X.T.copy()), list("abcd")),
    "arrow stream": lambda X: pa.table(list(X.T.copy()), list("abcd")).to_reader(7),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_does_not_matter(matrix, layout):
    X, _ = numbers(50, missing=0.2)
    assert_array_equal(dense(matrix(layout(X))), X)
    assert_array_equal(read_block(layout(X), Schema(4)), X)


def test_arrow_slices_chunks_and_nulls():
    column = pa.chunked_array([[9, 1, None], [], [0, None, 3]], pa.int16())
    flags = pa.chunked_array([[True], [None, False, True, None, False]])
    table = pa.table({"a": column, "b": flags, "c": pa.nulls(6)}).slice(1)
    expected = [[1, NAN, NAN], [NAN, 0, NAN], [0, 1, NAN], [NAN, NAN, NAN], [3, 0, NAN]]
    for data in (table, pl.from_arrow(table, rechunk=False), table.to_pandas()):
        assert_array_equal(dense(xgb.DMatrix(data)), expected)


@pytest.mark.parametrize("reader", [pa.table, pl.from_arrow])
def test_an_index_that_pandas_stored_in_arrow_is_no_feature(reader):
    frame = pd.DataFrame({"a": [1.0, 2.0, 3.0]}, index=[7, 3, 4])
    stored = xgb.DMatrix(reader(pa.Table.from_pandas(frame)))
    assert stored.feature_names == ["a"]
    assert_same_data(stored, xgb.DMatrix(frame))


@pytest.mark.parametrize("frame", FRAMES)
def test_names_and_types_come_from_the_frame(frame):
    columns = {"age<30": [1, 2], "m [kg]": [0.5, 1.5], "é\n": [True, False], "": ["x", "y"]}
    columns["price"] = [Decimal("1.25"), None]
    built = xgb.DMatrix(frame(columns))
    assert built.feature_names == list(columns)
    assert built.feature_types == ["int", "float", "i", "c", "float"]
    assert_array_equal(dense(built), [[1, 0.5, 1, 0, 1.25], [2, 1.5, 0, 1, NAN]])


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("value", [{"a": 1}, [1], b"1"])
def test_unusable_column_is_refused_by_name(frame, value):
    with pytest.raises(ValueError, match=r"column 'when'.*convert"):
        xgb.DMatrix(frame({"x": [1.0], "when": [value]}))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"mix": ["a", 1]}), "column 'mix'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "must be unique"),
        (np.ones(3), "2-dimensional"),
        (np.ones((2, 2, 2)), "2-dimensional"),
        ([[1, 2], [3]], "rectangular"),
        ([["1", "2"]], "dtype <U1"),
        ([[10**400]], "too large"),
        (np.ones((1, 1), complex), "complex"),
        (np.zeros((1, 1), "S1"), "S1"),
        (np.broadcast_to(np.float32(0), (2**31, 1)), "limit"),
        (np.broadcast_to(np.float32(0), (1, 2**26 + 1)), "limit"),
    ],
)
def test_bad_data_is_refused(matrix, data, message):
    with pytest.raises(ValueError, match=message):
        matrix(data)


@pytest.mark.parametrize("data", [None, {}, 3j.conjugate])
def test_unknown_container_is_a_type_error(data):
    with pytest.raises(TypeError, match="Not supported type for data"):
        xgb.DMatrix(data)


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_infinity_is_refused_unless_it_marks_missing(matrix, place, value):
    """Building a matrix refuses an infinite feature, unless `missing` is that same infinity."""
    X = np.ones((8, 4))
    X[5, 2] = value
    for missing in (None, -value):
        with pytest.raises(ValueError, match="Input data contains `inf`"):
            matrix(place(X), missing=missing)
    assert matrix(place(X), missing=value).num_nonmissing() == 31


@pytest.mark.parametrize("value", [np.inf, 1e39])
@pytest.mark.parametrize("container", [np.array, csr, pd.DataFrame, pl.DataFrame])
def test_infinity_is_refused_on_every_path(container, value):
    """An infinite feature is refused whichever container holds it."""
    X = np.array([[1.0, value]])
    data = container(X)
    with np.errstate(over="ignore"):
        single = X.astype(np.float32)
    for read in (
        lambda: xgb.DMatrix(data),
        lambda: xgb.QuantileDMatrix(Batches([{"data": data}])),
        lambda: read_block(data, Schema(2)),
        lambda: read_block(single, Schema(2)),
    ):
        with pytest.raises(ValueError, match="Input data contains `inf`"):
            read()


def test_device_arrays_as_features_and_labels(matrix, cupy):
    """Both matrix classes take CuPy arrays as features and labels, float64 included."""
    X, y = numbers(missing=0.1)
    built = matrix(cupy.asarray(X, np.float64), cupy.asarray(y, np.float64))
    assert_same_data(built, matrix(X))
    assert_array_equal(built.get_label(), y, strict=True)


@pytest.mark.parametrize("container", [np.array, csr, pd.DataFrame, pl.DataFrame])
def test_marker_and_nan_are_both_missing_and_the_input_is_untouched(matrix, container):
    X = np.array([[-999.9, 1], [NAN, -0.0]], np.float32)
    data = container(X)
    built = matrix(data, missing=-999.9)
    assert built.get_data().data.tobytes() == np.float32([1, 0]).tobytes()
    assert_array_equal(dense(xgb.DMatrix(data)), X)


@pytest.mark.parametrize("container", [lambda X: X, lambda X: pd.DataFrame(X, copy=False)])
def test_matrix_has_its_own_copy(matrix, container):
    X, y = numbers(20)
    built, expected = matrix(container(X), y), (X.copy(), y.copy())
    X[:], y[:] = 0, 0
    built.get_label()[:] = 0
    built.get_data().data[:] = 0
    assert_array_equal(dense(built), expected[0])
    assert_array_equal(built.get_label(), expected[1])


@pytest.mark.parametrize("order", "CF")
def test_float32_is_not_copied(order):
    X = np.asarray(numbers(20_000, 128)[0], order=order)
    assert read_block(X, Schema(128)) is X
    xgb.QuantileDMatrix(X[:10])
    tracemalloc.start()
    built = xgb.QuantileDMatrix(X, nthread=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert built.num_row() == len(X)
    assert peak < 0.75 * X.nbytes


@pytest.mark.parametrize("frame", FRAMES)
def test_columns_are_matched_by_name(frame):
    X, y = numbers()
    columns = dict(zip("abcd", X.T.copy(), strict=True))
    data = xgb.QuantileDMatrix(frame(columns), y)
    model, backwards = train(data), frame(dict(reversed(columns.items())))
    expected = model.inplace_predict(X)
    assert_array_equal(model.inplace_predict(backwards), expected)
    assert_array_equal(model.inplace_predict(backwards[:2]), expected[:2])
    assert_array_equal(model.predict(xgb.DMatrix(backwards)), expected)
    assert_array_equal(model.predict(xgb.QuantileDMatrix(backwards, ref=data)), expected)
    assert_array_equal(model.predict(xgb.DMatrix(csr(X[:, ::-1]), feature_names="dcba")), expected)
    by_position = model.inplace_predict(backwards, validate_features=False)
    assert_array_equal(by_position, model.inplace_predict(X[:, ::-1]))
    with pytest.raises(ValueError, match=r"feature_names mismatch.*\['d'\].*\['e'\]"):
        model.inplace_predict(frame(dict(zip("abce", X.T.copy(), strict=True))))
    with pytest.raises(ValueError, match="expected: 4, got 3"):
        model.inplace_predict(X[:, :3])


def _with_neighbour(X):
    return pd.DataFrame({"0": X[:, 0], "1": np.float32(1)})


@pytest.mark.parametrize("container", [np.array, csr, pd.DataFrame, pl.DataFrame, _with_neighbour])
def test_fractions_that_coincide_in_float32_are_flagged(matrix, container):
    days = (2_460_000 + np.arange(600) % 60 / 1440)[:, None]
    with pytest.warns(UserWarning, match=r"column '?(column_)?0'? coincide in float32"):
        matrix(container(days))


def test_labels_that_coincide_in_float32_are_flagged(matrix):
    with pytest.warns(UserWarning, match="Labels from 1700000000.0 to 1700000059.0 all but"):
        merged = matrix(Batches([{"data": np.zeros((60, 1)), "label": 1.7e9 + np.arange(60)}]))
    with pytest.raises(ValueError, match=r"all equal in float32.* Subtract an offset"):
        xgb.train({}, merged)
    with warnings.catch_warnings(action="error"):
        for labels in (np.full(60, 1.7e9), 1.7e9 + 86400 * np.arange(60)):
            matrix(np.zeros((60, 1)), labels)


def test_ordinary_float64_is_not_flagged():
    rng = np.random.default_rng(0)
    noisy_constant = rng.choice([0.1 + 0.2, 0.3], 5000)
    a_year = 1.7e9 + rng.integers(365 * 86400, size=5000)
    with warnings.catch_warnings(action="error"):
        built = xgb.DMatrix(np.c_[rng.normal(size=5000), noisy_constant, a_year])
    assert built.num_col() == 3


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
@pytest.mark.parametrize("container", [np.array, csr, pd.DataFrame])
def test_empty_data(matrix, container, shape):
    built = matrix(container(np.empty(shape)), np.zeros(shape[0]))
    assert (built.num_row(), built.num_col()) == built.get_data().shape == shape
