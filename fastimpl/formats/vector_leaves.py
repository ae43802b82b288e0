"""Trees with vector leaves in XGBoost's files.

A leaf's right child is the number of its vector in `leaf_weights`. `base_weights` has a vector for
every node. In a model that has both kinds of tree, the others' `leaf_weights` are empty or absent.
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
    """Return one record for each vector tree, and for each other tree."""
    records = pack(counted := shapes(trees), n_features)
    columns: dict[str, Any] = records.columns
    left, starts = columns["left_children"]
    widths = np.array([n_outputs if tree.is_vector else 1 for tree in counted])
    in_vector = np.repeat(widths > 1, np.diff(starts))
    is_leaf = in_vector & (left < 0)
    leaves_before = starts_of(is_leaf)
    firsts = leaves_before[starts]
    numbers = leaves_before[:-1] - np.repeat(firsts[:-1], np.diff(starts))
    columns["right_children"].values[is_leaf] = numbers[is_leaf]
    columns["split_conditions"].values[is_leaf] = 0
    columns["parents"].values[starts[:-1][widths > 1]] = -1
    node_widths = np.where(in_vector, n_outputs, 1)
    weights = np.repeat(columns["base_weights"].values, node_widths)
    values, vector_weights = node_vectors(trees, "value"), node_vectors(trees, "weight")
    shown = is_leaf & np.repeat([tree.shows_values for tree in counted], np.diff(starts))
    vector_weights[shown[in_vector]] = values[shown[in_vector]]
    weights[np.repeat(in_vector, node_widths)] = vector_weights.ravel()
    columns["base_weights"] = Runs(weights, starts_of(np.diff(starts) * widths))
    columns["leaf_weights"] = Runs(values[is_leaf[in_vector]].ravel(), firsts * n_outputs)
    for shape, width in zip(columns["tree_param"], widths.tolist(), strict=True):
        shape["size_leaf_vector"] = str(width)
    return Records(records.count, dict(sorted(columns.items())))


def tree_records(trees: Any) -> Records:
    """Return a file's trees, which have `leaf_weights` only if some leaf is a vector."""
    is_table = isinstance(trees, Records)
    sizes = trees.columns.get("tree_param", []) if is_table else [t["tree_param"] for t in trees]
    if all(int(size) <= 1 for size in {shape.get("size_leaf_vector", 1) for shape in sizes}):
        records = Records.of(trees)
        records.columns.pop("leaf_weights", None)
        return records
    if not is_table:
        trees = [t if _width(t["tree_param"]) > 1 else t | {"leaf_weights": []} for t in trees]
    records = Records.of(trees)
    require(
        {"leaf_weights", "sum_hessian"} <= records.columns.keys(),
        "vector leaves in an earlier layout are not supported; train the model again",
    )
    return records


def _width(shape: dict[str, str]) -> int:
    return max(int(shape.get("size_leaf_vector", 1)), 1)


def unpack_vectors(
    records: Records, outputs: list[int], n_features: int, n_outputs: int
) -> list[list[Tree]]:
    """Return each record as a tree for every output that it has, validated as by `unpack`."""
    columns: dict[str, Any] = records.columns
    widths = list(map(_width, columns["tree_param"]))
    require(set(widths) <= {1, n_outputs}, "its leaves do not have a value for each output")
    trees = unpack(records, outputs, n_features, skip="base_weights")
    numbers = read_column(records, "right_children", records.sizes("left_children"))
    starts = starts_of([len(tree.nodes) for tree in trees]).tolist()
    leaves, weights = (_floats(records, name) for name in ("leaf_weights", "base_weights"))
    result = []
    for tree, width, (a, b), own, all_weights in zip(
        trees, widths, pairwise(starts), leaves, weights, strict=True
    ):
        if width == 1:
            is_scalar = len(all_weights) == b - a and not len(own)
            require(is_scalar, "a tree has a mixture of scalar and vector leaves")
            tree.nodes["weight"] = all_weights
            result.append([tree])
            continue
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
