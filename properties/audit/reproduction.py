"""Train a model again from its file's parameters and a table, and record the verdict."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import fastimpl
from fastimpl.formulas import ARITHMETIC_VERSION
from properties.audit.table_file import open_table
from properties.audit.training_table import Columns, Training, read_training
from properties.differences import model_difference
from properties.divergence import Divergence
from properties.fingerprinting import fingerprint
from properties.models import Model, read_model
from properties.page import render
from properties.report import environment
from properties.targets import load_target
from properties.targets.base import train_reference
from properties.user_data import read_problem

NOT_IN_A_FILE = (
    "A model file does not record a custom objective or metric, parameters that changed between "
    "rounds, feature weights, or other rows that earlier rounds were trained on."
)


@dataclass
class Record:
    """What was trained again, from what, and with which result. It holds none of the rows."""

    verdict: str  # "reproduced" or "differs"
    divergence: Divergence | None
    notes: list[str]
    model: dict[str, Any]
    data: dict[str, Any]
    parameters: dict[str, Any]
    run: dict[str, Any]
    environment: dict[str, str]

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1)

    def to_html(self) -> str:
        return render("record.html", record=self)


def reproduce(
    model_path: Path,
    data_path: Path,
    columns: Columns,
    target: str = "fastimpl",
    device: str = "cpu",
    from_round: int = 0,
) -> Record:
    """Train again, taking the file's first `from_round` rounds as given, and compare the models."""
    impl = load_target(target, device)
    impl.check_device()
    raw_model, raw_data = model_path.read_bytes(), data_path.read_bytes()
    booster = _open(raw_model, model_path)
    _refuse_what_cannot_be_trained(booster, columns, target, from_round)
    try:
        training = read_training(booster, open_table(raw_data, columns.label[0]), columns)
    except ValueError as error:
        raise ValueError(f"cannot use {str(data_path)!r}: {error}") from error

    stored, rounds, matrix = read_model(booster), booster.num_boosted_rounds(), training.matrix
    params = {name: getattr(booster.params, name) for name in ("booster", "objective")}
    params |= booster.params.portable()
    # Metrics shape no tree, and some need what only an evaluation set had.
    quiet = params | {"eval_metric": None, "disable_default_eval_metric": True}
    if search := booster.model.estimator.get("search"):
        params |= {name: getattr(booster.params, name) for name in search["fixed"]}
        again = _search_again(params | {"device": device}, search, training)
        found, params = replace(read_model(again), usage=stored.usage), params | {"search": search}
    elif target == "refimpl":
        reference = train_reference(read_problem(matrix, quiet, rounds))
        found = read_model(reference).with_usage(stored.usage)
    else:
        start = booster[:from_round] if from_round else None
        quiet |= {"device": device, "validate_parameters": False}
        again = fastimpl.train(quiet, matrix, rounds - from_round, xgb_model=start)
        found = replace(read_model(again), usage=stored.usage)

    divergence = model_difference(found, stored)
    if divergence and divergence.tree is not None:
        ends = np.cumsum(list(map(len, booster.model.rounds)))
        divergence = replace(divergence, round=int(np.searchsorted(ends, divergence.tree, "right")))
    notes = _taken_on_trust(booster, from_round)
    if divergence:
        notes = [*_likely_causes(booster, columns, divergence), NOT_IN_A_FILE]
    return Record(
        "differs" if divergence else "reproduced",
        divergence,
        notes,
        _describe(model_path, raw_model, stored) | {"arithmetic": booster.model.arithmetic},
        _describe(data_path, raw_data)
        | {"training_rows": matrix.num_row(), "unused_columns": training.unused_columns}
        | {name: value for name, value in asdict(columns).items() if value},
        params,
        {"target": target, "device": device, "from_round": from_round, "rounds": rounds}
        | {"fingerprint": fingerprint(found), "arithmetic": ARITHMETIC_VERSION},
        environment(load_target().version()),
    )


def _open(raw: bytes, path: Path) -> Any:
    try:
        return fastimpl.Booster(model_file=raw)
    except ValueError as error:
        raise ValueError(f"cannot use {str(path)!r} as the model: {error}") from error


def _search_again(params: dict[str, Any], search: dict[str, Any], training: Training) -> Any:
    """Repeat an automatic estimator's whole search, and return its blended booster."""
    from fastimpl.auto.rows import Rows  # scikit-learn is slow to import.
    from fastimpl.auto.search import Plan, Search

    start = fastimpl.Booster(params)
    rows = Rows(training.matrix, training.groups, start.params.seed, search["stratified"])
    plan = Plan.of(search["effort"], len(rows.order))
    folds = rows.folds(search["cv"], plan.n_folds, None, None)
    return Search(start, rows.matrix, folds, plan, None, None).booster


def _describe(path: Path, raw: bytes, model: Model | None = None) -> dict[str, Any]:
    facts = {"file": path.name, "sha256": hashlib.sha256(raw).hexdigest()}
    return facts if model is None else facts | {"fingerprint": fingerprint(model)}


def _refuse_what_cannot_be_trained(
    booster: Any, columns: Columns, target: str, from_round: int
) -> None:
    if booster.model.arithmetic is None:
        raise ValueError(
            "another library grew this model, and its file has no training parameters; compare it "
            "with a new fit by `lockstep diff`."
        )
    if not 0 <= from_round < (rounds := booster.num_boosted_rounds()):
        raise ValueError(
            f"the model has {rounds} rounds, so nothing is left to train from round {from_round}."
        )
    if from_round and target == "refimpl":
        raise ValueError("the reference cannot resume a model; leave out --target or --from-round.")
    if from_round and (booster.params.has_dropout or booster.params.is_linear):
        raise ValueError("later rounds have changed the earlier ones; leave out --from-round.")
    if search := booster.model.estimator.get("search"):
        if from_round or target == "refimpl":
            raise ValueError("this model's search cannot take --target or --from-round.")
        if search["cv"] == "given":
            raise ValueError("the file lacks the folds of cv; fit again and use `lockstep diff`.")
        if search["has_groups"] and not columns.groups:
            raise ValueError("this model was fitted with groups; name their column with --groups.")
    elif booster.params.objective.startswith("rank:") and not columns.query:
        raise ValueError("this is a ranking model; name the column of query ids with --query.")


def _taken_on_trust(booster: Any, from_round: int) -> list[str]:
    notes = []
    if from_round:
        notes.append(f"The first {from_round} rounds were taken from the file, and not checked.")
    if (best := booster.attr("best_iteration")) is not None:
        notes.append(f"That round {best} is the best was taken from the file, and not checked.")
    return notes


def _likely_causes(booster: Any, columns: Columns, divergence: Divergence) -> list[str]:
    """List what the file and the place of the divergence suggest, besides other data."""
    model, params, causes = booster.model, booster.params, []
    if model.arithmetic != ARITHMETIC_VERSION:
        causes.append(
            f"Version {model.arithmetic} of the arithmetic grew the model, and this release "
            f"has version {ARITHMETIC_VERSION}."
        )
    if divergence.what == "the intercept" and (model.base_score == 0.5).all():
        causes.append("An intercept of 0.5 suggests a custom objective.")
    if divergence.tree is not None and not ("search" in model.estimator or params.has_dropout):
        leaves = (nodes := model.trees[divergence.tree].nodes)[nodes["left"] < 0]
        leaf = leaves[np.abs(leaves["weight"]).argmax()]
        rate = leaf["value"] / (leaf["weight"] or np.nan) * params.num_parallel_tree
        if abs(rate - params.learning_rate) > 1e-4 * params.learning_rate:
            causes.append(
                f"Round {divergence.round} had the learning rate {rate:.4g}, and the last round "
                f"{params.learning_rate:.4g}: there was a schedule, or training was resumed."
            )
    if params.subsample < 1 or columns.query:
        causes.append("Rows were sampled or ranked, so they must be in their original order.")
    return causes
