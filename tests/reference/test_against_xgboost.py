"""With fewer distinct values than bins, XGBoost has the reference's candidates and so its model."""

import numpy as np
import pytest

import refimpl

xgboost = pytest.importorskip("xgboost", "3.4.1")

# XGBoost keeps gradients and gains in float32, and sums them in its own order.
FLOAT32_SUMS = 2e-5

CASES = {
    "defaults": {},
    "penalties": {"reg_lambda": 4, "reg_alpha": 2, "min_split_loss": 1.5, "learning_rate": 0.5},
    "limits": {"min_child_weight": 25, "max_delta_step": 0.3},
    "depthwise leaves": {"max_leaves": 6},
    "lossguide": {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0},
    "monotone": {"monotone_constraints": "(1,-1,0,0)"},
    "interactions": {"interaction_constraints": "[[0, 1], [1, 2]]"},
    "forest": {"num_parallel_tree": 3},
    "approx": {"tree_method": "approx", "objective": "binary:logistic"},
    "logistic": {"objective": "binary:logistic", "eval_metric": "logloss"},
    "classes": {"objective": "multi:softprob", "num_class": 3, "base_score": 0.5},
    "counts": {"objective": "count:poisson"},
}


@pytest.mark.parametrize("name", CASES)
def test_predictions_covers_and_metrics_agree(name):
    rng = np.random.default_rng(3)
    X = rng.integers(9, size=(600, 4)).astype(np.float32)
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 20 - X[:, 3] / 8 + rng.normal(0, 0.4, 600)
    # Only under a monotone constraint does it matter that XGBoost sets missing values apart to the
    # right, and the reference to the left.
    X[rng.random(X.shape) < (0 if name == "monotone" else 0.1)] = np.nan
    weight, params = rng.uniform(0.5, 2, 600), {"max_depth": 3} | CASES[name]
    if "objective" in params:
        y = np.floor(y).clip(0, 1 if "logistic" in params["objective"] else 2)

    data, history = xgboost.DMatrix(X, y, weight=weight, nthread=1), {}
    theirs = xgboost.train(
        params | {"nthread": 1},
        data,
        4,
        evals=[(data, "train")],
        evals_result=history,
        verbose_eval=False,
    )
    ours = refimpl.train(params, X, y, 4, weight=weight)

    np.testing.assert_allclose(ours.predict(X), theirs.predict(data), atol=FLOAT32_SUMS)
    assert list(ours.history["train"]) == list(history["train"])
    for metric, values in history["train"].items():
        np.testing.assert_allclose(ours.history["train"][metric], values, rtol=FLOAT32_SUMS)
    frame = theirs.trees_to_dataframe()
    covers = [node.cover for tree in ours.trees for node in tree.nodes]
    np.testing.assert_allclose(sorted(covers), sorted(frame["Cover"]), rtol=FLOAT32_SUMS)
