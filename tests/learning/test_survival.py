"""The survival objectives against XGBoost and statsmodels, and their refusals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastimpl as xgb

rng = np.random.default_rng(0)
X = rng.normal(size=(4000, 4)).astype(np.float32)
TIME = np.ceil(40 * np.exp(np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.6 * rng.normal(size=4000)))
KIND = rng.choice(4, 4000, p=[0.5, 0.3, 0.1, 0.1])  # exact, right, left and interval censoring
FIELDS = {
    "label": np.where(KIND == 1, -TIME, TIME),
    "label_lower_bound": TIME * np.array([1, 0.8, 0, 0.7])[KIND],
    "label_upper_bound": TIME * np.array([1, np.inf, 1.3, 1.4])[KIND],
}
COX, AFT = {"objective": "survival:cox"}, {"objective": "survival:aft"}
NOISES = ["normal", "logistic", "extreme"]
SETTINGS = [COX, *(AFT | {"aft_loss_distribution": noise} for noise in NOISES)]


def matrix(library=xgb, rows=slice(None), **fields):
    fields = {name: np.asarray(values)[rows] for name, values in (FIELDS | fields).items()}
    return library.DMatrix(X[rows], **fields)


def metric(model, data):
    return float(model.eval(data).rpartition(":")[2])


@pytest.fixture
def peer():
    return pytest.importorskip("xgboost", minversion="3.4")


@pytest.mark.parametrize("params", SETTINGS, ids=["cox", *NOISES])
def test_held_out_loss_is_no_worse_than_xgboosts(peer, params):
    def held_out(library):
        model = library.train(params | {"max_depth": 3}, matrix(library, slice(2000)), 25)
        return metric(xgb.Booster(model_file=model.save_raw()), matrix(xgb, slice(2000, None)))

    assert held_out(xgb) < 1.01 * held_out(peer)


@pytest.mark.parametrize("name", ["aft-nloglik", "interval-regression-accuracy", "cox-nloglik"])
@pytest.mark.parametrize("noise", NOISES)
def test_metrics_and_configurations_agree_with_xgboost(peer, name, noise):
    # XGBoost's metric takes the scale as 1 whatever it is. A law checks other scales with SciPy.
    params = AFT | {"aft_loss_distribution": noise}
    params = (COX if "cox" in name else params) | {"eval_metric": name}
    # From this start, no row reaches the floor that XGBoost puts on likelihoods.
    theirs = peer.train(params | {"base_score": 200}, matrix(peer), 3)
    model = xgb.Booster(model_file=theirs.save_raw())
    model.load_config(theirs.save_config())
    untied = {"label": FIELDS["label"] * (1 + np.arange(4000) * 1e-6)}
    assert metric(model, matrix(**untied)) == pytest.approx(
        metric(theirs, matrix(peer, **untied)), 1e-5
    )


def test_cox_has_breslows_likelihood_and_estimate():
    duration = pytest.importorskip("statsmodels.duration.hazard_regression")
    group = (X[:, 1:2] > 0).astype(float)
    model = xgb.train(COX | {"eta": 1}, data := xgb.DMatrix(group, FIELDS["label"]), 30)
    effect = np.diff(model.inplace_predict(np.array([[0], [1]]), predict_type="margin"))
    judge = duration.PHReg(TIME, group, KIND != 1, ties="breslow")
    assert_allclose(effect, judge.fit().params, 1e-5)
    assert metric(model, data) == pytest.approx(-judge.loglike(effect) / (KIND != 1).sum(), 1e-7)


@pytest.mark.parametrize("params", SETTINGS, ids=["cox", *NOISES])
def test_a_weight_acts_like_copies(params):
    counts = rng.integers(3, size=4000)
    copies = xgb.train(params, matrix(rows=np.arange(4000).repeat(counts)), 1)
    weighted = xgb.train(params, matrix(weight=counts), 1)
    assert_allclose(weighted.inplace_predict(X), copies.inplace_predict(X), 1e-5)


@pytest.mark.parametrize("params", SETTINGS, ids=["cox", *NOISES])
@pytest.mark.parametrize("spread", [100, 1e30])
def test_wild_margins_overflow_nothing(params, spread):
    data = matrix(base_margin=spread * X[:, 2])
    model = xgb.train(params, data, 3)
    assert np.isfinite([*model.predict(data), metric(model, data)]).all()


def test_far_tails_keep_their_digits():
    def loss(margin):
        row = {"label_lower_bound": [1], "label_upper_bound": [np.inf], "base_margin": [margin]}
        return metric(xgb.train(AFT, data := xgb.DMatrix(X[:1], **row), 0), data)

    for margin in (-500, -40, -6, -0.5, 0, 3):
        assert loss(margin) == pytest.approx(-stats.norm.logsf(-margin), 1e-9)


def test_metrics_may_read_other_fields_than_the_objective():
    data = matrix(label=TIME)
    model = xgb.train(AFT | {"eval_metric": "mae"}, data, 2)
    assert metric(model, data) == pytest.approx(np.abs(model.predict(data) - TIME).mean())
    model = xgb.train({"objective": "reg:gamma", "eval_metric": "aft-nloglik"}, data, 2)
    assert metric(model, data) == metric(xgb.Booster(AFT, model_file=model), data)


def test_early_stopping_keeps_the_highest_accuracy():
    history, name = {}, "interval-regression-accuracy"
    options = {"evals": [(matrix(), "all")], "evals_result": history, "verbose_eval": False}
    model = xgb.train(AFT | {"eval_metric": name}, matrix(), 9, early_stopping_rounds=3, **options)
    assert model.best_score == max(history["all"][name]) > min(history["all"][name])


def test_folds_and_an_open_end_at_minus_infinity():
    lower = np.where(KIND == 2, -np.inf, FIELDS["label_lower_bound"])
    found, expected = (xgb.cv(AFT, data, 2) for data in (matrix(label_lower_bound=lower), matrix()))
    assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("lower", "upper"), [(3, 2), (-1, 2), (0, 0), (np.inf, np.inf), (np.nan, 2), (1, np.nan)]
)
def test_impossible_bounds_are_refused_and_change_nothing(lower, upper):
    model = xgb.train(AFT, matrix(), 1)
    before = model.save_raw()
    bad = xgb.DMatrix(X[:2], label_lower_bound=[1, lower], label_upper_bound=[1, upper])
    for step in (lambda: model.update(bad, 1), lambda: model.eval(bad)):
        with pytest.raises(ValueError, match=f"row 1 has {lower:g} and {upper:g}"):
            step()
    assert model.save_raw() == before


def test_absent_labels_are_refused():
    with pytest.raises(ValueError, match="needs label_lower_bound and label_upper_bound"):
        xgb.train(AFT, xgb.DMatrix(X, TIME, label_lower_bound=TIME))
    with pytest.raises(ValueError, match="survival:cox needs a label"):
        xgb.train(COX, xgb.DMatrix(X))
