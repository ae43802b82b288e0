"""Guards that drawn problems seldom reach give the same model in the reference and the engine."""

import numpy as np
import pytest

import fastimpl
import refimpl
from properties import fingerprint

X = np.random.default_rng(0).normal(size=(60, 3))
GRADES = np.digitize(X[:, 0] + X[:, 1], [0, 1])
ZEROS, ONES = np.zeros(60), np.ones(60)
UNBIASED = {"lambdarank_unbiased": True}

CASES = {
    "a perfect absolute fit": ("reg:absoluteerror", {}, ONES),
    "a perfect quantile fit": ("reg:quantileerror", {"quantile_alpha": [0.2, 0.7]}, ONES),
    "residuals of exactly 1": ("reg:quantileerror", {"quantile_alpha": 0.3, "base_score": 0}, ONES),
    "only positives": ("binary:logistic", {}, ONES),
    "only negatives": ("binary:logistic", {}, ZEROS),
    "no counts": ("count:poisson", {}, ZEROS),
    "pairs from the default seed": ("rank:ndcg", {"lambdarank_pair_method": "mean"}, GRADES),
    "a norm on position biases": ("rank:ndcg", UNBIASED | {"lambdarank_bias_norm": 2.5}, GRADES),
    "biases without a click": ("rank:ndcg", UNBIASED, ZEROS),
    "biases with the top never clicked": ("rank:ndcg", UNBIASED, GRADES * (np.arange(60) % 6 > 0)),
}


@pytest.mark.parametrize(("objective", "params", "y"), CASES.values(), ids=CASES)
def test_reference_and_engine_agree(objective, params, y):
    params = {"objective": objective, "min_child_weight": 0} | params
    qid = np.arange(60) // 6 if objective.startswith("rank:") else None
    engine = fastimpl.train(params, fastimpl.DMatrix(X, y, qid=qid), 3)
    assert fingerprint(refimpl.train(params, X, y, 3, qid=qid)) == fingerprint(engine)
