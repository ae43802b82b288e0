"""Each layout that only large inputs reach is in use there, and gives the reference's model."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastimpl
import refimpl
from fastimpl.backends.cpu.binning.tiles import FEWEST_BUNDLED_ROWS
from fastimpl.backends.cpu.growing.part import CpuPart
from fastimpl.backends.registry import get_backend
from fastimpl.runtime import threads as thread_pools
from fastimpl.runtime.processor import ISA_VARIABLE, instruction_sets

ROWS = FEWEST_BUNDLED_ROWS + 77


def few_valued(rng):
    """One-hot groups, counts, a constant, an empty column and two continuous ones."""
    one_hot = rng.integers(12, size=(ROWS, 3, 1)) == np.arange(12)
    counts = rng.integers([2, 3, 5, 40, 100, 100, 7], size=(ROWS, 7))
    odd = np.full((ROWS, 2), [1, np.nan])
    X = np.hstack([counts, rng.normal(size=(ROWS, 2)), odd, one_hot.reshape(ROWS, -1)])
    X[:, :9][rng.random((ROWS, 9)) < 0.1] = np.nan
    return X


def sparse_with_a_full_column(rng):
    X = np.where(rng.random((9000, 290)) < 0.06, rng.normal(size=(9000, 290)), np.nan)
    X[:, 0] = rng.integers(9, size=9000)
    return X


def sparse_flags(rng):
    X = np.where(rng.random((ROWS, 60)) < np.geomspace(0.4, 1e-4, 60), 1.0, np.nan)
    X[:, 0] *= rng.integers(9, size=ROWS)
    return X


def many_levels(rng):
    return np.column_stack([rng.permutation(70_000), rng.integers([3, 4], size=(70_000, 2))])


def is_bundled(arrays):
    return len(arrays["lane_codes"]) < len(arrays["members"])


CASES = {
    "bundles": (few_valued, {"max_depth": 4}, is_bundled),
    "sampled bundles": (few_valued, {"colsample_bytree": 0.3, "subsample": 0.6}, is_bundled),
    "bundles of wide codes": (
        few_valued,
        {"max_bin": 700, "max_depth": 3},
        lambda arrays: is_bundled(arrays) and arrays["tiles"].itemsize == 2,
    ),
    "sparse tiles": (
        sparse_with_a_full_column,
        {"max_depth": 5},
        lambda arrays: len(arrays["row_starts"]) > 1,
    ),
    "sparse rows shared by threads": (
        sparse_flags,
        {"grow_policy": "lossguide", "max_leaves": 25, "max_depth": 0},
        lambda arrays: len(arrays["row_starts"]) == 1,
    ),
    "four-byte codes": (
        many_levels,
        {"max_depth": 2},
        lambda arrays: is_bundled(arrays) and arrays["tiles"].itemsize == 4,
    ),
}


@pytest.mark.parametrize(("table", "params", "is_in_use"), CASES.values(), ids=CASES)
def test_layout_gives_the_reference_model(monkeypatch, table, params, is_in_use):
    rng = np.random.default_rng(0)
    X = table(rng).astype(np.float32)
    y = np.sin(np.nan_to_num(X, nan=-1)) @ rng.normal(size=X.shape[1]) + rng.normal(size=len(X))
    types = ["c"] + ["q"] * (X.shape[1] - 1)
    expected = refimpl.train(params, X, y, 2, feature_types=types).predict(X)
    for isa, threads in zip(instruction_sets(), (3, 1, 2), strict=False):
        monkeypatch.setenv(ISA_VARIABLE, isa)
        matrix = fastimpl.DMatrix(X, y, feature_types=types)
        booster = fastimpl.train(params | {"nthread": threads}, matrix, 2)
        assert_array_equal(booster.predict(matrix), expected)
        (page,) = matrix.training_pages(get_backend(), params.get("max_bin", 256), matrix.schema)
        assert is_in_use(page.arrays)


@pytest.mark.parametrize("columns", [12, 29, 45])
@pytest.mark.parametrize("threads", [2, 3, 7])
def test_small_nodes_shared_by_columns_give_the_reference_model(columns, threads):
    rng = np.random.default_rng(columns)
    X = rng.normal(size=(4000, columns)).astype(np.float32)
    y = np.sin(X) @ rng.normal(size=columns)
    X[rng.random(X.shape) < 0.1] = np.nan
    params = {"grow_policy": "lossguide", "max_leaves": 9, "colsample_bytree": 0.8}
    booster = fastimpl.train(params | {"nthread": threads}, fastimpl.DMatrix(X, y), 3)
    assert_array_equal(booster.inplace_predict(X), refimpl.train(params, X, y, 3).predict(X))


@pytest.mark.parametrize(
    ("columns", "density", "max_bin", "threads"),
    [
        (5, 1, 256, 3),
        (28, 1, 256, 16),
        (28, 1, 256, 64),
        (28, 1, 600, 64),
        (70, 1, 256, 5),
        (90, 0.02, 256, 16),
        (90, 0.05, 64, 64),
    ],
)
def test_nodes_shared_by_rows_and_columns_give_the_model_of_one_thread(
    columns, density, max_bin, threads
):
    rng = np.random.default_rng(columns)
    X = rng.standard_normal((70_000, columns), np.float32)
    X[rng.random(X.shape, np.float32) > density] = np.nan
    matrix = fastimpl.QuantileDMatrix(X, np.nansum(np.sin(X), axis=1), max_bin=max_bin)
    params = {"max_bin": max_bin, "subsample": 0.9, "colsample_bytree": 0.9}
    expected = fastimpl.train(params | {"nthread": 1}, matrix, 2).save_raw()
    assert fastimpl.train(params | {"nthread": threads}, matrix, 2).save_raw() == expected
    with thread_pools.simulated_cores() as jobs:  # Every thread has tasks, however few the cores.
        assert fastimpl.train(params | {"nthread": threads}, matrix, 2).save_raw() == expected
    assert any(2 * longest < end - start for start, longest, end in jobs)


@pytest.mark.parametrize("label", [-1 + 2**-24, 1 - 2**-24])
def test_tallies_hold_long_runs_of_the_largest_gradient(label):
    X = (np.arange(140_000) >= 139_000).astype(np.float32)[:, None]
    y = np.where(X[:, 0], -label, label)
    booster = fastimpl.train({"base_score": 0, "nthread": 1}, fastimpl.DMatrix(X, y), 1)
    expected = refimpl.train({"base_score": 0}, X, y, 1)
    assert booster.model.trees[0].nodes["cover"].tolist() == [140_000, 139_000, 1000]
    assert_array_equal(booster.inplace_predict(X), expected.predict(X))


def test_leaf_wise_growth_takes_few_more_batches_than_the_tree_is_deep():
    X = np.random.default_rng(0).normal(size=(5000, 4))
    params = {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 1000}
    with mock.patch.object(CpuPart, "partition", autospec=True, side_effect=CpuPart.partition) as p:
        booster = fastimpl.train(params, fastimpl.DMatrix(X[:, 1:], X[:, 0] + X[:, 1]), 1)
    depth = max(line.count("\t") for line in booster.get_dump()[0].splitlines())
    assert p.call_count < 2 * depth
    assert 999 <= sum(len(call.args[1].records) for call in p.call_args_list) < 1100


@pytest.mark.parametrize("penalty", [1e150, 1e305])
def test_a_penalty_near_overflow_splits_like_the_reference(penalty):
    X = np.random.default_rng(0).normal(size=(200, 3))
    params = {"lambda": penalty, "max_depth": 2}
    expected = refimpl.train(params, X, X[:, 1], 1).trees[0].nodes
    nodes = fastimpl.train(params, fastimpl.DMatrix(X, X[:, 1]), 1).model.trees[0].nodes
    assert len(nodes) > 1
    assert nodes["feature"].tolist() == [node.feature for node in expected]
