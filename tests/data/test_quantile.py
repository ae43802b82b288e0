"""QuantileDMatrix, references, and the index that a DMatrix caches."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastimpl as xgb
import generators

from .support import (
    assert_same_cuts,
    assert_same_data,
    assert_same_trees,
    dense,
    history,
    numbers,
    train,
)

X, y = numbers(64, 3, missing=0.1)
W = np.random.default_rng(1).random(64)


def quantile(data=X, max_bin=16, **options):
    return xgb.QuantileDMatrix(data, y, weight=W, max_bin=max_bin, **options)


def test_a_quantile_reference_gives_its_cuts_and_data(place):
    """A matrix takes the cuts of its `ref`, so the same rows read back as the same data."""
    reference = quantile(place(X))
    built = xgb.QuantileDMatrix(X, max_bin=16, ref=reference)
    assert_same_cuts(built, reference)
    assert_same_data(built, reference)
    assert_same_cuts(xgb.QuantileDMatrix(place(X + 1), ref=reference), reference)


@pytest.mark.parametrize("trained", [False, True])
def test_a_raw_reference_gives_its_cuts(place, device, trained):
    """A `DMatrix` can be a `ref`, whether or not it has been trained on."""
    reference = xgb.DMatrix(place(X), y, weight=W)
    model = train(reference if trained else quantile(), max_bin=16, device=device)
    built = xgb.QuantileDMatrix(X, max_bin=16, ref=reference)
    assert_same_cuts(built, reference)
    assert_same_data(built, quantile())
    assert_array_equal(np.isnan(dense(built)), np.isnan(dense(reference)))
    assert_array_equal(model.predict(built), model.predict(reference))


def test_max_bin_must_agree_except_on_a_raw_matrix(place, device):
    """`max_bin` must match the reference's bins, but a `DMatrix` can train with another later."""
    raw = xgb.DMatrix(place(X), y, weight=W)
    train(raw, max_bin=16, device=device)
    for reference in (raw, quantile(place(X))):
        assert quantile(ref=reference).num_row() == 64
        with pytest.raises(ValueError, match="Inconsistent"):
            quantile(max_bin=15, ref=reference)
    with pytest.raises(ValueError, match="Inconsistent"):
        train(quantile(), max_bin=15, device=device)
    assert_same_trees(train(raw, max_bin=15, device=device), train(quantile(X, 15), max_bin=15))


def test_one_matrix_trains_on_two_devices(place, device):
    """One `DMatrix` trains a booster on the CPU and then on the device, and they predict alike."""
    raw = xgb.DMatrix(place(X), y, weight=W)
    a, b = (train(raw, max_bin=16, max_depth=4, device=name) for name in ("cpu", device))
    built = quantile(ref=raw)
    assert_array_equal(a.predict(built), b.predict(built))


@pytest.mark.parametrize("max_bin", [16, 64])
def test_built_anywhere_it_trains_anywhere(place, device, max_bin):
    """A quantile matrix from host or device arrays gives the same model on either device."""
    model = train(quantile(place(X), max_bin), max_bin=max_bin, device=device)
    expected = train(xgb.DMatrix(X, y, weight=W), max_bin=max_bin)
    assert_same_trees(model, expected)
    assert model.inplace_predict(place(X)).tolist() == expected.inplace_predict(X).tolist()


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:pseudohubererror"])
def test_approx_is_refused(device, objective):
    """`approx` needs the raw values, which a quantile matrix does not keep."""
    with pytest.raises(ValueError, match=r"Only.*hist"):
        train(quantile(), max_bin=16, tree_method="approx", objective=objective, device=device)


def test_gpu_hist_trains_on_cuda(cupy):
    """`gpu_hist` gives the trees of `hist`, from a second binned index on the card."""
    built = quantile()
    assert_same_trees(train(built, max_bin=16, tree_method="gpu_hist"), train(built, max_bin=16))
    assert built.index_builds == 2


def test_quantile_cut(place):
    """Other rows have the reference's cuts when built with `ref`, and their own cuts without."""
    data = numbers(8192, 16)[0]
    larger, rows = xgb.QuantileDMatrix(place(data[:6144])), place(data[6144:])
    assert_same_cuts(xgb.QuantileDMatrix(rows, ref=larger), larger)
    own = xgb.QuantileDMatrix(rows).get_quantile_cut()
    assert not np.array_equal(own[1], larger.get_quantile_cut()[1])


def test_cuts_are_edges_as_in_xgboost():
    indptr, edges = xgb.QuantileDMatrix([[1, np.nan], [2, np.nan], [4, np.nan]]).get_quantile_cut()
    top = np.finfo(np.float32).max
    assert_array_equal(indptr, np.uint64([0, 4, 6]), strict=True)
    assert_array_equal(edges, np.float32([-np.inf, 2, 4, top, -np.inf, top]), strict=True)
    with pytest.raises(ValueError, match="hasn't been generated"):
        xgb.DMatrix(X).get_quantile_cut()


@pytest.mark.parametrize("categorical", [False, True])
def test_metric_history_is_the_same_through_either_class(device, categorical):
    """Metrics do not depend on the class of the training matrix or of the evaluation matrix."""
    if categorical:
        data, labels = generators.make_categorical(2304, 17, 13, onehot=False, cat_ratio=0.5)
    else:
        data, labels = numbers(2304, 17, missing=0.1)
    seen, fresh = (data[:2048], labels[:2048]), (data[2048:], labels[2048:])
    histories = []
    for built in (xgb.DMatrix(*seen), xgb.QuantileDMatrix(*seen)):
        raw = [xgb.DMatrix(*rows) for rows in (seen, fresh)]
        binned = [xgb.QuantileDMatrix(*rows, ref=built) for rows in (seen, fresh)]
        found = history(built, [built, *raw, *binned], 3, max_depth=3, device=device)
        assert found[0] == found[1] == found[3] != found[2] == found[4]
        histories.append(found)
    assert histories[0] == histories[1]


def test_a_reference_of_another_width_is_refused(matrix):
    """A `ref` must have as many columns as the new matrix."""
    with pytest.raises(ValueError, match=r"different number of features\."):
        xgb.QuantileDMatrix(np.ones((4, 15)), ref=matrix(np.ones((4, 17))))


def test_an_evaluation_set_must_reference_the_training_matrix(matrix):
    """`train` refuses a quantile evaluation set whose `ref` is absent or another matrix."""
    other = xgb.QuantileDMatrix(X, y)
    for evaluated in (other, xgb.QuantileDMatrix(X, y, ref=other)):
        with pytest.raises(ValueError, match="should be used as a reference"):
            train(matrix(X, y), evals=[(evaluated, "test")])


def test_query_weights_shape_cuts_alike(place, device):
    """Query weights move the cuts, and equally so for either class and on any device."""
    data, grades, qid, w = generators.make_ltr(100, 3, 3, 5)
    binned = xgb.QuantileDMatrix(place(data), grades, qid=qid, weight=w)
    raw = xgb.DMatrix(data, grades, qid=qid, weight=w)
    train(raw, objective="rank:ndcg", device=device)
    a, b = (xgb.QuantileDMatrix(data, weight=w, ref=reference) for reference in (binned, raw))
    assert_same_data(a, b)
    assert not np.array_equal(dense(a), dense(xgb.QuantileDMatrix(data)))


@pytest.mark.parametrize("max_bin", [1, 65537, 2.5])
def test_bad_max_bin_is_refused(max_bin):
    with pytest.raises(ValueError, match="max_bin"):
        quantile(max_bin=max_bin)


def unit_matrix():
    data, labels = numbers(256, 10, missing=0.5)
    return xgb.DMatrix(data, 1 / (1 + np.exp(-labels)))


SQUARED, LOGISTIC = "reg:squarederror", "reg:logistic"
# Each step trains a new booster for four rounds: (tree method, objective, index builds so far).
STEPS = {
    "the index outlives a booster": [("hist", SQUARED, 1), ("hist", LOGISTIC, 1)],
    "only approx reuses its index": [
        ("approx", SQUARED, 1),
        ("approx", SQUARED, 1),
        ("hist", SQUARED, 2),
    ],
    "approx builds once for a constant Hessian": [("approx", SQUARED, 1)],
    "approx builds each round otherwise": [("approx", LOGISTIC, 4)],
    "hist builds once": [("hist", LOGISTIC, 1)],
    "approx after hist": [("hist", SQUARED, 1), ("approx", LOGISTIC, 5)],
    "hist after approx": [("approx", LOGISTIC, 4), ("hist", SQUARED, 5)],
}


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
def test_index_builds(steps, device):
    """The read-only `index_builds` counts builds of the binned index. Reading cuts adds none."""
    built = unit_matrix()
    assert built.index_builds == 0
    for method, objective, total in steps:
        train(built, tree_method=method, objective=objective, max_depth=2, device=device)
        built.get_quantile_cut()
        assert built.index_builds == total
    with pytest.raises(AttributeError):
        built.index_builds = 0


def test_each_device_keeps_its_own_index(device):
    """Training on a second device builds a second index, and keeps the first."""
    built = unit_matrix()
    for name in (device, "cpu", device):
        train(built, objective=LOGISTIC, max_depth=2, device=name)
    assert built.index_builds == len({device, "cpu"})


def test_the_index_follows_weights_and_types_but_not_labels():
    codes = np.random.default_rng(0).integers(40, size=(64, 2))
    built = xgb.DMatrix(codes, W)
    train(built, max_bin=4)
    built.set_label(y)
    train(built, max_bin=4)
    assert built.index_builds == 1
    fields = {}
    for change in ({"weight": W**4}, {"feature_types": ["c", "q"]}):
        built.set_info(**change)
        fields |= change
        fresh = xgb.DMatrix(codes, y, **fields)
        assert_same_trees(train(built, max_bin=4), train(fresh, max_bin=4))
