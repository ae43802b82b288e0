"""Trees to and from the arrays of XGBoost's files, all trees at once."""

from array import array
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from fastimpl.data.block import MAX_CODE
from fastimpl.tree.tree import TREE_NODE, Tree

MAX_DEPTH = 4096
NO_PARENT = 2**31 - 1

_FLOAT_FIELDS = {
    "base_weights": "weight",
    "loss_changes": "gain",
    "split_conditions": "value",
    "sum_hessian": "cover",
}
# The one shortest float32 numeral that lands on the wrong float32 by way of float64.
_DOUBLY_ROUNDED, _SINGLY_ROUNDED = 7.038531e-26, 7.038530691851209e-26


def join_nodes(trees: Sequence[Tree]) -> tuple[np.ndarray, np.ndarray]:
    """Every node in one array, and where each tree starts in it (int64, trees + 1)."""
    # Joining bytes spares NumPy a comparison of record types for each tree.
    nodes = np.frombuffer(b"".join([tree.nodes.tobytes() for tree in trees]), TREE_NODE)
    return nodes, _starts([len(tree.nodes) for tree in trees])


def pack(trees: Sequence[Tree], n_features: int, view: Callable[..., Any]) -> list[dict[str, Any]]:
    """One XGBoost record for each tree, holding slices of the `view` of contiguous arrays."""
    nodes, starts = join_nodes(trees)
    first = np.repeat(starts[:-1], np.diff(starts))
    left, right, feature = (nodes[name].copy() for name in ("left", "right", "feature"))
    weight, gain, value, cover = (nodes[name].copy() for name in _FLOAT_FIELDS.values())
    default_left = nodes["default_left"].astype(np.uint8)

    splits = np.flatnonzero(left >= 0)
    parents = np.zeros(len(nodes), np.int32)  # XGBoost looks up even a pruned leaf's parent
    parents[starts[:-1]] = NO_PARENT
    offset = first[splits]
    parents[offset + left[splits]] = parents[offset + right[splits]] = splits - offset

    sizes = nodes["categories_end"] - nodes["categories_begin"]
    split_type = (sizes > 0).view(np.uint8)
    sets = np.flatnonzero(sizes > 0)
    set_nodes = (sets - first[sets]).astype(np.int32)
    set_begins, set_sizes = nodes["categories_begin"][sets].astype(np.int64), sizes[sets]
    set_sizes = set_sizes.astype(np.int64)

    left, right, feature, parents, default_left, split_type = map(
        view, (left, right, feature, parents, default_left, split_type)
    )
    weight, gain, value, cover, set_nodes, set_begins, set_sizes = map(
        view, (weight, gain, value, cover, set_nodes, set_begins, set_sizes)
    )
    width = str(n_features)
    bounds = zip(
        trees, pairwise(starts.tolist()), pairwise(sets.searchsorted(starts).tolist()), strict=True
    )
    return [
        {
            "base_weights": weight[a:b],
            "categories": np.ascontiguousarray(tree.categories),
            "categories_nodes": set_nodes[c:d],
            "categories_segments": set_begins[c:d],
            "categories_sizes": set_sizes[c:d],
            "default_left": default_left[a:b],
            "id": number,
            "left_children": left[a:b],
            "loss_changes": gain[a:b],
            "parents": parents[a:b],
            "right_children": right[a:b],
            "split_conditions": value[a:b],
            "split_indices": feature[a:b],
            "split_type": split_type[a:b],
            "sum_hessian": cover[a:b],
            "tree_param": {
                "num_deleted": "0",
                "num_feature": width,
                "num_nodes": str(b - a),
                "size_leaf_vector": "1",
            },
        }
        for number, (tree, (a, b), (c, d)) in enumerate(bounds)
    ]


def unpack(records: list[dict[str, Any]], outputs: list[int], n_features: int) -> list[Tree]:
    """Trees that native code can walk without a check; a ValueError says what is wrong."""
    if any(int(record["tree_param"].get("size_leaf_vector", 1)) > 1 for record in records):
        raise ValueError("vector leaves (multi_strategy='multi_output_tree') are not supported")
    sizes = [int(record["tree_param"]["num_nodes"]) for record in records]
    require(min(sizes, default=1) > 0, "a tree has no nodes")
    left, right, feature, default_left = (
        _column(records, name, sizes)
        for name in ("left_children", "right_children", "split_indices", "default_left")
    )
    starts = _starts(sizes)
    is_split = left != -1
    _check_links(left, right, np.flatnonzero(is_split), starts)
    feature = feature * is_split
    require(_within(feature, 0, max(n_features - 1, 0)), "a split names an unknown feature")
    require(n_features > 0 or not is_split.any(), "it has splits but no features")

    nodes = np.zeros(len(left), TREE_NODE)
    nodes["left"], nodes["right"] = left, np.where(is_split, right, -1)
    nodes["feature"], nodes["default_left"] = feature, default_left != 0
    codes, code_starts = _read_sets(records, sizes, nodes, starts)
    for name, field in _FLOAT_FIELDS.items():
        values = _column(records, name, sizes, floats=True)
        if not np.isfinite(values).all():
            # XGBoost writes infinite thresholds, and once wrote NaN at categorical splits.
            unused = nodes["categories_end"] > 0 if field == "value" else True
            require((~np.isnan(values) | unused).all(), "a threshold or a leaf is NaN")
            values = np.nan_to_num(values)
        nodes[field] = values
    bounds = zip(pairwise(starts.tolist()), pairwise(code_starts.tolist()), outputs, strict=True)
    return [Tree(nodes[a:b], codes[c:d], output) for (a, b), (c, d), output in bounds]


def check_depth(tree: Tree) -> None:
    """Refuse a tree that `unpack` would."""
    left = tree.nodes["left"]
    _check_links(left, tree.nodes["right"], np.flatnonzero(left >= 0), _starts([len(left)]))


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _check_links(
    left: np.ndarray, right: np.ndarray, splits: np.ndarray, starts: np.ndarray
) -> None:
    """Children are neighbours that follow their one parent, so there is no cycle.

    Leaves without a parent are allowed: XGBoost keeps those that it prunes.
    """
    sizes = np.diff(starts)
    tree = np.repeat(np.arange(len(sizes)), sizes)[splits]
    first, left = starts[tree], left[splits].astype(np.int64)
    in_tree = (left > splits - first) & (left < sizes[tree] - 1) & (right[splits] == left + 1)
    require(in_tree.all(), "a node's children are out of place")
    parent = np.full(starts[-1], -1)
    parent[first + left] = parent[first + left + 1] = splits
    require(np.count_nonzero(parent >= 0) == 2 * len(splits), "a node has two parents")
    require(((parent[splits] >= 0) | (splits == first)).all(), "a split has no parent")
    if sizes.max(initial=0) > 2 * MAX_DEPTH + 1:
        ancestor = np.append(parent, -1)
        for _ in range(MAX_DEPTH.bit_length() - 1):
            ancestor = ancestor[ancestor]
        require(
            (ancestor[splits] < 0).all(),
            f"a tree is more than {MAX_DEPTH} levels deep; set max_depth to that or less",
        )


def _read_sets(
    records: list[dict[str, Any]], sizes: list[int], nodes: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the nodes' ranges of categories; return all codes and each tree's start in them."""
    # Files from before XGBoost had categories lack these arrays.
    if records and "split_type" not in records[0]:
        return np.empty(0, np.int32), np.zeros_like(starts)
    n_sets = [len(record["categories_nodes"]) for record in records]
    n_codes = [len(record["categories"]) for record in records]
    node, begin, size = (
        _column(records, f"categories_{name}", n_sets).astype(np.int64)
        for name in ("nodes", "segments", "sizes")
    )
    codes, code_starts = _column(records, "categories", n_codes), _starts(n_codes)
    tree = np.repeat(np.arange(len(records)), n_sets)
    marked = np.flatnonzero(_column(records, "split_type", sizes))
    require(np.array_equal(starts[tree] + node, marked), "categories belong to the wrong nodes")
    require((node >= 0).all() and (marked < starts[tree + 1]).all(), "categories lack a node")
    room = np.diff(code_starts)[tree]
    fits = (begin >= 0) & (begin < room) & (size > 0) & (size <= room - begin)
    require(fits.all() and size.sum() <= len(codes), "a set of categories is out of place")
    require(_within(codes, 0, MAX_CODE), f"a category code is outside [0, {MAX_CODE}]")
    falls, at = _starts(codes[1:] <= codes[:-1]), code_starts[tree] + begin
    require((falls[at + size - 1] == falls[at]).all(), "a set of categories is out of order")
    live = nodes["left"][marked] >= 0
    nodes["categories_begin"][marked] = begin * live
    nodes["categories_end"][marked] = (begin + size) * live
    return codes.astype(np.int32), code_starts


def _column(
    records: list[dict[str, Any]], name: str, sizes: list[int], floats: bool = False
) -> np.ndarray:
    """One array of every tree, joined: float32, or else some type of integer."""
    parts = [record[name] for record in records]
    require(list(map(len, parts)) == sizes, f"a tree's {name} has the wrong length")
    typecodes = {part.typecode if type(part) is array else None for part in parts}
    if len(typecodes) == 1 and None not in typecodes:
        values = np.frombuffer(b"".join(parts), parts[0].typecode)
        require((values.dtype.kind == "f") == floats, f"{name} holds the wrong kind of number")
    else:
        values = np.fromiter(chain.from_iterable(parts), "f8" if floats else "i8", sum(sizes))
        if floats:
            twice = np.flatnonzero(np.abs(values) == _DOUBLY_ROUNDED)
            values[twice] = np.copysign(_SINGLY_ROUNDED, values[twice])
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(np.float32, copy=False) if floats else values


def _starts(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def _within(values: np.ndarray, low: int, high: int) -> bool:
    return low <= int(values.min(initial=low)) and int(values.max(initial=low)) <= high
