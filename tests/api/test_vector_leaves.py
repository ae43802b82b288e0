"""Vector leaves, checked against brute force, against XGBoost and against ordinary trees."""

import itertools
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastimpl as xgb
import refimpl
from fastimpl.objective import TreeObjective
from properties.models import read_model

VECTOR = {"multi_strategy": "multi_output_tree"}
SCALAR = {"multi_strategy": "one_output_per_tree"}


@pytest.fixture
def targets(numbers):
    X, y = numbers
    return X, np.column_stack([y, X[:, 2] ** 2 - y, 10 * np.sign(X[:, 3])])


class Reduced(TreeObjective):
    """Squared error, whose splits are chosen by the first `width` outputs."""

    def __init__(self, width):
        self.width = width

    def __call__(self, iteration, y_pred, dtrain):
        return y_pred - dtrain.get_label().reshape(y_pred.shape), np.ones_like(y_pred)

    def split_grad(self, iteration, grad, hess):
        return grad[:, : self.width], hess[:, : self.width]


def squared_error(Y, sides):
    return sum(((Y[rows] - Y[rows].mean(axis=0)) ** 2).sum() for rows in sides if rows.any())


@pytest.mark.parametrize("seed", range(6))
def test_a_stump_is_the_best_of_all_splits(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(6, size=(80, 3)).astype(float)
    X[:, 2] %= 3
    X[rng.random(X.shape) < 0.1] = np.nan
    Y = rng.normal(size=(80, 3)) * [1, 3, 0.5] + 2 * (X[:, seed % 3, None] == 1)
    sides = [X[:, 2] == level for level in range(3)] + [np.isnan(X[:, 2])]
    sides += [np.isnan(X[:, 2]) | (X[:, 2] == level) for level in range(3)]
    for f, cut, missing_left in itertools.product(range(2), range(7), (False, True)):
        sides.append(np.where(np.isnan(X[:, f]), missing_left, X[:, f] < cut))
    least = min(squared_error(Y, (left, ~left)) for left in sides)

    data = xgb.DMatrix(X, Y, feature_types=["q", "q", "c"], enable_categorical=True)
    model = xgb.train(VECTOR | {"max_depth": 1, "eta": 1, "lambda": 0}, data, 1)
    assert_allclose(((model.predict(data) - Y) ** 2).sum(), least, rtol=1e-5)
    (gain,) = model.get_score(importance_type="gain").values()
    assert_allclose(gain, squared_error(Y, [np.ones(80, bool)]) - least, rtol=1e-5)


def test_copies_of_one_target_give_its_ordinary_trees(frame):
    table, y = frame
    params = {"max_depth": 3, "max_cat_to_onehot": 1}
    alone = xgb.train(params, xgb.DMatrix(table, y), 5).inplace_predict(table)
    both = xgb.train(params | VECTOR, xgb.DMatrix(table, np.c_[y, y]), 5).inplace_predict(table)
    assert_array_equal(both, np.c_[alone, alone])


def test_one_output_gets_ordinary_trees(dtrain):
    assert xgb.train(VECTOR, dtrain, 2).get_dump() == xgb.train({}, dtrain, 2).get_dump()


def test_monotone_constraints_hold_for_every_output(targets):
    X, Y = targets
    model = xgb.train(VECTOR | {"monotone_constraints": (0, 0, 0, 1)}, xgb.DMatrix(X, Y), 10)
    steps = model.inplace_predict(X + np.array([0, 0, 0, 0.5])) - model.inplace_predict(X)
    assert steps.min() >= 0
    assert steps.max() > 1


@pytest.mark.parametrize("form", ["json", "ubj"])
@pytest.mark.parametrize("writer_is_ours", [True, False])
@pytest.mark.parametrize("kind", ["targets", "classes", "quantiles", "reduced", "stumps"])
def test_files_cross_both_ways(peer, frame, kind, writer_is_ours, form):
    table, y = frame
    params, labels = {
        "classes": ({"objective": "multi:softprob", "num_class": 3}, np.digitize(y, [0, 5])),
        "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}, y),
        "stumps": ({"gamma": 1e9}, np.c_[y, -y]),
    }.get(kind, ({"num_parallel_tree": 2}, np.c_[y, table["x"], -y]))
    writer, reader = (xgb, peer) if writer_is_ours else (peer, xgb)
    obj = None
    if kind == "reduced":
        methods = {name: vars(Reduced)[name] for name in ("__init__", "__call__", "split_grad")}
        obj = type("Own", (writer.objective.TreeObjective,), methods)(2)
    data, same = writer.DMatrix(table, labels), reader.DMatrix(table)
    model = writer.train(params | VECTOR | {"max_depth": 3}, data, 3, obj=obj)
    read = reader.Booster(model_file=model.save_raw(form))
    again = writer.Booster(model_file=read.save_raw(form))
    assert read.num_boosted_rounds() == 3
    assert_array_equal(again.predict(data), model.predict(data))
    for options in ({}, {"pred_leaf": True}, {"pred_contribs": True}, {"iteration_range": (1, 2)}):
        found, expected = read.predict(same, **options), model.predict(data, **options)
        assert_allclose(found, expected, atol=1e-5, rtol=1e-5)
    for name in ("weight", "gain", "total_cover"):
        expected = model.get_score(importance_type=name)
        assert read.get_score(importance_type=name) == pytest.approx(expected, rel=1e-5)


def test_xgboosts_dropout_weights_are_applied(peer, targets):
    params = VECTOR | {"rate_drop": 0.5, "num_parallel_tree": 2}
    theirs = peer.train(params, peer.DMatrix(*targets), 4)
    ours = xgb.Booster(model_file=theirs.save_raw())
    assert_allclose(ours.inplace_predict(targets[0]), theirs.inplace_predict(targets[0]), atol=1e-5)


def mixed(library, targets, kinds, **params):
    """Train a round of each kind in turn."""
    model, data = None, library.DMatrix(*targets)
    for kind in kinds:
        model = library.train({"max_depth": 2} | params | kind, data, 1, xgb_model=model)
    return model


@pytest.mark.parametrize("form", ["json", "ubj"])
@pytest.mark.parametrize("params", [{}, {"rate_drop": 0.5, "num_parallel_tree": 2}])
@pytest.mark.parametrize("kinds", [[SCALAR, VECTOR, VECTOR], [VECTOR, SCALAR, VECTOR, SCALAR]])
def test_mixed_models_cross_both_ways(peer, targets, kinds, params, form):
    for writer, reader in (xgb, peer), (peer, xgb):
        model = mixed(writer, targets, kinds, **params)
        read = reader.Booster(model_file=model.save_raw(form))
        again = writer.Booster(model_file=read.save_raw(form))
        for options in (
            {},
            {"pred_leaf": True},
            {"pred_contribs": True},
            {"iteration_range": (1, 3)},
        ):
            expected = model.predict(writer.DMatrix(targets[0]), **options)
            for library, other in (reader, read), (writer, again):
                found = other.predict(library.DMatrix(targets[0]), **options)
                assert_allclose(found, expected, atol=1e-5)
        assert read.get_score() == model.get_score()


@pytest.mark.parametrize("kinds", [[VECTOR] * 4, [SCALAR, VECTOR, SCALAR, VECTOR]])
@pytest.mark.parametrize("params", [{}, {"normalize_type": "forest"}, {"num_parallel_tree": 2}])
def test_dropping_every_tree_agrees_with_xgboost(peer, targets, kinds, params):
    X, Y = np.nan_to_num(targets[0]), targets[1]
    ours, theirs = (mixed(lib, (X, Y), kinds, rate_drop=1, **params) for lib in (xgb, peer))
    assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-4)


def test_sampling_by_gradient_keeps_the_rows_that_matter_to_any_output():
    X, Y = np.arange(1000.0)[:, None], np.zeros((1000, 2))
    Y[:5, 0] = Y[-5:, 1] = 1000
    params = VECTOR | {"subsample": 0.05, "sampling_method": "gradient_based", "base_score": 0}
    params |= {"eta": 1, "lambda": 0, "max_bin": 1000}
    model = xgb.train(params, xgb.DMatrix(X, Y), 1)
    assert_allclose(model.inplace_predict(X)[[0, 500, -1]], Y[[0, 500, -1]], atol=1e-3)
    nodes = model.trees_to_dataframe()
    assert nodes["Cover"][0] == pytest.approx(2000, rel=0.3)  # The kept rows stand for all.


def test_a_linear_model_ignores_the_strategy(targets):
    data = xgb.DMatrix(*targets)
    found, expected = (xgb.train({"booster": "gblinear"} | p, data, 2) for p in (VECTOR, {}))
    assert_array_equal(found.predict(data), expected.predict(data))


@pytest.mark.parametrize("kinds", [[VECTOR, VECTOR], [SCALAR, VECTOR, SCALAR]])
def test_dumps_and_tables_are_xgboosts(peer, targets, kinds):
    theirs = mixed(peer, targets, kinds)
    ours = xgb.Booster(model_file=theirs.save_raw())
    for form in ("text", "json"):
        assert ours.get_dump("", True, form) == theirs.get_dump("", True, form)
    assert ours.get_dump(dump_format="dot")[-1 if len(kinds) == 2 else 3].count("leaf=[") == 4
    found, expected = ours.trees_to_dataframe(), theirs.trees_to_dataframe()
    assert found[["ID", "Target"]].equals(expected[["ID", "Target"]])
    assert_allclose(found["Gain"].to_numpy(float), expected["Gain"].to_numpy(float), rtol=1e-6)


def test_training_follows_xgboost(peer, targets):
    params = VECTOR | {"max_depth": 3, "min_child_weight": 20, "gamma": 3, "alpha": 1}
    ours, theirs = (lib.train(params, lib.DMatrix(*targets), 4) for lib in (xgb, peer))
    assert_allclose(ours.inplace_predict(targets[0]), theirs.inplace_predict(targets[0]), atol=1e-4)


def test_reduced_gradients_choose_the_splits_and_full_ones_the_leaves(targets):
    X, Y = targets
    params, data = {"max_depth": 3, "eta": 1, "lambda": 0, "base_score": 0}, xgb.DMatrix(X, Y)
    model = xgb.train(params | VECTOR, data, 1, obj=Reduced(1))
    leaves = model.predict(data, pred_leaf=True)
    first = xgb.train(params, xgb.DMatrix(X, Y[:, 0]), 1)
    assert_array_equal(leaves, first.predict(data, pred_leaf=True))
    assert_allclose(model.predict(data), [Y[leaves == at].mean(axis=0) for at in leaves], atol=1e-5)


@pytest.mark.parametrize("matrix", [xgb.DMatrix, xgb.QuantileDMatrix])
@pytest.mark.parametrize("method", ["uniform", "gradient_based"])
def test_reduced_gradients_give_the_references_model(targets, matrix, method):
    X, Y = targets[0], targets[1].astype(np.float32)
    params = VECTOR | {"max_depth": 3, "subsample": 0.7, "num_parallel_tree": 2}
    params["sampling_method"] = method
    found = xgb.train(params, matrix(X, Y), 3, obj=Reduced(2))
    expected = refimpl.train(
        params, X, Y, 3,
        obj=lambda margins: (margins - Y, np.ones_like(Y)),
        split_grad=lambda grad, hess: (grad[:, :2], hess[:, :2]),
    )  # fmt: skip
    assert_array_equal(found.inplace_predict(X), expected.predict(X))
    for a, b in zip(read_model(found).trees, read_model(expected).trees, strict=True):
        assert_array_equal(
            a.nodes[["gain", "cover", "weight"]], b.nodes[["gain", "cover", "weight"]]
        )


@pytest.mark.parametrize("budget", [0, 2400, 12000])
@pytest.mark.parametrize("params", [{}, {"colsample_bynode": 0.5, "colsample_bytree": 0.8}])
def test_the_way_that_nodes_are_summed_does_not_show(monkeypatch, frame, params, budget):
    table, y = frame
    data = xgb.DMatrix(table, np.c_[y, y * y, -y])
    params = params | VECTOR | {"max_cat_to_onehot": 1}
    expected = xgb.train(params, data, 2).save_raw()
    monkeypatch.setattr("fastimpl.backends.cpu.growing.vector_rows.GATHERED_BYTES", budget)
    monkeypatch.setattr("fastimpl.backends.cpu.growing.vector_rows.ROWS_PER_BIN", 0)
    assert xgb.train(params, data, 2).save_raw() == expected


def test_an_estimator_survives_files_and_pickles(frame, tmp_path):
    table, y = frame
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [0, 5])]
    model = xgb.XGBClassifier(n_estimators=8, **VECTOR).fit(table, labels)
    assert model.score(table, labels) > 0.9
    assert model.apply(table).shape == (400, 8)
    model.save_model(tmp_path / "model.ubj")
    loaded = xgb.XGBClassifier()
    loaded.load_model(tmp_path / "model.ubj")
    for other in (loaded, pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.predict_proba(table), model.predict_proba(table))
        assert_array_equal(other.feature_importances_, model.feature_importances_)


@pytest.mark.parametrize(
    ("params", "obj", "words"),
    [
        ({"updater": "grow_quantile_histmaker,refresh"}, None, "updater="),
        ({"tree_method": "exact"}, None, "tree_method='exact'"),
        ({"tree_method": "approx"}, None, "tree_method='approx'"),
        ({"process_type": "update", "updater": "refresh"}, None, "process_type"),
        (SCALAR | {"process_type": "update", "updater": "prune"}, None, "process_type"),
        ({"monotone_constraints": (1,)}, Reduced(1), "monotone_constraints"),
        ({}, Reduced(0), "split_grad returned"),
    ],
)
def test_other_combinations_are_refused_and_leave_the_model(targets, params, obj, words):
    data = xgb.DMatrix(*targets)
    model = xgb.train(VECTOR, data, 2)
    before = model.get_dump()
    model.set_param(params)
    with pytest.raises(xgb.core.XGBoostError, match=words):
        model.update(data, 2, obj)
    assert model.get_dump() == before


def test_split_grad_needs_vector_leaves(targets):
    with pytest.raises(xgb.core.XGBoostError, match="split_grad needs vector leaves"):
        xgb.train({}, xgb.DMatrix(*targets), 1, obj=Reduced(1))


@pytest.mark.parametrize(
    ("key", "change", "words"),
    [
        ("leaf_weights", lambda values: values[:-3], "out of place"),
        ("right_children", lambda values: [*values[:-1], -1], "out of place"),
        ("leaf_weights", lambda values: [7.5, *values[1:]], "damaged"),
        ("tree_param", lambda shape: shape | {"size_leaf_vector": "2"}, "each output"),
        ("tree_param", lambda shape: shape | {"size_leaf_vector": "1"}, "mixture"),
    ],
)
def test_bad_files_are_refused(targets, key, change, words):
    document = json.loads(xgb.train(VECTOR, xgb.DMatrix(*targets), 2).save_raw("json"))
    tree = document["learner"]["gradient_booster"]["model"]["trees"][1]
    tree[key] = change(tree[key])
    with pytest.raises(xgb.core.XGBoostError, match=words):
        xgb.Booster(model_file=bytearray(json.dumps(document).encode()))
