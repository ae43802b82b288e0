from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastimpl.backends.cpu.predicting.predictor import CpuPredictor


def check_every_path(case, X, each_instruction_set, n_threads):
    start = np.float32(case.rng.normal(size=(len(X), case.n_outputs)))
    leaves = case.leaves(X)
    margins = case.margins(leaves, start)
    blocks = [case.block(X, layout) for layout in ("C", "F", "sparse")]

    begin, end = sorted(case.rng.integers(len(case.trees) + 1, size=2).tolist())
    some = replace(case, trees=case.trees[begin:end])
    some_margins = some.margins(leaves[:, begin:end], start)

    def check(predictor, block):
        assert predictor.margins(block, start).tobytes() == margins.tobytes()
        np.testing.assert_array_equal(predictor.leaves(block), leaves)
        part = predictor.part(begin, end)
        assert part.margins(block, start).tobytes() == some_margins.tobytes()
        np.testing.assert_array_equal(part.leaves(block), leaves[:, begin:end])

    predictor = CpuPredictor(case.trees, X.shape[1], case.n_outputs, n_threads)
    predictor._layouts.unpaid = np.inf
    for block in blocks:
        check(predictor, block)
    assert predictor._layouts.plan is None
    predictor._layouts.unpaid = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastimpl.backends.cpu.predicting.predictor.SOURCE_COST", 0)
        patch.setattr("fastimpl.backends.cpu.predicting.predictor.SMALLEST_SWEEP", 0)
        for _ in each_instruction_set():
            for block in blocks:
                check(predictor, block)
    return predictor._layouts.plan


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    n_rows=st.sampled_from([65, 900, 512, 33, 3, 1, 0]),
    missing=st.sampled_from([0, 0.2, 0.95]),
    shape=st.fixed_dictionaries(
        {
            "n_features": st.sampled_from([1, 3, 17, 40, 101]),
            "leaves": st.lists(st.sampled_from([1, 2, 16, 17, 33, 128, 129, 256, 257]), max_size=5),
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


@pytest.mark.parametrize("covers", [None, 0, np.nan])
@pytest.mark.parametrize("chain", [0, 0.95])
def test_rows_walk_on_below_the_swept_splits(draw_case, each_instruction_set, chain, covers):
    case = draw_case(4, n_features=9, leaves=[1200, 5, 900], categorical=0, chain=chain)
    for tree in case.trees if covers is not None else ():
        tree.nodes["cover"] = covers
    plan = check_every_path(case, case.rows(601), each_instruction_set, 2)
    assert plan.unfinished.tolist() == [True, False, True] and plan.packed is not None


def test_a_tree_has_no_more_steps_than_labels_allow(draw_case, each_instruction_set, monkeypatch):
    monkeypatch.setattr("fastimpl.backends.cpu.predicting.sweep_plan.SMALLEST_SHARE", 1e-12)
    case = draw_case(5, n_features=3, leaves=[8300], categorical=0)
    plan = check_every_path(case, case.rows(70), each_instruction_set, 1)
    assert 4096 < plan.most_steps < 8192


@pytest.mark.parametrize("seed", range(4))
def test_a_range_of_trees_may_start_inside_a_table_of_categories(
    draw_case, each_instruction_set, seed
):
    case = draw_case(seed, n_features=3, leaves=[], categorical=1)
    case.pools = [np.arange(30, dtype=np.float32)] * 3
    case.trees = [case.grow(40, 0) for _ in range(20)]
    plan = check_every_path(case, case.rows(200), each_instruction_set, 1)
    assert len(plan.refills) > 9


def test_a_plan_is_made_once_batches_have_repaid_it(draw_case):
    case = draw_case(0, n_features=5, leaves=[30] * 20)
    predictor, X = CpuPredictor(case.trees, 5, 1, 1), case.rows(100)
    for _ in range(200):
        predictor.leaves(X[:3])
    predictor.leaves(X)
    assert predictor._layouts.plan is None
    for _ in range(100):
        predictor.leaves(X)
    assert predictor._layouts.plan is not None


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
    assert CpuPredictor(case.trees, n_features, n_outputs, 1)._layouts.slim is not None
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
