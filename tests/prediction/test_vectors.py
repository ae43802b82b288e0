"""Trees with vector leaves, which are walked once for all of their outputs."""

import numpy as np
import pytest

from fastimpl.backends.cpu.predicting.predictor import CpuPredictor
from fastimpl.model.vectors import as_round, spread


@pytest.mark.parametrize("n_outputs", [2, 8, 19])
@pytest.mark.parametrize("layout", ["C", "F", "sparse"])
def test_one_walk_scores_as_a_tree_for_each_output(
    draw_case, each_instruction_set, n_outputs, layout
):
    case = draw_case(0, n_features=5, leaves=[1, 20, 300, 900])
    forest = []
    for shape in case.trees:
        values = case.rng.standard_normal((n_outputs, len(shape.nodes)), np.float32)
        forest.append(spread(shape, values, values))
    case.trees, case.n_outputs = [*as_round(forest[:2]), *as_round(forest[2:])], n_outputs
    X, start = case.rows(600), case.rng.standard_normal(n_outputs, np.float32)
    leaves = case.leaves(X)
    expected = case.margins(leaves, start)
    predictor = CpuPredictor(case.trees, 5, n_outputs, 2)
    predictor._layouts.unpaid = 0
    first_round, last_round = (predictor.part(k * n_outputs, (k + 2) * n_outputs) for k in (0, 2))
    for _ in each_instruction_set():
        for count in (0, 1, 20, 600):
            block = case.block(X[:count], layout)
            assert predictor.margins(block, start).tobytes() == expected[:count].tobytes()
            in_turn = last_round.margins(block, first_round.margins(block, start))
            assert in_turn.tobytes() == expected[:count].tobytes()
