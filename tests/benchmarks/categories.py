"""Held-out loss on real tables with many categories, over XGBoost's at equal parameters.

Usage: python tests/benchmarks/categories.py   (rewrites its table in docs/accuracy.md)
"""

import sys

import numpy as np
import xgboost
from suite import page, real

import fastimpl

PARAMS = {"n_estimators": 100, "learning_rate": 0.1, "max_depth": 6, "n_jobs": 1}
FEWEST_LEVELS = 10
MEAN_LIMIT, ROW_LIMIT = -0.04, 0.025


def held_out_loss(library, table, **params):
    kind = library.XGBClassifier if table.task == "classes" else library.XGBRegressor
    losses = []
    for X, y, test_X, test_y in real.folds(table):
        model = kind(**PARAMS, **params).fit(X, y)
        losses.append(real.loss(table, test_y, real.predict(table, model, test_X)))
    return np.mean(losses)


def main():
    rows, changes = [], []
    for table in real.TUNED + real.UNSEEN:
        X, _ = real.load(table)
        n_levels = max((X[c].nunique() for c in X.select_dtypes("category")), default=0)
        if n_levels >= FEWEST_LEVELS:
            theirs = held_out_loss(xgboost, table)
            ours = held_out_loss(fastimpl, table), held_out_loss(fastimpl, table, cat_penalty=0)
            changes.append(np.divide(ours, theirs) - 1)
            rows.append([table, f"{n_levels:,}", f"{theirs:.5g}", *map(page.change, changes[-1])])
            print(*rows[-1], flush=True)
    mean, worst = np.mean(changes, axis=0), np.max(changes, axis=0)
    rows.append(["**Mean; worst**", "", "", *map(page.summary, mean, worst)])
    print(*rows[-1])
    peer = f"XGBoost {xgboost.__version__}"
    page.rewrite("Categories", ["Table", "Most levels", peer, "Lockstep", "`cat_penalty=0`"], rows)
    return int(not (mean[0] <= MEAN_LIMIT and worst[0] <= ROW_LIMIT))


if __name__ == "__main__":
    sys.exit(main())
