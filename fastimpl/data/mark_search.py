"""Finding the marks of data that may come in parts. See "Wide values" in docs/arithmetic.md.

A cell is the set of wide values that round to one float32. Only crowded cells get marks, so a
column whose bins are far coarser than float32 costs one pass and is then treated like any other.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from fastimpl.data.block import Block, columns_of, split_wide
from fastimpl.data.marks import Marks
from fastimpl.data.wide import WIDE, pairs, remainders_in

type ByColumn = Mapping[int, np.ndarray]
# This applies a function to each part's block and `fixed_point_weights`, and gives the results.
type Visitor = Callable[[Callable[[Block, np.ndarray | None], Any]], Iterable[Any]]


def rounded_columns(block: Block) -> set[int]:
    """Return the columns in which a block has remainders."""
    remainders = split_wide(block)[1]
    if remainders is None:
        return set()
    return set(np.flatnonzero(np.diff(remainders.indptr)).tolist())


def find_marks(visit: Visitor, columns: Collection[int], max_bin: int) -> dict[int, Marks]:
    """Return the marks of those of the `rounded_columns` of all the parts that have any."""
    cells = _crowded_cells(visit, columns, max_bin) if columns else {}
    marks = {}
    for column, found in _joined(visit(partial(_values_in, cells)) if cells else ()).items():
        values = np.unique(np.concatenate(found))
        if len(later := values[1:][values.real[1:] == values.real[:-1]]):
            marks[column] = Marks(later)
    return marks


def _crowded_cells(visit: Visitor, columns: Collection[int], max_bin: int) -> ByColumn:
    crowded: dict[int, np.ndarray] = {}
    doubtful: dict[int, np.ndarray] = {}
    for column, found in _joined(visit(partial(_suspects, columns, max_bin))).items():
        cells = np.unique(np.concatenate([cells for cells, _ in found]))
        are_all = all(is_complete for _, is_complete in found) and len(cells) <= max_bin
        if len(cells):
            (crowded if are_all else doubtful)[column] = cells
    if doubtful:
        totals, weights = zip(*visit(partial(_weigh, doubtful)), strict=True)
        for column, found in _joined(weights).items():
            if (is_heavy := np.asarray(sum(found)) > sum(totals) // max_bin).any():
                crowded[column] = doubtful[column][is_heavy]
    return crowded


def _joined(answers: Iterable[Mapping[int, Any]]) -> dict[int, list[Any]]:
    joined = defaultdict(list)
    for answer in answers:
        for column, value in answer.items():
            joined[column].append(value)
    return joined


def _wide_entries(
    block: Block, weights: np.ndarray | None, columns: Collection[int]
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield (column, rows, float32 values) for the wide values in rows that have weight."""
    for column, rows, values in columns_of(split_wide(block)[0], columns):
        kept = np.abs(values) >= WIDE
        if weights is not None:
            kept &= weights[rows] > 0
        yield (column, rows, values) if kept.all() else (column, rows[kept], values[kept])


def _tally(rows: np.ndarray, values: np.ndarray, weights: np.ndarray | None) -> tuple[Any, Any]:
    """Return the distinct values, and the int64 weight of each."""
    if weights is None:
        return np.unique(values, return_counts=True)
    cells, inverse = np.unique(values, return_inverse=True)
    sums = np.zeros(len(cells), np.int64)
    np.add.at(sums, inverse, weights[rows].astype(np.int64))
    return cells, sums


def _total(block: Block, weights: np.ndarray | None) -> int:
    return block.shape[0] if weights is None else int(weights.sum(dtype=np.int64))


def _suspects(
    columns: Collection[int], max_bin: int, block: Block, weights: np.ndarray | None
) -> dict[int, tuple[np.ndarray, bool]]:
    """Return the cells that are crowded within a part, and whether the part has no others.

    A cell that is crowded in the whole is crowded in at least one part.
    """
    found, share = {}, _total(block, weights) // max_bin
    for column, rows, values in _wide_entries(block, weights, columns):
        cells, sums = _tally(rows, values, weights)
        found[column] = (cells, True) if len(cells) <= max_bin else (cells[sums > share], False)
    return found


def _weigh(cells: ByColumn, block: Block, weights: np.ndarray | None) -> tuple[int, ByColumn]:
    found = {}
    for column, rows, values in _wide_entries(block, weights, cells):
        inside = np.isin(values, cells[column])
        present, sums = _tally(rows[inside], values[inside], weights)
        found[column] = np.zeros(len(cells[column]), np.int64)
        found[column][cells[column].searchsorted(present)] = sums
    return _total(block, weights), found


def _values_in(cells: ByColumn, block: Block, weights: np.ndarray | None) -> ByColumn:
    found, remainders = {}, split_wide(block)[1]
    for column, rows, values in _wide_entries(block, weights, cells):
        inside = np.isin(values, cells[column])
        exact = pairs(values[inside], remainders_in(remainders, column, rows[inside]))
        found[column] = np.unique(exact)
    return found
