"""What adapters share in putting a problem to their library."""

from collections.abc import Mapping
from typing import Any

from properties.divergence import Unsupported
from properties.problem import Problem, Setup
from refimpl.params import DEFAULTS


def renamed(problem: Problem, names: Mapping[str, str]) -> dict[str, Any]:
    """Return the parameters that `names` maps from XGBoost's names to the library's.

    One that the problem leaves out has XGBoost's default, or None if that is empty or absent.
    """
    given = {name: value for name, value in DEFAULTS.items() if value != ()} | problem.params
    return {new: given.get(old) for old, new in names.items()}


def stages(problem: Problem, setup: Setup) -> list[int]:
    """Return the number of rounds in each stage of a fit, which has two if it is resumed."""
    return list(filter(None, (setup.resume_after, problem.rounds - setup.resume_after)))


def refuse(library: str, cases: Mapping[str, Any]) -> None:
    """Raise `Unsupported` with the first description in `cases` whose condition is true."""
    for what, applies in cases.items():
        if applies:
            raise Unsupported(f"{library} does not take {what}")
