"""A device's kernels give the same model when they share out their work as on a large card."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
from hypothesis import strategies as st

from fastimpl.backends.gpu.grower import DeviceGrower
from fastimpl.backends.registry import get_backend
from properties.compare import assert_same_model
from properties.divergence import Skip
from properties.fences import fenced_buffers
from properties.laws import law
from properties.problem import Problem, Setup
from properties.strategies import OBJECTIVES, RANKING, ordinary_problem, problems, seeds, setups
from properties.targets import Target
from properties.test_consistency import assert_setups_agree

_RESIDENT_GROUPS = 528  # This many run at once on an H100.
_SHAPES = ["small", "long", "tiny", "wide", "sparse", "many_bins", "long_and_wide", "deep"]


@contextmanager
def as_a_large_card(impl: Target, variant: int) -> Iterator[None]:
    """Make the device sort for its own cuts, launch many groups, and use one variant of kernels."""
    if impl.device == "cpu":
        raise Skip("needs a CUDA or SYCL device")
    backend: Any = get_backend(impl.device)
    shapes = [backend.launcher.shapes[variant % len(backend.launcher.shapes)]]
    with mock.patch.multiple(
        backend.launcher, is_gpu=True, resident_groups=_RESIDENT_GROUPS, shapes=shapes
    ):
        yield


@law(
    examples=30,
    needs={"lockstep"},
    problem=problems(shape=_SHAPES),
    setup=setups(),
    variant=st.integers(0, 5),
)
def test_as_on_a_large_card(impl: Target, problem: Problem, setup: Setup, variant: int) -> None:
    """Each variant of the kernels gives the CPU's model, with work spread as on a large card."""
    with as_a_large_card(impl, variant):
        assert_setups_agree(impl, problem, replace(setup, device="cpu"), setup)


@law(needs={"lockstep"})
def test_more_nodes_than_one_step_takes(impl: Target) -> None:
    """A tree with thousands of nodes at one depth is the CPU's."""
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(12_000, 14)).astype(np.float32)
    y = X @ 2.0 ** np.arange(14)  # Every split halves its node.
    with as_a_large_card(impl, 0):
        for max_leaves in (0, 5000):
            problem = Problem({"max_depth": 0, "lambda": 0, "max_leaves": max_leaves}, X, y, 1)
            assert_setups_agree(impl, problem, Setup(device="cpu"), Setup())


@law(examples=1, needs={"lockstep"}, seed=seeds)
def test_sorting_in_several_tiles(impl: Target, seed: int) -> None:
    """Curves, long queries and samples by gradient, which sort thousands of rows, are the CPU's."""
    rng, n_rows = np.random.default_rng(seed), 9000
    sampled = {"sampling_method": "gradient_based", "subsample": 0.4, "max_depth": 4}
    qid = np.sort(np.minimum(rng.geometric(0.5, n_rows), 9) + 9 * rng.integers(2, size=n_rows))
    with as_a_large_card(impl, 0):
        for name in ("binary:logistic", "multi:softprob", *RANKING):
            problem = ordinary_problem(name, rng, n_rows)
            problem = problem.with_params(eval_metric=list(OBJECTIVES[name].metrics), **sampled)
            queries = None if problem.qid is None else qid
            weight = rng.uniform(0.5, 2, n_rows if queries is None else len(set(qid)))
            problem = replace(problem, rounds=2, qid=queries, weight=weight)
            assert_setups_agree(impl, problem, Setup(device="cpu"), Setup())


@law(
    examples=8,
    needs={"lockstep"},
    problem=problems(shape=_SHAPES),
    ranking=problems(RANKING),
    setup=setups(),
)
def test_kernels_keep_to_their_buffers(
    impl: Target, problem: Problem, ranking: Problem, setup: Setup
) -> None:
    """No kernel reaches past the end of a buffer, or counts on what new memory holds."""
    if not impl.device.startswith("sycl:cpu"):
        raise Skip("needs the SYCL CPU device")
    backend: Any = get_backend(impl.device)
    curves = ordinary_problem("binary:logistic", np.random.default_rng(0), len(ranking.X))
    with as_a_large_card(impl, 0), fenced_buffers(backend.launcher):
        for each in problem, ranking, curves:
            measured = each.with_params(eval_metric=list(OBJECTIVES[each.objective].metrics))
            assert_setups_agree(impl, measured, replace(setup, device="cpu"), setup)


@law(examples=5, needs={"lockstep"}, seed=seeds, max_leaves=st.sampled_from([100, 30, 250]))
def test_little_work_is_wasted(impl: Target, seed: int, max_leaves: int) -> None:
    """A device grows the CPU's tree in about as many steps as it is deep, with few spare nodes."""
    problem = ordinary_problem("reg:squarederror", np.random.default_rng(seed), 3000)
    limits = {"max_depth": 0, "max_leaves": max_leaves}
    watching = mock.patch.object(DeviceGrower, "grow", autospec=True, side_effect=DeviceGrower.grow)
    with as_a_large_card(impl, 0), watching as grow:
        for params in {"max_depth": 8}, limits, limits | {"grow_policy": "lossguide"}:
            one_round = replace(problem.with_params(**params), rounds=1)
            fitted = impl.fit(one_round)
            assert_same_model(impl, fitted, impl.fit(one_round, Setup(device="cpu")))
            (tree,) = fitted.model.trees
            ((steps, grown),) = grow.call_args.args[0]._states[["n_steps", "n_branches"]].tolist()
            depth, kept = max(map(len, tree.paths().values())), len(tree.nodes)
            assert steps <= depth + 3, f"with {params}, a depth of {depth} took {steps} steps"
            assert grown < 2 * kept, f"with {params}, {grown} nodes grew and {kept} were kept"
