"""`multi_strategy="multi_output_tree"`: grow trees whose leaves have a value for every output."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fastimpl.backends.protocol import finite_largest
from fastimpl.backends.records import TreeSetup
from fastimpl.backends.registry import host_backend
from fastimpl.backends.vector_grower import VectorGrower, root_nodes, rules_by_output
from fastimpl.data.arrays import saturate
from fastimpl.engine.updaters.base import Round
from fastimpl.engine.updaters.hist import HistUpdater
from fastimpl.engine.updaters.sampling import fixed_point_pair, sample_divisors
from fastimpl.formulas.functions import uniform
from fastimpl.matrix.protocol import Matrix, RunSetup
from fastimpl.model.tree import Tree
from fastimpl.model.vectors import as_round, spread
from fastimpl.params import Params
from fastimpl.runtime.errors import XGBoostError


class VectorUpdater(HistUpdater):
    """Grows `num_parallel_tree` trees in each round, which all the outputs share."""

    def __init__(self, dtrain: Matrix, setup: RunSetup, params: Params) -> None:
        super().__init__(dtrain, setup, params)
        self._spare: dict[int, list[np.ndarray]] = defaultdict(list)  # by the number of outputs

    def update(self, round: Round) -> list[Tree]:
        params, part = round.params, self.rows.part
        if params is not self._params:
            self._adopt(params)
        by_gradient = params.sampling_method == "gradient_based" and params.subsample < 1
        largest = finite_largest(part.largest_gradients())
        full: Sequence[np.ndarray] = (
            part.gradients() if by_gradient or round.split_gradients else ()
        )
        reduced = full
        if round.split_gradients:
            self._refuse_monotone()
            reduced = tuple(array.astype(np.float64) for array in round.split_gradients)
            largest = self._choose_splits_by(*reduced)
        forest, host = [], host_backend(params.nthread)
        for member in range(params.num_parallel_tree):
            setup, columns = self._plan(round, 0, member, 1.0 if by_gradient else params.subsample)
            for_leaves = full
            if by_gradient:
                grad, hess = reduced
                divisors = sample_divisors(grad, hess, params.subsample, setup.row_key)[:, None]
                largest = self._choose_splits_by(
                    saturate(grad / divisors), saturate(hess / divisors)
                )
                if round.split_gradients:
                    for_leaves = tuple(saturate(a / divisors).astype(np.float64) for a in full)
            rules, spare = rules_by_output(setup, largest), self._spare[len(largest)]
            grower = VectorGrower(part, setup, rules, host, spare)
            trees = grower.grow(columns)
            if not round.split_gradients:
                grower.add_to_margins()
            else:
                trees = self._with_leaves(trees[0], setup, *for_leaves)
                self.apply(trees, self.rows)
            forest.append(trees)
        return as_round(forest)

    def _refuse_monotone(self) -> None:
        if self._columns.monotone.any():
            raise XGBoostError(
                "monotone_constraints are not supported with split_grad, whose gradients cannot "
                "keep the leaves in order; remove one of the two."
            )

    def _choose_splits_by(self, grad: np.ndarray, hess: np.ndarray) -> list[list[float]]:
        """Give the rows the gradients that choose the splits, and return the largest of each."""
        width, part = grad.shape[1], self.rows.part
        padding = (0, 0), (0, self._setup.n_outputs - width)
        part.set_gradients(*(np.pad(a.astype(np.float32), padding) for a in (grad, hess)))
        return finite_largest(part.largest_gradients())[:width]

    def _with_leaves(
        self, shape: Tree, setup: TreeSetup, grad: np.ndarray, hess: np.ndarray
    ) -> list[Tree]:
        """Return a tree of this shape, with the values that the full gradients give its leaves."""
        largest = np.column_stack([np.abs(array).max(axis=0, initial=0) for array in (grad, hess)])
        rules, leaves = rules_by_output(setup, largest.tolist()), self.rows.leaves([shape])[:, 0]
        is_drawn = uniform(setup.row_key, np.arange(len(leaves))) < setup.subsample
        sums = np.zeros((2, len(rules), len(shape.nodes)), np.int64)
        for k in range(len(rules)):
            for own, steps in enumerate(fixed_point_pair(grad[:, k], hess[:, k])):
                np.add.at(sums[own, k], leaves, steps * is_drawn)
        for node, left in reversed(list(enumerate(shape.nodes["left"].tolist()))):
            if left >= 0:
                sums[..., node] = sums[..., left] + sums[..., left + 1]
        nodes = root_nodes(setup, (len(shape.nodes), len(rules)))
        nodes["grad"], nodes["hess"] = sums[0].T, sums[1].T
        describe = host_backend(self._params.nthread).vector_splits.describe
        return spread(shape, *describe(nodes, rules, setup.limits)[:2])
