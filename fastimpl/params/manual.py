"""Prints the parameter reference: `python -m fastimpl.params.manual > docs/parameters.md`."""

from collections.abc import Iterable
from textwrap import fill

from fastimpl.params import table

_INTRODUCTION = """\
# Parameters

Generated from the parameter table by `python -m fastimpl.params.manual > docs/parameters.md`.

`train`, `cv`, `Booster.set_param` and the estimators take these under any of their names. Values
may also be XGBoost's text for them, and `None` means "not given". A bad value is an `XGBoostError`,
and so are two names for one parameter with different values.

Two more mistakes are refused, unless `validate_parameters` is false: a name within two edits of a
real one, and a value other than the default that neither the objective nor a metric reads, such as
`scale_pos_weight` with three classes. Any other unknown name gives a warning. Parameters that come
from a file, a pickle or `load_config` are not checked.
"""


def manual() -> str:
    """Return the text of docs/parameters.md."""
    sections = {
        "Trees": table.TREES,
        "Objectives and metrics": table.LEARNING,
        "Dropout and linear models": table.BOOSTERS,
        "Running (model files do not keep these)": table.RUNNING,
        "Refused at any other value": table.RESTRICTED,
    }
    inert = fill(", ".join(f"`{name}`" for name in table.WITHOUT_EFFECT) + ".", 100)
    parts = [f"## {title}\n\n{_table(rows)}" for title, rows in sections.items()]
    return "\n".join([_INTRODUCTION, *parts, f"## Accepted, without effect\n\n{inert}\n"])


def _table(rows: Iterable[table.Parameter]) -> str:
    lines = ["| Name | Default | Values | Meaning |\n", "|---|---|---|---|\n"]
    for row in rows:
        names = ", ".join(f"`{name}`" for name in (row.name, *row.aliases))
        default = "" if row.default in (None, ()) else f"`{row.default!r}`"
        lines.append(f"| {names} | {default} | {row.kind} | {row.meaning} |\n")
    return "".join(lines)


if __name__ == "__main__":
    print(manual(), end="")
