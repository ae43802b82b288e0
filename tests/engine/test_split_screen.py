"""The float32 bound that screens thresholds never hides the reference's best split."""

import numpy as np
import pytest

from fastimpl.backends.records import LIMITS, NODE, RULES, TreeSetup
from fastimpl.backends.registry import host_backend
from fastimpl.data.cuts import Cuts
from fastimpl.runtime.processor import ISA_VARIABLE, instruction_sets
from refimpl.splitting import Scorer, Splitter

N_FEATURES = 6


def nearly_tied_histogram(rng, n_bins):
    """Return features that differ by a few units, and the node's sums, at any scale."""
    hess = rng.random(n_bins) ** rng.choice([0, 1, 30]) - rng.choice([0, 0, 0.1])
    grad = rng.normal(size=n_bins) * 10.0 ** -rng.integers(8) + rng.choice([0, 1]) * hess
    scales = 2.0 ** rng.integers(2, 52, size=2)
    cells = (np.column_stack([grad, hess]) * scales).astype(np.int64)
    cells[rng.random(n_bins) < rng.choice([0, 0.8])] = 0
    missing = cells[rng.integers(n_bins)] * rng.choice([0, 1])
    moved = rng.integers(-2, 3, (N_FEATURES, n_bins, 2)) * 2 ** rng.integers(12)
    moved *= cells.all(axis=1, keepdims=True) & (abs(cells) > abs(moved))
    return cells + moved - np.roll(moved, 1, axis=1), cells.sum(axis=0) + missing


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("n_bins", [2, 8, 27, 256])
def test_near_ties_fall_as_in_the_reference(monkeypatch, isa, n_bins):
    monkeypatch.setenv(ISA_VARIABLE, isa)
    rng, features = np.random.default_rng(n_bins), np.arange(N_FEATURES)
    is_categorical, monotone = np.zeros(N_FEATURES, bool), np.zeros(N_FEATURES, np.int8)
    values = np.tile(np.arange(n_bins, dtype=np.float32), N_FEATURES)
    cuts = Cuts(np.arange(N_FEATURES + 1) * n_bins, values, is_categorical)
    scanner, n_found = host_backend(1).split_scanner(cuts), 0
    for _ in range(500):
        histogram, total = nearly_tied_histogram(rng, n_bins)
        ridge = rng.choice([0, 1, 10.0 ** rng.integers(-9, 4)]) * abs(total[1])
        # The lightest child allowed is often exactly that of some threshold.
        lightest = max(rng.choice([0, histogram[0, : rng.integers(n_bins), 1].sum()]), 0)
        params = {"lambda": ridge, "alpha": 0, "min_child_weight": float(lightest)}
        splitter = Splitter(Scorer(params, 1.0, 1.0), 0, cuts.n_bins, is_categorical, monotone)
        expected = splitter.best_split(histogram, total, (-np.inf, np.inf), features)

        rules = np.array([(1, 1, ridge, 0, lightest, 0, 4, 64)], RULES)
        scanner.start_tree(TreeSetup(0, 0, rules, np.zeros(1, LIMITS), monotone, None, 0, 1, 0))
        node = np.array([(*total, 0, total[1], -np.inf, np.inf, 0, -1, 0, 0)], NODE)
        (found,) = scanner.best_splits(node, None, [histogram.reshape(-1, 2)]).records
        if expected is None:
            assert found["feature"] == -1
        elif expected.score > 0:
            wanted = expected.score, expected.feature, expected.bin, expected.missing_left
            assert found[["score", "feature", "bin", "default_left"]].item() == wanted
            n_found += 1
    assert n_found > 100
