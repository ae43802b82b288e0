"""A finished tree, as arrays."""

from typing import NamedTuple

import numpy as np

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
