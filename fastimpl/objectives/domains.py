"""The labels that an objective or a metric can take."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastimpl.data.block import on_own_card, to_host
from fastimpl.runtime.errors import XGBoostError


class Domain(NamedTuple):
    """A set of valid labels: a description for error messages, and an elementwise test."""

    words: str
    holds: Callable[[np.ndarray], np.ndarray]

    def check(self, labels: Any, user: str) -> None:
        """Refuse labels outside the domain. `user` names the objective or metric in the error.

        Labels that lie on a cluster or a card are checked there, and fetched to name a bad one.
        """
        if labels is None or _satisfy(labels, self.holds):
            return
        labels = np.asarray(to_host(labels))
        inside = self.holds(labels)
        row, column = np.unravel_index(np.argmin(inside), labels.shape)
        raise XGBoostError(
            f"label must be {self.words} for {user}, but row {row} has {labels[row, column]:g}; "
            "recode the labels or choose another."
        )


@on_own_card
def _satisfy(labels: Any, holds: Callable[[Any], Any]) -> bool:
    return labels.satisfy(holds) if hasattr(labels, "satisfy") else bool(holds(labels).all())


def _whole_below(limit: int) -> Callable[[np.ndarray], np.ndarray]:
    return lambda y: (y >= 0) & (y < limit) & (y == np.floor(y))


def classes(count: int) -> Domain:
    """Return the domain of the class numbers from 0 to `count` - 1."""
    return Domain(f"a whole number in [0, num_class), with num_class={count},", _whole_below(count))


REAL = Domain("finite", np.isfinite)
PROBABILITY = Domain("in [0, 1]", lambda y: (y >= 0) & (y <= 1))
BINARY = Domain("0 or 1 (binary labels)", _whole_below(2))
POSITIVE = Domain("positive", lambda y: y > 0)
NON_NEGATIVE = Domain("non-negative", lambda y: y >= 0)
ABOVE_MINUS_ONE = Domain("greater than -1", lambda y: y > -1)
GRADE = Domain("a whole number from 0 to 31, unless ndcg_exp_gain is false,", _whole_below(32))
