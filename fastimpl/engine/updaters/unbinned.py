"""The base of the updaters whose thresholds lie on no fixed cuts."""

from collections.abc import Sequence

from fastimpl.data.cuts import Cuts
from fastimpl.engine.updaters.hist import HistUpdater
from fastimpl.matrix.protocol import Matrix, RowSet
from fastimpl.model.tree import Tree
from fastimpl.params import Params


class UnbinnedUpdater(HistUpdater):
    """Applies trees to evaluation rows by their values. Training rows start without bins too."""

    def _training_rows(self, params: Params) -> RowSet:
        return self.evaluation_rows(self._dtrain)

    def evaluation_rows(self, matrix: Matrix) -> RowSet:
        return matrix.evaluation_rows(self._setup, Cuts.none(self._setup.schema.categorical))

    def apply(self, trees: Sequence[Tree], rows: RowSet) -> None:
        rows.add_unbinned(trees)
