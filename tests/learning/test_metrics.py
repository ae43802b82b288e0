from itertools import permutations, product

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as sk

import fastimpl as xgb
from fastimpl.metrics import METRICS, is_maximised

# Both peers work in float32 in places.
ROUNDING = 2e-5

rng = np.random.default_rng(0)
N = 900
NOISE, WEIGHT = rng.normal(size=N), rng.uniform(0, 2, N)
MARGIN = (NOISE + rng.normal(size=N)).round(1)  # with many ties
BINARY, GRADE, POSITIVE = 1 * (NOISE > 0.5), np.digitize(NOISE, [-0.5, 0.5]), np.exp(NOISE)
THREE = MARGIN[:, None] * [-1, 0, 1] + rng.normal(size=(N, 3))
QID = np.searchsorted([300, 320, 360, 400, 450, 500], np.arange(N), side="right")
QUERIES = [np.flatnonzero(np.equal(QID, query)) for query in range(7)]
LEVELS = [0.2, 0.5, 0.9]

TASKS = {
    "binary": ({"objective": "binary:logistic"}, BINARY, MARGIN),
    "labels": ({"objective": "binary:logistic"}, np.eye(3)[GRADE], THREE),
    "positive": ({"objective": "reg:gamma"}, POSITIVE, MARGIN),
    "huber": ({"objective": "reg:pseudohubererror", "huber_slope": 2}, POSITIVE, MARGIN),
    "counts": ({"objective": "count:poisson"}, np.floor(POSITIVE), MARGIN),
    "classes": ({"objective": "multi:softprob", "num_class": 3}, GRADE, THREE),
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": LEVELS}, NOISE, THREE),
    "expectiles": ({"objective": "reg:expectileerror", "expectile_alpha": LEVELS}, NOISE, THREE),
    "grades": ({"objective": "rank:ndcg"}, GRADE, THREE[:, 2]),
    "clicks": ({"objective": "rank:map"}, BINARY, THREE[:, 2]),
}


def score(library, task, metric, **fields):
    """The metric of a model whose margins are the task's, and that model's predictions."""
    params, y, margin = TASKS[task]
    data = library.DMatrix(np.zeros((N, 1)), **{"label": y, "base_margin": margin} | fields)
    params, history = params | {"eta": 0, "eval_metric": metric, "nthread": 1}, {}
    booster = library.train(
        params, data, 1, evals=[(data, "all")], evals_result=history, verbose_eval=False
    )
    return history["all"][metric][0], booster.predict(data)


def one_minus_accuracy(y, chosen, **weight):
    return 1 - sk.accuracy_score(y, chosen, **weight)


def pinball(y, p, **weight):
    return np.mean(
        [sk.mean_pinball_loss(y, p[:, k], alpha=a, **weight) for k, a in enumerate(LEVELS)]
    )


INDEPENDENT = [
    ("positive", "rmse", sk.root_mean_squared_error),
    ("positive", "rmsle", sk.root_mean_squared_log_error),
    ("positive", "mae", sk.mean_absolute_error),
    ("positive", "mape", sk.mean_absolute_percentage_error),
    ("positive", "gamma-deviance", sk.mean_gamma_deviance),
    (
        "huber",
        "mphe",
        lambda y, p, sample_weight: np.average(special.pseudo_huber(2, p - y), 0, sample_weight),
    ),
    (
        "counts",
        "poisson-nloglik",
        lambda y, p, sample_weight: -np.average(stats.poisson.logpmf(y, p), 0, sample_weight),
    ),
    ("binary", "logloss", sk.log_loss),
    ("binary", "error", lambda y, p, **w: one_minus_accuracy(y, p > 0.5, **w)),
    ("binary", "error@0.7", lambda y, p, **w: one_minus_accuracy(y, p > 0.7, **w)),
    ("binary", "auc", sk.roc_auc_score),
    ("labels", "auc", sk.roc_auc_score),
    ("labels", "mae", sk.mean_absolute_error),
    ("classes", "mlogloss", sk.log_loss),
    ("classes", "merror", lambda y, p, **w: one_minus_accuracy(y, p.argmax(1), **w)),
    (
        "classes",
        "auc",
        lambda y, p, **w: sk.roc_auc_score(y, p, multi_class="ovr", average="weighted", **w),
    ),
    ("quantiles", "quantile", pinball),
]
POINTWISE = [
    *(row[:2] for row in INDEPENDENT),
    ("binary", "aucpr"),
    ("labels", "aucpr"),
    ("classes", "aucpr"),
    ("positive", "gamma-nloglik"),
    ("counts", "tweedie-nloglik@1.3"),
    ("expectiles", "expectile"),
]
BY_QUERY = [
    *(("grades", name) for name in ("ndcg@999", "ndcg@5")),
    *(("clicks", name) for name in ("ndcg@3-", "map@999", "map@5-", "pre", "pre@7")),
]


@pytest.mark.parametrize(("task", "metric", "judge"), INDEPENDENT)
def test_agrees_with_scikit_learn_and_scipy(task, metric, judge):
    found, predictions = score(xgb, task, metric, weight=WEIGHT)
    assert found == pytest.approx(
        judge(TASKS[task][1], predictions, sample_weight=WEIGHT), ROUNDING
    )


@pytest.mark.parametrize(("task", "metric"), POINTWISE + BY_QUERY)
def test_agrees_with_xgboost(task, metric):
    peer = pytest.importorskip("xgboost", minversion="3.4")
    fields = (
        {"qid": QID, "weight": WEIGHT[:7]} if (task, metric) in BY_QUERY else {"weight": WEIGHT}
    )
    found, expected = (score(library, task, metric, **fields)[0] for library in (xgb, peer))
    assert found == pytest.approx(expected, ROUNDING)


def test_every_metric_is_compared():
    elsewhere = {"aft-nloglik", "interval-regression-accuracy", "cox-nloglik"}  # test_survival.py
    assert {name.partition("@")[0] for _, name in POINTWISE + BY_QUERY} == set(METRICS) - elsewhere


@pytest.mark.parametrize(
    ("task", "metric", "judge"),
    [
        ("grades", "ndcg@5", lambda y, p: sk.ndcg_score([2**y - 1], [p], k=5)),
        ("grades", "ndcg", lambda y, p: sk.ndcg_score([2**y - 1], [p])),
        ("clicks", "map", sk.average_precision_score),
        ("clicks", "auc", sk.roc_auc_score),
    ],
)
def test_queries_agree_with_scikit_learn(task, metric, judge):
    found, p = score(xgb, task, metric, qid=QID, weight=WEIGHT[:7])
    figures = [judge(TASKS[task][1][rows], p[rows]) for rows in QUERIES]
    assert found == pytest.approx(np.average(figures, weights=WEIGHT[:7]), ROUNDING)


@pytest.mark.parametrize("metric", ["ndcg", "ndcg@2", "map", "map@4", "pre@2"])
def test_tied_scores_give_the_mean_over_all_their_orders(metric):
    def of(margins):
        data = xgb.DMatrix(np.zeros((6, 1)), [0, 1, 1, 0, 1, 1], base_margin=margins, qid=[0] * 6)
        booster = xgb.Booster({"objective": "rank:ndcg", "eval_metric": metric}, [data])
        return booster.evaluate([(data, "all")])[0][2]

    tied = np.array([9, 9, 9, 5, 5, 1])
    nudges = product(permutations(range(3)), permutations(range(2)))
    assert of(tied) == pytest.approx(np.mean([of(np.add(tied, [*a, *b, 0])) for a, b in nudges]))


@pytest.mark.parametrize(("metric", "expected"), [("ndcg@3", 1), ("ndcg@3-", 0), ("map", 1)])
def test_weighted_queries_with_nothing_relevant(metric, expected):
    assert score(xgb, "clicks", metric, label=0 * BINARY, qid=QID, weight=WEIGHT[:7])[0] == expected


def test_auc_of_one_class_is_nan_with_a_warning():
    with pytest.warns(UserWarning, match="only positive or negative"):
        assert np.isnan(score(xgb, "binary", "auc", label=0 * BINARY)[0])


def test_logloss_of_raw_logits_is_that_of_their_probabilities(monkeypatch):
    monkeypatch.setitem(TASKS, "raw", ({"objective": "binary:logitraw"}, BINARY, MARGIN))
    assert score(xgb, "raw", "logloss")[0] == score(xgb, "binary", "logloss")[0]


@pytest.mark.parametrize(
    ("task", "metric", "text"),
    [
        ("binary", "accuracy", "accuracy"),
        ("binary", "rmse@2", "rmse@2"),
        ("grades", "ndcg@0", "ndcg@0"),
        ("counts", "tweedie-nloglik@2", r"\[1, 2\)"),
        ("classes", "logloss", "mlogloss"),
        ("classes", "ndcg", "one output"),
        ("binary", "mlogloss", "num_class"),
        ("binary", "quantile", "quantile_alpha"),
        ("positive", "auc", "label must be"),
        ("grades", "map", "label must be"),
    ],
)
def test_unsuitable_metrics_are_refused(task, metric, text):
    with pytest.raises(ValueError, match=text):
        score(xgb, task, metric)


def test_only_areas_accuracy_and_ranking_metrics_are_maximised():
    assert {name for name in METRICS if is_maximised(name)} == {
        "auc",
        "aucpr",
        "ndcg",
        "map",
        "pre",
        "interval-regression-accuracy",
    }
    assert is_maximised("ndcg@5-") and is_maximised("map-") and not is_maximised("precision")
