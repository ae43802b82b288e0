"""A cluster makes the model that one process makes."""

import importlib.util
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from properties.compare import assert_same_model, assert_same_values
from properties.divergence import Skip
from properties.laws import law
from properties.problem import Problem, Setup
from properties.strategies import RANKING, SURVIVAL, problems, seeds
from properties.targets import Target
from properties.test_precision import with_wide_columns
from properties.test_vector_leaves import VECTOR_LEAVES

_SAMPLED: dict[str, list[Any]] = {"subsample": [0.5, 0.9, None], "colsample_bynode": [None, 0.7]}
_SHAPES = ["small", "small", "tiny", "wide", "sparse", "long"]


@law(
    examples=2,
    needs={"lockstep"},
    slow=True,
    problem=problems(shape=_SHAPES, params=_SAMPLED, categorical=True),
    ranking=problems(RANKING, params=_SAMPLED),
    vector=problems(["multi:softprob"], params=_SAMPLED | VECTOR_LEAVES),
    seed=seeds,
)
def test_workers(
    impl: Target, problem: Problem, ranking: Problem, vector: Problem, seed: int
) -> None:
    """One, two and three Dask workers give the one-process model, however rows are partitioned."""
    rng = np.random.default_rng(seed)
    for each in (problem, ranking, vector):
        _assert_workers_agree(impl, each, rng)


@law(
    examples=2,
    needs={"lockstep"},
    slow=True,
    each=st.tuples(*(problems([name], params=_SAMPLED) for name in SURVIVAL)),
    seed=seeds,
)
def test_workers_on_survival(impl: Target, each: tuple[Problem, ...], seed: int) -> None:
    """Dask workers give the one-process model under the survival objectives."""
    for problem in each:
        _assert_workers_agree(impl, problem, np.random.default_rng(seed))


@law(
    examples=2,
    needs={"lockstep"},
    slow=True,
    problem=problems(shape=_SHAPES, params=_SAMPLED),
    seed=seeds,
)
def test_workers_on_wide_values(impl: Target, problem: Problem, seed: int) -> None:
    """Dask workers give the one-process model of numbers beyond 2^24, also with dropout."""
    rng = np.random.default_rng(seed)
    problem = with_wide_columns(problem, rng)
    _assert_workers_agree(impl, problem, rng)
    dropout = problem.with_params(rate_drop=0.5, one_drop=True)
    _assert_workers_agree(impl, replace(dropout, rounds=3), rng)


def _assert_workers_agree(impl: Target, problem: Problem, rng: np.random.Generator) -> None:
    if not all(map(importlib.util.find_spec, ("distributed", "pyarrow"))):
        raise Skip("needs Dask; install lockstep-boost[dask]")
    from properties.clusters import N_WORKERS, shared_client

    client = shared_client()
    expected = impl.fit(problem, Setup(held_out=True))
    custom = (lambda margins, _: problem.custom_gradients(margins)) if problem.custom_loss else None
    for n_workers in range(1, N_WORKERS + 1):
        dtrain, dtest = (
            _matrix(impl, client, rows, n_workers, rng)
            for rows in (problem, replace(problem, X=problem.unseen_rows()))
        )
        found = impl.library.dask.train(
            client,
            problem.params | {"device": impl.device, "verbosity": 0, "validate_parameters": False},
            dtrain,
            problem.rounds,
            evals=[(dtrain, "train"), (dtest, "test")],
            obj=custom,
            verbose_eval=False,
        )
        assert_same_model(impl, found["booster"], expected.booster)
        assert found["booster"].save_raw() == expected.booster.save_raw(), "the files differ"
        for name, values in expected.history.items():
            data, metric = name.split("-", 1)
            assert_same_values(impl, found["history"][data][metric], values, f"values of {name}")


def _matrix(impl: Target, client: Any, problem: Problem, n_workers: int, rng: Any) -> Any:
    """Build a `DaskDMatrix` with each field partitioned in its own random way.

    Partitions may be empty, and may end within a query.
    """
    from properties.clusters import placed

    def spread(values: np.ndarray | None, count: int) -> Any:
        if values is None:
            return None
        ends = np.sort(rng.integers(len(values) + 1, size=count - 1)).tolist()
        return placed(client, values, ends, rng.permutation(count) % n_workers)

    fields = {name: getattr(problem, name) for name in ("weight", "qid", "base_margin")}
    return impl.library.dask.DaskDMatrix(
        client,
        spread(problem.X, n_workers + rng.integers(4)),
        **{name: spread(values, rng.integers(1, 4)) for name, values in problem.targets.items()},
        feature_types=problem.feature_types,
        feature_weights=problem.feature_weights,
        **{name: spread(values, rng.integers(1, 3)) for name, values in fields.items()},
    )
