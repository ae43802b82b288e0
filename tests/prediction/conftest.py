"""Random forests and blocks, and a plain NumPy walk to judge the kernels by."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse

from fastimpl.data.block import SparseBlock
from fastimpl.model.tree import TREE_NODE, Tree
from fastimpl.runtime import processor

LARGEST = np.finfo(np.float32).max
AWKWARD_VALUES = np.float32([0.0, -0.0, 1e-45, -1e-45, LARGEST, -LARGEST])


@dataclass
class Case:
    """Random trees over `pools`, the values that each column and its splits draw from."""

    rng: np.random.Generator
    pools: list
    categorical: np.ndarray
    trees: list
    n_outputs: int

    @classmethod
    def draw(cls, seed, *, n_features, leaves, n_outputs=1, distinct=20, categorical=0.3, chain=0):
        """One tree per entry of `leaves`. `chain` is the chance of splitting the newest node."""
        rng = np.random.default_rng(seed)
        kinds = rng.random(n_features) < categorical
        pools = [
            np.float32(rng.choice(rng.choice([distinct + 2, 2**24]), distinct, replace=False))
            if kind
            else np.append(AWKWARD_VALUES, rng.normal(size=distinct).astype(np.float32))
            for kind in kinds
        ]
        case = cls(rng, pools, kinds, [], n_outputs)
        case.trees = [case.grow(count, chain) for count in leaves]
        return case

    def grow(self, n_leaves, chain):
        rng = self.rng
        nodes = np.zeros(2 * n_leaves - 1, TREE_NODE)
        nodes["left"] = nodes["right"] = -1
        nodes["value"] = rng.normal(size=len(nodes)) * 10.0 ** rng.integers(-2, 2, len(nodes))
        nodes["cover"][0] = 1000
        codes, childless = [], [0]
        for child in range(1, len(nodes), 2):
            node = nodes[
                childless.pop(-1 if rng.random() < chain else rng.integers(len(childless)))
            ]
            childless += [child, child + 1]
            node["left"], node["right"] = rng.permutation([child, child + 1])
            share = rng.uniform(0.02, 0.2 if chain else 0.98)
            nodes["cover"][child : child + 2] = node["cover"] * np.float32([share, 1 - share])
            node["feature"] = feature = rng.integers(len(self.pools))
            node["default_left"] = rng.integers(2)
            node["value"] = rng.choice(self.pools[feature])
            if self.categorical[feature]:
                node["categories_begin"] = len(codes)
                codes += sorted(set(rng.choice(self.pools[feature], rng.integers(1, 12))))
                node["categories_end"] = len(codes)
        return Tree(nodes, np.int32(codes), int(rng.integers(self.n_outputs)))

    def rows(self, count, missing=0.2):
        X = np.column_stack([self.rng.choice(pool, count) for pool in self.pools])
        X[self.rng.random(X.shape) < missing] = np.nan
        return X

    @staticmethod
    def block(X, layout):
        if layout != "sparse":
            return np.asarray(X, order=layout)
        present = ~np.isnan(X)
        csr = scipy.sparse.csr_array(present)
        return SparseBlock(np.int64(csr.indptr), np.int32(csr.indices), X[present], X.shape)

    @staticmethod
    def goes_left(tree, node, x):
        codes = tree.categories[node["categories_begin"] : node["categories_end"]]
        left = ~np.isin(x, codes) if len(codes) else x < node["value"]
        return np.where(np.isnan(x), node["default_left"] == 1, left)

    def leaves(self, X):
        found = np.zeros((len(X), len(self.trees)), np.int32)
        for index, tree in enumerate(self.trees):
            pending = [(0, np.arange(len(X)))]
            while pending:
                place, rows = pending.pop()
                node = tree.nodes[place]
                found[rows, index] = place
                if node["left"] >= 0 and len(rows):
                    left = self.goes_left(tree, node, X[rows, node["feature"]])
                    pending += [(node["left"], rows[left]), (node["right"], rows[~left])]
        return found

    def margins(self, leaves, start):
        margins = np.zeros((len(leaves), self.n_outputs), np.float32) + start
        for tree, places in zip(self.trees, leaves.T, strict=True):
            margins[:, tree.output] += tree.nodes["value"][places]
        return margins


@pytest.fixture(scope="session")
def draw_case():
    return Case.draw


@pytest.fixture(scope="session")
def each_instruction_set():
    """A function whose iterator puts each instruction set to use in turn."""

    def each():
        for name in processor.instruction_sets():
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv(processor.ISA_VARIABLE, name)
                yield name

    return each
