import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastimpl.backends.cpu.predicting.predictor import ROWS_THAT_REPAY_A_PLAN, CpuPredictor


def check_every_path(case, X, each_instruction_set, n_threads):
    start = np.float32(case.rng.normal(size=(len(X), case.n_outputs)))
    leaves = case.leaves(X)
    margins = case.margins(leaves, start)
    blocks = [case.block(X, layout) for layout in ("C", "F", "sparse")]

    def check(predictor, block):
        assert predictor.margins(block, start).tobytes() == margins.tobytes()
        np.testing.assert_array_equal(predictor.leaves(block), leaves)

    for block in blocks:
        predictor = CpuPredictor(case.trees, X.shape[1], case.n_outputs, n_threads)
        check(predictor, block)
        assert predictor._plan is None
    predictor._rows_to_repay = ROWS_THAT_REPAY_A_PLAN
    predictor.leaves(case.rows(ROWS_THAT_REPAY_A_PLAN))
    assert predictor._plan is not None
    for _ in each_instruction_set():
        for block in blocks:
            check(predictor, block)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    n_rows=st.sampled_from([65, 900, 512, 33, 3, 1, 0]),
    missing=st.sampled_from([0, 0.2, 0.95]),
    shape=st.fixed_dictionaries(
        {
            "n_features": st.sampled_from([1, 3, 17, 40, 101]),
            "leaves": st.lists(st.sampled_from([1, 2, 17, 32, 33, 65, 130, 256, 257]), max_size=5),
            "n_outputs": st.sampled_from([1, 3]),
            "distinct": st.sampled_from([1, 20, 100, 2000]),
            "categorical": st.sampled_from([0, 0.3, 1]),
            "chain": st.sampled_from([0, 0.95]),
        }
    ),
)
def test_every_path_equals_a_plain_walk(
    draw_case, each_instruction_set, seed, n_rows, missing, shape
):
    case = draw_case(seed, **shape)
    check_every_path(case, case.rows(n_rows, missing), each_instruction_set, 1 + seed % 3)


@pytest.mark.parametrize("categorical", [0, 0.5])
def test_large_trees_with_more_thresholds_than_a_byte_holds(
    draw_case, each_instruction_set, categorical
):
    case = draw_case(1, n_features=4, leaves=[900, 256] * 4, distinct=3000, categorical=categorical)
    check_every_path(case, case.rows(900), each_instruction_set, 2)


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize(("n_features", "chain"), [(5, 0), (5, 0.95), (300, 0.95)])
def test_many_numeric_trees_are_walked_in_their_slim_form(
    draw_case, each_instruction_set, n_features, chain, n_outputs
):
    leaves = [1, 2, 40, 9, 70] * 14
    case = draw_case(
        3, n_features=n_features, leaves=leaves, n_outputs=n_outputs, categorical=0, chain=chain
    )
    for tree, threshold in zip(case.trees[1:], [np.inf, -np.inf, np.nan], strict=False):
        tree.nodes["value"][0] = threshold
    assert CpuPredictor(case.trees, n_features, n_outputs, 1)._slim is not None
    check_every_path(case, case.rows(75), each_instruction_set, 2)


def test_a_feature_may_be_split_both_ways_and_hold_any_number(draw_case, each_instruction_set):
    case = draw_case(2, n_features=2, leaves=[30], categorical=1)
    case.categorical[:] = False
    case.trees.append(case.grow(30, 0))
    case.trees[1].nodes["value"][0] = np.nan
    X = case.rows(200)
    X[::5], X[1::5] = -3, 1e30
    check_every_path(case, X, each_instruction_set, 1)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("left", 0, "do not form a tree"),
        ("left", 99, "do not form a tree"),
        ("right", -1, "do not form a tree"),
        ("feature", 3, "feature 3 of 3"),
        ("feature", -1, "feature -1 of 3"),
        ("categories_end", 999, "categories of node 0"),
        ("categories_begin", -1, "categories of node 0"),
    ],
)
def test_damaged_trees_are_refused(draw_case, field, value, message):
    case = draw_case(0, n_features=3, leaves=[4, 4], categorical=1)
    case.trees[1].nodes[field][0] = value
    with pytest.raises(ValueError, match=f"Tree 1 is damaged.*{message}"):
        CpuPredictor(case.trees, 3, 1, 1)


def test_bad_codes_outputs_and_widths_are_refused(draw_case):
    (tree,) = draw_case(0, n_features=3, leaves=[4], categorical=1).trees
    with pytest.raises(ValueError, match="out of range or out of order"):
        CpuPredictor([tree._replace(categories=-1 - tree.categories)], 3, 1, 1)
    with pytest.raises(ValueError, match="output 1 of 1"):
        CpuPredictor([tree._replace(output=1)], 3, 1, 1)
    with pytest.raises(ValueError, match="2 columns"):
        CpuPredictor([tree], 3, 1, 1).leaves(np.zeros((5, 2), np.float32))
