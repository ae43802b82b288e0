"""`tree_method="approx"`: like `hist`, but with cuts that follow each round's Hessians."""

import numpy as np

from fastimpl.backends.protocol import finite_largest
from fastimpl.data.arrays import saturate
from fastimpl.engine.updaters.base import Round
from fastimpl.engine.updaters.unbinned import UnbinnedUpdater
from fastimpl.model.tree import Tree


class ApproxUpdater(UnbinnedUpdater):
    """Bins the training rows anew when their Hessians change."""

    _has_ordinary_cuts = False

    def update(self, round: Round) -> list[Tree]:
        if not (round.constant_hessian and self._has_ordinary_cuts):
            self._cut_by_hessian(round)
        return super().update(round)

    def _cut_by_hessian(self, round: Round) -> None:
        part, self._has_ordinary_cuts = self.rows.part, round.constant_hessian
        if not round.constant_hessian:
            finite_largest(part.largest_gradients())
            weights = saturate(np.maximum(sum(part.gradients()[1].T), 0.0))
        else:
            given = self._dtrain.info.row_weights
            weights = np.ones(part.n_rows, np.float32) if given is None else given
        self.rows.recut(round.params.max_bin, weights)
        self._adopt(round.params)
