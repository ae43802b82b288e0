"""A matrix that keeps only bins gives the results of its raw values, or is refused."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastimpl as xgb

from .support import TREES, Batches, history, kinds, numbers, split, train, words

X, y = numbers(600, missing=0.1)
OTHER, other_y = numbers(600, missing=0.1, seed=1)
KINDS = [{}, {"pred_leaf": True}, {"pred_contribs": True}]


def refused():
    return pytest.raises(ValueError, match=r"inside a bin.*Pass a DMatrix.*ref=")


def paged(X, y, **options):
    return xgb.ExtMemQuantileDMatrix(Batches(split(3, data=X, label=y)), **options)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_bins_that_hold_the_models_thresholds_predict_exactly(kind):
    training = xgb.QuantileDMatrix(X, y)
    model = xgb.Booster(model_file=train(training).save_raw())
    for rows, ref in [(X, None), (OTHER, training), (OTHER[:255], None), (OTHER.round(), None)]:
        found = model.predict(xgb.QuantileDMatrix(rows, ref=ref), **kind)
        assert_array_equal(found, model.predict(xgb.DMatrix(rows), **kind))


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_other_bins_are_refused_in_memory_and_read_again_from_an_iterator(kind):
    model = train(xgb.DMatrix(X, y))
    with refused():
        model.predict(xgb.QuantileDMatrix(OTHER), **kind)
    expected = model.predict(xgb.DMatrix(OTHER), **kind)
    assert_array_equal(model.predict(paged(OTHER, other_y), **kind), expected)


def test_resuming_on_other_bins():
    model, raw = train(xgb.DMatrix(X, y)), xgb.DMatrix(OTHER, other_y)
    with refused():
        train(xgb.QuantileDMatrix(OTHER, other_y), start=model)
    assert train(paged(OTHER, other_y), start=model).save_raw() == train(raw, 4, model).save_raw()
    few = xgb.QuantileDMatrix(OTHER[:50], other_y[:50])
    train(few, start=model)
    with refused():
        train(few, start=model, evals=[(xgb.QuantileDMatrix(X, y, ref=few), "test")])


@pytest.mark.parametrize(
    "params",
    [{"max_bin": 50}, {"tree_method": "approx", "objective": "reg:logistic"}],
    ids=["max_bin", "approx"],
)
def test_an_evaluation_set_whose_reference_trains_on_other_cuts(params):
    training, labels = xgb.DMatrix(X, y > 0), other_y > 0
    binned = xgb.QuantileDMatrix(OTHER, labels, ref=training)
    sets = [xgb.DMatrix(OTHER, labels), paged(OTHER, labels, ref=training)]
    with refused():
        history(training, [binned], **params)
    expected, found = history(training, sets, **params)
    assert found == expected


def test_rows_that_shaped_no_cut_are_not_taken_for_their_neighbours():
    column = np.arange(40.0)[:, None]
    model = train(xgb.DMatrix(column, column >= 21), 1)
    with refused():
        model.predict(xgb.QuantileDMatrix(column, weight=column % 2 == 0))
    with refused():  # all that is below the reference's first cut reads as that cut
        model.predict(xgb.QuantileDMatrix(column, ref=xgb.DMatrix(column[21:])))


def test_levels_that_the_reference_lacks_are_not_taken_for_missing():
    values, effects = words()
    frame, model = kinds(values), train(xgb.DMatrix(kinds(values), effects))
    with refused():
        model.predict(xgb.QuantileDMatrix(frame, ref=xgb.DMatrix(kinds(TREES[:1]))))
    whole = xgb.DMatrix(kinds(TREES, TREES[::-1]))
    found = model.predict(xgb.QuantileDMatrix(frame, ref=whole))
    assert_array_equal(found, model.inplace_predict(frame))


def _through_a_file(matrix, path, reader):
    matrix.save_binary(path)
    return reader(path)


COPIES = {
    "slice": lambda m, path: m.slice(range(600)),
    "slice of a slice": lambda m, path: m.slice(range(600)).slice(range(600)),
    "file": lambda m, path: _through_a_file(m, path, xgb.DMatrix),
    "file, binned again": lambda m, path: _through_a_file(m, path, xgb.QuantileDMatrix),
    "file of a slice": lambda m, path: _through_a_file(
        m.slice(range(600)), path, xgb.QuantileDMatrix
    ),
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize("build", [xgb.QuantileDMatrix, paged])
def test_copies_of_bins_are_checked_like_their_source(tmp_path, build, copy):
    coarse, raw = build(X, y, max_bin=8), xgb.DMatrix(X, y)
    copied, own = copy(coarse, tmp_path / "saved"), train(coarse, max_bin=8)
    assert_array_equal(own.predict(copied), own.inplace_predict(X))
    fine = train(raw)
    with refused():
        fine.predict(copied)
    with refused():
        fine.eval(copied)
    if type(copied) is xgb.DMatrix:
        with refused():
            history(raw, [copied])
        with refused():
            train(copied, start=fine)
    with pytest.raises(ValueError, match="binned matrix"):
        copied.feature_types = ["c"] * 4


def test_saved_bins_take_only_a_reference_whose_cuts_they_settle(tmp_path):
    coarse = xgb.QuantileDMatrix(X, y, max_bin=8)
    coarse.save_binary(tmp_path / "saved")
    own, found = history(
        coarse, [coarse, xgb.QuantileDMatrix(tmp_path / "saved", ref=coarse)], max_bin=8
    )
    assert found == own
    with refused():
        xgb.QuantileDMatrix(tmp_path / "saved", ref=xgb.DMatrix(X))
