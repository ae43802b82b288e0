"""A finished tree, and how a row finds its leaf."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Node:
    """One node of a tree, which is a leaf unless it has children. Its floats are float32 values."""

    value: float  # what a leaf adds to the margin
    weight: float  # the best value for the node's rows, before the learning rate
    cover: float  # the sum of its rows' Hessians
    gain: float = 0.0
    children: tuple[int, ...] = ()  # the ids of the left and the right child
    feature: int = 0
    threshold: float = 0.0
    remainder: float = -np.inf  # where the threshold lies among the wide values of its float32
    missing_left: bool = False
    right_levels: list[int] = field(default_factory=list)  # only in a categorical split

    def goes_left(self, column: np.ndarray) -> np.ndarray:
        if self.right_levels:
            return ~np.isin(column, self.right_levels)
        just_below = (column.real == self.threshold) & (column.imag < self.remainder)
        below = (column.real < self.threshold) | just_below
        return np.where(np.isnan(column), self.missing_left, below)


@dataclass
class Tree:
    """A tree that adds to one output's margin."""

    nodes: list[Node]  # by id: the root is first, and children come after their parent
    output: int  # the class or target whose margin the tree adds to
    weight: float = 1.0  # what dropout has multiplied the leaves by
    part_of: tuple[int, int] | None = None  # in a vector tree: its round, and its number there

    def leaves(self, X: np.ndarray) -> np.ndarray:
        """Return the id of the leaf that each row reaches."""
        position = np.zeros(len(X), np.int64)
        for node_id, node in enumerate(self.nodes):
            if node.children:
                here = position == node_id
                position[here] = np.where(node.goes_left(X[here, node.feature]), *node.children)
        return position

    def add_to(self, margins: np.ndarray, X: np.ndarray) -> None:
        """Add each row's leaf value to float32 (rows, outputs) margins."""
        values = np.array([node.value for node in self.nodes], np.float32)
        with np.errstate(over="ignore"):
            margins[:, self.output] += values[self.leaves(X)]
