"""Conversion of trees to and from the arrays of XGBoost's files, for all trees at once."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from fastimpl.data.block import MAX_CODE
from fastimpl.formats.node_columns import columns_of, fill_nodes
from fastimpl.formats.records import Records, Runs
from fastimpl.model.nodes import linked_nodes, starts_of
from fastimpl.model.tree import Tree

INT32_MAX = 2**31 - 1

_FLOAT_FIELDS = {
    "base_weights": "weight",
    "loss_changes": "gain",
    "split_conditions": "value",
    "sum_hessian": "cover",
}
# These are the arrays of a tree that are read, with the types in which a checksum takes them.
ARRAY_TYPES = {
    **dict.fromkeys(("left_children", "right_children", "split_indices"), np.int32),
    **dict.fromkeys(("default_left", "split_type"), np.uint8),
    **{f"categories{part}": np.int32 for part in ("", "_nodes", "_segments", "_sizes")},
    **dict.fromkeys((*_FLOAT_FIELDS, "leaf_weights"), np.float32),
}
# JSON numbers are parsed as float64 and then rounded to float32. Exactly one float32 has a shortest
# decimal form that this double rounding gets wrong, so it is replaced by its exact value.
_DOUBLY_ROUNDED, _SINGLY_ROUNDED = 7.038531e-26, 7.038530691851209e-26


def pack(trees: Sequence[Tree], n_features: int) -> Records:
    """Return one record in XGBoost's layout for each tree."""
    by_node, starts, spans = columns_of(trees)
    sets = np.flatnonzero(by_node["split_type"].view(bool))
    set_starts = sets.searchsorted(starts)
    codes = [tree.categories for tree in trees]
    n_codes = np.fromiter(map(len, codes), np.int64, len(trees))

    def by_set(values: np.ndarray, dtype: type) -> Runs:
        return Runs(values.astype(dtype), set_starts)

    width = str(n_features)
    columns: dict[str, Runs | list[Any]] = {
        "categories": Runs(np.concatenate([np.empty(0, np.int32), *codes]), starts_of(n_codes)),
        "categories_nodes": by_set(sets - np.repeat(starts[:-1], np.diff(set_starts)), np.int32),
        "categories_segments": by_set(spans[:, 0], np.int64),
        "categories_sizes": by_set(spans[:, 1] - spans[:, 0], np.int64),
        "id": list(range(len(trees))),
        "tree_param": [
            {"num_deleted": "0", "num_feature": width, "num_nodes": size, "size_leaf_vector": "1"}
            for size in map(str, np.diff(starts).tolist())
        ],
    }
    columns |= {name: Runs(values, starts) for name, values in by_node.items()}
    return Records(len(trees), dict(sorted(columns.items())))


def unpack(records: Records, outputs: list[int], n_features: int, skip: str = "") -> list[Tree]:
    """Build trees from a file's records, validated so that native code can walk them unchecked.

    A ValueError says what is wrong with a malformed record. Lists of numbers in the records are
    replaced by `Runs`. The array of floats that `skip` names is left unread.
    """
    if not records.count:
        return []
    require(records.columns["id"] == list(range(records.count)), "trees are misplaced")
    shapes: Any = records.columns["tree_param"]
    sizes = np.array([int(shape["num_nodes"]) for shape in shapes], np.int64)
    require(sizes.min() > 0, "a tree has no nodes")
    links = [
        read_column(records, name, sizes)
        for name in ("left_children", "right_children", "split_indices")
    ]
    starts = starts_of(sizes)
    nodes = linked_nodes(*links, starts, n_features)
    default_left = read_column(records, "default_left", sizes)
    codes, code_starts = _read_sets(records, sizes, nodes, starts)
    floats = {}
    for name, field in _FLOAT_FIELDS.items():
        if name == skip:
            floats[field] = np.zeros(len(nodes), np.float32)
            continue
        floats[field] = values = read_column(records, name, sizes, floats=True)
        if not np.isfinite(values).all():
            # XGBoost writes infinite thresholds, and once wrote NaN at categorical splits.
            unused = nodes["categories_end"] > 0 if field == "value" else True
            require((~np.isnan(values) | unused).all(), "a threshold or a leaf is NaN")
            floats[field] = np.nan_to_num(values)
    fill_nodes(nodes, default_left, **floats)
    bounds = zip(pairwise(starts.tolist()), pairwise(code_starts.tolist()), outputs, strict=True)
    return [
        Tree(nodes[a:b], codes[c:d], output, shows_values=False)
        for (a, b), (c, d), output in bounds
    ]


def require(condition: Any, fault: str) -> None:
    """Raise `ValueError(fault)` unless the condition holds."""
    if not condition:
        raise ValueError(fault)


def _read_sets(
    records: Records, sizes: np.ndarray, nodes: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the nodes' ranges of categories; return all codes and each tree's start in them."""
    # Files from before XGBoost had categories lack these arrays.
    if "split_type" not in records.columns:
        return np.empty(0, np.int32), np.zeros_like(starts)
    n_sets, n_codes = records.sizes("categories_nodes"), records.sizes("categories")
    node, begin, size = (
        read_column(records, f"categories_{name}", n_sets).astype(np.int64)
        for name in ("nodes", "segments", "sizes")
    )
    codes, code_starts = read_column(records, "categories", n_codes), starts_of(n_codes)
    tree = np.repeat(np.arange(records.count), n_sets)
    marked = np.flatnonzero(read_column(records, "split_type", sizes) != 0)
    require(np.array_equal(starts[tree] + node, marked), "categories belong to the wrong nodes")
    require((node >= 0).all() and (marked < starts[tree + 1]).all(), "categories lack a node")
    room = np.diff(code_starts)[tree]
    fits = (begin >= 0) & (begin < room) & (size > 0) & (size <= room - begin)
    require(fits.all() and size.sum() <= len(codes), "a set of categories is out of place")
    require(_within(codes, 0, MAX_CODE), f"a category code is outside [0, {MAX_CODE}]")
    falls, at = starts_of(codes[1:] <= codes[:-1]), code_starts[tree] + begin
    require((falls[at + size - 1] == falls[at]).all(), "a set of categories is out of order")
    live = nodes["left"][marked] >= 0
    nodes["categories_begin"][marked] = begin * live
    nodes["categories_end"][marked] = (begin + size) * live
    return codes, code_starts


def read_column(records: Records, name: str, sizes: np.ndarray, floats: bool = False) -> np.ndarray:
    """Concatenate the named array of every tree, as float32 or as int32 clipped to its range."""
    require((records.sizes(name) == sizes).all(), f"a tree's {name} has the wrong length")
    column = records.columns[name]
    if isinstance(column, Runs):
        values = column.values
        require((values.dtype.kind == "f") == floats, f"{name} holds the wrong kind of number")
    else:
        values = np.fromiter(chain.from_iterable(column), "f8" if floats else "i8", sizes.sum())
        if floats:
            twice = np.flatnonzero(np.abs(values) == _DOUBLY_ROUNDED)
            values[twice] = np.copysign(_SINGLY_ROUNDED, values[twice])
    if values.itemsize > 4:
        with np.errstate(over="ignore", invalid="ignore"):
            values = values.astype(np.float32) if floats else values.clip(-INT32_MAX, INT32_MAX)
    if not isinstance(column, Runs):
        records.columns[name] = Runs(values, starts_of(sizes))
    return values if floats else values.astype(np.int32, copy=False)


def _within(values: np.ndarray, low: int, high: int) -> bool:
    return low <= int(values.min(initial=low)) and int(values.max(initial=low)) <= high
