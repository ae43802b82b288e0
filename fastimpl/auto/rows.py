"""Putting rows in an order that follows from their content, and dealing them into folds."""

from numbers import Integral
from typing import Any

import numpy as np

from fastimpl.formulas import exact_sum
from fastimpl.matrix.dmatrix import DMatrix
from fastimpl.sklearn.holdout import order_by_content

type Fold = tuple[np.ndarray, np.ndarray]  # The rows to train on, and those to test on.


class Rows:
    """The rows of positive weight, sorted so that no draw depends on the order they came in.

    Attributes:
        matrix: The sorted rows. Their weights average 1, as the candidates' penalties expect.
        order: The number that each sorted row has in the given matrix.
    """

    def __init__(self, given: DMatrix, groups: Any, seed: int, stratify: bool) -> None:
        self._n_given, self._given_groups = given.num_row(), groups
        groups = None if groups is None else _group_numbers(groups, self._n_given)
        self.order = order_by_content(given, seed, stratify, groups)
        self._groups = None if groups is None else groups[self.order]
        self.matrix = given.slice(self.order)
        if given.info.weights is not None:
            weights = self.matrix.get_weight().astype(np.float64)
            self.matrix.set_weight(weights / (exact_sum.total(weights) / len(weights)))

    def folds(self, cv: Any, usual: int, X: Any, y: Any) -> list[Fold]:
        """Return the folds of sorted rows that `cv` asks for, or else the `usual` number."""
        if cv is None or isinstance(cv, Integral):
            return self._dealt(None if cv is None else int(cv), usual)
        pairs = cv.split(X, y, self._given_groups) if hasattr(cv, "split") else cv
        places = np.full(self._n_given, -1)
        places[self.order] = np.arange(len(self.order))
        folds = []
        for pair in pairs:
            train, test = (np.sort(places[rows][places[rows] >= 0]) for rows in pair)
            if not (len(train) and len(test)) or np.isin(test, train).any():
                raise ValueError(
                    "Each fold of cv needs rows of positive weight to train on, and others to test."
                )
            folds.append((train, test))
        if not folds:
            raise ValueError("cv has no folds; pass (train rows, test rows) pairs or a splitter.")
        return folds

    def _dealt(self, count: int | None, usual: int) -> list[Fold]:
        """Deal out rows in turn, which spreads each class and the copies of each row evenly.

        Groups are dealt whole, from the largest down.
        """
        turns = np.arange(len(self.order))
        if self._groups is not None:
            _, firsts, group, sizes = np.unique(self._groups, True, True, True)
            turns = np.argsort(np.lexsort([firsts, -sizes]))[group]
        n_units = int(turns.max()) + 1
        count = max(min(usual, n_units), 2) if count is None else count
        if not 2 <= count <= n_units:
            unit = "sample(s)" if self._groups is None else "group(s)"
            raise ValueError(
                f"Cannot make {count} folds of {n_units} {unit}; at least 2 folds are needed, with "
                "one in each."
            )
        fold = turns % count
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]


def _group_numbers(groups: Any, n_rows: int) -> np.ndarray:
    values = np.asarray(groups)
    if values.shape != (n_rows,):
        raise ValueError(
            f"groups has shape {values.shape}; pass one value for each of {n_rows} rows."
        )
    return np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[
        1
    ]
