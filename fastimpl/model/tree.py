"""A finished tree, as arrays."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastimpl.data.arrays import saturate

TREE_NODE = np.dtype(
    [
        ("left", "i4"),  # -1 in a leaf
        ("right", "i4"),
        ("feature", "i4"),  # 0 in a leaf
        ("value", "f4"),  # a leaf's value, or a numeric split's threshold: x < value goes left
        ("default_left", "i4"),
        ("categories_begin", "i4"),  # a split is categorical when this range is not empty
        ("categories_end", "i4"),
        ("weight", "f4"),  # the node's weight before the learning rate
        ("gain", "f4"),  # 0 in a leaf
        ("cover", "f4"),  # the sum of Hessians
    ]
)


class Tree(NamedTuple):
    """One tree, whose root is node 0. A tree is never modified once made."""

    nodes: np.ndarray  # TREE_NODE
    categories: np.ndarray  # int32: per categorical split, the codes that go right, ascending
    output: int  # the class or target whose margin the tree adds to
    # If a threshold lies among the values that round to one float32, this has each node's remainder
    # as float64, with minus infinity for an ordinary node. See model/thresholds.py.
    remainders: np.ndarray | None = None
    weight: float = 1.0  # Dropout has multiplied the leaf values by this.
    is_vector: bool = False  # Whether it is one output of a vector tree. See model/vectors.py.
    # Whether a file gives each leaf's value as its weight. See formats/leaf_weights.pyx.
    shows_values: bool = True


def reweighted(tree: Tree, factor: float) -> Tree:
    """Return the tree with its leaf values and its weight multiplied by `factor`."""
    if factor == 1:
        return tree
    nodes, is_leaf = tree.nodes.copy(), tree.nodes["left"] < 0
    nodes["value"][is_leaf] = saturate(nodes["value"][is_leaf].astype(np.float64) * factor)
    return tree._replace(nodes=nodes, weight=tree.weight * factor)


def regrouped(trees: Iterable[Tree], like: Sequence[Sequence[Tree]]) -> list[list[Tree]]:
    """Split trees into rounds of the same sizes as those of `like`."""
    remaining = iter(trees)
    return [list(islice(remaining, len(own))) for own in like]
