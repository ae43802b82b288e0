"""Trees with a vector in each leaf.

A model holds such a tree as one `Tree` for each output, so whatever scores or explains trees needs
no second form. Those trees differ only in their leaf values and their nodes' weights. A round's
trees are all of one kind, but a model can mix rounds of both.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from fastimpl.model.tree import Tree


def spread(shape: Tree, values: np.ndarray, weights: np.ndarray) -> list[Tree]:
    """Return a tree for each output, from (outputs, nodes) leaf values and weights."""
    nodes = np.tile(shape.nodes.view(np.uint8), (len(values), 1)).view(shape.nodes.dtype)
    nodes["value"] = np.where(shape.nodes["left"] < 0, values, shape.nodes["value"])
    nodes["weight"] = weights
    return [shape._replace(nodes=own, output=k, is_vector=True) for k, own in enumerate(nodes)]


def as_round(forest: Sequence[Sequence[Tree]]) -> list[Tree]:
    """Put several results of `spread` in the order of a round, which is by output."""
    return [tree for trees in zip(*forest, strict=True) for tree in trees]


def shapes(trees: Sequence[Tree]) -> Sequence[Tree]:
    """Return the trees as a user counts them, so that a vector tree appears once."""
    return [tree for tree in trees if not (tree.is_vector and tree.output)]


def shape_numbers(trees: Sequence[Tree]) -> list[int]:
    """Return each tree's place in `shapes(trees)`, which a vector tree's outputs share."""
    numbers: list[int] = []
    of_vectors: list[int] = []
    seen, count = Counter[int](), 0
    for tree in trees:
        if tree.is_vector and tree.output:
            numbers.append(of_vectors[seen[tree.output]])
            seen[tree.output] += 1
            continue
        if tree.is_vector:
            of_vectors.append(count)
        numbers.append(count)
        count += 1
    return numbers


def are_vectors(trees: Sequence[Tree]) -> bool:
    """Tell whether there are trees, and all of them have vector leaves."""
    return bool(trees) and all(tree.is_vector for tree in trees)


def has_vectors(trees: Iterable[Tree]) -> bool:
    """Tell whether any of the trees has vector leaves."""
    return any(tree.is_vector for tree in trees)


def node_vectors(trees: Sequence[Tree], field: str) -> np.ndarray:
    """Return a field as (nodes, outputs), for the joined nodes of the trees with vector leaves."""
    by_output: dict[int, list[np.ndarray]] = {}
    for tree in (tree for tree in trees if tree.is_vector):
        by_output.setdefault(tree.output, []).append(tree.nodes[field])
    return np.column_stack([*map(np.concatenate, by_output.values())])
