"""A training run: one model growing on one matrix, with the margins that are kept meanwhile."""

from itertools import batched
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from fastimpl.backends.protocol import NonFiniteGradients, Part, Scores
from fastimpl.data.info import MetaInfo
from fastimpl.data.schema import Schema
from fastimpl.engine.lightness import Lightness
from fastimpl.engine.missing import MissingRule
from fastimpl.engine.observer import current_observer
from fastimpl.engine.prediction import Scorer
from fastimpl.engine.updaters import make_updater
from fastimpl.engine.updaters.base import Round, Updater
from fastimpl.formulas import ARITHMETIC_VERSION
from fastimpl.matrix.protocol import Matrix, RowSet, RunSetup
from fastimpl.model.ensemble import Model, initial_score
from fastimpl.model.nodes import MAX_DEPTH, check_depth
from fastimpl.model.thresholds import decoded, encoded
from fastimpl.model.tree import Tree
from fastimpl.model.vectors import has_vectors
from fastimpl.objectives import make_objective
from fastimpl.objectives.scales import refuse_flat_hessians
from fastimpl.params import Params
from fastimpl.params.table import MAX_OUTPUTS, TREES
from fastimpl.params.updater import check_strategy
from fastimpl.runtime.errors import XGBoostError

# These are gradients and Hessians, and then perhaps the two that `split_grad` reduced them to.
type Gradients = tuple[np.ndarray, ...]

# The parameters that can change between rounds without ending the run.
PER_ROUND = {row.name for row in TREES} - {"max_bin", "tree_method"} | {"eval_metric", "verbosity"}


class Basis(NamedTuple):
    """What a matrix's margins depend on, besides its rows and the model."""

    schema: Schema
    base_margin: Any

    @classmethod
    def of(cls, matrix: Matrix) -> "Basis":
        return cls(matrix.schema, matrix.info.held.fields.get("base_margin"))

    def holds_for(self, matrix: Matrix) -> bool:
        schema, base_margin = Basis.of(matrix)
        return base_margin is self.base_margin and schema == self.schema


# This maps a matrix to a basis, a number of rounds, and its margins after those rounds.
type Scored = WeakKeyDictionary[Matrix, tuple[Basis, int, np.ndarray]]


class TrainingRun:
    """Keeps margins between rounds. A run is valid only while it alone changes the model."""

    def __init__(
        self,
        model: Model,
        params: Params,
        dtrain: Matrix,
        custom: bool,
        margins: np.ndarray | None = None,
    ) -> None:
        """Start a run. With `custom` gradients, skip the label check and intercept estimate.

        `margins` are the whole model's on these rows, if they are known.
        """
        self.model, self.dtrain = model, dtrain
        self._seen = dtrain.info.version, dtrain.schema
        self._basis = Basis.of(dtrain)
        self.objective = make_objective(params)
        self.objective.load_state(model.objective_state)
        self._checked = False
        if not model.is_new:
            schema, n_outputs = model.schema.extend(dtrain.schema), model.n_outputs
        else:
            schema, n_outputs = dtrain.schema.unmarked, count_outputs(params, dtrain.info)
        check_strategy(params, n_outputs, any(map(has_vectors, model.originals)))
        if not custom:
            self._check_labels(n_outputs)

        MissingRule.from_notes(model.estimator).check(dtrain, schema)
        fields = self.objective.spec.fields
        self._originals: list[list[Tree]] = []
        if model.originals:
            self._originals, marks = _coded_rounds(model, params)
            marked = schema.with_marks(marks)
        elif params.is_linear:
            marked = schema
        else:
            marked = schema.marked_like(dtrain.marked_schema(params.most_bins))
        self._marks = marked.marks
        setup = RunSetup(params.device, params.nthread, marked, n_outputs, fields)
        self._updater = self._make_updater(setup, params)
        self._rows = self._updater.rows
        base_score = model.base_score
        if model.is_new:
            if not custom:
                self.objective.check_scale(self._rows.part, dtrain.info)
            base_score = self._start_score(params, n_outputs, custom)
        self._intercept = self._link(base_score)
        self._lightness = Lightness()
        if custom:
            self._resume(margins)
        else:
            self._weigh_loss(margins)
        model.schema, model.base_score, model.arithmetic = schema, base_score, ARITHMETIC_VERSION

        # This maps each evaluation set to its meta information's version, its rows and their basis.
        self._evaluated: WeakKeyDictionary[Matrix, tuple[int, RowSet, Basis]] = WeakKeyDictionary()
        self.scored: Scored = WeakKeyDictionary()

    def _make_updater(self, setup: RunSetup, params: Params) -> Updater:
        return make_updater(self.dtrain, setup, params)

    def _link(self, base_score: np.ndarray) -> np.ndarray:
        """Return the margins that rows start from, unless they have their own."""
        return self.objective.link(base_score)

    def _set_margins(self, rows: RowSet) -> None:
        """Give some rows the margins of the whole model."""
        rows.start_margins(self._intercept, self.model.trees)

    def begin_round(self, params: Params) -> Scores:
        """Return the training rows, with the margins at which the next round takes gradients."""
        return self._rows.part

    def serves(self, dtrain: Matrix) -> bool:
        """Tell whether this is the run's training matrix, unchanged since the run began."""
        return dtrain is self.dtrain and (dtrain.info.version, dtrain.schema) == self._seen

    def lasting_margins(self, dtrain: Matrix) -> np.ndarray | None:
        """Return the training margins if only fields that they do not depend on have changed.

        A program that sets new labels in each round then need not score all its trees again.
        """
        if dtrain is self.dtrain and self.model.rounds and self._basis.holds_for(dtrain):
            return self._rows.part.margins()
        return None

    def scored_matrices(self) -> Scored:
        """Return the margins of other matrices, for the run that takes `lasting_margins`."""
        for matrix in self._evaluated:
            self._set_aside(matrix)
        return self.scored

    def _set_aside(self, matrix: Matrix) -> None:
        """Remember an evaluation set's margins, for when its rows are prepared again."""
        _, rows, basis = self._evaluated[matrix]
        self.scored[matrix] = basis, len(self.model.rounds), rows.part.margins()

    def _remembered(self, matrix: Matrix) -> tuple[int, np.ndarray | None]:
        """Return how many rounds a matrix's remembered margins hold, and those margins or None."""
        basis, done, margins = self.scored.get(matrix, (None, 0, None))
        return (done, margins) if basis and basis.holds_for(matrix) else (0, None)

    def boost(self, params: Params, gradients: Gradients | None) -> None:
        """Add one round to the model, from these gradients or else the objective's."""
        if gradients is None and not self._checked:
            self._check_labels(self.model.n_outputs)
            self._weigh_loss()
        part, number = self.begin_round(params), len(self.model.rounds)
        if gradients is not None:
            refuse_flat_hessians(gradients[0], gradients[1], params, number)
            part.set_gradients(gradients[0], gradients[1])
        else:
            self.objective.compute_gradients(part, self.dtrain.info, number)
        if observer := current_observer.get():
            observer.gradients_computed(number, cast(Part, part))

        is_constant = gradients is None and self.objective.constant_hessian
        is_light = gradients is None and self._lightness.applies(params)
        rules = self._lightness.eased(params) if is_light else params
        originals = self._originals_of(number) if self.model.originals else []
        if is_light:
            originals = list(map(Lightness(1 / self._lightness.factor).restated, originals))
        reduced = gradients[2:] if gradients else ()
        round = Round(number, rules, is_constant, originals, reduced, self._originals)
        try:
            trees = grown = self._updater.update(round)
        except NonFiniteGradients:
            raise XGBoostError(
                f"The gradients of round {number} hold NaN or infinity; check the objective, or "
                "lower learning_rate if training has diverged."
            ) from None
        if self._marks:
            trees = [decoded(tree, self._marks) for tree in trees]
        if is_light:
            trees = list(map(self._lightness.restated, trees))
        if not 0 < params.max_depth <= MAX_DEPTH:
            for tree in (tree for tree in trees if len(tree.nodes) > 2 * MAX_DEPTH):
                check_depth(tree)
        self._commit(grown, trees)

    def _commit(self, grown: list[Tree], trees: list[Tree]) -> None:
        """End a round. `grown` is the updater's result, and `trees` is the same for the model."""
        for _, rows, _ in self._evaluated.values() if self._evaluated else ():
            self._updater.apply(grown, rows)
        model, state = self.model, self.objective.state()
        # No call lies between these two statements, so Ctrl-C cannot part them.
        model.rounds += [trees]
        model.objective_state = state

    def _originals_of(self, number: int) -> list[Tree]:
        if number >= len(self._originals):
            raise XGBoostError(
                f"No more tree left for updating: the model had {len(self._originals)} rounds, "
                "and process_type='update' adds none. Ask for no more rounds than that."
            )
        return self._originals[number]

    def scores(self, matrix: Matrix) -> Scores:
        """Return a matrix's margins on the training device, which later rounds keep up to date."""
        if matrix is self.dtrain:
            return self._rows.part
        if matrix in self._evaluated:
            version, rows, _ = self._evaluated[matrix]
            if version == matrix.info.version:
                return rows.part
            self._set_aside(matrix)
        MissingRule.from_notes(self.model.estimator).check(matrix, self.model.schema)
        rows = self._updater.evaluation_rows(matrix)
        done, margins = self._remembered(matrix)
        if margins is None:
            self._set_margins(rows)
        else:
            rows.part.set_margins(margins)
            if later := [tree for trees in self.model.rounds[done:] for tree in trees]:
                rows.add_stored(later)
        self._evaluated[matrix] = matrix.info.version, rows, Basis.of(matrix)
        return rows.part

    def margins(self, matrix: Matrix, params: Params) -> np.ndarray:
        """Return new float32 (rows, outputs) margins, scoring only rounds since the last call."""
        if self.serves(matrix):
            return self._rows.part.margins()
        done, margins = self._remembered(matrix)
        self.scored.pop(matrix, None)  # An interruption would leave those margins half changed.
        margins = Scorer(self.model, params, (done, 0)).margins(matrix, self.model.schema, margins)
        self.scored[matrix] = Basis.of(matrix), len(self.model.rounds), margins
        return margins.copy()

    def _start_score(self, params: Params, n_outputs: int, custom: bool) -> np.ndarray:
        """Return the `base_score` of a new model."""
        info = self.dtrain.info
        if info.held.base_margin is not None and not params.base_score:
            # No tree sees the intercept, so any other would shift rows that come without margins.
            return self.objective.neutral_score(n_outputs)
        if custom or params.base_score or not params.boost_from_average:
            return initial_score(params, n_outputs)
        return self.objective.estimate_base_score(self._rows.part, info)

    def _weigh_loss(self, margins: np.ndarray | None = None) -> None:
        """Measure the loss at the margins before any tree, and then set the model's margins."""
        self._rows.start_margins(self._intercept, [])
        self._lightness = Lightness.measure(self.objective, self._rows.part, self.dtrain.info)
        if self.model.rounds:
            self._resume(margins)

    def _resume(self, margins: np.ndarray | None) -> None:
        if margins is None:
            self._set_margins(self._rows)
        else:
            self._rows.part.set_margins(margins)

    def _check_labels(self, n_outputs: int) -> None:
        self.objective.check(self.dtrain.info)
        if (needed := self.objective.n_outputs(self.dtrain.info)) != n_outputs:
            raise XGBoostError(
                f"The model has {n_outputs} outputs, but objective={self.objective.name!r} has "
                f"{needed} on these labels; make num_class, num_target and the labels agree."
            )
        self._checked = True


def _coded_rounds(model: Model, params: Params) -> tuple[list[list[Tree]], dict[int, Any]]:
    """Return the rounds to renew with thresholds that a back end can apply, and their marks."""
    size = model.n_outputs * params.num_parallel_tree
    for trees in (trees for trees in model.originals if len(trees) != size):
        raise XGBoostError(
            f"A round of the model has {len(trees)} trees, but num_parallel_tree="
            f"{params.num_parallel_tree} means {size}; pass the value that it was trained with."
        )
    coded, marks = encoded([tree for trees in model.originals for tree in trees])
    return list(map(list, batched(coded, size))), marks


def count_outputs(params: Params, info: MetaInfo) -> int:
    """Return the number of outputs of a new model.

    A custom objective can ask for several with either `num_class` or `num_target`.
    """
    count = params.num_class or params.num_target or make_objective(params).n_outputs(info)
    if count > MAX_OUTPUTS:
        raise XGBoostError(f"{count:,} outputs are past the limit of {MAX_OUTPUTS:,}; use fewer.")
    return count
