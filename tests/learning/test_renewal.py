"""`process_type="update"`, against XGBoost's and against what each step means."""

import pickle

import numpy as np
import pytest

import fastimpl as xgb
from properties.fingerprinting import fingerprint

UPDATE = {"process_type": "update", "updater": "refresh"}


def table(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 4)).astype(np.float32)
    X[:, 3] = rng.integers(12, size=len(X))
    signal = np.sin(2 * X[:, 0]) + seed * X[:, 1] + X[:, 3] % 3 + rng.normal(0, 0.5, len(X))
    return {"data": X, "label": np.digitize(signal, [0.5, 1.5]), "feature_types": list("qqqc")}


@pytest.fixture
def model():
    return xgb.train({"max_depth": 3, "cat_penalty": 0}, xgb.DMatrix(**table(0)), 5)


def test_refreshing_on_the_training_rows_changes_nothing(model):
    renewed = xgb.train(UPDATE, xgb.DMatrix(**table(0)), 5, xgb_model=model)
    assert fingerprint(renewed) == fingerprint(model)  # This covers every number in every node.


@pytest.mark.parametrize("grower", ["grow_colmaker", "grow_histmaker", "grow_quantile_histmaker"])
def test_refreshing_after_a_grower_fits_the_leaves_to_all_the_rows(grower):
    X, y = table(0)["data"], table(0)["label"]
    params = {"updater": f"{grower},refresh", "subsample": 0.3, "eta": 1, "lambda": 0}
    first = xgb.train(params | {"max_depth": 3}, data := xgb.DMatrix(X, y), 1)
    leaves = first.predict(data, pred_leaf=True)
    means = np.bincount(at := np.unique(leaves, return_inverse=True)[1], y) / np.bincount(at)
    np.testing.assert_allclose(first.predict(data), means[at], atol=1e-5)
    resumed = xgb.train({}, data, 2, xgb_model=first.save_raw())
    assert resumed.save_raw() == xgb.train(params | {"max_depth": 3}, data, 3).save_raw()


@pytest.mark.parametrize("task", [{}, {"objective": "multi:softprob", "num_class": 3}])
@pytest.mark.parametrize(
    "steps",
    [
        {"updater": "refresh"},
        {"updater": "refresh", "refresh_leaf": False},
        {"updater": "prune", "gamma": 30},
        {"updater": "refresh,prune", "gamma": 5, "max_depth": 2},
    ],
)
def test_xgboost_renews_a_model_alike(task, steps):
    peer = pytest.importorskip("xgboost")
    params = task | {"max_depth": 3, "min_child_weight": 40}
    raw = xgb.train(params, xgb.DMatrix(**table(0)), 4).save_raw()
    params |= UPDATE | steps | {"min_child_weight": 0}
    ours, theirs = (m.train(params, m.DMatrix(**table(1)), 4, xgb_model=raw) for m in (xgb, peer))
    X = table(2)["data"]
    np.testing.assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-5)
    assert ours.save_raw() != raw
    for kind in "total_gain", "total_cover":
        expected = theirs.get_score(importance_type=kind)
        assert ours.get_score(importance_type=kind) == pytest.approx(expected, rel=1e-3)
    crossed = peer.Booster(model_file=ours.save_raw()).inplace_predict(X)
    np.testing.assert_allclose(crossed, ours.inplace_predict(X), atol=1e-5)


def test_monotone_constraints_survive_labels_that_run_against_them():
    X = np.linspace(0, 1, 500)[:, None]
    model = xgb.train({"monotone_constraints": (1,)}, xgb.DMatrix(X, X), 3)
    renewed = xgb.train(UPDATE, xgb.DMatrix(X, np.sin(9 * X)), 3, xgb_model=model)
    assert (np.diff(renewed.inplace_predict(X)) >= 0).all()


def test_nodes_that_no_row_reaches_still_have_shap_values(model):
    few = {
        name: value[:5] if name != "feature_types" else value for name, value in table(1).items()
    }
    renewed, rows = (
        xgb.train(UPDATE, xgb.DMatrix(**few), 5, xgb_model=model),
        xgb.DMatrix(**table(2)),
    )
    found = renewed.predict(rows, pred_contribs=True).sum(axis=1)
    np.testing.assert_allclose(found, renewed.predict(rows), atol=1e-5)


def test_rounds_count_from_zero_and_those_not_asked_for_are_dropped(model):
    rows = xgb.DMatrix(**table(1))
    options = {"evals": [(rows, "new")], "early_stopping_rounds": 2, "verbose_eval": False}
    renewed = xgb.train(UPDATE, rows, 3, xgb_model=model, **options)
    assert (renewed.num_boosted_rounds(), renewed.best_iteration) == (3, 2)
    assert model.num_boosted_rounds() == 5
    assert pickle.loads(pickle.dumps(renewed)).save_config() == renewed.save_config()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (UPDATE | {"updater": "grow_histmaker"}, "modify existing trees"),
        ({"process_type": "update"}, "modify existing trees"),
        ({"updater": "refresh"}, "create new trees"),
        (UPDATE | {"updater": "refresh,trim"}, "Unknown tree updater 'trim'"),
        (UPDATE | {"num_parallel_tree": 2}, "trained with"),
        (UPDATE | {"objective": "binary:logistic"}, "label"),
    ],
)
def test_a_refused_round_leaves_the_model_as_it_was(model, params, message):
    before = model.get_dump(with_stats=True)
    model.set_param(params)
    with pytest.raises(ValueError, match=message):
        model.update(xgb.DMatrix(**table(1)), 0)
    assert model.get_dump(with_stats=True) == before


@pytest.mark.parametrize("n_rounds", [0, 5])
def test_no_round_is_added(model, n_rounds):
    with pytest.raises(ValueError, match="No more tree left"):
        xgb.train(UPDATE, xgb.DMatrix(**table(1)), 6, xgb_model=model if n_rounds else None)
