"""Ranking gradients, ranking metrics, curves and sampling on a device, against the CPU's."""

import numpy as np
import pytest

import fastimpl
from fastimpl.backends.gpu import scores as gpu_scores
from fastimpl.backends.protocol import QueryMeasure
from fastimpl.data.info import MetaInfo
from fastimpl.engine.updaters.sampling import gradient_samples
from fastimpl.metrics import evaluate
from fastimpl.objectives import make_objective
from fastimpl.objectives.queries import Queries
from fastimpl.params import parse_params

from .samples import assert_same
from .test_scores import assert_same_gradients, twins

SIZES = [pytest.param([1, 40, 2, 0, 70], marks=pytest.mark.small), [1, 700, 3, 5000, *range(90)]]


def ranked_twins(gpu, monkeypatch, sizes, n_outputs=1, grades=2, grouped=True):
    """Return meta information and each device's scores. The GPU's cannot be read back."""
    n_rows, rng = sum(sizes), np.random.default_rng(0)
    info, both = MetaInfo(n_rows), twins(gpu, n_rows, n_outputs, 1, False)
    weights = rng.random(len(sizes) if grouped else n_rows)
    info.update(
        label=rng.integers(grades, size=n_rows), weight=weights, group=sizes * grouped or None
    )
    margins = np.float32(rng.normal(size=(n_rows, n_outputs)))
    margins[::2] = margins[::2].round(1)  # These tie, and some are -0.
    margins[1:41] = 0.25
    for scores in both:
        scores.set_margins(margins)
    monkeypatch.setattr(both[0], "margins", None)
    return info, both


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize(
    "params",
    [
        {"objective": "rank:ndcg"},
        {"objective": "rank:map", "lambdarank_num_pair_per_sample": 3},
        {"objective": "rank:pairwise", "lambdarank_score_normalization": False},
        {"objective": "rank:map", "lambdarank_pair_method": "mean"},
        {"objective": "rank:ndcg", "lambdarank_unbiased": True},
        {"objective": "rank:map", "lambdarank_unbiased": True, "lambdarank_pair_method": "mean"},
        {
            "objective": "rank:ndcg",
            "lambdarank_pair_method": "mean",
            "lambdarank_num_pair_per_sample": 3,
        },
    ],
)
def test_pair_gradients(gpu, monkeypatch, sizes, params):
    grades = 2 if params["objective"] == "rank:map" else 5
    info, both = ranked_twins(gpu, monkeypatch, sizes, grades=grades)
    objectives = [make_objective(parse_params(params)) for _ in both]
    for round in 3, 4:  # The second round has the position biases that the first has found.
        for objective, scores in zip(objectives, both, strict=True):
            objective.compute_gradients(scores, info, round)
        assert both[1].gradients()[0].any()
        assert_same_gradients(*both)
        assert objectives[0].state() == objectives[1].state()


@pytest.mark.parametrize("name", ["sum", "dcg", "precisions"])
def test_a_long_run_of_ties_adds_up_in_order(gpu, cpu, name):
    info, rows = MetaInfo(257), np.arange(257)
    info.update(label=rows > 250)
    queries, scores = Queries(info, 257, cpu), twins(gpu, 257, 1, 1, False)[0]
    scores.set_margins(np.zeros(1, np.float32))
    measure = QueryMeasure(name, queries, rows, queries.gains(False), 200)
    expected = queries.measure(name, np.zeros(257, np.float32), measure.gains, 200)
    assert_same(scores.query_figures(measure, 0), expected)


def assert_same_metric(name, params, info, both):
    objective = make_objective(parse_params(params))
    found, expected = (evaluate(name, objective, scores, info) for scores in both)
    assert found == expected and 0 < expected < 1


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("name", ["ndcg@5", "map", "pre@50", "auc", "aucpr"])
def test_metrics_of_queries(gpu, monkeypatch, sizes, name):
    assert_same_metric(
        name, {"objective": "binary:logistic"}, *ranked_twins(gpu, monkeypatch, sizes)
    )


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("name", ["auc", "aucpr"])
def test_areas(gpu, monkeypatch, sizes, name):
    twin = ranked_twins(gpu, monkeypatch, sizes, grouped=False)
    assert_same_metric(name, {"objective": "binary:logistic"}, *twin)


def test_areas_of_classes(gpu, monkeypatch):
    twin = ranked_twins(gpu, monkeypatch, [150_000], n_outputs=3, grades=3, grouped=False)
    assert_same_metric("auc", {"objective": "multi:softmax", "num_class": 3}, *twin)


def test_long_queries_go_to_the_host(device, launcher, monkeypatch):
    monkeypatch.setattr(gpu_scores, "LONGEST_QUERY", 50)
    X = np.random.default_rng(0).random((200, 3))
    dtrain = fastimpl.DMatrix(X, X[:, 0] > 0.5, group=[60, 140])
    models = (
        fastimpl.train({"objective": "rank:ndcg", "device": d}, dtrain, 2) for d in (device, "cpu")
    )
    assert len({bytes(model.save_raw()) for model in models}) == 1


@pytest.mark.parametrize("n_rows", [pytest.param(300, marks=pytest.mark.small), 40_000])
def test_gradient_samples(gpu, n_rows):
    both, rng = twins(gpu, n_rows, 2, 1, True), np.random.default_rng(0)
    grad, hess = np.float32([rng.standard_cauchy((n_rows, 2)), rng.random((n_rows, 2))])
    for scores in both:
        scores.set_gradients(grad, hess)
    samples = (gradient_samples(scores, 0.3, [[1, 2], [3, 2**64 - 1]]) for scores in both)
    for _ in zip(*samples, strict=True):
        found, expected = (np.array(scores.gradients()) for scores in both)
        assert 0.2 < np.mean(expected[1] > 0) < 0.4
        assert_same(found, expected)
