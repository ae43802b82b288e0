"""`tree_method="approx"`: like `hist`, but with cuts that follow each round's Hessians."""

from collections.abc import Sequence

import numpy as np

from fastimpl.backends.protocol import finite_largest
from fastimpl.data.arrays import saturate
from fastimpl.data.cuts import Cuts
from fastimpl.engine.updaters.base import Round
from fastimpl.engine.updaters.hist import HistUpdater
from fastimpl.matrix.protocol import Matrix, RowSet
from fastimpl.model.tree import Tree
from fastimpl.params import Params


class ApproxUpdater(HistUpdater):
    """Bins the training rows anew when their Hessians change. Evaluation rows stay unbinned."""

    _has_ordinary_cuts = False

    def _training_rows(self, params: Params) -> RowSet:
        # The first cuts need gradients, and gradients need the rows, so these start without bins.
        return self.evaluation_rows(self._dtrain)

    def evaluation_rows(self, matrix: Matrix) -> RowSet:
        schema = self._setup.schema
        indptr = np.zeros(schema.n_features + 1, np.int64)
        no_cuts = Cuts(indptr, np.empty(0, np.float32), schema.categorical)
        return matrix.evaluation_rows(self._setup, no_cuts)

    def apply(self, trees: Sequence[Tree], rows: RowSet) -> None:
        rows.add_unbinned(trees)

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
