"""Categories are matched by value, whatever their codes and containers."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import fastimpl as xgb
import generators
from fastimpl.data.schema import Schema

from .support import TREES, Batches, csr, dense, history, kinds, train, words

VALUES, LABELS = words()
FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]


@pytest.fixture(scope="module")
def model():
    return train(xgb.DMatrix(kinds(VALUES), LABELS), 8)


def predictions(model, data):
    """Those of every path, which must agree."""
    found = model.inplace_predict(data)
    assert_array_equal(model.predict(xgb.DMatrix(data)), found)
    assert_array_equal(model.predict(xgb.QuantileDMatrix(data)), found)
    return found


def _chunks(values):
    parts = [pa.array(part, pa.string()).dictionary_encode() for part in (values[:3], values[3:])]
    return pa.table({"kind": pa.chunked_array(parts)})


def _odd_dictionary(values):
    dictionary = [None, *TREES, *TREES]
    codes = [dictionary.index(v) + 5 * (v is not None and i % 2) for i, v in enumerate(values)]
    return pa.table({"kind": pa.DictionaryArray.from_arrays(codes, dictionary)})


SPELLINGS = {
    "reversed": lambda v: kinds(v, TREES[::-1]),
    "wider": lambda v: kinds(v, ["willow", *TREES]),
    "much wider": lambda v: kinds(v, [*map(str, range(2000)), *TREES]),
    "objects": lambda v: pd.DataFrame({"kind": v}, dtype=object),
    "strings": lambda v: pd.DataFrame({"kind": v}, dtype="string"),
    "pandas on arrow": lambda v: _chunks(v).to_pandas(types_mapper=pd.ArrowDtype),
    "enum": lambda v: pl.DataFrame({"kind": v}, {"kind": pl.Enum(TREES[::-1])}),
    "polars categorical": lambda v: pl.DataFrame({"kind": v}, {"kind": pl.Categorical}),
    "polars text": lambda v: pl.DataFrame({"kind": v}),
    "arrow text": lambda v: pa.table({"kind": v}),
    "arrow views": lambda v: pa.table({"kind": pa.array(v, pa.string_view())}),
    "arrow chunks": _chunks,
    "null and repeated levels": _odd_dictionary,
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_any_spelling_predicts_and_trains_alike(model, spell):
    values = [None, *VALUES[1:]]
    expected = model.inplace_predict(kinds(values))
    assert len(set(expected)) >= 5
    assert_array_equal(predictions(model, spell(values)), expected)
    assert_array_equal(predictions(model, spell(values)[11:12]), expected[11:12])
    retrained = train(xgb.QuantileDMatrix(spell(VALUES), LABELS), 8)
    assert_array_equal(retrained.inplace_predict(kinds(values)), expected)


@pytest.mark.parametrize(
    "levels", [[10, -3, 2**60, 2**60 + 1, 0], [0.1, -2.5, 1e300, 3.0, 0.0], [True, False]]
)
def test_levels_of_other_types(levels):
    values, labels = words(levels)
    fitted = train(xgb.DMatrix(kinds(values), labels), 30, reg_lambda=0)
    loaded = xgb.Booster(model_file=fitted.save_raw())
    assert np.abs(predictions(loaded, kinds(values, levels)) - labels).max() < 0.01


def test_unseen_levels_and_empty_columns_are_missing(model):
    expected = model.inplace_predict(kinds([None], TREES))
    for column in (["willow"], ["7"], [None], [np.nan]):
        assert_array_equal(model.inplace_predict(pd.DataFrame({"kind": column})), expected)
    for code in (5, -1, 0.5, 1e30):
        assert_array_equal(model.inplace_predict(np.array([[code]])), expected)


def test_stored_order_is_declared_or_else_sorted():
    def stored(*frames):
        built = xgb.QuantileDMatrix(Batches([{"data": frame} for frame in frames]))
        return built.get_categories(export_to_arrow=True).to_arrow()[0][1].to_pylist()

    backwards, nulls = kinds(VALUES, TREES[::-1]), pd.DataFrame({"kind": [None]})
    assert stored(backwards, nulls, backwards) == stored(nulls, backwards) == TREES[::-1]
    assert stored(backwards, kinds(["oak"]), backwards) == [*TREES, "oak"]
    assert stored(pd.DataFrame({"kind": VALUES})) == stored(_chunks(VALUES)) == TREES


def test_plain_numbers_go_by_value_or_are_refused(model):
    values, labels = words([10, 2, 30, 4, 1])
    fitted, frame = train(xgb.DMatrix(kinds(values), labels)), kinds(values)
    expected = fitted.inplace_predict(frame)
    assert_array_equal(predictions(fitted, frame.astype("int64")), expected)
    codes = frame["kind"].cat.codes.to_numpy()[:, None].astype(float)
    for data in (codes, csr(codes)):
        assert_array_equal(
            fitted.predict(xgb.DMatrix(data, feature_names=["kind"], feature_types=["c"])), expected
        )
    with pytest.raises(ValueError, match="values or codes"):
        fitted.inplace_predict(codes)
    with pytest.raises(ValueError, match="'kind' is numeric, but had categories"):
        model.inplace_predict(frame.astype("int64"))
    with pytest.raises(ValueError, match=r"'kind' has categories such as 1.*same type"):
        model.inplace_predict(frame)


def test_categories_given_to_a_numeric_column_go_by_value_or_are_refused():
    values, labels = words([10, 2, 30, 4, 1])
    plain = pd.DataFrame({"kind": values})
    fitted = train(xgb.DMatrix(plain, labels))
    assert_array_equal(predictions(fitted, kinds(values)), fitted.inplace_predict(plain))
    assert fitted.inplace_predict(kinds(values[:1])) == fitted.inplace_predict(plain[:1])
    with pytest.raises(ValueError, match="'kind' has text categories"):
        fitted.inplace_predict(kinds(VALUES))


def test_the_missing_marker_applies_to_levels_not_codes():
    built = xgb.DMatrix(kinds([-5, 0, 7]), missing=0)
    assert_array_equal(dense(built).ravel(), [0, np.nan, 2])


@pytest.mark.parametrize("frame", FRAMES)
def test_text_of_numerals_is_refused_unless_something_settles_it(matrix, frame, tmp_path):
    numerals, mixed = frame({"zip": ["10", " 2.5", "", None]}), frame({"zip": ["10", "n/a"]})
    with pytest.raises(ValueError, match="'zip' is text that holds only numerals"):
        train(matrix(numerals, [0, 1, 0, 1]))
    with pytest.raises(ValueError, match="only numerals"):
        matrix(Batches([{"data": numerals}] * 2)).save_binary(tmp_path / "matrix")
    train(matrix(numerals, [0, 1, 0, 1], feature_types=["c"]))
    both = [{"data": numerals, "label": [9, 1, 0, 1]}, {"data": mixed, "label": [9, 0]}]
    model = train(matrix(Batches(both)))
    assert_array_equal(model.predict(matrix(numerals)), model.inplace_predict(numerals))
    assert xgb.QuantileDMatrix(numerals, ref=matrix(mixed)).num_nonmissing() == 1
    assert matrix(numerals, feature_types=matrix(mixed).get_categories()).num_nonmissing() == 1


@pytest.mark.parametrize(
    "spelling",
    ["{},5", "1,{}0.5", "1 {}0", "${}", "{} €", "{}%", "({})", "2024-01-{}", "1/{}/24"],
)
@pytest.mark.parametrize("stray", [None, "?"])
def test_numbers_that_a_file_reader_left_as_text_are_refused(matrix, spelling, stray):
    texts = pd.DataFrame({"cost": [*map(spelling.format, range(10, 30)), stray]})
    with pytest.raises(ValueError, match=r"'cost' is text.*numerals" + r".*'\?'" * bool(stray)):
        train(matrix(texts, range(21)))
    assert train(matrix(texts.astype("category"), range(21))).feature_types == ["c"]


def test_names_with_digits_are_categories(matrix):
    names = {
        "age": ["18-24", "25-34", "65+"],
        "doors": ["2", "4", "5more"],
        "id": ["A1", "1B", "2"],
    }
    assert train(matrix(pd.DataFrame(names), range(3))).feature_types == ["c"] * 3


def test_fractions_are_the_same_levels_in_either_precision():
    values, y = words([0.1, 0.2, 0.7, 1.5, 3.0])
    wide, narrow = kinds(values), kinds(np.float32(values))
    for fitted, other in [(wide, narrow), (narrow, wide)]:
        model = train(xgb.DMatrix(fitted, y))
        assert_array_equal(model.inplace_predict(other), model.inplace_predict(fitted))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (kinds(VALUES), {"enable_categorical": False}, "'kind'.*enable_categorical"),
        (kinds(["a", 1]), {}, "'kind' has categories of type int and str"),
        (kinds([(1, 2), (3, 4)]), {}, "'kind' has categories of type tuple"),
        (kinds([1.0, np.inf]), {}, "Input data contains `inf`"),
        (kinds([0], range(10**6 + 1)), {}, "limit of 1,000,000"),
        ([[1.5]], {"feature_types": ["c"]}, "Invalid categorical value 1.5 in column 0"),
        ([[2**24]], {"feature_types": ["c"]}, "Invalid categorical value"),
        (csr(np.array([[-1.0]])), {"feature_types": ["c"]}, "Invalid categorical value -1"),
    ],
)
def test_bad_categories_are_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        xgb.DMatrix(data, **options)


def test_evaluation_sets_and_resumed_training_go_by_value(matrix, device):
    data, other = matrix(kinds(VALUES), LABELS), kinds(VALUES, TREES[::-1])
    evals = [data, xgb.DMatrix(other, LABELS), xgb.QuantileDMatrix(other, LABELS, ref=data)]
    own, *others = history(data, evals, device=device)
    assert others == [own, own]
    resumed = train(matrix(other, LABELS), 2, train(data, 2), device=device)
    assert_array_equal(resumed.inplace_predict(other), train(data, 4).inplace_predict(other))


def test_resumed_training_learns_new_levels(matrix, model):
    frame, labels = kinds([*VALUES, *["acer"] * 20]), np.r_[LABELS, [20.0] * 20]
    resumed = train(matrix(frame, labels), 30, model)
    assert np.abs(resumed.inplace_predict(frame) - labels).max() < 0.1


def test_a_hundred_thousand_levels(device):
    codes = np.arange(100_000)
    frame, labels = kinds(codes * 3), 1.0 * (codes >= 99_990)
    fitted = train(xgb.QuantileDMatrix(frame, labels), 1, eta=1, reg_lambda=0, device=device)
    assert_array_equal(fitted.inplace_predict(frame).round(), labels)


@pytest.mark.parametrize("library", ["pandas", "cudf"])
def test_string_categories_have_their_codes_as_cuts(library):
    """A column of k string levels has the cuts 0 to k - 1, in a pandas or a cuDF frame."""
    pytest.importorskip(library)
    options = {"cat_ratio": 0.5, "shuffle": True, "cat_dtype": np.str_, "onehot": False}
    device = "cuda" if library == "cudf" else "cpu"
    built = xgb.QuantileDMatrix(*generators.make_categorical(1024, 8, 32, device=device, **options))
    indptr, values = built.get_quantile_cut()
    assert built.num_col() == 8
    assert 0 < built.feature_types.count("c") < 8
    for column in built.schema.categorical_columns:
        assert_array_equal(values[indptr[column] : indptr[column + 1]], np.arange(32))


@pytest.mark.parametrize(
    "change",
    [
        {"n_features": 2**40},
        {"n_features": True},
        {"names": 3},
        {"levels": []},
        {"levels": {"1": ["a"]}},
        {"levels": {"0": [1, 1]}},
        {"levels": {"0": [[1]]}},
        {"levels": {"0": [300]}},
        {"level_dtypes": {"0": "O"}},
    ],
)
def test_plain_schema_is_checked(change):
    schema = xgb.DMatrix(kinds(np.int8([3, 1]))).schema
    loaded = Schema.from_plain(schema.to_plain())
    assert (loaded, loaded.level_dtypes) == (schema, {0: "int8"})
    with pytest.raises(ValueError, match=r"column|level"):
        Schema.from_plain(schema.to_plain() | change)


def test_a_categorical_column_made_numeric_holds_its_values():
    frame = kinds([30, 10, None])
    built, changed = xgb.DMatrix(frame, feature_types=["q"]), xgb.DMatrix(frame)
    changed.feature_types = None
    for found in (built, changed):
        assert_array_equal(dense(found).ravel(), [30, 10, np.nan])


def test_batches_must_agree_that_a_column_is_categorical(matrix):
    with pytest.raises(ValueError, match="'kind' is categorical in some batches"):
        matrix(Batches([{"data": kinds([1, 2])}, {"data": pd.DataFrame({"kind": [3]})}]))
