"""`tree_method="hist"`: grow trees from gradient histograms over cuts that are found once."""

from collections.abc import Sequence

from fastimpl.backends.column_choice import ColumnChoice
from fastimpl.backends.records import TreeSetup, limits_of, rules_of
from fastimpl.engine.observer import current_observer
from fastimpl.engine.updaters.base import Round, Updater
from fastimpl.engine.updaters.constraints import column_rules
from fastimpl.engine.updaters.sampling import gradient_samples
from fastimpl.formulas.draws import Purpose
from fastimpl.formulas.functions import random_key
from fastimpl.matrix.protocol import Matrix, RowSet, RunSetup
from fastimpl.model.tree import Tree
from fastimpl.params import Params


class HistUpdater(Updater):
    """Grows `num_parallel_tree` trees for each output in each round."""

    def __init__(self, dtrain: Matrix, setup: RunSetup, params: Params) -> None:
        self._dtrain, self._setup = dtrain, setup
        self.rows = self._training_rows(params)
        self._adopt(params)

    def _training_rows(self, params: Params) -> RowSet:
        return self._dtrain.training_rows(self._setup, params.max_bin)

    def _adopt(self, params: Params) -> None:
        self._columns = column_rules(params, self._setup.schema, self._dtrain, self.rows.part.cuts)
        self._params = params
        self._rules, self._limits = rules_of(params), limits_of(params)

    def evaluation_rows(self, matrix: Matrix) -> RowSet:
        return matrix.evaluation_rows(self._setup, self.rows.part.cuts)

    def apply(self, trees: Sequence[Tree], rows: RowSet) -> None:
        for tree in trees:
            rows.part.add_tree(tree)

    def update(self, round: Round) -> list[Tree]:
        params = round.params
        if params is not self._params:
            self._adopt(params)
        if params.sampling_method == "gradient_based" and params.subsample < 1:
            return self._grow_on_gradient_samples(round)
        outputs, members = range(self._setup.n_outputs), range(params.num_parallel_tree)
        plans = [self._plan(round, k, m, params.subsample) for k in outputs for m in members]
        return self.rows.part.grow_trees(plans, current_observer.get())

    def common_setup(self, params: Params) -> TreeSetup:
        """Return the rules, limits and constraints that all trees share, without any sampling."""
        if params is not self._params:
            self._adopt(params)
        monotone, levels = self._columns.monotone, self._columns.max_levels
        return TreeSetup(0, 0, self._rules.copy(), self._limits, monotone, None, levels, 1.0, 0)

    def _plan(
        self, round: Round, output: int, member: int, subsample: float
    ) -> tuple[TreeSetup, ColumnChoice]:
        """Plan one tree for an output. `member` numbers it among the round's parallel trees."""
        params, by_column = round.params, self._columns
        number = output * params.num_parallel_tree + member
        columns = ColumnChoice(
            params,
            self._setup.schema.n_features,
            by_column.feature_weights,
            by_column.groups,
            (round.number, number),
        )
        setup = TreeSetup(
            output,
            number,
            self._rules.copy(),
            self._limits,
            by_column.monotone,
            columns.tree_mask,
            by_column.max_levels,
            subsample,
            self._row_key(round.number, output, member),
        )
        return setup, columns

    def _row_key(self, round: int, output: int, member: int) -> int:
        number = output * self._params.num_parallel_tree + member
        return random_key(self._params.seed, Purpose.ROWS, round, number)

    def _grow_on_gradient_samples(self, round: Round) -> list[Tree]:
        part, outputs = self.rows.part, range(self._setup.n_outputs)
        members, trees = range(round.params.num_parallel_tree), []
        keys = [[self._row_key(round.number, k, member) for k in outputs] for member in members]
        for member in gradient_samples(part, round.params.subsample, keys):
            plans = [self._plan(round, k, member, 1.0) for k in outputs]
            trees += part.grow_trees(plans, current_observer.get())
        return sorted(trees, key=lambda tree: tree.output)
