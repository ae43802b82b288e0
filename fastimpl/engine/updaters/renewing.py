"""Refreshing and pruning: of a finished model's trees, or of each tree as soon as it has grown."""

from collections.abc import Sequence

import numpy as np

from fastimpl.backends.protocol import finite_largest
from fastimpl.backends.renewal import add_values, pruned, refreshed
from fastimpl.data.cuts import fixed_point_unit
from fastimpl.engine.updaters.base import Round, Updater
from fastimpl.engine.updaters.hist import HistUpdater
from fastimpl.engine.updaters.unbinned import UnbinnedUpdater
from fastimpl.matrix.protocol import Matrix, RowSet
from fastimpl.model.tree import Tree


class Renewal:
    """Takes a round's trees through the steps that `updater` lists. It samples no rows."""

    def __init__(self, updater: HistUpdater, round: Round) -> None:
        """Note the gradients and margins with which the round starts."""
        self._updater, self._params, part = updater, round.params, updater.rows.part
        self._largest = finite_largest(part.largest_gradients())
        (self._grad, self._hess), self._margins = part.gradients(), part.margins()

    def renewed(self, trees: Sequence[Tree], steps: Sequence[str]) -> list[Tree]:
        """Return the new trees, and give the rows the round's first margins plus those."""
        rows, setup, result = self._updater.rows, self._updater.common_setup(self._params), []
        for tree, leaves in zip(trees, rows.leaves(trees).T, strict=True):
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

    def update(self, round: Round) -> list[Tree]:
        return Renewal(self, round).renewed(round.originals, round.params.updater_steps)


class GrowingAndRenewing(Updater):
    """An `updater` such as "grow_histmaker,refresh", which fits sampled trees to all the rows."""

    def __init__(self, grower: HistUpdater) -> None:
        self._grower, self.rows = grower, grower.rows

    def update(self, round: Round) -> list[Tree]:
        renewal = Renewal(self._grower, round)
        return renewal.renewed(self._grower.update(round), round.params.updater_steps[1:])

    def evaluation_rows(self, matrix: Matrix) -> RowSet:
        return self._grower.evaluation_rows(matrix)

    def apply(self, trees: Sequence[Tree], rows: RowSet) -> None:
        self._grower.apply(trees, rows)
