import numpy as np
import pytest

import fastimpl as xgb
from fastimpl.objectives import OBJECTIVES

# XGBoost finds gradients in float32, and three rounds add up their rounding.
PEER_ROUNDING = 2e-4

rng = np.random.default_rng(0)
X = rng.integers(12, size=(600, 3)).astype(np.float32)
REAL = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 50 + rng.normal(0, 0.3, len(X))
POSITIVE, BINARY, GRADE = np.exp(REAL / 2), 1.0 * (REAL > 1), np.digitize(REAL, [0, 1, 2])
WEIGHT, QID = rng.uniform(0.5, 2, len(X)), np.arange(len(X)) // 50
PAIR = np.column_stack([REAL, REAL**2])

CASES = [
    ("reg:squarederror", PAIR, {}),
    ("reg:squarederror", BINARY, {"scale_pos_weight": 2}),
    ("reg:logistic", POSITIVE / POSITIVE.max(), {}),
    ("binary:logistic", 1.0 * (PAIR > 1), {}),
    ("binary:logistic", BINARY, {"scale_pos_weight": 4}),
    ("binary:logitraw", BINARY, {}),
    ("binary:hinge", BINARY, {}),
    ("reg:gamma", POSITIVE, {}),
    ("reg:tweedie", POSITIVE * BINARY, {"tweedie_variance_power": 1.2}),
    ("count:poisson", GRADE, {}),
    ("count:poisson", GRADE, {"max_delta_step": 0.2}),
    ("reg:absoluteerror", PAIR, {}),
    ("reg:quantileerror", REAL, {"quantile_alpha": [0.1, 0.5, 0.9]}),
    ("reg:expectileerror", REAL, {"expectile_alpha": [0.1, 0.5, 0.9]}),
    ("multi:softprob", GRADE, {"num_class": 4}),
    ("multi:softmax", GRADE, {"num_class": 4}),
    ("rank:ndcg", GRADE, {}),
    ("rank:ndcg", GRADE, {"ndcg_exp_gain": False, "lambdarank_num_pair_per_sample": 5}),
    ("rank:ndcg", BINARY, {"lambdarank_unbiased": True}),
    ("rank:map", BINARY, {"lambdarank_normalization": False}),
    ("rank:pairwise", GRADE, {"lambdarank_score_normalization": False}),
]


def fit(library, objective, y, rounds=3, fields=None, **params):
    data, history = library.DMatrix(X, y, **fields or {}), {}
    params = {"objective": objective, "max_depth": 2, "nthread": 1, **params}
    booster = library.train(
        params, data, rounds, evals=[(data, "train")], evals_result=history, verbose_eval=False
    )
    return booster.predict(data), history["train"]


@pytest.mark.parametrize(("objective", "y", "params"), CASES, ids=[case[0] for case in CASES])
def test_agrees_with_xgboost(objective, y, params):
    """Every column has fewer values than bins, so intercepts and gradients alone decide."""
    peer = pytest.importorskip("xgboost", minversion="3.4")
    fields = {"qid": QID, "weight": WEIGHT[:12]} if "rank" in objective else {"weight": WEIGHT}
    if "lambdarank_unbiased" in params:
        del fields["weight"]  # XGBoost's biases ignore them
    (found, history), (expected, peer_history) = (
        fit(library, objective, y, fields=fields, **params) for library in (xgb, peer)
    )
    np.testing.assert_allclose(found, expected, atol=PEER_ROUNDING, rtol=PEER_ROUNDING)
    assert list(history) == list(peer_history)


def test_every_objective_is_compared_but_those_that_differ():
    others = set(OBJECTIVES) - {case[0] for case in CASES}
    assert others == {
        "reg:pseudohubererror",
        "reg:squaredlogerror",
        "survival:aft",
        "survival:cox",
    }


def test_pseudo_huber_learns_ordinary_prices():
    y = 500 + 100 * REAL
    predictions, history = fit(xgb, "reg:pseudohubererror", y, 40, max_depth=4)
    assert np.mean((predictions - y) ** 2) < 0.3 * y.var()
    assert (np.diff(history["mphe"]) <= 0).all()


@pytest.mark.parametrize("scale", [1e-40, -1.0, 1e30])
def test_quantiles_start_from_the_weighted_labels(scale):
    y, weight, levels = np.float32(REAL * scale), GRADE, [0, 0.3, 0.5, 1]
    fields = {"weight": weight}
    predictions, _ = fit(xgb, "reg:quantileerror", y, 1, fields, quantile_alpha=levels, eta=0)
    expected = np.quantile(np.repeat(y, weight), levels, method="inverted_cdf")
    np.testing.assert_array_equal(predictions[0], expected)


@pytest.mark.parametrize("objective", ["count:poisson", "reg:tweedie", "binary:logistic"])
def test_labels_that_are_all_zero_give_predictions_near_zero(objective):
    predictions, _ = fit(xgb, objective, 0 * REAL)
    assert ((predictions > 0) & (predictions < 2e-6)).all()


@pytest.mark.parametrize(
    ("objective", "label"),
    [
        ("binary:logistic", 2),
        ("binary:logitraw", -1),
        ("reg:logistic", 1.5),
        ("binary:hinge", -1),
        ("reg:squaredlogerror", -1),
        ("reg:gamma", 0),
        ("reg:tweedie", -1),
        ("count:poisson", -1),
        ("multi:softmax", 3),
        ("multi:softprob", 0.5),
        ("rank:ndcg", 32),
        ("rank:ndcg", 0.5),
        ("rank:map", 2),
    ],
)
def test_labels_outside_the_domain_are_refused_by_name(objective, label):
    y = np.where(np.arange(len(X)) == 7, label, 1)
    params = {"objective": objective, "num_class": 3 * objective.startswith("multi")}
    with pytest.raises(ValueError, match=f"label must be .* {objective}, but row 7 has {label}"):
        xgb.train(params, xgb.DMatrix(X, y), 1)


@pytest.mark.parametrize(
    ("objective", "y", "params", "text"),
    [
        ("reg:squared", REAL, {}, "reg:squared"),
        ("multi:softmax", GRADE, {}, "num_class"),
        ("binary:logistic", BINARY, {"num_class": 2}, "num_class"),
        ("reg:quantileerror", REAL, {}, "quantile_alpha"),
        ("reg:expectileerror", REAL, {"expectile_alpha": [0.6, 0.4]}, "ascending"),
        ("reg:quantileerror", PAIR, {"quantile_alpha": 0.5}, "label has 2 columns"),
        ("rank:pairwise", PAIR, {}, "label has 2 columns"),
        ("binary:logistic", BINARY, {"base_score": 2}, "base_score"),
        ("reg:gamma", POSITIVE, {"base_score": 0}, "base_score"),
    ],
)
def test_unsuitable_settings_are_refused(objective, y, params, text):
    with pytest.raises(ValueError, match=text):
        fit(xgb, objective, y, **params)
