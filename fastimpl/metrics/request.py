"""What a metric is, and what it is given to prepare itself for a matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from fastimpl.backends.protocol import Scores
from fastimpl.data.info import MetaInfo
from fastimpl.objectives import Objective, domains
from fastimpl.objectives.base import check_one_target
from fastimpl.objectives.domains import REAL

Scorer = Callable[[Scores], float]


class Request(NamedTuple):
    """A metric asked of a matrix."""

    name: str
    argument: str  # what follows "@", if anything
    objective: Objective
    info: MetaInfo
    n_rows: int


class Metric(NamedTuple):
    """`prepare` checks the labels and does, once, all that needs no margins."""

    prepare: Callable[[Request, Metric], Scorer]
    formula: str
    labels: domains.Domain = REAL
    suffix: str = ""  # a pattern for what may follow the name
    argument: Callable[[Request], Any] = lambda request: 0.0
    finish: Callable[[float], float] = float


def class_count(request: Request) -> int:
    count = request.objective.n_outputs(request.info)
    check_one_target(request.info, f"the metric {request.name}")
    domains.classes(count).check(request.info.labels, f"the metric {request.name}")
    return count
