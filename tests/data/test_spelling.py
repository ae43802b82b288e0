"""Levels in another spelling, intervals as levels, and models that know only codes."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import fastimpl as xgb

from .support import TREES, history, kinds, numbers, train, words

VALUES, LABELS = words()
SLOPPY = [" Ash", "BIRCH\t", "cedar\xa0", "eLm", "fir"]


def reloaded(model):
    return xgb.Booster(model_file=model.save_raw())


def as_if_from_xgboost(model):
    document = json.loads(model.save_raw("json"))
    document["learner"]["attributes"] = {}
    return xgb.Booster(model_file=json.dumps(document).encode())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_case_and_surrounding_spaces_are_ignored(matrix, frame):
    data = matrix(kinds(VALUES), LABELS)
    model, sloppy = reloaded(train(data)), frame({"kind": SLOPPY})
    expected = model.inplace_predict(kinds(TREES))
    assert len(set(expected)) == 5
    assert_array_equal(model.inplace_predict(sloppy), expected)
    assert_array_equal(model.predict(matrix(sloppy)), expected)
    sets = [xgb.QuantileDMatrix(rows, range(5), ref=data) for rows in (sloppy, kinds(TREES))]
    found, wanted = history(data, sets)
    assert found == wanted


@pytest.mark.parametrize(
    ("levels", "matched", "unseen"),
    [
        (["a", "A", "b"], "b ", "B"),
        (["a", "a ", "b"], "B", "b "),
        (["a", "A", "a ", "b"], "b", "B"),
    ],
)
def test_a_difference_among_the_training_levels_counts(levels, matched, unseen):
    values, labels = words(levels)
    model = train(xgb.DMatrix(kinds(values), labels))
    codes = xgb.DMatrix(kinds([matched, unseen]), feature_types=model.get_categories()).get_data()
    assert (codes.indptr.tolist(), codes.data.tolist()) == ([0, 1, 1], [len(levels) - 1])


def test_resuming_adds_a_spelling_only_if_the_data_tell_it_apart(matrix):
    model = train(matrix(kinds(VALUES), LABELS))
    shouted = train(matrix(kinds([value.upper() for value in VALUES]), LABELS), start=model)
    assert shouted.save_raw() == train(matrix(kinds(VALUES), LABELS), 8).save_raw()
    both = kinds(["ash", "ASH"] * 20)
    resumed = train(matrix(both, [3, 9] * 20), 30, model)
    assert_array_equal(resumed.inplace_predict(both[:2]).round(1), [3, 9])


def test_older_models_match_text_exactly_even_when_saved_again():
    model = reloaded(as_if_from_xgboost(train(xgb.DMatrix(kinds(VALUES), LABELS))))
    expected = model.inplace_predict(kinds([None] * 4 + ["fir"]))
    assert_array_equal(model.inplace_predict(kinds(SLOPPY)), expected)


def test_text_for_a_model_of_codes_is_refused_unless_an_older_model_finds_all_its_codes():
    codes = kinds(VALUES)["kind"].cat.codes.to_numpy()[:, None]
    model = reloaded(train(xgb.DMatrix(codes, LABELS, feature_types=["c"])))
    older = reloaded(as_if_from_xgboost(model))
    assert_array_equal(older.inplace_predict(kinds(VALUES)), model.inplace_predict(codes))
    for booster, frame in [(model, kinds(VALUES)), (older, kinds(["elm"]))]:
        with pytest.raises(ValueError, match="had bare category codes"):
            booster.inplace_predict(frame)


AMOUNTS, EDGES = numbers()[0][:, 0], [-np.inf, -1, 0, 0.5, 9]
BANDS = pd.DataFrame({"band": pd.cut(AMOUNTS, EDGES)})
FORMS = {
    "categories": BANDS,
    "intervals": BANDS.astype("interval"),
    "objects": BANDS.astype(object),
    "text": BANDS.astype(str),
    "whole ends": BANDS.astype(str).replace(r"\.0", "", regex=True),
    "arrow dictionary": pa.table(BANDS),
    "arrow intervals": pa.table(BANDS.astype("interval")),
}


@pytest.mark.parametrize("bands", FORMS.values(), ids=FORMS)
def test_intervals_are_levels(matrix, bands):
    labels = np.array([5, -3, 8, 1])[np.searchsorted(EDGES, AMOUNTS) - 1]
    for fitted, scored in [(BANDS, bands), (bands, BANDS)]:
        model = reloaded(train(matrix(fitted, labels), 1, eta=1, reg_lambda=0))
        assert_array_equal(model.inplace_predict(scored).round(3), labels)


def test_intervals_with_other_edges_are_refused_unless_they_are_new_ground():
    model = train(xgb.DMatrix(BANDS, AMOUNTS))
    with pytest.raises(ValueError, match=r"'band' has the interval .* the same edges"):
        model.inplace_predict(pd.DataFrame({"band": pd.cut(AMOUNTS, 4)}))
    beyond = model.inplace_predict(pd.DataFrame({"band": pd.cut([15, np.nan], [*EDGES, 20])}))
    assert beyond[0] == beyond[1]
