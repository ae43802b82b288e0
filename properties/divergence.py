"""The ways in which the check of a law can end early: a mismatch, a skip or a refusal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis.errors import UnsatisfiedAssumption


@dataclass(frozen=True)
class Divergence:
    """The first place at which two runs differ."""

    stage: str  # cuts, gradients, histogram, split, leaf, prediction or metric
    what: str
    found: str
    expected: str
    round: int | None = None
    tree: int | None = None  # counted from the model's first tree
    node: int | None = None
    feature: int | None = None
    feature_name: str | None = None

    def __str__(self) -> str:
        places = [(name, getattr(self, name)) for name in ("round", "tree", "node", "feature")]
        where = "".join(f", {name} {value}" for name, value in places if value is not None)
        name = "" if self.feature_name is None else f" ({self.feature_name!r})"
        return f"{self.stage}{where}{name}: {self.what} is {self.found}, against {self.expected}"


class Mismatch(AssertionError):
    """Two results that should agree do not. `size` is their relative difference."""

    def __init__(self, message: str, divergence: Divergence | None = None, size: float = 0) -> None:
        super().__init__(message)
        self.divergence, self.size = divergence, size


class Skip(Exception):
    """Raise `Skip(reason)` in a law that cannot be checked on this target or machine."""


class Refused(Exception):
    """The target rightly refused a problem, as the reference does and for the same cause."""


class Unsupported(UnsatisfiedAssumption):
    """An adapter raises this for a problem that its library does not offer. Another is drawn."""


def first_unequal(found: Any, expected: Any) -> tuple[int, ...] | None:
    """Return the first index at which two arrays of one shape differ in any bit, or None.

    All NaNs count as equal.
    """
    found, expected = np.asarray(found), np.asarray(expected)
    unequal = found != expected
    if found.dtype.kind == "f":
        unequal = unequal | (np.signbit(found) != np.signbit(expected))
        unequal = unequal & ~(np.isnan(found) & np.isnan(expected))
    if not unequal.any():
        return None
    return tuple(map(int, np.unravel_index(np.argmax(unequal), unequal.shape)))
