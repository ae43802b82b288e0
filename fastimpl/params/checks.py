"""Refusals of parameters that would otherwise be ignored: mistyped names and unread values."""

from collections.abc import Collection, Iterable
from typing import Any

from fastimpl.params.table import BY_ANY_NAME, PARAMETERS
from fastimpl.runtime.errors import XGBoostError, warn

MOST_EDITS = 2
# An estimator takes these itself, and hands any other name on, so their misspellings arrive here.
_OF_ESTIMATORS = (
    "early_stopping_rounds",
    "enable_categorical",
    "feature_types",
    "feature_weights",
    "importance_type",
    "n_estimators",
    "validation_fraction",
)
_WAY_OUT = "validate_parameters=False skips this check."


def check_unknown(names: list[str], verbosity: int | None) -> None:
    """Refuse a name that is close to a real one, and warn of the others."""
    from difflib import get_close_matches

    for name in sorted(set(names).difference(_OF_ESTIMATORS)):
        distance, meant = min(
            (_edits(name, real), real) for real in (*BY_ANY_NAME, *_OF_ESTIMATORS)
        )
        if distance <= MOST_EDITS:
            raise XGBoostError(f"Unknown parameter {name!r}; did you mean {meant!r}? {_WAY_OUT}")
    listed = ", ".join(f'"{name}"' for name in sorted(names))
    close = [match for name in names for match in get_close_matches(name, BY_ANY_NAME, 1, 0.75)]
    hint = f" Did you mean {', '.join(close)}?" if close else ""
    warn(f"Parameters: {{ {listed} }} are not used.{hint}", verbosity=verbosity)


def _edits(typed: str, real: str) -> int:
    """Count the insertions, deletions, replacements and swaps between two names, ignoring case."""
    a, b = typed.lower(), real
    if abs(len(a) - len(b)) > MOST_EDITS:
        return MOST_EDITS + 1
    table = [[i + j for j in range(len(b) + 1)] for i in range(len(a) + 1)]
    for i in range(len(a)):
        for j in range(len(b)):
            best = min(table[i][j] + (a[i] != b[j]), table[i][j + 1] + 1, table[i + 1][j] + 1)
            if i and j and (a[i], a[i - 1]) == (b[j - 1], b[j]):
                best = min(best, table[i - 1][j - 1] + 1)
            table[i + 1][j + 1] = best
    return table[-1][-1]


def is_read(name: str, users: Iterable[str]) -> bool:
    """Tell whether a parameter has any effect under these objectives and metrics."""
    readers = PARAMETERS[name].readers
    return not readers or any(user.startswith(readers) for user in users)


def refuse_unread(params: Any, names: Collection[str], users: Collection[str]) -> None:
    """Refuse any of these parameters that is set, but that none of the `users` reads."""
    for name in sorted(names):
        value, row = getattr(params, name), PARAMETERS[name]
        if value != row.default and not is_read(name, users):
            raise XGBoostError(
                f"{name}={value!r} has no effect with {' and '.join(users)}; remove it, or use "
                f"{' or '.join(row.readers)}. {_WAY_OUT}"
            )
