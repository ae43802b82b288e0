"""Dropout through the public API, beside XGBoost's."""

import json
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastimpl as xgb
from fastimpl.engine.updaters.hist import HistUpdater

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")
DART = {"booster": "dart", "rate_drop": 0.4, "max_depth": 3}


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"normalize_type": "forest"},
        {"num_parallel_tree": 2},
        {"objective": "multi:softprob", "num_class": 3},
        {"skip_drop": 1},
    ],
)
def test_dropping_every_tree_agrees_with_xgboost(peer, numbers, params):
    X, y = np.nan_to_num(numbers[0]), np.digitize(numbers[1], [-1, 1])
    params = DART | {"rate_drop": 1, "max_depth": 1} | params
    ours, theirs = (m.train(params, m.DMatrix(X, y), 4) for m in (xgb, peer))
    assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*updater")
def test_refreshing_with_dropout_agrees_with_xgboost(peer, numbers):
    X, y = np.nan_to_num(numbers[0]), numbers[1]
    raw = xgb.train({"max_depth": 2}, xgb.DMatrix(X, y), 4).save_raw()
    params = {"process_type": "update", "updater": "refresh", "rate_drop": 1}
    ours, theirs = (m.train(params, m.DMatrix(X, y * y), 4, xgb_model=raw) for m in (xgb, peer))
    assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-5)
    with pytest.raises(ValueError, match="a second time"):
        xgb.train(params, xgb.DMatrix(X, y), 4, xgb_model=ours.save_raw())


def test_a_pruned_leaf_keeps_its_trees_weight(dtrain):
    stumps = xgb.train({"max_depth": 1, "rate_drop": 1}, dtrain, 3)
    deeper = xgb.train({"max_depth": 2, "rate_drop": 1}, dtrain, 3)
    params = {"process_type": "update", "updater": "prune", "max_depth": 1, "rate_drop": 0}
    pruned = xgb.train(params, dtrain, 3, xgb_model=deeper)
    assert_allclose(pruned.predict(dtrain), stumps.predict(dtrain), atol=1e-5)


@pytest.mark.parametrize("form", ["json", "ubj"])
def test_files_cross_both_ways(peer, numbers, form):
    X = numbers[0]
    for writer, reader in [(xgb, peer), (peer, xgb)]:
        model = writer.train(DART, writer.DMatrix(*numbers), 8)
        loaded = reader.Booster(model_file=model.save_raw(form))
        for options in ({}, {"pred_contribs": True}, {"iteration_range": (0, 3)}):
            expected = model.predict(writer.DMatrix(X), **options)
            assert_allclose(loaded.predict(reader.DMatrix(X), **options), expected, atol=1e-5)


def test_the_older_layout_of_xgboost(peer, numbers):
    document = json.loads(peer.train(DART, peer.DMatrix(*numbers), 8).save_raw("json"))
    trees = document["learner"]["gradient_booster"]
    weights = trees["model"].pop("weight_drop")
    wrapped = {"name": "dart", "gbtree": trees, "weight_drop": weights}
    document["learner"]["gradient_booster"] = wrapped
    raw = bytearray(json.dumps(document).encode())
    ours, theirs = (m.Booster(model_file=raw).inplace_predict(numbers[0]) for m in (xgb, peer))
    assert_allclose(ours, theirs, atol=1e-5)
    weights.pop()
    with pytest.raises(ValueError, match="dropout weights do not fit"):
        xgb.Booster(model_file=json.dumps(document).encode())


def test_gradients_from_the_user_see_the_margins_without_the_dropped_trees(dtrain):
    def squared(margins, data):
        return margins - data.get_label(), np.ones_like(margins)

    params = DART | {"base_score": 0}
    expected, by_hand = xgb.train(params, dtrain, 6), xgb.Booster(params, [dtrain])
    for round in range(6):
        grad, hess = squared(by_hand.predict(dtrain, output_margin=True, training=True), dtrain)
        by_hand.eval(dtrain)
        by_hand.boost(dtrain, round, grad=grad, hess=hess)
        assert_array_equal(by_hand.predict(dtrain), by_hand.copy().predict(dtrain))
    assert by_hand.save_raw() == expected.save_raw()
    assert xgb.train(params, dtrain, 6, obj=squared).save_raw() == expected.save_raw()


def test_metrics_describe_the_whole_model(numbers, dtrain):
    def error(predictions, data):
        return "error", np.sqrt(np.mean(np.square(predictions - data.get_label())))

    other, log = xgb.DMatrix(numbers[0][:99], numbers[1][:99]), {}
    options = {"evals_result": log, "custom_metric": error, "verbose_eval": False}
    model = xgb.train(DART, dtrain, 8, evals=[(dtrain, "a"), (other, "b")], **options)
    for name, data in [("a", dtrain), ("b", other)]:
        expected = error(model.predict(data), data)[1]
        assert_allclose([log[name]["rmse"][-1], log[name]["error"][-1]], expected, 1e-5)


def test_a_round_applies_only_the_trees_that_it_drops_and_adds(dtrain):
    with mock.patch.object(
        HistUpdater, "apply", autospec=True, side_effect=HistUpdater.apply
    ) as spy:
        xgb.train({"one_drop": True, "max_depth": 2}, dtrain, 200)
    assert 2 * 199 < spy.call_count < 4 * 200
