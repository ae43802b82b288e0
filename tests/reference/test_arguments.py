"""How the reference reads its arguments, and what it refuses."""

import numpy as np
import pytest

import fastimpl
import refimpl

X = np.random.default_rng(1).normal(size=(60, 3))


@pytest.mark.parametrize(
    ("params", "X", "y", "text"),
    [
        ({}, [[np.inf]], [0], "Input data contains `inf`"),
        ({}, [1, 2], [0, 1], "X has shape"),
        ({}, [[1], [2]], [0], "y has 1 rows"),
        ({"tree_method": "best"}, [[1]], [0], "tree_method='best'"),
        ({"objective": "reg:cubic"}, [[1]], [0], "objective='reg:cubic' is unknown"),
        ({"eval_metric": "luck"}, [[1]], [0], "eval_metric='luck' is unknown"),
    ],
)
def test_bad_input_is_refused(params, X, y, text):
    with pytest.raises(ValueError, match=text):
        refimpl.train(params, X, y, 1)


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"qid": [0, 1, 0]}, "ascending"),
        ({"qid": [0, 1]}, "one id a row"),
        ({"weight": [1]}, "pass 3 values"),
        ({"qid": [0, 0, 1], "weight": [1, 1, 1]}, "pass 2 values"),
    ],
)
def test_queries_and_weights_that_do_not_fit_are_refused(fields, text):
    with pytest.raises(ValueError, match=text):
        refimpl.train({}, np.eye(3), [0, 1, 2], 1, **fields)


def test_gradients_that_are_not_numbers_are_refused():
    with pytest.raises(ValueError, match="gradients of round 0"):
        refimpl.train({}, [[1]], [0], 1, obj=lambda margins: (margins * np.nan, margins))
    with pytest.raises(ValueError, match="gradients of round 0"):
        refimpl.train({"objective": "rank:ndcg"}, [[1], [2]], [0, 0], 1, base_margin=[0, -np.inf])


def test_labels_weights_and_margins_are_read_as_float32():
    wide = np.random.default_rng(0).uniform(0.5, 2, (3, len(X)))
    found, expected = (
        refimpl.train({}, X, y, 2, weight=weight, base_margin=margin)
        for y, weight, margin in (wide, wide.astype(np.float32))
    )
    assert (found.trees, found.history) == (expected.trees, expected.history)


def test_custom_gradients_are_read_as_float32():
    wide = np.random.default_rng(0).uniform(0.5, 2, (2, len(X), 1))
    found, expected = (
        refimpl.train({"lambda": 0}, X, X[:, 0], 1, obj=lambda _, pair=pair: pair)
        for pair in (wide, wide.astype(np.float32))
    )
    assert found.trees == expected.trees and len(found.trees[0].nodes) > 1


def test_features_and_their_rows_weights_are_read_as_float32():
    assert refimpl.quantile_cuts([[1], [1 + 1e-12]])[0].tolist() == [1]
    assert refimpl.quantile_cuts([[1], [2]], weight=[1e-60, 1])[0].tolist() == [2]


def test_the_defaults_are_ten_rounds_and_256_bins():
    assert len(refimpl.train({"max_depth": 1}, X, X[:, 0]).trees) == 10
    assert len(refimpl.quantile_cuts(np.arange(999)[:, None])[0]) == 256


def test_a_prediction_starts_from_the_margin_given():
    params, y, start = {"objective": "binary:logistic"}, X[:, 0] > 0, X[:, 1]
    engine = fastimpl.train(params, fastimpl.DMatrix(X, y), 2)
    found = refimpl.train(params, X, y, 2).predict(X, base_margin=start)
    np.testing.assert_array_equal(found, engine.inplace_predict(X, base_margin=start))
