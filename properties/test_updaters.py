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


@law(
    examples=10,
    needs={"lockstep"},
    problem=problems(),
    renewal=_RENEWALS,
    rates=st.sampled_from([(0, 0.7), (0.7, 0)]),
)
def test_equal_renewed_models_with_dropout(
    impl: Engine, problem: Problem, renewal: dict, rates: tuple[float, float]
) -> None:
    """Renewed trees equal the reference's if dropout took part in their growth or their renewal."""
    problem = replace(problem.with_params(rate_drop=rates[0]), rounds=3)
    assert_equals_reference(impl, problem, Setup(renewal=renewal | {"rate_drop": rates[1]}))


@law(
    examples=12,
    needs={"lockstep"},
    problem=problems(params={"subsample": [0.5, 0.8], "tree_method": [None]}),
    grower=st.sampled_from(["grow_quantile_histmaker", "grow_histmaker"]),
    steps=st.sampled_from(["refresh", "refresh,prune"]),
    first=st.integers(0, 1),
)
def test_equal_models_refreshed_as_they_grow(
    impl: Engine, problem: Problem, grower: str, steps: str, first: int
) -> None:
    """Trees that grow on sampled rows and are refreshed on all of them equal the reference's."""
    problem = replace(problem.with_params(updater=f"{grower},{steps}"), rounds=3)
    assert_equals_reference(impl, problem, Setup(resume_after=first, held_out=True))
