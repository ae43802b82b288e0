"""Fixed problems for the edge cases and exact ties that drawn problems seldom reach."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from properties.divergence import Mismatch, Refused
from properties.laws import law
from properties.problem import Problem, Setup
from properties.strategies import OBJECTIVES, RANKING, ordinary_problem
from properties.targets import Target
from properties.test_reference import assert_equals_reference

N_ROWS = 40


def _start(objective: str) -> Problem:
    problem = ordinary_problem(objective, np.random.default_rng(0), N_ROWS)
    metrics = list(OBJECTIVES[objective].metrics)
    problem = problem.with_params(eval_metric=metrics, min_child_weight=0, max_depth=2)
    return replace(problem, rounds=2)


def _corners_of_every_objective(objective: str) -> Iterator[tuple[str, Problem]]:
    problem, rng = _start(objective), np.random.default_rng(1)
    y, shape = problem.y, (N_ROWS, problem.n_outputs)
    n_weights = N_ROWS if problem.qid is None else len(set(problem.qid))
    whole = replace(problem, y=np.ceil(y))
    usual = problem.with_params(min_child_weight=1, alpha=0.01, gamma=0.01)

    yield "only ones", replace(problem, y=np.ones_like(y))
    if OBJECTIVES[objective].domain != "positive":
        yield "only zeros", replace(problem, y=np.zeros_like(y))
    yield "heavy positives, which most objectives ignore", whole.with_params(scale_pos_weight=3)
    yield "margins on the labels", replace(whole, base_margin=np.ones(shape) * whole.y[:, None])
    yield "margins past the labels", replace(whole, base_margin=np.ones(shape) * 4 * y[:, None] - 2)
    yield "margins that stay 0", replace(whole.with_params(eta=0), base_margin=np.zeros(shape))
    yield "margins far from 0", replace(problem, base_margin=rng.normal(500, 1, shape))
    yield "margins far apart", replace(problem, base_margin=rng.normal(0, 400, shape))
    yield "tiny weights", replace(problem, weight=rng.uniform(1e-5, 1e-4, n_weights))
    yield "weights far apart", replace(problem, weight=10.0 ** rng.integers(-12, 3, n_weights))
    yield "no weight", replace(problem, weight=np.zeros(n_weights))
    yield "weights that sum to 1", replace(usual, weight=np.full(n_weights, 1 / n_weights))
    domain = OBJECTIVES[objective].domain
    if domain in ("real", "positive", "count", "share"):
        for scale in (1e-9, 1e-4) if domain == "share" else (1e-9, 1e-4, 1e3, 1e9):
            yield f"labels times {scale:g}", replace(usual, y=y * scale)
    if domain in ("real", "positive", "count"):
        for offset in (1e4, 3e6):
            yield f"labels near {offset:g}", replace(usual, y=y + offset)
        long = usual.take(np.arange(3 * N_ROWS) % N_ROWS)
        for wild in (1e6, 1e12):
            yield f"a label of {wild:g}", replace(long, y=np.append(long.y[1:], wild))
    if objective in RANKING:
        yield "one long query", replace(problem, qid=np.zeros(N_ROWS, int))
        yield "no rows", replace(problem, X=problem.X[:0], y=y[:0], qid=None)


def _other_corners() -> Iterator[tuple[str, Problem]]:
    squared, rng = _start("reg:squarederror"), np.random.default_rng(2)
    tie = {"lambda": 0, "gamma": 2}
    yield "a gain of exactly gamma", Problem(tie, np.array([[0.0], [1]]), np.array([-1.0, 1]))
    few = replace(squared, feature_weights=np.array([0, 0, 0, 1.0]))
    yield "fewer features of weight than are drawn", few.with_params(colsample_bytree=0.75)

    approx = squared.with_params(tree_method="approx", max_bin=5)
    yield "approx with heavy positives", replace(approx, y=np.sign(squared.y))
    targets = replace(approx, y=rng.normal(size=(N_ROWS, 3)), weight=rng.uniform(0, 3e38, N_ROWS))
    yield "approx with Hessians whose sum saturates", targets.with_params(scale_pos_weight=1)
    signs = np.sign(squared.y).clip(0)
    yield "infinite losses of no weight", replace(squared, y=signs, weight=signs)
    positives = replace(squared, y=np.ones(N_ROWS))
    yield "only positives, of no weight", positives.with_params(scale_pos_weight=0)

    logistic = _start("binary:logistic").with_params(scale_pos_weight=1)
    for label in (0, 1):
        yield f"a mean label of {label}", replace(logistic, y=np.full(N_ROWS, label))
    yield "a base score that float32 rounds", logistic.with_params(base_score=0.999)
    silent = logistic.with_params(eval_metric=None, disable_default_eval_metric=True)
    yield "no metric at all", silent

    sampled = squared.with_params(sampling_method="gradient_based", subsample=0.6, base_score=0)
    for loss in ("huber", "cauchy"):
        far = replace(sampled, y=squared.y + 9, custom_loss=loss)
        yield f"a sample without curvature under {loss}", far
        yield f"a sample with some curvature under {loss}", replace(far, y=squared.y)
    skewed = replace(sampled, weight=rng.lognormal(0, 3, N_ROWS))
    yield "a sample with many certain rows", skewed
    yield "a sample of every row of weight", replace(sampled, weight=1.0 * (squared.y > 1))

    ones = replace(_start("reg:quantileerror"), y=np.ones(N_ROWS))
    yield "residuals of exactly 1", ones.with_params(base_score=0)
    ends = replace(ones, y=squared.y, weight=signs).with_params(quantile_alpha=[0, 1])
    yield "the least and greatest labels of weight", ends
    classes = _start("multi:softprob")
    yield "an absent class", replace(classes, y=classes.y % 2)

    clicks = replace(_start("rank:ndcg").with_params(lambdarank_unbiased=True), rounds=4)
    yield "a norm on position biases", clicks.with_params(lambdarank_bias_norm=2.5)
    yield "biases without a click", replace(clicks, y=np.zeros(N_ROWS))
    yield "the top never clicked", replace(clicks, y=clicks.y * (np.arange(N_ROWS) % 10 > 0))
    long = replace(clicks, qid=np.zeros(N_ROWS, int)).with_params(lambdarank_pair_method="mean")
    yield "more positions than biases", long
    for spread in (0.1, 5, 400):
        spaced = replace(clicks, base_margin=rng.normal(0, spread, N_ROWS))
        spaced = replace(spaced, weight=np.array([1, 1e-12, 1e-3, 0]))
        for method in ("topk", "mean"):
            settings = {"lambdarank_pair_method": method, "lambdarank_bias_norm": 0}
            yield f"biases of {method}, margins {spread} apart", spaced.with_params(**settings)


def corners() -> Iterator[tuple[str, Problem]]:
    for objective in OBJECTIVES:
        yield from _corners_of_every_objective(objective)
    yield from _other_corners()


@law(needs={"exact"})
def test_equal_models_in_corners(impl: Target) -> None:
    """The model equals the reference's at exact ties and at extreme labels, margins and weights."""
    for name, problem in corners():
        impl.attempts.clear()  # Only the fit that fails needs to be traced.
        try:
            assert_equals_reference(impl, problem, Setup())
        except Refused:
            continue
        except Mismatch as error:
            message = f"{problem.objective}, {name}: {error}"
            raise Mismatch(message, error.divergence, error.size) from None
