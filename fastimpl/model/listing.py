"""A model's nodes as people read them: named, depth first, and with a "yes" and a "no" side."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from fastimpl.data.marks import PLAIN
from fastimpl.model.nodes import join_nodes
from fastimpl.model.tree import Tree
from fastimpl.model.vectors import has_vectors, node_vectors, shapes
from fastimpl.runtime.errors import XGBoostError
from fastimpl.runtime.files import PathLike


@dataclass(frozen=True)
class Legend:
    """The feature names, feature types and category levels by which dumps describe splits."""

    names: Sequence[str] | None
    types: Sequence[str] | None
    levels: Mapping[int, Sequence[Any]]

    def name(self, feature: int) -> str:
        return self.names[feature] if self.names and feature < len(self.names) else f"f{feature}"

    def type(self, feature: int) -> str:
        return self.types[feature] if self.types and feature < len(self.types) else "q"

    def with_map(self, fmap: PathLike) -> "Legend":
        """Return a legend with the names and types of a feature map file, if `fmap` names one.

        Each line of the file is `number name type`.
        """
        if not fmap:
            return self
        with open(os.path.expanduser(fmap), encoding="utf-8-sig") as file:
            rows = [line.split() for line in file if line.strip()]
        if not rows or any(len(row) < 3 or row[0] != str(at) for at, row in enumerate(rows)):
            raise XGBoostError(f"fmap={fmap!r} needs lines of 'number name type', counting from 0.")
        return Legend([" ".join(row[1:-1]) for row in rows], [row[-1] for row in rows], self.levels)


class Kind(IntEnum):
    """How a node is shown. Features of type "int" get whole thresholds; "i" is an indicator."""

    LEAF = 0
    THRESHOLD = 1
    WHOLE_THRESHOLD = 2
    INDICATOR = 3
    CATEGORIES = 4
    WIDE_THRESHOLD = 5  # This one lies among the values that round to one float32.


_KIND_OF_TYPE = {"int": Kind.WHOLE_THRESHOLD, "i": Kind.INDICATOR}


def list_nodes(trees: Sequence[Tree], legend: Legend) -> dict[str, np.ndarray]:
    """Return a table of the nodes as a dict of arrays, tree after tree and depth first.

    Left children come before right ones. `value` is a leaf's value or a threshold, and `codes` is
    the list of category codes that a categorical split sends right. If any tree has vector leaves,
    `in_vector` marks the nodes of such trees, and `vector` has their (nodes, outputs) values.
    """
    vectors = node_vectors(trees, "value") if has_vectors(trees) else None
    trees = shapes(trees)
    nodes, starts = join_nodes(trees)
    tree = np.repeat(np.arange(len(trees)), np.diff(starts))
    order, depth = _depth_first(nodes["left"], starts[tree], starts[:-1])
    of_vectors = {}
    if vectors is not None:
        in_vector = np.array([own.is_vector for own in trees])[tree]
        rows = in_vector.cumsum()[order] - 1
        of_vectors = {"in_vector": in_vector[order], "vector": vectors[rows]}
    nodes, tree = nodes.take(order), tree[order]
    left, right, value = nodes["left"], nodes["right"], nodes["value"].astype(np.float64)
    begin, end = nodes["categories_begin"], nodes["categories_end"]

    kind = by_value(nodes["feature"], lambda f: _KIND_OF_TYPE.get(legend.type(f), Kind.THRESHOLD))
    kind[(kind == Kind.WHOLE_THRESHOLD) & (np.abs(value) >= 2**63)] = Kind.THRESHOLD
    for number, own in enumerate(trees):
        if own.remainders is not None:
            places = np.arange(*tree.searchsorted([number, number + 1]))
            remainders = own.remainders[order[places] - starts[number]]
            places, remainders = places[remainders > PLAIN], remainders[remainders > PLAIN]
            kind[places], value[places] = Kind.WIDE_THRESHOLD, value[places] + remainders
    kind[end > begin] = Kind.CATEGORIES
    kind[left < 0] = Kind.LEAF
    codes = np.full(len(nodes), None)
    for at in np.flatnonzero(kind == Kind.CATEGORIES):
        codes[at] = trees[tree[at]].categories[begin[at] : end[at]].tolist()
    # An indicator's "yes" is where a 1 goes.
    is_right = (kind == Kind.CATEGORIES) | ((kind == Kind.INDICATOR) & (value <= 1))
    return {
        "tree": tree,
        "id": order - starts[tree],
        "depth": depth,
        "kind": kind,
        "feature": nodes["feature"],
        "value": np.where(kind == Kind.WHOLE_THRESHOLD, np.ceil(value) + 0.0, value),
        "codes": codes,
        "yes": np.where(is_right, right, left),
        "no": np.where(is_right, left, right),
        "missing": np.where(nodes["default_left"], left, right),
        "gain": nodes["gain"],
        "cover": nodes["cover"],
    } | of_vectors


def by_value(column: np.ndarray, function: Callable[[int], Any], dtype: Any = int) -> np.ndarray:
    """Apply `function` to each entry of `column`, calling it once for each distinct value."""
    distinct = np.unique(column)
    return np.array([*map(function, distinct.tolist())], dtype)[distinct.searchsorted(column)]


def _depth_first(left: np.ndarray, first: np.ndarray, roots: np.ndarray) -> tuple[Any, Any]:
    """Return the indices of the reachable nodes in depth-first order, and their depths.

    The nodes are those of `join_nodes`, and `first` holds the index of each node's root.
    """
    by_depth, frontier = [], roots
    while len(splits := frontier[left[frontier] >= 0]):
        lefts = first[splits] + left[splits]  # Each right child follows its left sibling.
        by_depth.append((splits, lefts))
        frontier = np.concatenate([lefts, lefts + 1])
    sizes, places = np.ones_like(first), np.empty_like(first)
    for splits, lefts in reversed(by_depth):
        sizes[splits] += sizes[lefts] + sizes[lefts + 1]
    order, depths = np.zeros((2, sizes[roots].sum()), np.int64)
    places[roots] = np.cumsum(sizes[roots]) - sizes[roots]
    order[places[roots]] = roots
    for depth, (splits, lefts) in enumerate(by_depth, 1):
        for children, skipped in (lefts, 0), (lefts + 1, sizes[lefts]):
            place = places[children] = places[splits] + 1 + skipped
            order[place], depths[place] = children, depth
    return order, depths
