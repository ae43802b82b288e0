"""External memory that passes through a bounded part of the device's."""

import numpy as np
import pytest

import fastimpl as xgb
from fastimpl.backends.gpu import streaming
from generators import IteratorForTest


@pytest.mark.parametrize(("n_pages", "room"), [(5, 0), (5, 30_000), (1, 0)])
@pytest.mark.parametrize("missing", [0.1, 0.95])
def test_streamed_pages_give_the_same_model(launcher, monkeypatch, n_pages, room, missing):
    monkeypatch.setattr(streaming, "RESIDENT_SHARE", room / launcher.memory)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 24)), rng.normal(size=5000)
    X[rng.random(X.shape) < missing] = np.nan

    def matrix(X, **options):
        batches = IteratorForTest(np.split(X, n_pages), np.split(y, n_pages), None, cache=None)
        batches.min_cache_page_bytes = 0 if n_pages > 1 else None
        return xgb.ExtMemQuantileDMatrix(batches, **options)

    def fit(device):
        dtrain, history = matrix(X), {}
        evals = [(matrix(X[::-1], ref=dtrain), "other")]
        options = {"evals": evals, "evals_result": history, "verbose_eval": False}
        booster = xgb.train({"device": device, "max_depth": 3}, dtrain, 3, **options)
        return booster.save_raw(), history, dtrain._indexes[device][1]

    *found, pages = fit(launcher.device)
    assert found == list(fit("cpu")[:2])
    assert len(pages) >= n_pages and sum(page.nbytes for page in pages) <= room
    assert any(page.nbytes for page in pages) == (room > 0)
