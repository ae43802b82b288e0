"""Refreshing and pruning: of a finished model's trees, or of each tree as soon as it has grown."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from fastimpl.backends.protocol import finite_largest
from fastimpl.backends.renewal import add_values, pruned, refreshed
from fastimpl.data.cuts import fixed_point_unit
from fastimpl.engine.updaters.base import Round, Updater
from fastimpl.engine.updaters.hist import HistUpdater
from fastimpl.engine.updaters.unbinned import UnbinnedUpdater
from fastimpl.matrix.protocol import Matrix, RowSet
from fastimpl.model.tree import Tree

NO_LEAVES = np.empty((0, 0), np.int32)
# One pass over the rows lists this many leaves, or else up to a quarter of the table's size.
FEW_LEAVES, MOST_TREES_OF_MANY_ROWS = 1 << 17, 8


class Renewal:
    """Takes a round's trees through the steps that `updater` lists. It samples no rows."""

    def __init__(self, updater: HistUpdater, round: Round) -> None:
        """Note the gradients and margins with which the round starts."""
        self._updater, self._params, part = updater, round.params, updater.rows.part
        self._largest = finite_largest(part.largest_gradients())
        (self._grad, self._hess), self._margins = part.gradients(), part.margins()

    def renewed(self, trees: Sequence[Tree], found: np.ndarray, steps: Sequence[str]) -> list[Tree]:
        """Return the new trees, and give the rows the round's first margins plus those.

        `found` has the (rows, trees) leaves that the rows reach, and is used up.
        """
        rows, setup, result = self._updater.rows, self._updater.common_setup(self._params), []
        for tree, leaves in zip(trees, found.T, strict=True):
            k = tree.output
            setup.rules.view(np.float64)[:2] = [*map(fixed_point_unit, self._largest[k])]
            for step in steps:
                if step == "prune":
                    tree = pruned(tree, leaves, setup)
                else:
                    gradients = self._grad[:, k], self._hess[:, k]
                    tree = refreshed(tree, leaves, *gradients, setup, self._params.refresh_leaf)
            result.append(tree)
            add_values(tree, leaves, self._margins[:, k])
        rows.part.set_margins(self._margins)
        return result


class RenewingUpdater(UnbinnedUpdater):
    """`process_type="update"`: renews a finished model, a round at a time."""

    _leaves = NO_LEAVES  # These are of the next rounds' trees, since a pass serves several.

    def update(self, round: Round) -> list[Tree]:
        size = len(round.originals)
        if not self._leaves.shape[1]:
            self._leaves = NO_LEAVES  # An empty slice would keep the last pass's memory.
            n_trees = min(self._setup.schema.n_features // 4, MOST_TREES_OF_MANY_ROWS)
            n_trees = max(n_trees, FEW_LEAVES // max(self._dtrain.info.n_rows, 1))
            first = round.number + 1
            later = round.all_originals[first : first + max(n_trees // size - 1, 0)]
            self._leaves = self.rows.leaves([*chain(round.originals, *later)])
        found, self._leaves = self._leaves[:, :size], self._leaves[:, size:]
        return Renewal(self, round).renewed(round.originals, found, round.params.updater_steps)


class GrowingAndRenewing(Updater):
    """An `updater` such as "grow_histmaker,refresh", which fits sampled trees to all the rows."""

    def __init__(self, grower: HistUpdater) -> None:
        self._grower, self.rows = grower, grower.rows

    def update(self, round: Round) -> list[Tree]:
        renewal = Renewal(self._grower, round)
        trees = self._grower.update(round)
        return renewal.renewed(trees, self.rows.leaves(trees), round.params.updater_steps[1:])

    def evaluation_rows(self, matrix: Matrix) -> RowSet:
        return self._grower.evaluation_rows(matrix)

    def apply(self, trees: Sequence[Tree], rows: RowSet) -> None:
        self._grower.apply(trees, rows)
