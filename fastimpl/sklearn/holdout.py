"""Choosing the rows that `validation_fraction` holds out for early stopping.

The choice follows from the seed and from what the rows contain, so it does not depend on their
order or their container. Rows are sorted by class and then by a seeded hash, and taken at even
steps. That gives each class its share. It also spreads the copies of a row, which sort together,
over both sides. Holding out all of them would leave a table with few distinct rows unlearnable.
"""

from numbers import Real
from typing import Any

import numpy as np

from fastimpl.folds import take_rows
from fastimpl.formulas.draws import Purpose
from fastimpl.formulas.functions import random_bits, random_key
from fastimpl.matrix.dmatrix import DMatrix

_CELLS_PER_CHUNK = 2**20


def check(matrix: Any, fraction: Any, can_stop: bool) -> None:
    """Refuse a `validation_fraction` that is out of range, or that this fit cannot make use of."""
    if not isinstance(matrix, DMatrix):
        raise ValueError("validation_fraction is not supported on a cluster; pass an eval_set.")
    if not isinstance(fraction, Real) or not 0 < float(fraction) < 1:
        raise ValueError(
            f"validation_fraction={fraction!r} is outside (0, 1); pass None to hold out no rows."
        )
    if not can_stop:
        raise ValueError(
            "validation_fraction holds rows out for early stopping, but nothing stops early; set "
            "early_stopping_rounds too."
        )


def split(matrix: DMatrix, fraction: float, seed: int, stratify: bool) -> tuple[DMatrix, DMatrix]:
    """Return the matrices to train on and to validate on. Both keep the order of the rows."""
    held = held_out(matrix, fraction, seed, stratify)
    return take_rows(matrix, np.flatnonzero(~held)), take_rows(matrix, np.flatnonzero(held))


def order_by_content(
    matrix: DMatrix, seed: int, stratify: bool, ties: np.ndarray | None = None
) -> np.ndarray:
    """Sort the rows, or the queries, of positive weight. `ties` orders those that are equal."""
    info, key = matrix.info, random_key(seed, Purpose.VALIDATION_ROWS)
    labels = matrix.get_label().reshape(info.n_rows, -1)
    features = _hash_features(matrix, key)
    others = _hash_fields(key, labels, matrix.get_base_margin().reshape(info.n_rows, -1))
    if info.group_ptr is not None:  # Whole queries take the place of rows from here on.
        totals = np.cumulative_sum(random_bits(key, features + others), include_initial=True)
        features = random_bits(key, np.diff(totals[info.group_ptr]))
        others = np.zeros_like(features)
    weights = np.ones(len(features)) if info.row_weights is None else matrix.get_weight()
    keys = [weights if ties is None else ties, weights, others, features]
    if stratify:
        keys += list(labels.T)
    order = np.lexsort(keys)
    return order[weights[order] > 0]  # A row that weighs nothing must change nothing.


def held_out(matrix: DMatrix, fraction: float, seed: int, stratify: bool) -> np.ndarray:
    """Return a mask of the rows to validate on. With `stratify`, the labels are class numbers."""
    info, order = matrix.info, order_by_content(matrix, seed, stratify)
    labels = matrix.get_label().reshape(info.n_rows, -1)
    held = np.zeros(info.n_rows if info.group_ptr is None else len(info.group_ptr) - 1, bool)
    held[order] = np.diff(np.floor(np.arange(len(order) + 1) * fraction + 0.5)) > 0
    if stratify and labels.shape[1] == 1:  # Every class keeps a row to learn from.
        classes, firsts = np.unique(labels[order, 0], return_index=True)
        held[order[firsts[~np.isin(classes, labels[order[~held[order]], 0])]]] = False
    if not 0 < held.sum() < len(order):
        unit = "sample(s)" if info.group_ptr is None else "queries"
        raise ValueError(
            f"validation_fraction={fraction:g} of {len(order)} {unit} leaves none to validate on "
            "or none to train on; change it, or pass more data."
        )
    return held if info.group_ptr is None else np.repeat(held, np.diff(info.group_ptr))


def _hash_features(matrix: DMatrix, key: int) -> np.ndarray:
    """Return a hash of each row's features, in which categories count by value and not by code."""
    n_rows, hashes = matrix.num_row(), []
    step = max(_CELLS_PER_CHUNK * n_rows // max(matrix.num_nonmissing(), 1), 1)
    column_keys = random_bits(key, np.arange(matrix.num_col()))
    for first in range(0, n_rows, step):
        rows = np.arange(first, min(first + step, n_rows))
        table = matrix.slice(rows, allow_groups=True).get_data().tocsc()
        for column, ranks in matrix.schema.ranks.items():
            codes = table.data[table.indptr[column] : table.indptr[column + 1]]
            codes[:] = ranks[codes.astype(np.intp)]
        entries = _bits(table.data) + np.repeat(column_keys, np.diff(table.indptr))
        table.data = random_bits(key, entries)
        hashes.append(random_bits(key, table @ np.ones(table.shape[1], np.uint64)))
    joined = np.concatenate(hashes)
    if matrix.remainders is not None:
        wide = matrix.remainders.tocoo()
        np.add.at(joined, wide.row, random_bits(key, _bits(wide.data) + column_keys[wide.col]))
    return joined


def _hash_fields(key: int, *fields: np.ndarray) -> np.ndarray:
    """Return a hash of each row of these (rows, columns) arrays."""
    hashes = np.zeros(len(fields[0]), np.uint64)
    for column in np.hstack(fields).T:
        hashes = random_bits(key, hashes + _bits(column))
    return hashes


def _bits(values: np.ndarray) -> np.ndarray:
    return (values.astype(np.float64) + 0.0).view(np.uint64)  # Adding 0 turns -0 into 0.
