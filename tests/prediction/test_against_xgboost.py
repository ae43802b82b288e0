"""Models that XGBoost trained, scored by both libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastimpl
import generators

xgboost = pytest.importorskip("xgboost")

FLOAT32_SUMS = 2e-5  # XGBoost sums leaves and SHAP terms in float32, in its own order


def categories():
    X, y = generators.make_categorical(2500, 6, 40, onehot=False, sparsity=0.2, cat_ratio=0.6)
    return (
        X,
        np.digitize(y, np.quantile(y, [0.3, 0.6])),
        {"objective": "multi:softprob", "num_class": 3},
    )


def pruned():
    X, y, _ = (batches[0] for batches in generators.make_batches(2500, 4, 1))
    return X, y + X[:, 0] * X[:, 1], {"tree_method": "exact", "max_depth": 12, "gamma": 2}


def sparse():
    X, y = generators.make_sparse_regression(2500, 30, 0.9, False)
    return X, y, {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 20}


@pytest.mark.parametrize("problem", [categories, pruned, sparse])
def test_every_kind_of_prediction_agrees(problem):
    X, y, params = problem()
    theirs = xgboost.train(params | {"nthread": 1}, xgboost.DMatrix(X, y, nthread=1), 5)
    ours = fastimpl.Booster(model_file=theirs.save_raw())

    def both(rows, **kind):
        return ours.predict(fastimpl.DMatrix(X[:rows]), **kind), theirs.predict(
            xgboost.DMatrix(X[:rows], nthread=1), **kind
        )

    assert_array_equal(*both(2500, pred_leaf=True))
    assert_allclose(*both(2500, output_margin=True), atol=FLOAT32_SUMS)
    for kind in ("pred_contribs", "pred_interactions"):
        for approximate in (False, True):
            found, expected = both(70, approx_contribs=approximate, **{kind: True})
            assert_allclose(found, expected, atol=FLOAT32_SUMS)
