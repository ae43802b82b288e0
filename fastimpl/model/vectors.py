"""Trees with a vector in each leaf.

A model holds such a tree as one `Tree` for each output, so whatever scores or explains trees needs
no second form. Those trees differ only in their leaf values and their nodes' weights.
"""

from collections.abc import Sequence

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
    return [tree for tree in trees if tree.output == 0] if are_vectors(trees) else trees


def are_vectors(trees: Sequence[Tree]) -> bool:
    """Tell whether the trees of a model have vector leaves. Either all do, or none."""
    return bool(trees) and trees[0].is_vector


def node_vectors(trees: Sequence[Tree], field: str) -> np.ndarray:
    """Return a field of vector trees as (nodes, outputs), for the joined nodes of their shapes."""
    by_output: dict[int, list[np.ndarray]] = {}
    for tree in trees:
        by_output.setdefault(tree.output, []).append(tree.nodes[field])
    return np.column_stack([*map(np.concatenate, by_output.values())])
