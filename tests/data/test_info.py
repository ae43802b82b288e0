"""Meta information and slices."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import fastimpl as xgb

from .support import Batches, csr, dense, kinds, numbers, split, train, words

X, y = numbers(50, 2)
B = np.arange(100, dtype=np.float32).reshape(50, 2)


def test_labels_and_weights_come_back_as_host_float32(matrix, place):
    """Labels and weights from the host or a device are read back as float32 NumPy arrays."""
    values = np.random.default_rng(0).random(50)
    built = matrix(place(X), place(values), weight=place(values))
    for found in (built.get_label(), built.get_weight()):
        assert_array_equal(found, values.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    "container",
    [
        list,
        pd.Series,
        pd.DataFrame,
        pl.Series,
        pa.array,
        lambda v: pd.Series(v, dtype="Int8"),
        lambda v: pd.Series(v, dtype="category"),
        lambda v: v.astype(">i4"),
        lambda v: v.repeat(2)[::2],
    ],
)
def test_labels_from_any_container(container):
    values = np.arange(50) % 7 + 3
    assert_array_equal(xgb.DMatrix(X, container(values)).get_label(), values)


def test_feature_weights(matrix, place, device):
    """Feature weights may be 0 and are read back as given. Only training checks their count."""
    built = matrix(X, y, feature_weights=place(np.array([0, 2])))
    assert_array_equal(built.get_float_info("feature_weights"), np.float32([0, 2]), strict=True)
    built.set_info(feature_weights=place(np.ones(3)))
    assert_array_equal(built.get_float_info("feature_weights"), np.ones(3))
    with pytest.raises(ValueError, match="feature_weights"):
        train(built, colsample_bytree=0.5, device=device)


@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_margin_for_other_outputs_is_refused_by_training(matrix, container, device):
    """A two-column base margin can be set, but a one-output model refuses to train on it."""
    built = matrix(X, y, base_margin=container(B))
    with pytest.raises(ValueError, match="base_margin"):
        train(built, device=device)


def test_margins_are_read_in_row_major_order(matrix, place):
    """A base margin is read row by row, whatever its layout in memory."""
    built = matrix(place(X), y, base_margin=place(B))
    assert_array_equal(built.get_base_margin().reshape(50, 2), B)
    built.set_info(base_margin=place(B).T)
    assert_array_equal(built.get_base_margin().reshape(2, 50), B.T)


def test_forms_of_one_margin(matrix, place):
    """Strided, one-row and float64 margins are stored alike. Over two dimensions are refused."""
    built, margin = matrix(place(X), y), place(B)[:, 0]
    for form in (margin, margin.copy(), margin[None], margin.astype(np.float64)):
        built.set_base_margin(form)
        assert_array_equal(built.get_base_margin(), B[:, 0], strict=True)
    with pytest.raises(ValueError, match="base_margin"):
        built.set_base_margin(place(B).reshape(2, 5, 2, 5))


def test_queries_have_one_weight_each(matrix, place, device):
    """With `qid` there is one weight per query, which may be 0, and a ranker trains on them."""
    qid, weights = np.repeat([3, 4, 2**40], [10, 15, 25]), np.array([1, 0, 2])
    built = matrix(place(X), place(y > 0), qid=place(qid), weight=place(weights))
    assert_array_equal(built.get_group(), np.uint32([10, 15, 25]), strict=True)
    assert_array_equal(built.get_weight(), weights)
    model = train(built, objective="rank:ndcg", min_child_weight=0, device=device)
    assert len(set(model.inplace_predict(X))) > 1


def test_groups_may_follow_their_weights():
    built = xgb.DMatrix(X, y, weight=[1, 3])
    with pytest.raises(ValueError, match=r"Size of weight.* 2 values; pass 50"):
        train(built)
    built.set_group([20, 30])
    assert_array_equal(built.info.row_weights, np.repeat([1, 3], [20, 30]))
    assert_array_equal(built.get_uint_info("group_ptr"), [0, 20, 50])


def _with(value):
    return np.where(np.arange(50) == 5, value, 1.0)


@pytest.mark.parametrize(
    ("field", "values", "message"),
    [
        ("label", _with(np.nan), r"Label contains NaN.*label\[5\]"),
        ("label", _with(1e39), "too large"),
        ("label", pd.Series([None] + [1] * 49, dtype="Int8"), r"label\[0\] is nan"),
        ("label", np.ones(49), r"`label`.*\(49,\).*\(50,\)"),
        ("label", np.ones(100), "`label`"),
        ("label", np.ones((2, 50)), "`label`"),
        ("label", ["a"] * 50, "label.*numbers"),
        ("weight", _with(-1), r"weight\[5\] is -1"),
        ("weight", _with(np.nan), r"weight\[5\] is nan"),
        ("weight", B, "`weight`"),
        ("base_margin", _with(np.inf), r"base_margin\[5\]"),
        ("base_margin", np.ones(49), "`base_margin`"),
        ("feature_weights", [1, -1], r"feature_weights\[1\]"),
        ("qid", np.arange(50) % 2, "`qid` must be sorted.*row 2"),
        ("qid", _with(1.5), r"qid\[5\]"),
        ("qid", [0], "`qid`"),
        ("group", [20, 20], "`group` must cover the 50 rows"),
        ("group", [60, -10], r"group\[0\]"),
        ("feature_names", ["a"], "expected 2, got 1"),
        ("feature_names", ["a", 1], "must be strings"),
        ("feature_types", ["q", "z"], "one of.*'z'"),
        ("missing", "?", "missing='?'".replace("?", r"\?")),
    ],
)
def test_bad_fields_are_refused(matrix, field, values, message):
    with pytest.raises(ValueError, match=message):
        matrix(X, **{field: values})


def test_an_empty_array_clears_a_field():
    built = xgb.DMatrix(X, B, weight=_with(2))
    assert_array_equal(built.get_label(), B)
    built.set_weight([])
    assert built.get_weight().size == 0
    assert built.info.row_weights is None


@pytest.mark.parametrize("container", [np.array, csr])
def test_slice(matrix, container):
    holed, rows = np.where(X > 1, np.nan, X), [49, 3, 3, 0]
    fields = {"weight": B[:, 1], "base_margin": B, "feature_weights": [1, 2]}
    part = matrix(container(holed), y, feature_names=["a", "b"], **fields).slice(rows)
    assert_array_equal(dense(part), holed[rows])
    assert_array_equal(part.get_label(), y[rows])
    assert_array_equal(part.get_weight(), B[rows, 1])
    assert_array_equal(part.get_base_margin(), B[rows])
    assert_array_equal(part.get_float_info("feature_weights"), [1, 2])
    assert part.feature_names == ["a", "b"]


def test_slice_across_pages():
    source = Batches(split(4, data=X), min_cache_page_bytes=0)
    paged = xgb.ExtMemQuantileDMatrix(source)
    assert_array_equal(dense(paged.slice([49, 3, 20, 3])), X[[49, 3, 20, 3]])
    assert paged.slice([]).num_row() == 0


def test_slice_keeps_categories_and_query_weights():
    values, labels = words()
    whole = xgb.DMatrix(kinds(values), labels, group=[40, 60], weight=[2, 5])
    with pytest.raises(ValueError, match="allow_groups"):
        whole.slice([0])
    part = whole.slice([99, 0], allow_groups=True)
    assert part.schema == whole.schema
    assert_array_equal(part.get_weight(), [5, 2])


@pytest.mark.parametrize("rows", [[50], [-1], [0.5], np.ones(50, bool)])
def test_bad_slice_is_refused(rows):
    with pytest.raises(ValueError, match="rindex"):
        xgb.DMatrix(X).slice(rows)


def test_feature_weights_follow_their_columns():
    X, y = numbers()
    frame = pd.DataFrame(X, columns=list("abcd"))
    first = xgb.QuantileDMatrix(frame, y)
    turned = {"data": frame[list("dcba")], "label": y, "feature_weights": [0, 0, 0, 1]}
    for matrix, start in [
        (xgb.DMatrix(**turned), train(first, 1)),
        (xgb.QuantileDMatrix(**turned, ref=first), None),
        (xgb.DMatrix(Batches([{"data": frame, "label": y}, turned])), None),
    ]:
        assert list(train(matrix, 3, start, colsample_bytree=0.25)[-3:].get_score()) == ["a"]


@pytest.mark.parametrize("dtype", ["Int64", "category", object])
def test_long_query_ids_stay_apart(matrix, dtype):
    qid = pd.Series(2**60 + np.arange(50) // 10, dtype=dtype)
    assert matrix(X, y, qid=qid).get_group().tolist() == [10] * 5
