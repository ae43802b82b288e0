"""How an adapter describes its library's trees."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from properties.models import NODE, Tree


class Leaf(NamedTuple):
    """A leaf: what it adds to the margin, and its sum of Hessians if the library keeps that."""

    value: float
    cover: float = 0


class Split(NamedTuple):
    """A split, whose `left` and `right` are the library's own nodes.

    A value goes left if it is at most `threshold`. With `right_levels`, those category codes go
    right and all others left.
    """

    feature: int
    left: Any
    right: Any
    threshold: float = 0
    missing_left: bool = True
    right_levels: Sequence[int] | None = None


def make_tree(root: Any, describe: Callable[[Any], Leaf | Split], output: int = 0) -> Tree:
    """Convert a library's tree, given its root and a function that describes any of its nodes."""
    queue, rows, levels = [root], list[tuple](), {}
    for at, node in enumerate(map(describe, queue)):  # The list grows as it is read.
        if isinstance(node, Leaf):
            rows.append((-1, -1, 0, 0, 0, node.value, 0, 0, node.cover))
            continue
        test = node.feature, _least_above(node.threshold), node.missing_left
        rows.append((len(queue), len(queue) + 1, *test, 0, 0, 0, 0))
        queue += [node.left, node.right]
        if node.right_levels is not None:
            levels[at] = sorted(map(int, node.right_levels))
    return Tree(np.array(rows, NODE), output, levels)


def _least_above(threshold: float) -> np.float32:
    """Return the float32 `t` for which `x < t` is the test `x <= threshold`."""
    with np.errstate(over="ignore"):
        rounded = np.float32(threshold)
        return rounded if float(rounded) > threshold else np.nextafter(rounded, np.float32(np.inf))
