"""What a metric is, and what it is given to prepare itself for a matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from fastimpl.backends.protocol import Scores
from fastimpl.data.info import MetaInfo
from fastimpl.objectives import Objective, domains
from fastimpl.objectives.base import check_one_target
from fastimpl.objectives.domains import REAL

type Scorer = Callable[[Scores], float]


class Request(NamedTuple):
    """A metric's full name, with the objective and the matrix that it is to be computed for."""

    name: str
    argument: str  # The text after "@" in the name, if there is any.
    objective: Objective
    info: MetaInfo
    n_rows: int


class Metric(NamedTuple):
    """A row of the table of metrics.

    `prepare` checks the labels, does once all the work that needs no margins, and returns the
    function that computes the metric from a matrix's `Scores`.
    """

    prepare: Callable[[Request, Metric], Scorer]
    formula: str
    labels: domains.Domain = REAL
    suffix: str = ""  # A regular expression for what may follow the name.
    argument: Callable[[Request], Any] = lambda request: 0.0  # Gives the formula's argument.
    finish: Callable[[float], float] = float  # Is applied to the mean loss.
    fields: tuple[str, ...] = ("label",)  # The row fields of a matrix that the metric reads.


def class_count(request: Request) -> int:
    """Return the number of classes, after checking that the labels are class numbers."""
    count = request.objective.n_outputs(request.info)
    check_one_target(request.info, f"the metric {request.name}")
    domains.classes(count).check(request.info.held.labels, f"the metric {request.name}")
    return count
