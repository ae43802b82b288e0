"""What a file's state says about single trees: wide thresholds' remainders, and dropout weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.data.marks import PLAIN
from fastimpl.data.wide import WIDE
from fastimpl.formats.packing import require
from fastimpl.model.tree import Tree, regrouped, reweighted


def write_remainders(trees: Sequence[Tree]) -> list[tuple[int, int, float]]:
    """List the wide thresholds as (tree, node, remainder)."""
    return [
        (number, node, remainder)
        for number, tree in enumerate(trees)
        if tree.remainders is not None
        for node, remainder in enumerate(tree.remainders.tolist())
        if remainder > PLAIN
    ]


def with_remainders(rounds: list[list[Tree]], entries: Sequence[Any]) -> list[list[Tree]]:
    """Return the rounds with the remainders that a file lists, after checking them."""
    if not entries:
        return rounds
    trees = [tree for trees in rounds for tree in trees]
    found: dict[int, np.ndarray] = {}
    for number, node, remainder in entries:
        nodes = trees[number].nodes
        is_wide = nodes["left"][node] >= 0 and abs(nodes["value"][node]) >= WIDE
        require(is_wide and np.isfinite(remainder), "a threshold's remainder is out of place")
        found.setdefault(number, np.full(len(nodes), PLAIN))[node] = remainder
    return regrouped(
        (tree._replace(remainders=found.get(at)) for at, tree in enumerate(trees)), rounds
    )


def with_weights(rounds: list[list[Tree]], weights: Sequence[Any], apply: bool) -> list[list[Tree]]:
    """Return the rounds with a weight for each tree. With `apply`, multiply the leaves by it."""
    if not weights:
        return rounds
    trees = [tree for trees in rounds for tree in trees]
    factors: np.ndarray = np.array(weights, np.float32 if apply else np.float64)
    is_valid = factors.shape == (len(trees),) and (np.isfinite(factors) & (factors >= 0)).all()
    require(is_valid, "its dropout weights do not fit its trees")
    pairs = zip(trees, factors.tolist(), strict=True)
    return regrouped(
        (reweighted(t, w) if apply else t._replace(weight=w) for t, w in pairs), rounds
    )
