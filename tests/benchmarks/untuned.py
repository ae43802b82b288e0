"""Held-out loss and time with no settings, beside CatBoost, LightGBM and XGBoost.

Usage: python tests/benchmarks/untuned.py [--results FILE] [--again LIBRARY ...]

The peers' figures accumulate in the results file, and are reused unless `--again` names them. The
tables in docs/accuracy.md are rewritten at the end.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from suite import page, real

OURS, BEST_PEER, OTHERS = "Lockstep", "CatBoost", ("LightGBM", "XGBoost")
RESULTS = Path(__file__).parents[2] / "untuned-results.json"
MEAN_LIMIT, ROW_LIMIT, FIT_LIMIT, PREDICT_LIMIT = -0.01, 0.05, 0.5, 2


def estimator(library, table, X):
    """Return a library's estimator with no settings, apart from one thread and silence."""
    kind = "Classifier" if table.task == "classes" else "Regressor"
    if library == "CatBoost":
        import catboost

        text = list(X.select_dtypes("category"))
        options = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
        return getattr(catboost, f"CatBoost{kind}")(cat_features=text, **options)
    if library == "LightGBM":
        import lightgbm

        return getattr(lightgbm, f"LGBM{kind}")(n_jobs=1, verbose=-1)
    if library == "XGBoost":
        import xgboost

        return getattr(xgboost, f"XGB{kind}")(n_jobs=1)
    import fastimpl

    return getattr(fastimpl, f"Auto{kind}")(n_jobs=1)


def for_catboost(X):
    """Spell each category as text, since CatBoost takes no missing ones."""
    text = X.select_dtypes("category")
    return X.assign(**{c: text[c].cat.codes.astype(str).astype("category") for c in text})


def measure(library, table):
    """Return the means over the folds of the loss, and of the CPU time to fit and to predict."""
    figures = []
    for X, y, test_X, test_y in real.folds(table):
        if library == "CatBoost":
            X, test_X = for_catboost(X), for_catboost(test_X)
        model, start = estimator(library, table, X), time.process_time()
        model.fit(X, y)
        times = [time.process_time() - start]
        for _ in range(3):
            start = time.process_time()
            predictions = real.predict(table, model, test_X)
            times.append(time.process_time() - start)
        figures.append([real.loss(table, test_y, predictions), times[0], min(times[1:])])
    return np.mean(figures, axis=0).tolist()


def report(heading, tables, results):
    """Rewrite one table of the page, and tell whether it meets the targets."""
    figures = np.array([[results[str(t)][k] for k in (BEST_PEER, OURS, *OTHERS)] for t in tables])
    changes = figures[:, 1:, 0] / figures[:, :1, 0] - 1
    times = figures[:, 1, 1:] / figures[:, 0, 1:]
    rows = [
        [table, f"{peer[0]:.5g}", *map(page.change, change), f"{peer[1]:.1f}", *map(ratio, pair)]
        for table, peer, change, pair in zip(tables, figures[:, 0], changes, times, strict=True)
    ]
    mean, worst = changes.mean(axis=0), changes.max(axis=0)
    overall = [f"**{ratio(each.mean())}; {ratio(each.max())}**" for each in times.T]
    rows.append(["**Mean; worst**", "", *map(page.summary, mean, worst), "", *overall])
    print(heading, *rows[-1])
    columns = ["Table", BEST_PEER, OURS, *OTHERS, "CatBoost's fit, s", "Our fit", "Our prediction"]
    page.rewrite(heading, columns, rows)
    is_quick = (times.mean(axis=0) <= (FIT_LIMIT, PREDICT_LIMIT)).all()
    return mean[0] <= MEAN_LIMIT and worst[0] <= ROW_LIMIT and is_quick


def ratio(value):
    return f"{value:.2f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--again", nargs="*", default=[OURS], help="libraries to measure anew")
    options = parser.parse_args()
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    for table in real.TUNED + real.UNSEEN:
        known = results.setdefault(str(table), {})
        for library in (BEST_PEER, OURS, *OTHERS):
            if library in options.again or library not in known:
                known[library] = measure(library, table)
                options.results.write_text(json.dumps(results, indent=1))
                print(table, library, *(f"{x:.5g}" for x in known[library]), flush=True)
    parts = {"Tables that were not tuned on": real.UNSEEN, "Tables that were tuned on": real.TUNED}
    met = [report(heading, tables, results) for heading, tables in parts.items()]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
