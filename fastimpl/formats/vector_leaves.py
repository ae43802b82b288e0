"""Trees with vector leaves in XGBoost's files.

A leaf's right child is the number of its vector in `leaf_weights`. `base_weights` has a vector for
every node.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastimpl.formats.packing import pack, read_column, require, unpack
from fastimpl.formats.records import Records, Runs
from fastimpl.model.nodes import starts_of
from fastimpl.model.tree import Tree
from fastimpl.model.vectors import node_vectors, shapes, spread


def pack_vectors(trees: Sequence[Tree], n_features: int, n_outputs: int) -> Records:
    """Return one record for each vector tree."""
    records = pack(shapes(trees), n_features)
    columns: dict[str, Any] = records.columns
    left, starts = columns["left_children"]
    is_leaf = left < 0
    leaves_before = starts_of(is_leaf)
    firsts = leaves_before[starts]
    numbers = leaves_before[:-1] - np.repeat(firsts[:-1], np.diff(starts))
    columns["right_children"].values[is_leaf] = numbers[is_leaf]
    columns["split_conditions"].values[is_leaf] = 0
    columns["parents"].values[starts[:-1]] = -1
    columns["base_weights"] = Runs(node_vectors(trees, "weight").ravel(), starts * n_outputs)
    leaves = node_vectors(trees, "value")[is_leaf]
    columns["leaf_weights"] = Runs(leaves.ravel(), firsts * n_outputs)
    for shape in columns["tree_param"]:
        shape["size_leaf_vector"] = str(n_outputs)
    return Records(records.count, dict(sorted(columns.items())))


def has_vector_leaves(trees: Any) -> bool:
    """Tell whether a file's trees have vector leaves, and refuse a mixture."""
    if isinstance(trees, Records):
        sizes: Any = trees.columns.get("tree_param", [])
    else:
        sizes = [tree["tree_param"] for tree in trees]
    kinds = {int(size) > 1 for size in {shape.get("size_leaf_vector", 1) for shape in sizes}}
    require(len(kinds) < 2, "a mixture of scalar and vector leaves is not supported")
    return True in kinds


def unpack_vectors(records: Records, n_features: int, n_outputs: int) -> list[list[Tree]]:
    """Return each record as a tree for every output, validated as by `unpack`."""
    columns: dict[str, Any] = records.columns
    require(
        {"leaf_weights", "sum_hessian"} <= columns.keys(),
        "vector leaves in an earlier layout are not supported; save the model with XGBoost 3.4",
    )
    widths = {int(shape["size_leaf_vector"]) for shape in columns["tree_param"]}
    require(widths == {n_outputs}, "its leaves do not have a value for each output")
    trees = unpack(records, [0] * records.count, n_features, skip="base_weights")
    numbers = read_column(records, "right_children", records.sizes("left_children"))
    starts = starts_of([len(tree.nodes) for tree in trees]).tolist()
    leaves, weights = (_floats(records, name) for name in ("leaf_weights", "base_weights"))
    result = []
    for tree, (a, b), own, all_weights in zip(
        trees, pairwise(starts), leaves, weights, strict=True
    ):
        at = np.where(tree.nodes["left"] < 0, numbers[a:b], 0)
        is_whole = len(own) % n_outputs == 0 and 0 <= at.min() <= at.max() < len(own) // n_outputs
        require(is_whole, "a leaf's vector is out of place")
        values = own.reshape(-1, n_outputs)[at].T
        # After `split_grad`, XGBoost may keep the reduced outputs' weights, which nothing uses.
        fits = len(all_weights) == values.size
        own_weights = all_weights.reshape(-1, n_outputs).T if fits else np.zeros_like(values)
        result.append(spread(tree, values, own_weights))
    return result


def _floats(records: Records, name: str) -> list[np.ndarray]:
    sizes = records.sizes(name)
    values = read_column(records, name, sizes, floats=True)
    require(name != "leaf_weights" or not np.isnan(values).any(), "a leaf is NaN")
    return np.split(np.nan_to_num(values), np.cumsum(sizes)[:-1])
