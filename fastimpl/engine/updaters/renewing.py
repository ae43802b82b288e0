"""`process_type="update"`: refresh or prune a finished model's trees, a round at a time."""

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
        largest = finite_largest(part.largest_gradients())
        setups = [self._plan(round, tree.output, 0, 1.0)[0] for tree in trees]
        for step in params.updater_steps:
            if step == "prune":
                trees = list(map(pruned, trees, setups))
                continue
            (grad, hess), leaves = part.gradients(), self.rows.leaves(trees)
            for i, (tree, setup) in enumerate(zip(trees, setups, strict=True)):
                k = tree.output
                setup.rules["grad_unit"], setup.rules["hess_unit"] = map(
                    fixed_point_unit, largest[k]
                )
                rows = leaves[:, i], grad[:, k], hess[:, k]
                trees[i] = refreshed(tree, *rows, setup, params.refresh_leaf)
        self.apply(trees, self.rows)
        return trees
