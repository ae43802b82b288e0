"""Lists of dicts stored by column, so that a model file needs no Python object for each value."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np


class Runs(NamedTuple):
    """A ragged array: one array for each record, stored end to end.

    Record `i` has `values[starts[i] : starts[i + 1]]`.
    """

    values: np.ndarray  # contiguous
    starts: np.ndarray  # int64


class Records:
    """A list of `count` dicts with the same keys, stored as one column of values for each key."""

    def __init__(self, count: int, columns: dict[str, Runs | list[Any]]) -> None:
        self.count, self.columns = count, columns

    @classmethod
    def of(cls, records: "Records | list[dict[str, Any]]") -> "Records":
        """Convert a list of dicts, using the first dict's keys. `Records` are returned as is."""
        if isinstance(records, Records):
            return records
        keys = records[0].keys() if records else ()
        return cls(len(records), {key: [record[key] for record in records] for key in keys})

    def sizes(self, key: str) -> np.ndarray:
        """Return the length of each record's array under `key`."""
        column = self.columns[key]
        if isinstance(column, Runs):
            return column.starts[1:] - column.starts[:-1]
        return np.fromiter(map(len, column), np.int64, self.count)

    def as_dicts(self) -> list[dict[str, Any]]:
        lists = [
            [column.values[a:b] for a, b in pairwise(column.starts.tolist())]
            if isinstance(column, Runs)
            else column
            for column in self.columns.values()
        ]
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*lists, strict=True)]
