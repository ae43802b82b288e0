"""The survival objectives follow their likelihoods, as SciPy and brute force compute them."""

from dataclasses import replace
from itertools import product

import numpy as np
import scipy  # It loads `stats` on first use, which takes half a second.
from hypothesis import strategies as st

from properties.laws import law
from properties.problem import Problem, Setup
from properties.strategies import SURVIVAL, ordinary_problem, seeds
from properties.targets import Target
from properties.test_learning import DIFFERENCE_ERROR, HEAVY, STEP
from properties.test_reference import assert_equals_reference

NOISES = {"normal": "norm", "logistic": "logistic", "extreme": "gumbel_l"}  # in `scipy.stats`
N_ROWS = 12


def aft_loss(problem: Problem, m: np.ndarray, weight: np.ndarray) -> float:
    noise = getattr(scipy.stats, NOISES[problem.params.get("aft_loss_distribution", "normal")])
    time = noise(m, problem.params.get("aft_loss_distribution_scale", 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = (np.log(end.astype("f4"), dtype=float) for end in problem.targets.values())
        # Each form keeps its digits in one tail.
        above = time.logsf(low) + np.log(-np.expm1(time.logsf(high) - time.logsf(low)))
        below = time.logcdf(high) + np.log(-np.expm1(time.logcdf(low) - time.logcdf(high)))
        mass = np.where(low > m, above, below)
        mass = np.where(high - low < 1e-4, time.logpdf((low + high) / 2) + np.log(high - low), mass)
        return -weight @ np.where(low == high, time.logpdf(low) - low, mass)


def cox_loss(problem: Problem, m: np.ndarray, weight: np.ndarray) -> float:
    at_risk = np.abs(problem.y) >= np.abs(problem.y)[:, None]
    logs = scipy.special.logsumexp(np.where(at_risk, m + np.log(weight), -np.inf), axis=1)
    return (weight * (problem.y > 0)) @ (logs - m)


LOSSES = {"survival:aft": aft_loss, "survival:cox": cox_loss}


@law(examples=1, needs={"exact"}, seed=seeds)
def test_equal_models_under_every_noise(impl: Target, seed: int) -> None:
    """Each distribution of survival times gives the reference's model, far into its tails too."""
    rng = np.random.default_rng(seed)
    problem = replace(ordinary_problem("survival:aft", rng, 200), rounds=1)
    for noise, (scale, spread) in product(NOISES, [(1, 1), (0.3, 2), (0.01, 2), (20, 400)]):
        params = {"aft_loss_distribution": noise, "aft_loss_distribution_scale": scale}
        shifted = replace(problem, base_margin=rng.normal(0, spread, 200).astype(np.float32))
        assert_equals_reference(impl, shifted.with_params(**params, max_depth=2), Setup())


@law(
    examples=12,
    needs={"exact"},
    seed=seeds,
    noise=st.sampled_from(list(NOISES)),
    scale=st.sampled_from([1, 0.6, 3]),
)
def test_survival_follows_its_likelihood(impl: Target, seed: int, noise: str, scale: float) -> None:
    """Survival metrics are their likelihoods, and leaves have those likelihoods' derivatives."""
    rng = np.random.default_rng(seed)
    for name in impl.offered(SURVIVAL):
        problem = ordinary_problem(name, rng, N_ROWS)
        if name == "survival:aft":
            problem = replace(problem, y=np.sqrt(problem.y))
            problem = problem.with_params(
                aft_loss_distribution=noise, aft_loss_distribution_scale=scale
            )
        else:  # Whole numbers make ties.
            problem = replace(problem, y=np.append(np.ceil(2 * problem.y[1:]), 1))
        m, weight = rng.integers(-16, 16, N_ROWS) / 16, rng.integers(1, 8, N_ROWS) / 4
        X, heavy = rng.permutation(N_ROWS)[:, None] % 2, weight * HEAVY
        problem = replace(problem, X=X, rounds=1, weight=heavy, base_margin=m)
        fitted = impl.fit(problem.with_params(**{"lambda": 1e4 * HEAVY, "eta": 1}))
        (tree,), ((metric,),) = fitted.model.trees, fitted.history.values()
        loss, moved = LOSSES[name], np.float32(m) + tree.leaf_values(X)
        count = heavy.sum() if name == "survival:aft" else heavy[problem.y > 0].sum()
        expected = loss(problem, moved.astype(float), heavy) / count
        assert abs(metric - expected) < 1e-7, f"{name}: the metric is {metric}, not {expected}"

        for leaf in tree.nodes[tree.nodes["left"] < 0]:
            rows = tree.leaf_values(X) == leaf["value"]
            below, at, above = (loss(problem, m + s * rows, weight) for s in (-STEP, 0, STEP))
            slope, bend = (above - below) / (2 * STEP), (above - 2 * at + below) / STEP**2
            hess = float(leaf["cover"]) / HEAVY
            grad, error = -leaf["value"] * (hess + 1e4), DIFFERENCE_ERROR * (1 + abs(slope) + bend)
            assert abs(grad - slope) < error, f"{name}: gradient {grad}, but the slope is {slope}"
            most = bend + error if (name, noise) == ("survival:aft", "normal") else np.inf
            assert bend - error < hess < most, f"{name}: Hessian {hess}, against {bend}"


@law(
    examples=6,
    needs={"exact"},
    seed=seeds,
    noise=st.sampled_from(list(NOISES)),
    unit=st.sampled_from([1, 1e-6, 1e9]),
    weight=st.sampled_from([1, 1 / 300, 1e6]),
)
def test_survival_learns_at_any_scale(
    impl: Target, seed: int, noise: str, unit: float, weight: float
) -> None:
    """From censored times in any unit, the survival objectives learn most of the true effect."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 2)).astype(np.float32)
    effect = 2 * np.sin(2 * X[:, 0]) + X[:, 1]
    chance = getattr(scipy.stats, NOISES[noise]).rvs(size=300, random_state=rng)
    time = unit * np.exp(effect + 0.3 * chance)
    end = unit * np.exp(rng.normal(1.5, 1, 300))
    seen, params = np.minimum(time, end), {"max_depth": 3, "max_bin": 32}
    aft = {"objective": "survival:aft", "aft_loss_distribution": noise}
    common = Problem(params, X, seen, 40, weight=np.full(300, weight))
    for problem in (
        replace(common, censoring=np.where(time < end, 1, np.inf)).with_params(**aft),
        replace(common, y=np.where(time < end, seen, -seen)).with_params(objective="survival:cox"),
    ):
        margins = impl.fit(problem).margins(X)
        if problem.objective == "survival:aft":
            error = np.mean(np.square(margins - np.log(unit) - effect)) / effect.var()
        else:  # A higher hazard means a shorter time.
            error = 1 + np.corrcoef(margins, effect)[0, 1]
        assert error < 0.5, f"{problem.objective} leaves {error:.0%} of the effect unexplained"
