"""A part that grows trees a batch of nodes at a time, under the direction of `Grower`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from fastimpl.backends.column_choice import ColumnChoice
from fastimpl.backends.grower import Grower
from fastimpl.backends.protocol import GrowthObserver, finite_largest
from fastimpl.backends.records import Splits, TreeSetup
from fastimpl.backends.routes import splits_by_depth
from fastimpl.data.cuts import Cuts, fixed_point_unit
from fastimpl.model.tree import Tree


class NodePart(ABC):
    """Supplies `Part.grow_trees` and `Part.add_tree` to a subclass that can work on nodes."""

    cuts: Cuts

    def grow_trees(
        self, plans: Sequence[tuple[TreeSetup, ColumnChoice]], observer: GrowthObserver | None
    ) -> list[Tree]:
        largest, trees = finite_largest(self.largest_gradients()), []
        for setup, columns in plans:
            units = map(fixed_point_unit, largest[setup.output])
            setup.rules["grad_unit"], setup.rules["hess_unit"] = units
            if observer:
                observer.tree_started(setup)
            trees.append(self.grow_tree(setup, columns, observer))
            if observer:
                observer.tree_grown(trees[-1])
        return trees

    def grow_tree(
        self, setup: TreeSetup, columns: ColumnChoice, observer: GrowthObserver | None
    ) -> Tree:
        """Grow one tree, whose setup has its units, and add it to the margins."""
        return Grower(self, setup, columns, observer).grow()

    def add_tree(self, tree: Tree) -> None:
        values = np.ascontiguousarray(tree.nodes["value"])
        self.replay(tree.output, splits_by_depth(tree, self.cuts), values)

    @abstractmethod
    def largest_gradients(self) -> np.ndarray:
        """See `Scores.largest_gradients`."""

    @abstractmethod
    def start_tree(self, setup: TreeSetup) -> tuple[int, int, int]:
        """Round the gradients, sample the rows, and put all rows in node 0.

        Return that NODE record's `grad`, `hess` and `tree_squares`.
        """

    @abstractmethod
    def find_splits(self, nodes: np.ndarray, allowed: np.ndarray | None) -> Splits:
        """Return the best split of each NODE record: the root alone, or pairs of siblings.

        `allowed` is a uint8 (nodes, features) mask within the tree's features. None allows all of
        the tree's features.
        """

    @abstractmethod
    def histograms(self, node_ids: np.ndarray) -> np.ndarray:
        """Return int64 (nodes, bins, 2) gradient and Hessian sums, which several parts can add.

        The cells of a feature that the tree may not use can hold anything.
        """

    @abstractmethod
    def partition(self, splits: Splits) -> None:
        """Move the rows of distinct leaves to their new children, unsampled rows included."""

    @abstractmethod
    def add_leaves(self, values: np.ndarray) -> None:
        """End the tree by adding float32 `values[node id]` to the margin of each row."""

    @abstractmethod
    def replay(self, output: int, batches: Sequence[Splits], values: np.ndarray) -> None:
        """Send the rows through each batch of splits in turn, then add their leaves' values."""
