import json
from itertools import combinations

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, ndcg_score

import fastimpl as xgb
import generators
import refimpl.labels
import refimpl.objectives
import refimpl.params
from fastimpl.backends.cpu.losses.scores import CpuScores
from fastimpl.backends.protocol import RowData
from fastimpl.objectives import make_objective
from fastimpl.params import parse_params
from fastimpl.runtime.processor import ISA_VARIABLE, instruction_sets

PLAIN = {"lambdarank_normalization": False, "lambdarank_score_normalization": False}


def engine_gradients(params, y, margins_by_round, **fields):
    objective = make_objective(parse_params(params))
    info = xgb.DMatrix(np.zeros((len(y), 1)), y, **fields).info
    scores = CpuScores(len(y), RowData(info.labels, info.row_weights, 1, 0), 1)
    for round_, margins in enumerate(margins_by_round):
        scores.set_margins(margins[:, None])
        objective.compute_gradients(scores, info, round_)
        yield np.array(scores.gradients())


@pytest.mark.parametrize(
    ("objective", "top_grade", "metric"),
    [
        ("rank:ndcg", 3, lambda y, score: ndcg_score([2**y - 1], [score])),
        ("rank:map", 1, average_precision_score),
        ("rank:pairwise", 3, None),
    ],
)
def test_gradients_are_logistic_losses_weighted_by_really_swapping(objective, top_grade, metric):
    rng = np.random.default_rng(1)
    y, score = rng.integers(top_grade + 1, size=13), rng.standard_normal(13, np.float32)
    expected = np.zeros((2, len(y)))
    for pair in combinations(range(len(y)), 2):
        low, high = sorted(pair, key=y.__getitem__)
        swapped = score.copy()
        swapped[[low, high]] = score[[high, low]]
        weight = abs(metric(y, swapped) - metric(y, score)) if metric else y[low] != y[high]
        wrong = 1 / (1 + np.exp(score[high] - score[low]))
        expected[:, [low, high]] += weight * wrong * np.array([[1, -1], [2 * (1 - wrong)] * 2])
    [found] = engine_gradients({"objective": objective} | PLAIN, y, [score])
    np.testing.assert_allclose(found[:, :, 0], expected, atol=1e-6)  # float32's rounding


@pytest.mark.parametrize("method", ["topk", "mean"])
@pytest.mark.parametrize("objective", ["rank:ndcg", "rank:map", "rank:pairwise"])
def test_long_queries_equal_the_reference_on_every_instruction_set(monkeypatch, objective, method):
    """Long enough for the merging sort, and many enough for several threads."""
    rng = np.random.default_rng(0)
    qid = np.repeat(np.arange(9), [1, 2, 8, 255, 256, 257, 513, 1100, 40])
    y = rng.integers(2 if objective == "rank:map" else 5, size=len(qid)).astype(np.float32)
    rounds = np.float32(rng.normal(size=(3, len(qid))).round(2) * [[0], [1], [500]])
    weight = rng.integers(4, size=9) / 3
    params = {"objective": objective, "lambdarank_pair_method": method, "lambdarank_unbiased": True}
    reference = refimpl.objectives.make_objective(refimpl.params.with_defaults(params))
    data = refimpl.labels.Labels(y[:, None], weight, qid)
    expected = [reference.gradients(m[:, None], data, at) for at, m in enumerate(rounds)]
    for isa in instruction_sets():
        monkeypatch.setenv(ISA_VARIABLE, isa)
        found = engine_gradients(params | {"nthread": 3}, y, rounds, qid=qid, weight=weight)
        np.testing.assert_array_equal(list(found), expected)


def simulated_clicks(seed, n_queries):
    """Results shown in the order of a ranker that trusts one useful and one useless feature."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(10 * n_queries, 5))
    y = np.digitize(X[:, :3].sum(axis=1) + rng.normal(0, 0.5, len(X)), [-1, 0.5, 1.7, 3])
    qid = np.arange(len(X)) // 10
    fold = generators.simulate_one_fold((X, y, qid), X[:, 0] + X[:, 4])
    return generators.sort_ltr_samples(X, y, qid, fold.click, fold.pos)


@pytest.mark.parametrize("seed", range(4))
def test_debiasing_beats_naive_training_on_the_true_grades(seed):
    X, clicks, _, qid = simulated_clicks(seed, 2000)
    fresh, _, grades, _ = simulated_clicks(seed + 100, 1000)
    params = {"objective": "rank:ndcg", "max_depth": 4, "eta": 0.1, "nthread": 1}
    naive, debiased = (
        xgb.train(params | {"lambdarank_unbiased": flag}, xgb.DMatrix(X, clicks, qid=qid), 40)
        for flag in (False, True)
    )
    gains = 2 ** grades.reshape(-1, 10) - 1
    worse, better = (
        ndcg_score(gains, model.inplace_predict(fresh).reshape(-1, 10), ignore_ties=True)
        for model in (naive, debiased)
    )
    assert better > worse + 0.005
    biases = json.loads(debiased.save_raw("json"))["learner"]["objective"]["ti+"]
    assert biases[0] == 1 and biases[1] > biases[4] > biases[9] > 0


@pytest.mark.parametrize("form", ["json", "ubj"])
def test_position_biases_survive_saving(form):
    X, clicks, _, qid = simulated_clicks(0, 100)
    data = xgb.DMatrix(X, clicks, qid=qid)
    params = {"objective": "rank:ndcg", "lambdarank_unbiased": True, "min_child_weight": 0}
    loaded = xgb.Booster(model_file=xgb.train(params, data, 3).save_raw(form))
    resumed = xgb.train(params, data, 3, xgb_model=loaded)
    assert resumed.save_raw(form) == xgb.train(params, data, 6).save_raw(form)


@pytest.mark.parametrize(
    "state", [{"ti+": [1.0]}, {"ti+": "a", "tj-": "b"}, {"ti+": [-1], "tj-": [None]}]
)
def test_damaged_biases_are_refused(state):
    with pytest.raises(ValueError, match=r"ti\+"):
        make_objective(parse_params({"objective": "rank:ndcg"})).load_state(state)


@pytest.mark.parametrize(
    ("params", "fields", "text"),
    [
        ({}, {"weight": np.ones(6)}, "one weight for each query"),
        ({"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 2**30}, {}, "pairs"),
    ],
)
def test_unsuitable_queries_are_refused(params, fields, text):
    with pytest.raises(ValueError, match=text):
        xgb.train(
            {"objective": "rank:ndcg"} | params, xgb.DMatrix(np.eye(6), range(6), **fields), 1
        )
