"""Check the laws on the user's own data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import fastimpl
from fastimpl.engine.missing import MissingRule
from fastimpl.params import Params, parse_params
from fastimpl.params.table import PORTABLE
from properties.laws import Law, all_laws
from properties.models import usage_of
from properties.problem import Problem
from properties.report import Report
from properties.runner import run
from properties.worker import Plan
from refimpl.params import ALIASES

MAX_CELLS = 2**28  # The laws hold several dense copies of the table.


def verify(
    X: Any,
    y: Any,
    params: Any = None,
    num_boost_round: int | None = None,
    *,
    target: str = "fastimpl",
    devices: Sequence[str] | None = None,
    seed: int = 0,
    timeout: float = 3600,
    jobs: int | None = None,
    include_data: bool = False,
    **fields: Any,
) -> Report:
    """Check every law that applies to your own data and parameters.

    Parameters
    ----------
    X, y
        Features and labels, in any form that `fastimpl.DMatrix` takes.
    params, num_boost_round
        The training parameters and the number of rounds (10 by default), as in `fastimpl.train`.
        `params` may instead be an estimator. A copy is fitted, and the laws check that fit.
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
    include_data
        Let the results of failed laws hold your rows, which their replay scripts need.
    **fields
        More arguments of `DMatrix`, such as `weight`, `qid`, `base_margin` and `feature_types`.
        With an estimator, they are arguments of its `fit`.

    Returns
    -------
    Report
        The result of each law on each device.
    """
    if hasattr(params, "get_xgb_params"):
        if num_boost_round is not None:
            raise ValueError("An estimator has its own n_estimators; leave num_boost_round out.")
        booster, matrix = _fit_estimator(params, X, y, fields)
        rounds = booster.num_boosted_rounds()
    else:
        matrix = fastimpl.DMatrix(X, y, **fields)
        booster = fastimpl.Booster(params, [matrix])
        rounds = 10 if num_boost_round is None else num_boost_round
    if rounds < 1:
        raise ValueError(f"num_boost_round={rounds} trains nothing; pass 1 or more.")
    problem = read_problem(matrix, booster.params.given, rounds)
    problem = replace(problem, usage=usage_of(booster.model))
    plan = Plan(target, seed=seed, timeout=timeout, problem=problem, include_data=include_data)
    named = [devices] if isinstance(devices, str) else devices
    return run(plan, laws_for(problem), named or [booster.params.device], jobs)


def _fit_estimator(estimator: Any, X: Any, y: Any, fields: dict[str, Any]) -> tuple[Any, Any]:
    """Fit our counterpart of an estimator, and return its booster and its training rows."""
    from fastimpl.sklearn import labels  # scikit-learn is slow to import.

    settings = estimator.get_params(deep=False)
    if callable(settings["objective"]) or settings["callbacks"]:
        raise ValueError("The laws cannot run a custom objective or callbacks; leave those out.")
    if isinstance(estimator, fastimpl.AutoClassifier | fastimpl.AutoRegressor):
        raise ValueError("The laws check one fit, and not a blend; use `lockstep reproduce`.")
    names = (base.__name__ for base in type(estimator).__mro__)
    fitted = getattr(fastimpl, next(name for name in names if name in fastimpl.__all__))(**settings)
    fields = {"weight" if name == "sample_weight" else name: v for name, v in fields.items()}
    renamed = {"sample_weight" if name == "weight" else name: v for name, v in fields.items()}
    fitted.fit(X, y, **renamed, verbose=False)
    if hasattr(fitted, "classes_"):
        y = labels.encode(labels.read_labels(y), fitted.classes_)
    if isinstance(fitted, fastimpl.XGBRanker):
        X, qid = fitted._split_qid(X)
        fields |= {} if qid is None else {"qid": qid}
    fields = {name: v for name, v in fields.items() if "eval_" not in name}
    fields |= {name: settings[name] for name in ("feature_types", "feature_weights")}
    return fitted.get_booster(), training_matrix(fitted.get_booster(), X, y, **fields)


def training_matrix(booster: Any, X: Any, y: Any, **fields: Any) -> Any:
    """Build the `DMatrix` that trained a model, from all the rows that its fit was given.

    An estimator may have taken some values as missing, and held some rows out.
    """
    from fastimpl.sklearn import holdout  # scikit-learn is slow to import.

    notes = booster.model.estimator
    rule = MissingRule.from_notes(notes)
    matrix = fastimpl.DMatrix(rule.convert(X), y, missing=rule.missing, **fields)
    if held_out := notes.get("held_out"):
        fraction, stratified = held_out["fraction"], held_out["stratified"]
        return holdout.split(matrix, fraction, booster.params.seed, stratified)[0]
    return matrix


def laws_for(problem: Problem) -> list[Law]:
    return [law for law in all_laws().values() if law.applies_to and law.applies_to(problem)]


def read_problem(matrix: Any, params: Mapping[str, Any], rounds: int) -> Problem:
    """Convert a matrix to a `Problem` of plain arrays that trains to the same model.

    Category levels are numbered in order of their values.
    """
    schema, info, shape = matrix.schema, matrix.info, (matrix.num_row(), matrix.num_col())
    targets = _targets(matrix, params)
    if targets is None or not 0 < shape[0] * shape[1] <= MAX_CELLS:
        raise ValueError(f"X has shape {shape}; pass labelled data of 1 to {MAX_CELLS:,} cells.")
    entries = matrix.get_data().tocoo()
    X = np.full(shape, np.nan, np.float32)
    X[entries.row, entries.col] = entries.data
    if matrix.remainders is not None:
        exact = X.astype(np.longdouble) + matrix.remainders.toarray()  # This holds any int64.
        rounded = exact.astype(np.float64)
        X = rounded if np.array_equal(rounded, exact, equal_nan=True) else exact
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
        rounds=rounds,
        **targets,
        weight=info.weights,
        qid=None if sizes is None else np.repeat(np.arange(len(sizes)), sizes),
        base_margin=None if margin is None else _without_spare_axis(margin),
        feature_types=types if "c" in types else None,
        feature_weights=info.feature_weights,
        feature_names=matrix.feature_names,
    )


def _targets(matrix: Any, params: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return a problem's `y`, and its `censoring` if the labels are bounds, or None if absent."""
    lower, upper = (matrix.get_float_info(f"label_{end}_bound") for end in ("lower", "upper"))
    if params.get("objective") != "survival:aft" or not len(lower):
        labels = matrix.info.labels
        return None if labels is None else {"y": _without_spare_axis(labels)}
    y = np.where(lower > 0, lower, upper)
    if not np.isfinite(y).all():
        raise ValueError(f"Row {np.isfinite(y).argmin()} has no bound at all; leave it out.")
    return {"y": y, "censoring": np.where(lower > 0, upper.astype(np.float64) / y, 0)}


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
