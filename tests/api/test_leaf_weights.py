"""What files say of leaves in `base_weights`, and that a leaf's own weight survives them."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastimpl as xgb
from properties.fingerprinting import fingerprint

VECTOR = {"multi_strategy": "multi_output_tree"}


def trees_of(model):
    return json.loads(model.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]


@pytest.mark.filterwarnings("ignore:.*updater")
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"tree_method": "approx"},
        {"tree_method": "exact"},
        {"num_parallel_tree": 2},
        {"process_type": "update", "updater": "refresh"},
        {"process_type": "update", "updater": "refresh", "refresh_leaf": False},
        {"process_type": "update", "updater": "prune"},
        VECTOR,
    ],
)
def test_base_weights_are_xgboosts(peer, numbers, params):
    X, y = np.nan_to_num(numbers[0]), numbers[1]
    y, found = np.c_[y, X[:, 2]] if params == VECTOR else y, []
    for library in xgb, peer:
        data, depth = library.DMatrix(X, y), {"max_depth": 2}
        start = library.train(depth, data, 2) if "updater" in params else None
        found.append(trees_of(library.train(depth | params, data, 2, xgb_model=start)))
    for ours, theirs in zip(*found, strict=True):
        assert_allclose(ours["base_weights"], theirs["base_weights"], atol=1e-5)


@pytest.mark.parametrize("form", ["json", "ubj"])
@pytest.mark.parametrize(
    "params",
    [{}, {"eta": 0}, {"eta": 1e-42}, {"eta": 1e9}, {"alpha": 30}, {"rate_drop": 0.9}, VECTOR],
)
def test_a_file_keeps_every_weight(peer, numbers, params, form):
    data = xgb.DMatrix(numbers[0], np.c_[numbers[1], -numbers[1]])
    model = xgb.train(params, data, 3)
    model = xgb.train(
        params | {"tree_method": "hist" if params else "exact"}, data, 1, xgb_model=model
    )
    raw = model.save_raw(form)
    assert xgb.Booster(model_file=raw).save_raw(form) == raw
    for saved in raw, peer.Booster(model_file=raw).save_raw(form):
        assert fingerprint(saved) == fingerprint(model)


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_xgboosts_own_weights_pass_through(peer, numbers, method):
    theirs = peer.train({"tree_method": method}, peer.DMatrix(*numbers), 2)
    for a, b in zip(
        trees_of(xgb.Booster(model_file=theirs.save_raw())), trees_of(theirs), strict=True
    ):
        assert_array_equal(np.float32(a["base_weights"]), np.float32(b["base_weights"]))


@pytest.mark.parametrize(
    "change",
    [lambda text: text[:-3], lambda text: "m" + text, lambda _: "#ab", lambda _: "#" + "p" * 8],
)
def test_weights_that_do_not_fit_are_refused(booster, change):
    document = json.loads(booster.save_raw("json"))
    state = json.loads(document["learner"]["attributes"]["lockstep"])
    state["of_trees"]["leaf_weights"] = change(state["of_trees"]["leaf_weights"])
    document["learner"]["attributes"] = {"lockstep": json.dumps(state)}
    with pytest.raises(xgb.core.XGBoostError, match="weight"):
        xgb.Booster(model_file=json.dumps(document).encode())
