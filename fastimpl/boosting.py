"""One round of boosting: gradients, then a tree for each output, then every set's margins."""

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.backends import get_backend
from fastimpl.backends.base import Bins, Part, RowData, Scores
from fastimpl.backends.parts import Parts
from fastimpl.data.arrays import saturate
from fastimpl.data.cuts import Cuts, fixed_point_unit
from fastimpl.data.quantile import rows_for
from fastimpl.data.schema import Schema
from fastimpl.errors import XGBoostError, warn
from fastimpl.formulas.functions import random_key
from fastimpl.margins import matrix_margins, start_margins
from fastimpl.objectives import Objective
from fastimpl.params import Params
from fastimpl.tree.grower import Grower, GrownTree
from fastimpl.tree.records import RULES, TreeSetup
from fastimpl.tree.sampling import ColumnChoice, Purpose, sample_by_gradient
from fastimpl.tree.tree import Tree

Gradients = tuple[np.ndarray, np.ndarray]
TINY_HESSIAN = 1e-3  # of a row; with larger ones, it is plain that there are too few rows to split


class Site:
    """Where the rows are binned and scored: here, unless the training matrix names a `site`."""

    def __init__(self, device: str, nthread: int, schema: Schema, n_outputs: int) -> None:
        self.backend = get_backend(device, nthread)
        self._nthread, self._schema, self._n_outputs = nthread, schema, n_outputs

    def training_pages(self, matrix: Any, max_bin: int, hessian: np.ndarray | None) -> list[Bins]:
        return matrix.training_pages(self.backend, max_bin, self._schema, hessian=hessian)

    def evaluation_pages(self, matrix: Any, cuts: Cuts) -> list[Bins]:
        return matrix.evaluation_pages(self.backend, cuts, self._schema)

    def part(self, matrix: Any, pages: Sequence[Bins], first_rows: Sequence[int] = ()) -> Part:
        """`first_rows` are the pages' global row numbers, where the matrix is a share of more."""
        labels, weights = matrix.info.labels, matrix.info.row_weights
        members, end = [], 0
        for number, page in enumerate(pages):
            start, end = end, end + page.n_rows
            y, w = (None if array is None else array[start:end] for array in (labels, weights))
            first_row = first_rows[number] if first_rows else start
            members.append(self.backend.part(page, RowData(y, w, self._n_outputs, first_row)))
        if len(members) == 1:
            return members[0]
        return Parts(members, [page.n_rows for page in pages], pages[0].cuts, self._nthread)

    def rebin(self, part: Part, pages: Sequence[Bins]) -> None:
        part.rebin(pages if isinstance(part, Parts) else pages[0])

    def start_margins(
        self, matrix: Any, part: Part, intercept: np.ndarray, trees: Sequence[Tree]
    ) -> None:
        start = start_margins(matrix.info, intercept)
        part.set_margins(self._predict(matrix, trees, start) if trees else start)

    def add_unbinned(self, matrix: Any, part: Part, trees: Sequence[Tree]) -> None:
        """Add trees to the part's margins by the matrix's own values."""
        part.set_margins(self._predict(matrix, trees, part.margins()))

    def _predict(self, matrix: Any, trees: Sequence[Tree], start: np.ndarray) -> np.ndarray:
        predictor = self.backend.predictor(trees, self._schema.n_features, self._n_outputs)
        return matrix_margins(predictor, rows_for(trees, matrix, self._schema), self._schema, start)


class Trainer:
    """Grows trees on one training matrix, and keeps its margins and those of evaluation sets."""

    def __init__(
        self,
        params: Params,
        objective: Objective,
        dtrain: Any,
        *,
        schema: Schema,
        n_outputs: int,
        base_score: np.ndarray | None,
        trees: Sequence[Tree],
    ) -> None:
        self._params, self._objective, self._dtrain = params, objective, dtrain
        self._schema, self._n_outputs, self._trees = schema, n_outputs, list(trees)
        self._n_earlier = len(trees)
        site = getattr(dtrain, "site", Site)
        self._site: Site = site(params.device, params.nthread, schema, n_outputs)
        self._evaluated: weakref.WeakKeyDictionary[Any, tuple[int, Part]]
        self._evaluated = weakref.WeakKeyDictionary()
        self._approx = params.tree_method == "approx"
        self._has_ordinary_cuts = not self._approx
        if self._approx:
            pages = self._pages_without_bins(dtrain)
        else:
            pages = self._site.training_pages(dtrain, params.max_bin, None)
        self._cuts = pages[0].cuts
        self._part = self._site.part(dtrain, pages)
        self._adopt(params)
        if base_score is None:
            base_score = objective.estimate_base_score(self._part, dtrain.info)
        self.base_score = base_score
        self._start_margins(dtrain, self._part)

    def boost(self, round: int, params: Params, gradients: Gradients | None = None) -> list[Tree]:
        """Add a round's trees to the margins and return them, ordered by output."""
        if params is not self._params:
            self._adopt(params)
        if gradients is None:
            self._objective.compute_gradients(self._part, self._dtrain.info, round)
        else:
            self._part.set_gradients(*gradients)
        largest = self._largest_gradients(round)
        if self._approx:
            self._cut_by_hessian(constant=gradients is None and self._objective.constant_hessian)

        forest = range(params.num_parallel_tree)
        if params.sampling_method == "gradient_based" and params.subsample < 1:
            grown = self._grow_on_gradient_samples(round)
        else:
            grown = [
                self._grow(round, output, member, largest[output], params.subsample)
                for output in range(self._n_outputs)
                for member in forest
            ]
        trees = [one.tree for one in grown]
        for matrix, (_, part) in self._evaluated.items() if self._evaluated else ():
            if self._approx:
                self._site.add_unbinned(matrix, part, trees)
            else:
                for tree, batches, values in grown:
                    part.add_tree(tree.output, batches, values)
        if len(self._trees) == self._n_earlier:
            self._warn_if_too_light(trees)
        self._trees += trees
        return trees

    def scores(self, matrix: Any) -> Scores:
        """The margins of the training matrix or any other, with every tree so far."""
        if matrix is self._dtrain:
            return self._part
        version, part = self._evaluated.get(matrix, (None, None))
        if part is None or version != matrix.info.version:
            if self._approx:
                pages = self._pages_without_bins(matrix)
            else:
                pages = self._site.evaluation_pages(matrix, self._cuts)
            part = self._site.part(matrix, pages)
            self._start_margins(matrix, part)
            self._evaluated[matrix] = matrix.info.version, part
        return part

    def _adopt(self, params: Params) -> None:
        """Check the parameters that refer to columns, and resolve them."""
        names, n_features = self._schema.names, self._schema.n_features
        self._monotone = params.monotone(names, n_features)
        unordered = np.flatnonzero(self._monotone * self._cuts.categorical)
        if len(unordered):
            column = names[unordered[0]] if names else int(unordered[0])
            raise XGBoostError(
                f"monotone_constraints constrains the categorical column {column!r}, whose levels "
                "have no order; set its constraint to 0, or give the column as numbers."
            )
        groups = params.interaction_groups(names, n_features)
        self._groups = None if groups is None else [frozenset(group) for group in groups]
        weights = self._dtrain.info.feature_weights
        fractions = params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode
        if weights is not None and len(weights) != n_features and min(fractions) < 1:
            raise XGBoostError(
                f"feature_weights has {len(weights)} values for {n_features} columns; "
                "give one for each column."
            )
        self._feature_weights = self._dtrain.info.weights_of(self._schema, self._dtrain.schema)
        most_levels = self._cuts.n_bins[self._cuts.categorical].max(initial=0)
        self._max_levels = min(
            max(params.max_cat_threshold, params.max_cat_to_onehot), int(most_levels)
        )
        self._params = params

    def _pages_without_bins(self, matrix: Any) -> list[Bins]:
        """For approx, whose cuts need gradients first, and which scores other sets unbinned."""
        indptr = np.zeros(self._schema.n_features + 1, np.int64)
        cuts = Cuts(indptr, np.empty(0, np.float32), self._schema.categorical)
        return self._site.evaluation_pages(matrix, cuts)

    def _start_margins(self, matrix: Any, part: Part) -> None:
        self._site.start_margins(matrix, part, self._objective.link(self.base_score), self._trees)

    def _largest_gradients(self, round: int) -> list[list[float]]:
        largest = self._part.largest_gradients().tolist()
        if not math.isfinite(sum(map(sum, largest))):
            raise XGBoostError(
                f"The gradients of round {round} hold NaN or infinity; check the objective, "
                "or lower learning_rate if training has diverged."
            )
        return largest

    def _cut_by_hessian(self, constant: bool) -> None:
        if constant and self._has_ordinary_cuts:
            return
        self._has_ordinary_cuts = constant
        if not constant:
            weights = saturate(np.maximum(sum(self._part.gradients()[1].T), 0.0))
        elif (weights := self._dtrain.info.row_weights) is None:
            weights = np.ones(self._part.n_rows, np.float32)
        pages = self._site.training_pages(self._dtrain, self._params.max_bin, weights)
        self._site.rebin(self._part, pages)
        self._cuts = pages[0].cuts
        self._adopt(self._params)

    def _row_key(self, round: int, output: int, member: int) -> int:
        tree = output * self._params.num_parallel_tree + member
        return random_key(self._params.seed, Purpose.ROWS, round, tree)

    def _grow(
        self, round: int, output: int, member: int, largest: Sequence[float], subsample: float
    ) -> GrownTree:
        params = self._params
        columns = ColumnChoice(
            params,
            self._schema.n_features,
            self._feature_weights,
            self._groups,
            (round, output * params.num_parallel_tree + member),
        )
        rules = (
            *map(fixed_point_unit, largest),
            params.reg_lambda,
            params.reg_alpha,
            params.min_child_weight,
            params.max_cat_to_onehot,
            params.max_cat_threshold,
        )
        setup = TreeSetup(
            output,
            np.array([rules], RULES),
            self._monotone,
            columns.tree_mask,
            self._max_levels,
            subsample,
            self._row_key(round, output, member),
        )
        return Grower(self._part, setup, self._cuts, params, columns).grow()

    def _grow_on_gradient_samples(self, round: int) -> list[GrownTree]:
        grad, hess = self._part.gradients()
        outputs, subsample = range(self._n_outputs), self._params.subsample
        grown = []
        for member in range(self._params.num_parallel_tree):
            samples = [
                sample_by_gradient(
                    grad[:, k], hess[:, k], subsample, self._row_key(round, k, member)
                )
                for k in outputs
            ]
            self._part.set_gradients(*map(np.column_stack, zip(*samples, strict=True)))
            largest = self._largest_gradients(round)
            grown += [self._grow(round, k, member, largest[k], 1.0) for k in outputs]
        return sorted(grown, key=lambda one: one.tree.output)

    def _warn_if_too_light(self, trees: Sequence[Tree]) -> None:
        """Weights or labels on an unusual scale can rule out every split."""
        weights, least = self._dtrain.info.row_weights, self._params.min_child_weight
        cover = max(tree.nodes["cover"][0] for tree in trees)
        if cover >= 2 * least or not self._part.n_rows:
            return
        mean = 1.0 if weights is None else float(weights.mean(dtype=np.float64))
        if cover >= 2 * least * mean > 0:
            cause, fix = f"the sample weights average {mean:.3g}", "the weights to average 1"
        elif 0 < cover < TINY_HESSIAN * mean * self._part.n_rows and not self._n_earlier:
            cause, fix = f"{self._objective.name} is nearly flat here", "real-valued labels"
        else:
            return
        warn(
            f"No tree can split: {cause}, so the Hessians sum to {cover:.3g}, under twice "
            f"min_child_weight={least:g}. Scale {fix}, or lower min_child_weight and reg_lambda."
        )
