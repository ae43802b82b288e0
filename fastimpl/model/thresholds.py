"""Conversion of trees between exact thresholds and the float32 codes that back ends work in."""

from collections.abc import Mapping, Sequence

import numpy as np

from fastimpl.data.marks import PLAIN, Marks
from fastimpl.data.wide import pairs
from fastimpl.model.tree import Tree


def encoded(trees: Sequence[Tree]) -> tuple[Sequence[Tree], dict[int, Marks]]:
    """Return trees that a back end can apply to blocks, and the marks to code those blocks by."""
    precise = [(t.nodes, t.remainders) for t in trees if t.remainders is not None]
    if not precise:
        return trees, {}
    nodes, remainders = map(np.concatenate, zip(*precise, strict=True))
    has_one = remainders > PLAIN
    columns, exact = nodes["feature"][has_one], pairs(nodes["value"], remainders)[has_one]
    marks = {f: Marks(np.unique(exact[columns == f])) for f in np.unique(columns).tolist()}
    return [_encoded(tree, marks) for tree in trees], marks


def _encoded(tree: Tree, marks: Mapping[int, Marks]) -> Tree:
    nodes = tree.nodes.copy()
    exact = pairs(nodes["value"], PLAIN if tree.remainders is None else tree.remainders)
    for column, splits in _splits_on(tree, marks):
        nodes["value"][splits] = marks[column].encode(exact[splits])
    return tree._replace(nodes=nodes, remainders=None)


def decoded(tree: Tree, marks: Mapping[int, Marks]) -> Tree:
    """Return a tree that grew on blocks coded by `marks`, with exact thresholds."""
    nodes, remainders = tree.nodes.copy(), np.full(len(tree.nodes), PLAIN)
    for column, splits in _splits_on(tree, marks):
        exact = marks[column].decode(nodes["value"][splits])
        nodes["value"][splits], remainders[splits] = exact.real, exact.imag
    return tree._replace(nodes=nodes, remainders=remainders if remainders.max() > PLAIN else None)


def _splits_on(tree: Tree, marks: Mapping[int, Marks]) -> list[tuple[int, np.ndarray]]:
    """List each column that has marks and splits, with a mask of those splits."""
    columns = np.where(tree.nodes["left"] >= 0, tree.nodes["feature"], -1)
    return [(column, columns == column) for column in marks.keys() & columns.tolist()]
