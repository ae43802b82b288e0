"""What a warm round asks of the driver. On a fast card, these counts set the time of a fit."""

from collections import Counter

import numpy as np
import pytest

import fastimpl


@pytest.fixture
def warm_round(launcher, device, monkeypatch):
    """Return a function that trains two rounds, and counts what the second asks for."""
    counts = Counter()

    def counted(name, real):
        return lambda *arguments: (counts.update([name]), real(*arguments))[1]

    for name in "_launch", "wait", "_allocate":
        monkeypatch.setattr(launcher, name, counted(name, getattr(launcher, name)))
    monkeypatch.setattr(launcher, "_record", lambda launches: None)  # A graph would hide launches.

    def count(labels=lambda signal: signal, **params):
        X = np.random.default_rng(0).random((20_000, 4), np.float32)
        dtrain = fastimpl.DMatrix(X, labels(np.sin(9 * X).sum(axis=1)))
        booster = fastimpl.Booster(params | {"device": device}, [dtrain])
        for number in range(2):
            counts.clear()
            booster.update(dtrain, number)
        return counts.copy(), booster.get_dump()[-1].count("leaf")

    return count


def test_a_tree_of_depth_8(warm_round):
    counts, n_leaves = warm_round(max_depth=8)
    assert n_leaves > 128
    assert 0 < counts["_launch"] <= 40 and counts["wait"] == 1 and not counts["_allocate"]


def test_the_classes_of_a_round_share_their_launches(warm_round):
    counts, _ = warm_round(
        lambda x: x.astype(int) % 4, max_depth=8, objective="multi:softprob", num_class=4
    )
    assert 0 < counts["_launch"] <= 40 and counts["wait"] == 1 and not counts["_allocate"]


def test_a_tree_of_255_leaves(warm_round):
    counts, n_leaves = warm_round(grow_policy="lossguide", max_depth=0, max_leaves=255)
    assert n_leaves == 255
    assert 0 < counts["wait"] <= 8 and not counts["_allocate"]
