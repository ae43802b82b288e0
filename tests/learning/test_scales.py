"""Fits learn at any scale of the labels and weights, or are refused by name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import AdaBoostClassifier

import fastimpl as xgb

N = 600
rng = np.random.default_rng(0)
X = rng.normal(size=(2 * N, 3)).astype(np.float32)
TRUTH = X[:, 0] + np.sin(2 * X[:, 1])
SIGNAL = TRUTH + 0.2 * rng.normal(size=2 * N)


def fit(y, rounds=40, weight=None, library=xgb, obj=None, **params):
    data = library.DMatrix(X[:N], y[:N], weight=weight)
    return library.train({"max_depth": 3, "nthread": 1, **params}, data, rounds, obj=obj)


def held_out_error(model, y, transform=np.asarray):
    """The squared error on new rows, as a share of the variance."""
    found, expected = transform(model.inplace_predict(X[N:]).astype(float)), transform(y[N:])
    return np.mean((found - expected) ** 2) / expected.var()


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "count:poisson"])
@pytest.mark.parametrize("exponent", [-9, -70])
def test_tiny_weights_give_the_model_of_weights_near_one(objective, exponent):
    weight = np.random.default_rng(1).uniform(1, 2, N).astype(np.float32)
    light, usual = (
        fit(SIGNAL > 0, 5, w, objective=objective, gamma=0.1, alpha=0.1)
        for w in (weight * 2.0**exponent, weight)
    )
    assert light.save_raw() == usual.save_raw()


def test_small_weights_keep_their_meaning_if_the_penalties_suit_them():
    peer = pytest.importorskip("xgboost")
    y, rounded = np.round(SIGNAL), {"max_bin": 1024}
    for weight, params in [(1 / N, {"min_child_weight": 0.05, "lambda": 0.01}), (0.06, {})]:
        ours, theirs = (
            fit(y, 3, np.full(N, weight), library, **params, **rounded) for library in (xgb, peer)
        )
        assert_allclose(ours.inplace_predict(X[:N]), theirs.inplace_predict(X[:N]), atol=1e-4)


@pytest.mark.parametrize("objective", ["binary:logistic", "count:poisson"])
def test_rare_events_stay_regularised(objective):
    model = fit(np.arange(N) == 7, 5, objective=objective, max_delta_step=0.1)
    assert not model.get_score()


def test_a_resumed_light_fit_is_the_unbroken_one():
    data = xgb.DMatrix(X, np.exp(SIGNAL) * 1e-6, weight=np.full(2 * N, 0.5))
    half = xgb.train({"objective": "reg:tweedie"}, data, 3).save_raw()
    whole = xgb.train({"objective": "reg:tweedie"}, data, 6)
    assert whole.get_score()
    assert xgb.train({}, data, 3, xgb_model=half).save_raw() == whole.save_raw()


def test_adaboost_can_pass_its_normalised_weights():
    trees = xgb.XGBClassifier(n_estimators=3, max_depth=2)
    model = AdaBoostClassifier(trees, n_estimators=3).fit(X[:N], SIGNAL[:N] > 0)
    assert model.score(X[N:], SIGNAL[N:] > 0) > 0.85


@pytest.mark.parametrize(
    ("objective", "params"), [("reg:gamma", {}), ("reg:tweedie", {"tweedie_variance_power": 1})]
)
def test_log_links_do_not_overshoot(objective, params):
    y = np.exp(3 * SIGNAL)
    assert held_out_error(fit(y, 80, objective=objective, **params), y, np.log) < 0.2


@pytest.mark.parametrize("y", [1e5 * np.exp(SIGNAL / 2), np.exp(SIGNAL / 2 - 3) - 1])
def test_squared_log_error_learns_large_labels_and_those_near_its_edge(y):
    assert held_out_error(fit(y, objective="reg:squaredlogerror"), y, np.log1p) < 0.1


def test_squared_log_error_is_as_good_as_xgboosts_on_small_labels():
    peer, y = pytest.importorskip("xgboost"), np.exp(SIGNAL)
    ours, theirs = (
        held_out_error(fit(y, library=library, objective="reg:squaredlogerror"), y, np.log1p)
        for library in (xgb, peer)
    )
    assert ours < 1.05 * theirs


def test_squared_log_error_returns_from_outside_its_domain():
    y = np.exp(SIGNAL)
    model = fit(y, 100, objective="reg:squaredlogerror", base_score=-5)
    assert held_out_error(model, y, np.log1p) < 0.1


def test_labels_far_from_zero_are_refused_only_if_steps_would_be_lost():
    y = 3e8 + 400 * SIGNAL
    assert held_out_error(fit(y), y) < 0.1
    with pytest.raises(ValueError, match=r"vary by only .* Subtract an offset"):
        fit(y, eta=0.02)
    assert fit(SIGNAL + 2, eta=1e-8).num_boosted_rounds() == 40
    assert_array_equal(fit(np.full(N, 3e8)).inplace_predict(X), 3e8)


WILD = np.where(np.arange(2 * N) % N < 3, 1e15, SIGNAL)


@pytest.mark.parametrize("objective", ["reg:squarederror", "count:poisson"])
def test_wild_labels_are_refused(objective):
    with pytest.raises(ValueError, match=f"A few labels .* {objective} .* outliers"):
        fit(np.abs(WILD), objective=objective)
    weight = 1.0 * (WILD[:N] < 9)
    assert fit(np.abs(WILD), 2, weight, objective=objective).get_score()
    assert fit(1e15 * (SIGNAL > 2.5), 2, objective=objective).get_score()


@pytest.mark.parametrize("objective", ["pseudohuber", "absolute", "quantile"])
def test_robust_losses_shrug_off_wild_labels(objective):
    params = {"quantile_alpha": 0.6} if objective == "quantile" else {}
    assert held_out_error(fit(WILD, objective=f"reg:{objective}error", **params), SIGNAL) < 0.1


@pytest.mark.parametrize(
    ("hess", "text"), [(0, "sum to 0 in round 0"), (-2, "positive hess"), (1e-5, "Scale grad")]
)
def test_custom_hessians_that_allow_no_tree_are_refused(hess, text):
    with pytest.raises(ValueError, match=text):
        fit(SIGNAL, obj=lambda margins, _: (margins - SIGNAL[:N], np.full(N, hess)))


def test_a_custom_objective_may_reach_its_optimum():
    model = fit(SIGNAL, 2, obj=lambda *_: (np.zeros(N), np.zeros(N)))
    assert_array_equal(model.inplace_predict(X), 0.5)
