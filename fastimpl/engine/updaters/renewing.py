"""`process_type="update"`: refresh or prune a finished model's trees, a round at a time."""

import numpy as np

from fastimpl.backends.protocol import finite_largest
from fastimpl.backends.renewal import pruned, refreshed
from fastimpl.data.cuts import fixed_point_unit
from fastimpl.engine.updaters.base import Round
from fastimpl.engine.updaters.unbinned import UnbinnedUpdater
from fastimpl.model.tree import Tree


class RenewingUpdater(UnbinnedUpdater):
    """Takes each tree through the steps that `updater` lists. It samples no rows."""

    def update(self, round: Round) -> list[Tree]:
        params, trees, part = round.params, list(round.originals), self.rows.part
        if params is not self._params:
            self._adopt(params)
        largest, leaves = finite_largest(part.largest_gradients()), self.rows.leaves(trees)
        (grad, hess), margins = part.gradients(), part.margins()
        for i, tree in enumerate(trees):
            k, reached = tree.output, leaves[:, i]
            setup, _ = self._plan(round, k, 0, 1.0)
            setup.rules.view(np.float64)[:2] = [*map(fixed_point_unit, largest[k])]
            for step in params.updater_steps:
                if step == "prune":
                    tree = pruned(tree, reached, setup)
                else:
                    gradients = grad[:, k], hess[:, k]
                    tree = refreshed(tree, reached, *gradients, setup, params.refresh_leaf)
            trees[i] = tree
            with np.errstate(over="ignore"):
                margins[:, k] += tree.nodes["value"].take(reached)
        part.set_margins(margins)
        return trees
