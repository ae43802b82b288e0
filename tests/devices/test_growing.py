"""Each step of growing a tree on a device, against the CPU's."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from fastimpl.backends.column_choice import ColumnChoice
from fastimpl.backends.gpu import grower
from fastimpl.backends.parts import Parts
from fastimpl.backends.protocol import NonFiniteGradients, RowData
from fastimpl.backends.records import TreeSetup, limits_of, rules_of
from fastimpl.params import parse_params

from .samples import as_block, assert_same, table

MIXED = ("normal", "few", "edges", 3, "absent", 40, "skewed", "constant", 1)
LEAF_WISE = {"grow_policy": "lossguide", "max_depth": 0}
CONSTRAINED = {"colsample_bytree": 0.8, "colsample_bylevel": 0.8, "colsample_bynode": 0.7}
CONSTRAINED |= {"subsample": 0.6, "max_delta_step": 0.3, "reg_alpha": 0.5}


@dataclass
class Scenario:
    n_rows: int
    kinds: tuple
    params: dict = field(default_factory=dict)
    layout: str = "C"
    missing: float = 0.2
    n_trees: int = 2
    whole_gradients: bool = False  # These make candidates tie.
    limits: dict = field(default_factory=dict)  # Constants of the grower to change.


SMALL = {
    "small": Scenario(2100, ("normal", 3, "few", 30), {"max_bin": 16, "max_depth": 2}, n_trees=1),
    "small sparse": Scenario(
        200, MIXED[:5], CONSTRAINED | {"max_bin": 16, "max_depth": 2}, "sparse"
    ),
    "small with many levels": Scenario(
        900, (3000,), {"max_depth": 1, "max_cat_threshold": 8}, n_trees=1
    ),
    "small leaf-wise": Scenario(
        100, ("normal",), LEAF_WISE | {"max_leaves": 4, "max_bin": 8}, n_trees=1
    ),
}
LARGE = {
    "dense": Scenario(20_000, MIXED * 3),
    "complete": Scenario(5000, ("normal",) * 13, layout="F", missing=0),
    "wide": Scenario(1500, ("normal", "few") * 69, {"max_depth": 3}),
    "constrained": Scenario(9000, MIXED * 3, CONSTRAINED),
    "wide and constrained": Scenario(300, ("few",) * 700, CONSTRAINED | {"max_depth": 3}),
    "ties": Scenario(400, ("few", 3, 9, 2) * 20, {"max_cat_threshold": 2}, whole_gradients=True),
    "one-hot": Scenario(3000, (2, 3, 700, 40), {"max_cat_to_onehot": 1000}),
    "sparse": Scenario(9000, MIXED, layout="sparse", missing=0.8),
    "wide sparse": Scenario(3000, ("normal", "absent") * 40, {"max_depth": 3}, "sparse", 0.8),
    "1024 bins": Scenario(9000, ("normal",) * 11, {"max_bin": 1024}),
    "65,536 bins": Scenario(
        70_000, ("normal",) * 2, {"max_bin": 65_536, "max_depth": 2}, "C", 0.01
    ),
    "100,000 levels": Scenario(200_000, (120_000, "few"), {"max_depth": 2}, missing=0.01),
    "long sets": Scenario(9000, (2000, 600), {"max_cat_threshold": 900, "max_depth": 3}),
    "tied levels": Scenario(3000, (2000, 900), {"max_cat_threshold": 256}, whole_gradients=True),
    "long slices": Scenario(300_000, ("constant", "few"), {"max_depth": 2}, whole_gradients=True),
    "deep": Scenario(9000, ("normal", "normal"), {"max_bin": 32, "max_depth": 16}),
    "more nodes than jobs": Scenario(40_000, ("normal",) * 3, {"max_bin": 64, "max_depth": 0}),
    "leaf-wise": Scenario(5000, MIXED, LEAF_WISE | {"max_leaves": 90}),
    "limited depth-wise": Scenario(5000, MIXED, {"max_leaves": 21, "max_depth": 7}),
    "one leaf": Scenario(500, MIXED, {"max_leaves": 1}),
    "full pool": Scenario(5000, MIXED, {"max_depth": 8}, limits={"POOL_BYTES": 150_000}),
    "full pool leaf-wise": Scenario(
        5000, MIXED, LEAF_WISE | {"max_leaves": 40}, limits={"POOL_BYTES": 0}
    ),
    "little room": Scenario(3000, MIXED, limits={"FIRST_CAPACITY": 4}),
    "in turns": Scenario(3000, MIXED, n_trees=5, limits={"TOGETHER_BYTES": 1_000_000}),
    "one row": Scenario(1, MIXED),
    "no rows": Scenario(0, MIXED),
}
NAMES = [*(pytest.param(name, marks=pytest.mark.small) for name in SMALL), *LARGE]


class Case:
    """A scenario's data, from which any back end can make parts and grow rounds."""

    def __init__(self, name, cpu, monkeypatch):
        self.scenario = scenario = (SMALL | LARGE)[name]
        for constant, value in scenario.limits.items():
            monkeypatch.setattr(grower, constant, value)
        # The gradients are noise, on which the default penalty would leave many levels unsplit.
        usual = {"max_depth": 5, "min_child_weight": 0.5, "cat_penalty": 0.1}
        self.params = parse_params(usual | scenario.params)
        rng = np.random.default_rng(0)
        self.X, self.categorical = table(rng, scenario.n_rows, scenario.kinds, scenario.missing)
        self.unseen, _ = table(rng, 300, scenario.kinds, missing=0.3)
        self.cuts = cpu.cuts(self.X, None, self.params.max_bin, self.categorical)
        self.rounds = range(1 if name in SMALL else 2)  # Nothing may linger into the next round.

    def part(self, backend, values, first_row=0):
        bins = backend.bins(as_block(values, self.scenario.layout), self.cuts)
        return backend.part(bins, RowData(None, None, 2, 2**33 + first_row))

    def grow(self, part, number, observer=None):
        rng, shape = np.random.default_rng(number), (len(self.X), 2)
        grad, hess = np.float32([rng.normal(size=shape), rng.random(shape)])
        if self.scenario.whole_gradients:
            grad, hess = np.sign(grad), np.ones_like(hess)
        part.set_gradients(grad, hess)
        return part.grow_trees(self.plans(number), observer)

    def plans(self, number):
        params, n_features = self.params, len(self.categorical)
        rng, monotone = np.random.default_rng(1), np.zeros(n_features, np.int8)
        weights = groups = None
        if params.subsample < 1:
            monotone[:] = rng.integers(-1, 2, n_features) * ~self.categorical
            weights = rng.choice(np.float32([0, 1, 2.5]), n_features, p=[0.1, 0.5, 0.4])
            groups = [frozenset(range(first, n_features, 2)) for first in (0, 1, 4)]
        most_levels = max(params.max_cat_to_onehot, params.max_cat_threshold)
        plans = []
        for tree in range(self.scenario.n_trees):
            columns = ColumnChoice(params, n_features, weights, groups, (number, tree))
            by_column = monotone, columns.tree_mask, most_levels * self.categorical.any().item()
            rules, sampling = (rules_of(params), limits_of(params)), (params.subsample, 2**64 - 5)
            plans += [(TreeSetup(1 - tree % 2, tree, *rules, *by_column, *sampling), columns)]
        return plans


class Steps:
    """An observer that keeps each searched node's results, by tree and by turns from the root."""

    def __init__(self, cuts):
        self.n_bins, self.nodes = cuts.n_bins, {}
        # Only categorical splits read the squares, so the CPU does not sum them otherwise.
        self.fields = ["grad", "hess", "lower", "upper", *["tree_squares"] * any(cuts.categorical)]

    def tree_started(self, setup):
        self.paths, self.rules = {0: (setup.number,)}, setup.rules.tobytes()
        self.cells = (
            slice(None) if setup.features is None else setup.features.repeat(self.n_bins) > 0
        )

    def nodes_searched(self, nodes, best, histograms):
        for node, split, levels, cells in zip(nodes, *best, histograms, strict=True):
            facts = [self.rules, node[self.fields].item(), cells[self.cells].tobytes()]
            if split["feature"] >= 0:
                place = levels[: split["n_levels"]].tolist() or split["bin"]
                facts += [split[["left_grad", "left_hess", "score", "default_left"]].item(), place]
            self.nodes[self.paths[node["id"]]] = split["feature"], *facts

    def nodes_split(self, splits):
        for node, left in splits.records[["node", "left"]].tolist():
            self.paths |= {left + side: (*self.paths[node], side) for side in (0, 1)}

    def tree_grown(self, tree):
        pass


def assert_same_trees(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert (one.output, one.nodes.tobytes()) == (other.output, other.nodes.tobytes())
        assert_same(one.categories, other.categories)


@pytest.mark.parametrize("name", NAMES)
def test_trees_grown_by_the_device(gpu, cpu, monkeypatch, name):
    case = Case(name, cpu, monkeypatch)
    parts, others = ([case.part(b, X) for b in (gpu, cpu)] for X in (case.X, case.unseen))
    for number in case.rounds:
        found, expected = (case.grow(part, number) for part in parts)
        assert_same_trees(found, expected)
        assert len(found[0].nodes) > 1 or len(case.X) <= 1 or name == "one leaf"
        for other in others:
            other.add_tree(found[0])
        assert_same(*(part.margins() for part in parts))
        assert_same(*(other.margins() for other in others))


@pytest.mark.parametrize("name", LARGE)
def test_each_node_in_each_shape(gpu, cpu, monkeypatch, name, shape):
    case = Case(name, cpu, monkeypatch)
    found, expected = Steps(case.cuts), Steps(case.cuts)
    assert_same_trees(
        case.grow(case.part(gpu, case.X), 0, found), case.grow(case.part(cpu, case.X), 0, expected)
    )
    # The two may search different nodes on the chance that they will be wanted.
    both = found.nodes.keys() & expected.nodes.keys()
    assert len(both) >= min(len(expected.nodes), case.params.max_leaves or np.inf)
    assert [path for path in both if found.nodes[path] != expected.nodes[path]] == []


@pytest.mark.parametrize("name", NAMES)
def test_trees_directed_by_the_host(gpu, cpu, monkeypatch, name):
    case = Case(name, cpu, monkeypatch)
    half = len(case.X) // 2
    members = case.part(gpu, case.X[:half]), case.part(gpu, case.X[half:], half)
    parts = Parts(members, [m.n_rows for m in members], case.cuts, 1), case.part(cpu, case.X)
    for number in case.rounds:
        assert_same_trees(*(case.grow(part, number) for part in parts))
        assert_same(*(part.margins() for part in parts))


@pytest.mark.parametrize("wrong", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_changes_no_margin(gpu, cpu, monkeypatch, wrong):
    case = Case("in turns", cpu, monkeypatch)
    part, grad = case.part(gpu, case.X), np.ones((len(case.X), 2), np.float32)
    grad[-1, 0] = wrong
    part.set_gradients(grad, np.ones_like(grad))
    with pytest.raises(NonFiniteGradients):
        part.grow_trees(case.plans(0)[:1], None)
    assert not part.margins().any()


def test_the_pool_keeps_to_its_bound(gpu, cpu, monkeypatch):
    case = Case("full pool", cpu, monkeypatch)
    case.grow(part := case.part(gpu, case.X), 0)
    assert part._growers[0][1]._space.pool.nbytes <= grower.POOL_BYTES * case.scenario.n_trees
