"""The training runs whose rounds do more than add trees: those with dropout, and linear ones."""

from weakref import WeakKeyDictionary

import numpy as np

from fastimpl.backends.protocol import Scores
from fastimpl.data.arrays import saturate
from fastimpl.engine.dropout import Drop, ExactMargins, LeafFinder, choose_drop, largest_leaf, units
from fastimpl.engine.linear import LinearUpdater, shared_intercept
from fastimpl.engine.prediction import Scorer
from fastimpl.engine.run import TrainingRun
from fastimpl.engine.updaters.base import Updater
from fastimpl.matrix.protocol import Matrix, RowSet, RunSetup
from fastimpl.model.ensemble import Model
from fastimpl.model.tree import Tree, regrouped, reweighted
from fastimpl.params import Params
from fastimpl.params.updater import check_updater
from fastimpl.runtime.errors import XGBoostError


def start_run(
    model: Model, params: Params, dtrain: Matrix, custom: bool, margins: np.ndarray | None
) -> TrainingRun:
    """Start the kind of run that the parameters ask for."""
    check_updater(params)
    kind = LinearRun if params.is_linear else DropoutRun if params.has_dropout else TrainingRun
    return kind(model, params, dtrain, custom, margins)


class RevisingRun(TrainingRun):
    """A run whose rounds change what earlier ones made, so that no prediction can be extended."""

    def lasting_margins(self, dtrain: Matrix) -> None:
        """Return None, as the next run needs more than the margins to go on from."""

    def _set_aside(self, matrix: Matrix) -> None:
        """Remember nothing, for the same reason."""

    def margins(self, matrix: Matrix, params: Params) -> np.ndarray:
        return Scorer(self.model, params, (0, 0)).margins(matrix, self.model.schema)


class LinearRun(RevisingRun):
    """Fits a linear model. Its rounds hold no trees, and only count."""

    _updater: LinearUpdater

    def _make_updater(self, setup: RunSetup, params: Params) -> Updater:
        weights = self.model.linear
        if weights is None:
            weights = np.zeros((setup.schema.n_features + 1, setup.n_outputs), np.float32)
        return LinearUpdater(self.dtrain, setup, weights)

    def _link(self, base_score: np.ndarray) -> np.ndarray:
        margins = self.objective.link(base_score)
        if self.model.linear is None and self.dtrain.info.base_margin is None:
            self._updater.current[0][-1] = saturate(margins.astype(np.float64) - margins[0])
        return shared_intercept(margins)

    def _weigh_loss(self, margins: np.ndarray | None = None) -> None:
        self._set_margins(self._rows)  # The penalties already scale with the weights.

    def _commit(self, grown: list[Tree], trees: list[Tree]) -> None:
        self.model.linear = self._updater.current[0]
        super()._commit(grown, trees)


class DropoutRun(RevisingRun):
    """Boosts trees with dropout. See dropout.py."""

    def __init__(
        self, model: Model, params: Params, dtrain: Matrix, custom: bool, margins: np.ndarray | None
    ) -> None:
        """Start a run. Known `margins` are of no use, since dropout needs exact sums."""
        if any(tree.weight != 1 for trees in model.originals for tree in trees):
            raise XGBoostError(
                "process_type='update' would shrink the trees of a model with dropout a second "
                "time; pass rate_drop=0 and one_drop=False to renew them."
            )
        self._trees = model.trees
        self._largest = list(map(largest_leaf, self._trees))
        self._sums: WeakKeyDictionary[RowSet, ExactMargins] = WeakKeyDictionary()
        self._drop: Drop | None = None  # It is set while the training margins lack those trees.
        super().__init__(model, params, dtrain, custom)

    def _make_updater(self, setup: RunSetup, params: Params) -> Updater:
        updater = super()._make_updater(setup, params)
        self._finder = LeafFinder(updater, self._trees)
        self._units = units(self._trees, self._largest, setup.n_outputs)
        return updater

    def _sums_of(self, rows: RowSet) -> ExactMargins:
        if rows not in self._sums:
            sums = ExactMargins(rows, self._intercept, self._finder, self._units)
            sums.add(dict(enumerate(self._trees)))
            self._sums[rows] = sums
        return self._sums[rows]

    def _set_margins(self, rows: RowSet) -> None:
        if rows is self._rows and self._drop is not None:  # The round that had begun is called off.
            self._drop = None
            del self._sums[rows]
        self._sums_of(rows).show()

    def scores(self, matrix: Matrix) -> Scores:
        part = super().scores(matrix)
        self._set_margins(self._rows if matrix is self.dtrain else self._evaluated[matrix][1])
        return part

    def begin_round(self, params: Params) -> Scores:
        if self._drop is None:
            drop = choose_drop(self._trees, params, len(self.model.rounds))
            self._dropped = {number: self._trees[number] for number in drop.numbers}
            self._rescaled = {n: reweighted(t, drop.old_factor) for n, t in self._dropped.items()}
            sums = self._sums_of(self._rows)
            del self._sums[self._rows]  # An interruption must not leave half-changed sums behind.
            sums.replace(self._dropped, self._rescaled, show=True)
            self._sums[self._rows], self._drop = sums, drop
        return self._rows.part

    def _commit(self, grown: list[Tree], trees: list[Tree]) -> None:
        assert self._drop is not None
        trees = [reweighted(tree, self._drop.new_factor) for tree in trees]
        added = dict(enumerate(trees, len(self._trees)))
        self._finder.extend(grown)
        self._trees, self._largest = [*self._trees, *trees], self._largest + [0.0] * len(trees)
        for number, tree in (self._rescaled | added).items():
            self._trees[number], self._largest[number] = tree, largest_leaf(tree)
        if (found := units(self._trees, self._largest, len(self._units))) != self._units:
            self._units = found
            self._sums.clear()
        for rows, sums in self._sums.items():
            if rows is not self._rows and self._dropped:
                sums.replace(self._dropped, self._rescaled, show=False)
            sums.add(added)
        rounds, state = regrouped(self._trees, [*self.model.rounds, trees]), self.objective.state()
        self.model.rounds, self.model.objective_state, self._drop = rounds, state, None
