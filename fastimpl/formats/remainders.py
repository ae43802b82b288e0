"""The remainders of wide thresholds in a file's state, as [tree, node, remainder] entries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.data.marks import PLAIN
from fastimpl.data.wide import WIDE
from fastimpl.formats.packing import require
from fastimpl.model.tree import Tree


def write_remainders(trees: Sequence[Tree]) -> list[tuple[int, int, float]]:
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
    changed = (tree._replace(remainders=found.get(at)) for at, tree in enumerate(trees))
    return [[next(changed) for _ in own] for own in rounds]
