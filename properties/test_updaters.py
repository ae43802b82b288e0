"""The exact tree method, and the renewal of finished trees."""

from dataclasses import replace

from hypothesis import strategies as st

from properties.divergence import Skip
from properties.laws import law
from properties.problem import Problem, Setup
from properties.strategies import problems, setups
from properties.targets.engine import Engine
from properties.test_reference import assert_equals_reference

_RENEWALS = st.fixed_dictionaries(
    {
        "updater": st.sampled_from(["refresh", "prune", "refresh,prune", "prune,refresh"]),
        "refresh_leaf": st.booleans(),
        "gamma": st.sampled_from([0, 0.5, 20]),
        "max_depth": st.sampled_from([0, 1, 3]),
    }
)


@law(
    examples=30,
    needs={"lockstep"},
    problem=problems(
        shape=["small", "small", "tiny", "sparse", "many_bins"],
        params={"tree_method": ["exact"]},
        categorical=False,
    ),
    setup=setups(),
)
def test_equal_exact_models(impl: Engine, problem: Problem, setup: Setup) -> None:
    """The model equals the reference's when every distinct value is tried."""
    if impl.device != "cpu":
        raise Skip("the exact method runs on the CPU only")
    assert_equals_reference(impl, problem, replace(setup, matrix="DMatrix"))


@law(examples=20, needs={"lockstep"}, problem=problems(), renewal=_RENEWALS)
def test_equal_renewed_models(impl: Engine, problem: Problem, renewal: dict) -> None:
    """Trees that are refreshed on other rows, or pruned, equal the reference's."""
    assert_equals_reference(impl, problem, Setup(renewal=renewal))
