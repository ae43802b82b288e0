"""Check the laws on the user's own data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import fastimpl
from fastimpl.params import Params, parse_params
from fastimpl.params.table import PORTABLE
from properties.laws import Law, all_laws
from properties.problem import Problem
from properties.report import Report
from properties.runner import Plan, run
from properties.targets import load_target
from refimpl.params import ALIASES

MAX_CELLS = 2**28  # The laws hold several dense copies of the table.


def verify(
    X: Any,
    y: Any,
    params: Mapping[str, Any] | None = None,
    num_boost_round: int = 10,
    *,
    target: str = "fastimpl",
    devices: Sequence[str] | None = None,
    seed: int = 0,
    timeout: float = 3600,
    jobs: int | None = None,
    **fields: Any,
) -> Report:
    """Check every law that applies to your own data and parameters.

    Parameters
    ----------
    X, y
        Features and labels, in any form that `fastimpl.DMatrix` takes.
    params, num_boost_round
        The training parameters and the number of rounds, as in `fastimpl.train`.
    target
        The library to check, named as for `load_target`.
    devices
        The devices to check. By default, the one that `params` names.
    seed
        Chooses whatever else the laws draw, such as thread counts and row orders.
    timeout
        The seconds after which one example counts as hanging.
    jobs
        The number of worker processes. By default, one for each core, up to 8.
    **fields
        More arguments of `DMatrix`, such as `weight`, `qid`, `base_margin` and `feature_types`.

    Returns
    -------
    Report
        The result of each law on each device. The results of failed laws contain your data.
    """
    if num_boost_round < 1:
        raise ValueError(f"num_boost_round={num_boost_round} trains nothing; pass 1 or more.")
    params = dict(params or {})
    problem = read_problem(fastimpl.DMatrix(X, y, **fields), params, num_boost_round)
    impl = load_target(target)
    if lacking := impl.lacks(problem):
        raise ValueError(f"target={target!r} cannot take {', '.join(lacking)}; leave that out.")
    plan = Plan(target, seed=seed, timeout=timeout, problem=problem)
    named = [devices] if isinstance(devices, str) else devices
    chosen = plan.devices(named or [params.get("device", "cpu")])
    return run(plan, laws_for(problem), chosen, jobs)


def laws_for(problem: Problem) -> list[Law]:
    return [law for law in all_laws().values() if law.applies_to and law.applies_to(problem)]


def read_problem(matrix: Any, params: dict[str, Any], rounds: int) -> Problem:
    """Convert a matrix to a `Problem` of plain arrays that trains to the same model.

    Category levels are numbered in order of their values.
    """
    schema, info, shape = matrix.schema, matrix.info, (matrix.num_row(), matrix.num_col())
    if info.labels is None or not 0 < shape[0] * shape[1] <= MAX_CELLS:
        raise ValueError(f"X has shape {shape}; pass labelled data of 1 to {MAX_CELLS:,} cells.")
    entries = matrix.get_data().tocoo()
    X = np.full(shape, np.nan, np.float32)
    X[entries.row, entries.col] = entries.data
    for column, ranks in schema.ranks.items():
        present = ~np.isnan(X[:, column])
        X[present, column] = ranks[X[present, column].astype(int)]

    sizes = None if info.group_ptr is None else np.diff(info.group_ptr)
    if sizes is not None and not sizes.all():
        raise ValueError(f"group has no rows in query {sizes.argmin()}; leave that query out.")
    margin = None if info.base_margin is None else info.base_margin.reshape(shape[0], -1)
    types = ["c" if has_levels else "q" for has_levels in schema.categorical]
    return Problem(
        _plain_params(parse_params(params), schema.names, shape[1]),
        X,
        _without_spare_axis(info.labels),
        rounds,
        weight=info.weights,
        qid=None if sizes is None else np.repeat(np.arange(len(sizes)), sizes),
        base_margin=None if margin is None else _without_spare_axis(margin),
        feature_types=types if "c" in types else None,
        feature_weights=info.feature_weights,
        feature_names=matrix.feature_names,
        feature_levels={column: sorted(levels) for column, levels in schema.levels.items()},
    )


def _plain_params(params: Params, names: Sequence[str] | None, n_features: int) -> dict[str, Any]:
    """Return the given parameters that shape a model, in the form that the strategies draw."""
    plain = {ALIASES.get(name, name): v for name, v in params.given.items() if name in PORTABLE}
    plain = {name: list(v) if isinstance(v, tuple) else v for name, v in plain.items()}
    if plain.pop("monotone_constraints", None):
        plain["monotone_constraints"] = tuple(params.monotone(names, n_features).tolist())
    if plain.pop("interaction_constraints", None):
        plain["interaction_constraints"] = str(params.interaction_groups(names, n_features))
    return plain


def _without_spare_axis(array: np.ndarray) -> np.ndarray:
    return array[:, 0] if array.shape[1] == 1 else array
