"""Cuts and bins on a device, against the CPU's."""

import numpy as np
import pytest

from fastimpl.backends.gpu import blocks, cuts
from fastimpl.data.cuts import Cuts, fixed_point_weights

from .samples import as_block, as_dense, assert_same, table

KINDS = ["normal", "skewed", "edges", "few", "absent", 300, "constant", "normal"]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "max_bin", "layout"),
    [(1, 2, "C"), (300, 2, "F"), (3840, 16, "C"), (9001, 256, "F"), (70_000, 65_536, "C")],
)
def test_cuts(gpu, cpu, monkeypatch, n_rows, max_bin, layout, weighted):
    monkeypatch.setattr(cuts, "BATCH_VALUES", 30_000)
    rng = np.random.default_rng(n_rows)
    X, categorical = table(rng, n_rows, KINDS[: 2 if n_rows > 10_000 else None], missing=0.01)
    weights = None
    if weighted:
        weights = rng.choice([0.0, 1e-12, 0.3, 1.0], n_rows, p=[0.01, 0.04, 0.15, 0.8])
        weights = fixed_point_weights(weights, 1.0)
    found, expected = (
        b.cuts(as_block(X, layout), weights, max_bin, categorical) for b in (gpu, cpu)
    )
    assert_same(found.indptr, expected.indptr)
    assert_same(found.values, expected.values)


@pytest.mark.small
def test_cuts_across_two_tiles(gpu, cpu):
    X, categorical = table(np.random.default_rng(0), 4200, ["skewed"], missing=0.01)
    weights = np.arange(len(X), dtype=np.int32)
    assert_same(*(b.cuts(X, weights, 16, categorical).values for b in (gpu, cpu)))


@pytest.mark.small
@pytest.mark.parametrize("layout", ["C", "F", "sparse"])
def test_bins_of_unseen_rows(gpu, cpu, monkeypatch, layout):
    monkeypatch.setattr(blocks, "SLAB_BYTES", 4000)
    rng = np.random.default_rng(0)
    (seen, categorical), (X, _) = (table(rng, 300, KINDS[:7], missing=0.2) for _ in range(2))
    X[:, 4] = 1.0
    found = cpu.cuts(seen, None, 64, categorical)
    assert_same(*(as_dense(b.bins(as_block(X, layout), found).decode()) for b in (gpu, cpu)))


@pytest.mark.parametrize(
    ("n_bins", "missing", "bits"),
    [(255, True, 8), (256, False, 8), (256, True, 16), (65_536, False, 16), (65_536, True, 32)],
)
def test_bins_are_as_narrow_as_missing_values_allow(gpu, n_bins, missing, bits):
    values = np.arange(n_bins, dtype=np.float32)
    X = np.append(values, np.float32([np.nan] * missing))[:, None]
    bins = gpu.bins(X, Cuts(np.array([0, n_bins]), values, np.array([False])))
    assert 8 * bins.widths[0] == bits
    assert_same(bins.decode(), X)


@pytest.mark.parametrize("layout", ["C", "sparse"])
def test_no_rows(gpu, layout):
    block = as_block(np.empty((0, 3), np.float32), layout)
    found = gpu.cuts(block, None, 16, np.zeros(3, bool))
    assert gpu.bins(block, found).decode().shape == (0, 3)


@pytest.mark.parametrize(
    ("max_bin", "layout"), [(256, "C"), (700, "C"), (70_000, "C"), (16, "sparse")]
)
def test_the_hosts_bins_are_copied(gpu, cpu, monkeypatch, max_bin, layout):
    monkeypatch.setattr(blocks, "SLAB_BYTES", 2**20)
    X, categorical = table(np.random.default_rng(0), 75_000, KINDS, missing=0.01)
    X[np.random.default_rng(1).random(X.shape) < 0.95 * (layout == "sparse")] = np.nan
    bins = cpu.bins(as_block(X, layout), cpu.cuts(X, None, max_bin, categorical))
    assert_same(as_dense(gpu.copied(bins).decode()), as_dense(bins.decode()))
