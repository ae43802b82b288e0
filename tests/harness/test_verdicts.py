"""Verdicts, counterexamples and first divergences, checked in this process."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import find, settings
from hypothesis import strategies as st

from fastimpl.backends.cpu.growing.part import CpuPart
from properties import Problem, Setup, Skip, law
from properties.check import PROFILES, Check
from properties.compare import assert_same_values
from properties.divergence import Mismatch
from properties.laws import all_laws
from properties.script import replay_script
from properties.strategies import problems
from properties.targets import Target, load_target

HASTY = replace(PROFILES["quick"], shrink_seconds=0.3)


def check(name, target="fastimpl", profile=HASTY):
    return Check(all_laws()[name], load_target(target), profile).run()


def test_a_law_that_never_grows_a_tree_fails():
    @law(examples=3, problem=problems(params={"gamma": [1e300]}, hard=False))
    def hollow(impl, problem):
        impl.fit(problem)

    result = Check(hollow, load_target()).run()
    assert (result.outcome, result.examples, result.examples_with_trees) == ("failed", 4, 0)
    assert "nothing was checked" in result.reason


def test_skips_give_their_reason():
    @law()
    def impossible(impl):
        raise Skip("needs a comet")

    result = Check(impossible, load_target()).run()
    assert (result.outcome, result.reason) == ("skipped", "needs a comet")
    assert check("useless_columns_do_little_harm", "sklearn").reason.endswith("than bins")
    assert check("thread_count", "refimpl").reason == "needs a choice of thread count"
    assert check("equal_models", "refimpl").outcome == "skipped"


def test_a_seed_decides_the_examples_and_they_are_all_different():
    def drawn(seed):
        seen = []

        @law(examples=30, trains=False, problem=problems(hard=False))
        def record(impl, problem):
            seen.append(problem.y.tobytes())

        Check(record, load_target(), seed=seed).run()
        return seen

    first = drawn(1)
    assert first == drawn(1) != drawn(2)
    assert len(set(first)) >= 29


def test_a_counterexample_is_shrunk():
    @law(examples=50, trains=False, n=st.integers(0, 1000))
    def small(impl, n):
        assert n < 17

    assert "'n': 17," in Check(small, load_target()).run().counterexample


def test_a_fault_is_located_and_its_script_fails_until_it_is_mended(monkeypatch, tmp_path, capsys):
    def flipped(self, *arguments, real=CpuPart.find_splits):
        splits = real(self, *arguments)
        splits.records["default_left"] ^= 1
        return splits

    with monkeypatch.context() as patch:
        patch.setattr(CpuPart, "find_splits", flipped)
        result = check("equal_models")
        place = result.divergence
        assert (place.stage, place.round, place.node, place.feature) == ("split", 0, 0, 0)
        assert "missing left" in place.found and "missing right" in place.expected
        (tmp_path / "case.py").write_text(result.script)
        with pytest.raises(Mismatch, match="First divergence: split"):
            runpy.run_path(str(tmp_path / "case.py"))
    runpy.run_path(str(tmp_path / "case.py"))
    assert capsys.readouterr().out == "equal_models holds for this case.\n"


def test_a_sound_run_has_no_divergence():
    attempts = []

    @law(examples=15, problem=problems())
    def record(impl, problem):
        attempts.append((problem, Setup(held_out=True)))

    Check(record, load_target()).run()
    assert len(attempts) == 16 and load_target().locate(attempts) is None


@pytest.mark.parametrize("n_rows", [0, 3, 500])
def test_a_script_holds_its_case_to_the_bit(n_rows, monkeypatch, tmp_path):
    X = np.resize(np.float32([-0.0, 1e-45, np.nan, 0.1, 3.4028235e38]), (n_rows, 2))
    names = ['"""\nraise SystemExit', "'); raise SystemExit #"]
    case = {"problem": Problem({"seed": np.int64(3)}, X, X[:, 0] / 3.0, feature_names=names)}
    path = tmp_path / "case.py"
    path.write_text(replay_script(all_laws()["repeatable"].function, names[1], "cpu", case))
    monkeypatch.setattr("properties.replay", lambda *arguments: None)
    problem = runpy.run_path(str(path))["case"]["problem"]
    assert (problem.X.shape, problem.X.tobytes()) == (X.shape, X.tobytes())
    assert (problem.params, problem.feature_names) == ({"seed": 3}, names)


def test_rounding_is_measured_and_forgiven_only_in_other_libraries():
    values, other = np.float32([1, 2]), Target("other")
    rounded = np.nextafter(values, np.float32(3))
    assert_same_values(other, rounded, values)
    assert other.difference == pytest.approx(2**-23)
    for impl, found in [(load_target(), rounded), (other, values * 1.001), (other, [1, np.nan])]:
        with pytest.raises(Mismatch):
            assert_same_values(impl, found, values)
    with pytest.raises(Mismatch):
        assert_same_values(load_target(), [0.0], [-0.0])


def test_what_is_known_of_xgboost_is_found():
    for name in ("row_order", "resuming"):
        result = check(name, "xgboost")
        assert result.outcome == "failed" and result.difference > 1e-5
        assert result.divergence.tree is not None and result.divergence.node is not None
    result = check("close_to_reference", "xgboost")
    assert result.outcome == "passed" and 0 < result.difference < 1e-5


@pytest.mark.parametrize("target", ["lightgbm", "catboost", "sklearn"])
@pytest.mark.parametrize(
    "name", ["close_to_reference", "margins_are_sums_of_leaves", "parameters_take_effect"]
)
def test_an_adapter_trains_and_reads_the_same_kind_of_model(target, name):
    result = check(name, target, replace(HASTY, effort=0.4))
    assert result.outcome == "passed", result.explain()


@pytest.mark.parametrize("target", ["lightgbm", "sklearn"])
def test_an_adapter_reads_categorical_splits(target):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=900), 2 * rng.integers(9, size=900)]).astype(np.float32)
    X[::9, 1] = np.nan
    y = X[:, 0] + np.nan_to_num(np.sin(X[:, 1]), nan=0.3)
    problem = Problem({}, X, y, feature_types=["q", "c"])
    fitted, rows = load_target(target).fit(problem), problem.unseen_rows()
    found = fitted.model.base_score + sum(tree.leaf_values(rows) for tree in fitted.model.trees)
    assert any(tree.right_levels for tree in fitted.model.trees)
    np.testing.assert_allclose(found, fitted.margins(rows), atol=1e-5)


def test_the_reference_confirms_the_committed_fingerprints():
    result = check("fingerprints", "refimpl")
    assert result.outcome == "passed", result.explain()
    assert len(set(result.fingerprints.values())) == 5


def test_an_exception_shows_where_the_target_raised_it():
    def deep_inside():
        raise KeyError("gone")

    result = Check(law(trains=False)(lambda impl: deep_inside()), load_target()).run()
    assert result.reason == "KeyError: 'gone'"
    assert "in deep_inside" in result.explain() and "hypothesis" not in result.traceback


def test_a_users_rows_are_kept_out_of_a_result_unless_asked_for():
    @law(problem=problems())
    def broken(impl, problem):
        raise AssertionError("it is broken")

    own = Problem({"eta": 0.25}, np.full((2, 1), 98765.0), np.ones(2))
    private = Check(broken, load_target(), problem=own).run()
    assert "98765" not in str(vars(private)) and "0.25" in private.counterexample
    assert "98765" in Check(broken, load_target(), problem=own, include_data=True).run().script


def test_the_strategies_work_outside_a_law():
    quick = settings(database=None, derandomize=True, phases=["generate"])
    problem = find(problems(), lambda problem: problem.categorical.any(), settings=quick)
    assert "c" in problem.feature_types
