"""Early stopping finds out which way a custom metric improves."""

import numpy as np
import pytest
from sklearn import metrics

import fastimpl as xgb

SHORT = {"n_estimators": 30, "max_depth": 2, "early_stopping_rounds": 4}


def loss_in_name_only(y, p):
    return -metrics.mean_absolute_error(y, p)


def precision_lost(y, p):
    return metrics.mean_absolute_error(y, p)


def f1(y, p):
    return metrics.f1_score(y, p > 0.5)


def hits(y, p):
    return np.mean(p.argmax(axis=1) == y)


@pytest.mark.parametrize(
    ("edges", "metric", "best"),
    [
        (None, metrics.explained_variance_score, np.argmax),
        (None, metrics.median_absolute_error, np.argmin),
        (None, loss_in_name_only, np.argmax),
        (None, precision_lost, np.argmin),
        ([0], metrics.roc_auc_score, np.argmax),
        ([0], metrics.brier_score_loss, np.argmin),
        ([2], f1, np.argmax),
        ([-1, 1], metrics.log_loss, np.argmin),
        ([-1, 1], hits, np.argmax),
    ],
)
def test_an_estimator_tries_its_metric(numbers, edges, metric, best):
    X, y = numbers
    kind, y = (xgb.XGBClassifier, np.digitize(y, edges)) if edges else (xgb.XGBRegressor, y)
    model = kind(eval_metric=metric, **SHORT)
    model.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False)
    assert 0 < model.best_iteration == best(model.evals_result()["validation_0"][metric.__name__])


@pytest.mark.parametrize(("sign", "best"), [(1, np.argmax), (-1, np.argmin)])
def test_train_and_cv_try_a_metric_whose_name_says_nothing(dtrain, sign, best):
    def metric(p, matrix):
        return "mine", sign * metrics.r2_score(matrix.get_label(), p)

    options, history = {"custom_metric": metric, "early_stopping_rounds": 2}, {}
    model = xgb.train({}, dtrain, 5, evals=[(dtrain, "a")], evals_result=history, **options)
    assert model.best_iteration == best(history["a"]["mine"]) == 4
    assert len(xgb.cv({}, dtrain, 5, **options)) == 5


def test_a_metric_that_shows_no_direction_needs_maximize(dtrain):
    options = {"custom_metric": lambda p, _: ("spread", p.std()), "early_stopping_rounds": 2}
    with pytest.raises(ValueError, match="higher spread is better; pass `maximize`"):
        xgb.train({}, dtrain, 3, evals=[(dtrain, "a")], **options)
    model = xgb.train({}, dtrain, 3, evals=[(dtrain, "a")], maximize=True, **options)
    assert model.best_iteration == 2


def test_a_metric_that_is_always_nan_names_no_best_round(dtrain):
    options = {"custom_metric": lambda *_: ("loss", np.nan), "early_stopping_rounds": 2}
    with pytest.raises(ValueError, match="NaN in every one"):
        xgb.train({}, dtrain, 9, evals=[(dtrain, "a")], **options)
