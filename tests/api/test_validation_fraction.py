"""Early stopping on rows that the estimator holds out by itself."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastimpl as xgb
from fastimpl.sklearn import holdout

STOPPING = {"validation_fraction": 0.25, "early_stopping_rounds": 3}


def fitted(X, y, kind=xgb.XGBRegressor, fit=None, **params):
    return kind(**STOPPING | params).fit(X, y, verbose=False, **fit or {})


def raw(model):
    """Return the model's bytes, less the file's note of the share that was held out."""
    booster = model.get_booster().copy()
    notes = booster._learner.model.estimator
    booster._learner.model.estimator = {k: v for k, v in notes.items() if k != "held_out"}
    return booster.save_raw()


def test_it_is_an_eval_set_of_the_held_out_rows(numbers):
    X, y = numbers
    held = holdout.held_out(xgb.DMatrix(X, y), 0.25, 7, stratify=False)
    assert held.sum() == 75
    model = fitted(X, y, random_state=7, max_bin=16)
    by_hand = xgb.XGBRegressor(early_stopping_rounds=3, random_state=7, max_bin=16)
    by_hand.fit(X[~held], y[~held], eval_set=[(X[held], y[held])], verbose=False)
    assert raw(model) == raw(by_hand)
    assert model.evals_result() == by_hand.evals_result()
    assert model.get_booster().num_boosted_rounds() < 100


def test_the_held_out_rows_decide_and_other_sets_are_only_reported(numbers):
    model = fitted(*numbers, fit={"eval_set": [numbers]})
    assert raw(model) == raw(fitted(*numbers))
    assert list(model.evals_result()) == ["validation_0", "validation_1"]


def test_the_seed_chooses_the_rows(dtrain):
    masks = [holdout.held_out(dtrain, 0.25, seed, stratify=False) for seed in range(40)]
    assert len({mask.tobytes() for mask in masks}) == 40
    assert np.any(masks, axis=0).all()


def test_neither_row_order_nor_container_nor_chunks_matter(frame, monkeypatch):
    table, y = frame
    table = table.assign(x=table["x"].round(), tree=table["tree"].astype("str"))
    y, weights = y.round(-1), np.arange(400) % 3  # Many rows differ in one field only.
    expected = raw(fitted(table, y, fit={"sample_weight": weights}))
    order = np.random.default_rng(0).permutation(400)
    monkeypatch.setattr(holdout, "_CELLS_PER_CHUNK", 100)
    shuffled = table.iloc[order]
    assert raw(fitted(shuffled, y[order], fit={"sample_weight": weights[order]})) == expected
    other = fitted(pl.from_pandas(table[["x", "tree"]]), y)
    assert other.evals_result() == fitted(table[["x", "tree"]], y).evals_result()


def test_the_declared_order_of_categories_does_not_matter(frame):
    table, y = frame
    turned = table["tree"].cat.reorder_categories(table["tree"].cat.categories[::-1])
    assert fitted(table.assign(tree=turned), y).evals_result() == fitted(table, y).evals_result()


def test_sparse_rows_are_chosen_like_dense_ones_with_the_same_gaps(numbers):
    X, y = np.nan_to_num(numbers[0]), numbers[1]
    assert fitted(sparse.csr_array(X), y).evals_result() == fitted(X, y, missing=0).evals_result()


def test_rows_of_zero_weight_change_nothing(numbers):
    X, y = numbers
    weights = np.arange(300) % 4 / 2
    kept = weights > 0
    without = fitted(X[kept], y[kept], fit={"sample_weight": weights[kept]})
    assert raw(fitted(X, y, fit={"sample_weight": weights})) == raw(without)


@pytest.mark.parametrize("seed", range(5))
def test_classes_keep_their_shares_and_none_is_lost(seed):
    y = np.repeat(np.arange(8), [200, 40, 8, 1, 1, 1, 1, 1])
    X = np.random.default_rng(seed).normal(size=(len(y), 2))
    held = holdout.held_out(xgb.DMatrix(X, y), 0.25, seed, stratify=True)
    assert np.bincount(y[held], minlength=8).tolist() == [50, 10, 2, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("seed", range(5))
def test_copies_of_a_row_go_to_both_sides_so_a_table_of_few_rows_is_learnt(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(2000, 3))
    chances = 0.1 + 0.8 * X.mean(axis=1)
    y = rng.random(2000) < chances
    held = holdout.held_out(xgb.DMatrix(X, y), 0.25, seed, stratify=True)
    copies = pd.Series(held).groupby([*X.T, y])
    assert (abs(copies.sum() - 0.25 * copies.size()) < 1).all()
    model = fitted(X, y, xgb.XGBClassifier, random_state=seed)
    assert log_loss(y, model.predict_proba(X)) < 1.01 * log_loss(y, chances)


def test_queries_stay_whole_and_their_order_does_not_matter(numbers):
    X, y = numbers[0], np.digitize(numbers[1], [-1, 1])
    sizes = np.tile([4, 6, 5], 20)
    weights = np.arange(60) % 5 + 1.0
    held = holdout.held_out(xgb.DMatrix(X, y, group=sizes, weight=weights), 0.25, 0, False)
    by_query = pd.Series(held).groupby(np.repeat(np.arange(60), sizes)).mean()
    assert by_query.value_counts().to_dict() == {0: 45, 1: 15}
    turned = xgb.DMatrix(X[::-1], y[::-1], group=sizes[::-1], weight=weights[::-1])
    assert_array_equal(holdout.held_out(turned, 0.25, 0, False), held[::-1])

    model = fitted(X, y, xgb.XGBRanker, {"group": sizes, "sample_weight": weights})
    out = by_query.to_numpy() == 1
    by_hand = xgb.XGBRanker(early_stopping_rounds=3).fit(
        X[~held],
        y[~held],
        group=sizes[~out],
        sample_weight=weights[~out],
        eval_set=[(X[held], y[held])],
        eval_group=[sizes[out]],
        sample_weight_eval_set=[weights[out]],
        verbose=False,
    )
    assert raw(model) == raw(by_hand)


def test_it_stops_early_inside_a_pipeline_and_a_search(numbers):
    X, y = numbers
    pipeline = make_pipeline(StandardScaler(), xgb.XGBClassifier(n_estimators=999, **STOPPING))
    search = GridSearchCV(pipeline, {"xgbclassifier__validation_fraction": [0.2, 0.3]}, cv=2)
    search.fit(X, np.where(y > 0, "up", "down"), xgbclassifier__verbose=False)
    assert search.best_estimator_[-1].get_booster().num_boosted_rounds() < 200
    assert search.best_score_ > 0.85


@pytest.mark.parametrize(
    ("params", "message"),
    [
        *(({"validation_fraction": bad}, "outside") for bad in (0, 1, 20, np.nan, "0.2")),
        ({"validation_fraction": 0.001}, "leaves none"),
        ({"validation_fraction": 0.999}, "leaves none"),
        ({"early_stopping_rounds": None}, "set early_stopping_rounds"),
    ],
)
def test_a_fraction_that_cannot_work_is_refused(numbers, params, message):
    with pytest.raises(ValueError, match=message):
        fitted(*numbers, **params)
