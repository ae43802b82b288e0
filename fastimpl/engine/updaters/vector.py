"""`multi_strategy="multi_output_tree"`: grow trees whose leaves have a value for every output."""

from collections import defaultdict

import numpy as np

from fastimpl.backends.protocol import finite_largest
from fastimpl.backends.records import TreeSetup
from fastimpl.backends.registry import host_backend
from fastimpl.backends.vector_grower import VectorGrower, root_nodes, rules_by_output
from fastimpl.engine.updaters.base import Round
from fastimpl.engine.updaters.hist import HistUpdater
from fastimpl.engine.updaters.sampling import fixed_point_pair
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
        if params.sampling_method == "gradient_based" and params.subsample < 1:
            raise XGBoostError(
                "sampling_method='gradient_based' is not supported with "
                "multi_strategy='multi_output_tree'; pass 'uniform'."
            )
        largest = for_splits = finite_largest(part.largest_gradients())
        if round.split_gradients:
            full = part.gradients()
            for_splits = self._set_reduced(*round.split_gradients)
        forest, host = [], host_backend(params.nthread)
        for member in range(params.num_parallel_tree):
            setup, columns = self._plan(round, 0, member, params.subsample)
            rules, spare = rules_by_output(setup, for_splits), self._spare[len(for_splits)]
            grower = VectorGrower(part, setup, rules, host, spare)
            trees = grower.grow(columns)
            if not round.split_gradients:
                grower.add_to_margins()
            else:
                trees = self._with_leaves(trees[0], setup, rules_by_output(setup, largest), *full)
                self.apply(trees, self.rows)
            forest.append(trees)
        return as_round(forest)

    def _set_reduced(self, grad: np.ndarray, hess: np.ndarray) -> list[list[float]]:
        """Give the rows the gradients that choose the splits, and return the largest of each."""
        if self._columns.monotone.any():
            raise XGBoostError(
                "monotone_constraints are not supported with split_grad, whose gradients cannot "
                "keep the leaves in order; remove one of the two."
            )
        width, part = grad.shape[1], self.rows.part
        padding = (0, 0), (0, self._setup.n_outputs - width)
        part.set_gradients(np.pad(grad, padding), np.pad(hess, padding))
        return finite_largest(part.largest_gradients())[:width]

    def _with_leaves(
        self, shape: Tree, setup: TreeSetup, rules: np.ndarray, grad: np.ndarray, hess: np.ndarray
    ) -> list[Tree]:
        """Return a tree of this shape, with the values that the full gradients give its leaves."""
        leaves = self.rows.leaves([shape])[:, 0]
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
