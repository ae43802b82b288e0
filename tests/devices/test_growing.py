"""Each step of growing a tree on a device, against the CPU's."""

from dataclasses import dataclass

import numpy as np
import pytest

from fastimpl.backends.gpu import histograms
from fastimpl.backends.protocol import RowData
from fastimpl.backends.records import NODE, RULES, Splits, TreeSetup
from fastimpl.data.cuts import fixed_point_unit

from .samples import as_block, assert_same, table

MIXED = ("normal", "few", "edges", 3, "absent", 40, "skewed", "constant", 1)


@dataclass
class Scenario:
    n_rows: int
    kinds: tuple
    layout: str = "C"
    max_bin: int = 256
    missing: float = 0.2
    depth: int = 5
    max_cat_to_onehot: int = 4
    max_cat_threshold: int = 64
    constrained: bool = False  # row and column sampling, monotone features, bounds and alpha
    whole_gradients: bool = False  # which make candidates tie
    lag: float = 0.0  # the share of splits that wait for a later batch, as in leaf-wise growth
    pool_bytes: int = histograms.POOL_BYTES


SMALL = {
    "small": Scenario(2200, ("normal", 3, "few", 30), max_bin=16, depth=2),
    "small sparse": Scenario(300, MIXED[:5], "sparse", 16, depth=2, constrained=True),
    "small with many levels": Scenario(900, (3000,), depth=1, max_cat_threshold=8),
}
LARGE = {
    "dense": Scenario(20_000, MIXED * 3),
    "complete": Scenario(5000, ("normal",) * 13, "F", missing=0),
    "constrained": Scenario(9000, MIXED * 3, constrained=True),
    "ties": Scenario(400, ("few", 3, 9, 2) * 20, whole_gradients=True, max_cat_threshold=2),
    "one-hot": Scenario(3000, (2, 3, 700, 40), max_cat_to_onehot=1000),
    "sparse": Scenario(9000, MIXED, "sparse", missing=0.8),
    "wide sparse": Scenario(3000, ("normal", "absent") * 40, "sparse", missing=0.8, depth=3),
    "1024 bins": Scenario(9000, ("normal",) * 5, max_bin=1024),
    "65,536 bins": Scenario(70_000, ("normal",) * 2, max_bin=65_536, missing=0.01, depth=2),
    "100,000 levels": Scenario(200_000, (120_000, "few"), missing=0.01, depth=2),
    "long sets": Scenario(9000, (2000, 600), max_cat_threshold=900, depth=3),
    "tied levels": Scenario(3000, (2000, 900), whole_gradients=True, max_cat_threshold=256),
    "deep": Scenario(9000, ("normal", "normal"), max_bin=32, depth=16),
    "leaf-wise": Scenario(5000, MIXED, depth=12, lag=0.6),
    "full pool": Scenario(5000, MIXED, depth=8, lag=0.3, pool_bytes=60_000),
    "one row": Scenario(1, MIXED),
    "no rows": Scenario(0, MIXED),
}


def make_setup(scenario, rng, largest):
    n_features, constrained = len(scenario.kinds), scenario.constrained
    limits = scenario.max_cat_to_onehot, scenario.max_cat_threshold
    rules = *map(fixed_point_unit, largest), 1.0, 0.5 * constrained, 0.5, *limits
    numeric = np.array([isinstance(kind, str) for kind in scenario.kinds])
    return TreeSetup(
        output=1,
        rules=np.array([rules], RULES),
        monotone=np.int8(rng.integers(-1, 2, n_features) * numeric * constrained),
        features=np.uint8(np.arange(n_features) % 16 < 3) if constrained else None,
        max_levels=0 if numeric.all() else max(limits),
        subsample=0.6 if constrained else 1.0,
        row_key=2**64 - 5,
    )


def assert_same_splits(found, expected):
    assert_same(found.records["feature"], expected.records["feature"])
    splits = expected.records["feature"] >= 0
    for field in "left_grad", "left_hess", "score", "default_left", "n_levels":
        assert_same(found.records[field][splits], expected.records[field][splits])
    for at in np.flatnonzero(splits):
        count = expected.records["n_levels"][at]
        assert_same(found.levels[at, :count], expected.levels[at, :count])
        assert count or found.records["bin"][at] == expected.records["bin"][at]


def children_of(nodes, records):
    children = np.repeat(nodes, 2)
    children["parent"] = children["id"]
    children["id"] = np.add.outer(records["left"], [0, 1]).ravel()
    for name in "grad", "hess":
        children[name][::2] = records[f"left_{name}"]
        children[name][1::2] -= records[f"left_{name}"]
    return children


def grow_in_step(parts, setup, scenario, rng, cells):
    """Compare every answer of two parts. Returns the batches of splits and the number of nodes."""
    sums, expected_sums = (part.start_tree(setup) for part in parts)
    assert sums == expected_sums
    bound = 0.05 if scenario.constrained else np.inf
    nodes = np.array([(*sums, -bound, bound, 0, -1, 1, 0)], NODE)
    waiting, batches, n_nodes = [], [], 1
    for _ in range(scenario.depth):
        allowed = None
        if scenario.constrained:
            allowed = np.uint8(rng.random((len(nodes), len(scenario.kinds))) < 0.9) & setup.features
        found, expected = (part.find_splits(nodes, allowed) for part in parts)
        assert_same_splits(found, expected)
        ids = nodes["id"][:2].copy()
        assert_same(*(part.histograms(ids)[:, cells] for part in parts))
        waiting += [c for c in zip(nodes, *expected, strict=True) if c[1]["feature"] >= 0]
        if not waiting:
            break
        rng.shuffle(waiting)
        count = max(1, int(len(waiting) * (1 - scenario.lag)))
        parents, records, levels = map(np.array, zip(*waiting[:count], strict=True))
        del waiting[:count]
        records["node"], records["left"] = parents["id"], n_nodes + 2 * np.arange(count)
        n_nodes += 2 * count
        batches.append(Splits(records, levels))
        for part in parts:
            part.partition(batches[-1])
        nodes = children_of(parents, records)
    return batches, n_nodes


@pytest.mark.parametrize(
    "name", [*(pytest.param(name, marks=pytest.mark.small) for name in SMALL), *LARGE]
)
def test_each_step(gpu, cpu, monkeypatch, name):
    scenario, rng = (SMALL | LARGE)[name], np.random.default_rng(0)
    monkeypatch.setattr(histograms, "POOL_BYTES", scenario.pool_bytes)
    X, categorical = table(rng, scenario.n_rows, scenario.kinds, scenario.missing)
    unseen, _ = table(rng, 300, scenario.kinds, missing=0.3)
    cuts = cpu.cuts(X, None, scenario.max_bin, categorical)

    def parts_of(values):
        block, rows = as_block(values, scenario.layout), RowData(None, None, 2, 2**33)
        return [backend.part(backend.bins(block, cuts), rows) for backend in (gpu, cpu)]

    parts, others = parts_of(X), parts_of(unseen)
    for _ in range(1 if name in SMALL else 2):  # nothing may linger from one tree to the next
        grad, hess = np.float32([rng.normal(size=(len(X), 2)), rng.random((len(X), 2))])
        if scenario.whole_gradients:
            grad, hess = np.sign(grad), np.ones_like(hess)
        for part in parts:
            part.set_gradients(grad, hess)
        setup = make_setup(scenario, rng, parts[1].largest_gradients()[1])
        cells = (
            slice(None) if setup.features is None else np.repeat(setup.features > 0, cuts.n_bins)
        )
        batches, n_nodes = grow_in_step(parts, setup, scenario, rng, cells)
        assert n_nodes > 1 or len(X) <= 1
        values = rng.normal(size=n_nodes).astype(np.float32)
        for part, other in zip(parts, others, strict=True):
            part.add_leaves(values)
            other.replay(0, batches, values)
        assert_same(*(part.margins() for part in parts))
        assert_same(*(other.margins() for other in others))
    assert parts[0]._pool.buffer.nbytes <= scenario.pool_bytes
