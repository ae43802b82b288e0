"""Learn a ranking from clicks, which favour whatever was shown near the top."""

import numpy as np
from sklearn.metrics import ndcg_score

import fastimpl as xgb

rng, n_queries, shown = np.random.default_rng(0), 2_000, 10
X = rng.normal(size=(n_queries, shown, 3))

# The old system sorted each query's documents by feature 2, which says nothing of relevance.
X = np.take_along_axis(X, np.argsort(-X[:, :, 2:], axis=1), axis=1)
relevance = np.digitize(X[:, :, 0] + 0.5 * X[:, :, 1], [0, 1, 2])
looked_at = rng.random((n_queries, shown)) < 1 / np.arange(1, shown + 1)
clicks = looked_at & (rng.random((n_queries, shown)) < 0.1 + 0.3 * relevance)

# Rows are sorted by query, and within a query by the position at which they were shown.
rows, qid = X.reshape(-1, 3), np.repeat(np.arange(n_queries), shown)
quality = {}
for unbiased in (False, True):
    ranker = xgb.XGBRanker(
        n_estimators=40,
        max_depth=3,
        lambdarank_unbiased=unbiased,
        lambdarank_num_pair_per_sample=shown,
    )
    ranker.fit(rows, clicks.ravel(), qid=qid)
    quality[unbiased] = ndcg_score(relevance, ranker.predict(rows).reshape(n_queries, shown))
    print(f"lambdarank_unbiased={unbiased}: NDCG of the true relevance {quality[unbiased]:.3f}")
