"""`booster="gblinear"`: a linear model, fitted by coordinate descent with elastic-net penalties.

The work is done on the host, whatever the device. See "Linear models" in docs/arithmetic.md.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from fastimpl.backends.protocol import RowData, finite_largest
from fastimpl.backends.registry import host_backend
from fastimpl.data.block import (
    Block,
    DeferredBlock,
    SparseBlock,
    count_entries,
    join_rows,
    to_csr,
    to_host,
)
from fastimpl.data.info import MetaInfo
from fastimpl.data.schema import Schema
from fastimpl.engine.updaters.base import Round, Updater
from fastimpl.formulas import exact_sum
from fastimpl.formulas.draws import Purpose
from fastimpl.formulas.functions import random_key, uniform
from fastimpl.matrix.dmatrix import DMatrix
from fastimpl.matrix.margins import block_margins, start_margins
from fastimpl.matrix.protocol import Matrix, RowSet, RunSetup
from fastimpl.model.tree import Tree
from fastimpl.params import Params
from fastimpl.runtime.errors import XGBoostError

SPARSE_SHARE = 0.25  # Below this share of values present, it is faster to visit only those.


class LinearPredictor:
    """Scores blocks with (features + 1, outputs) weights, whose last row holds the biases."""

    def __init__(self, weights: np.ndarray, nthread: int) -> None:
        self._weights = weights
        self._host: Any = host_backend(nthread)

    def margins(self, block: Block, start: np.ndarray) -> np.ndarray:
        margins = np.empty((block.shape[0], self._weights.shape[1]), np.float32)
        margins[...] = start
        for first, own in block.stripes() if isinstance(block, DeferredBlock) else [(0, block)]:
            rows = margins[first : first + own.shape[0]]
            self._host.linear.add_margins(to_host(own), self._weights, rows, self._host.n_threads)
        return margins

    def values(self, block: Block, start: np.ndarray, pairs: bool, approximate: bool) -> np.ndarray:
        """Return each weight times its feature, as an `Explainer` does. No features interact."""
        features = np.column_stack([to_csr(block).toarray(), np.ones(block.shape[0], np.float32)])
        values = features[:, None] * self._weights.T
        values[..., -1] += start
        return values[..., None] * np.eye(features.shape[1], dtype=np.float32) if pairs else values


def shared_intercept(margins: np.ndarray) -> np.ndarray:
    """Start every output from the first one's margin, which is how XGBoost reads a linear model."""
    return np.full_like(margins, margins[0])


def require_raw_values(matrix: Matrix) -> DMatrix:
    """Refuse a matrix that does not hold its features' own values in this process."""
    if not isinstance(matrix, DMatrix) or matrix.is_binned:
        raise XGBoostError(
            "booster='gblinear' needs the raw values in one process, so it is not implemented for "
            "quantile matrices, their copies or Dask; pass a DMatrix."
        )
    return matrix


class LinearRows(RowSet):
    """A matrix's raw values, with margins that are computed afresh from the updater's weights."""

    def __init__(self, matrix: Matrix, setup: RunSetup, updater: "LinearUpdater") -> None:
        info, self._nthread, self._current = matrix.info, setup.nthread, updater.current
        self._info = info
        self.block = to_host(join_rows(list(require_raw_values(matrix).blocks(setup.schema))))
        rows = RowData(info.targets(setup.fields), info.row_weights, setup.n_outputs, 0)
        self.part: Any = host_backend(setup.nthread).scores(info.n_rows, rows)

    def start_margins(self, intercept: np.ndarray, trees: Sequence[Tree]) -> None:
        self._start = start_margins(self._info, intercept)
        self.refresh()

    def refresh(self) -> None:
        predictor = LinearPredictor(self._current[0], self._nthread)
        self.part.set_margins(block_margins(predictor, [self.block], self._start))

    def add_unbinned(self, trees: Sequence[Tree]) -> NoReturn:
        raise TypeError("A linear model has no trees.")

    add_stored = leaves = add_unbinned

    def recut(self, max_bin: int, weights: np.ndarray) -> NoReturn:
        raise TypeError("A linear model has no cuts.")


class LinearColumns:
    """The training values column after column, with 0 for missing, and then a column of ones.

    Column `f` is `values[starts[f]:starts[f + 1]]`. `rows` numbers them, unless they are dense.
    `largest` is each column's largest magnitude among the rows that have weight.
    """

    def __init__(self, block: Block, weights: np.ndarray | None, spare_rows: int) -> None:
        self.n_rows, n_columns = block.shape
        ones = np.ones(self.n_rows, np.float32) if weights is None else np.sign(weights)
        self.rows: np.ndarray | None = None
        if count_entries(block) < SPARSE_SHARE * self.n_rows * n_columns:
            csc = to_csr(block).tocsc()
            if weights is not None:
                csc.data *= ones[csc.indices]
            self.values = np.append(csc.data, ones)
            rows = csc.indices, np.arange(self.n_rows), np.zeros(spare_rows, np.int32)
            self.rows = np.concatenate(rows, dtype=np.int32)
            self.starts = np.append(csc.indptr, len(self.values)).astype(np.int64)
        else:
            table = np.empty((n_columns + 1, self.n_rows), np.float32)
            dense = to_csr(block).toarray() if isinstance(block, SparseBlock) else block
            for first in range(0, self.n_rows, 1024):  # A piece is turned while it is in cache.
                piece = dense[first : first + 1024] * ones[first : first + 1024, None]
                piece[piece != piece] = 0
                table[:-1, first : first + 1024] = piece.T
            table[-1] = ones
            self.values, self.starts = table.ravel(), np.arange(n_columns + 2) * self.n_rows
        filled = np.flatnonzero(np.diff(self.starts))
        self.largest = np.zeros(n_columns + 1)
        if len(filled):
            ends = (f.reduceat(self.values, self.starts[filled]) for f in (np.minimum, np.maximum))
            self.largest[filled] = np.maximum(*map(np.abs, ends))


class LinearUpdater(Updater):
    """Steps each output's bias and then its weights, once in a round."""

    rows: LinearRows

    def __init__(self, dtrain: Matrix, setup: RunSetup, weights: np.ndarray) -> None:
        _refuse_categories(setup.schema)
        # The rows share this cell, and so need no reference that would keep the updater alive.
        self._setup, self.current = setup, [weights]
        self.rows = LinearRows(dtrain, setup, self)
        host: Any = host_backend(setup.nthread)
        spare_rows = host.linear.SPARE_ROWS
        self._columns = LinearColumns(self.rows.block, dtrain.info.row_weights, spare_rows)
        self._weight, self._weightless = _weight_of(dtrain.info)
        if self._columns.rows is None and not len(self._weightless):  # These score the fastest.
            shape = setup.schema.n_features + 1, dtrain.info.n_rows
            self.rows.block = self._columns.values.reshape(shape)[:-1].T

    def evaluation_rows(self, matrix: Matrix) -> RowSet:
        return LinearRows(matrix, self._setup, self)

    def apply(self, trees: Sequence[Tree], rows: Any) -> None:
        rows.refresh()

    def update(self, round: Round) -> list[Tree]:
        params, part = round.params, self.rows.part
        for name in ("monotone_constraints", "interaction_constraints"):
            if getattr(params, name):
                raise XGBoostError(f"booster='gblinear' cannot keep {name}; remove them.")
        finite_largest(part.largest_gradients())
        host: Any = host_backend(params.nthread)
        weights = self.current[0].copy()
        rules = (
            params.learning_rate,
            *np.multiply([params.reg_alpha, params.reg_lambda], self._weight),
        )
        for output, pair in enumerate(zip(*(array.T for array in part.gradients()), strict=True)):
            grad, hess = map(np.ascontiguousarray, pair)
            if hess.min(initial=0) < 0 or len(self._weightless):
                ignored = np.append(np.flatnonzero(hess < 0), self._weightless)
                grad[ignored] = hess[ignored] = 0
            own = weights[:, output]
            descent = host.linear.Descent(self._columns, grad, hess, own, *rules, host.n_threads)
            key = random_key(params.seed, Purpose.COORDINATES, round.number, output)
            _descend(descent, len(own) - 1, params, key)
        changes = np.subtract(weights, self.current[0], dtype=np.float64)
        if np.abs(changes).max() > params.tolerance:
            self.current[0] = weights
            self.rows.refresh()
        return []


def _descend(descent: Any, n_features: int, params: Params, key: int) -> None:
    """Step the bias, and then the features that `feature_selector` chooses."""
    descent.update(np.array([n_features]))
    order, count = np.arange(n_features), min(params.top_k or n_features, n_features)
    match params.feature_selector:
        case "shuffle":
            order = uniform(key, order).argsort(kind="stable")
        case "random":
            order = (uniform(key, order) * n_features).astype(np.int64)
        case "thrifty":
            order = (-np.abs(descent.best_steps())).argsort(kind="stable")[:count]
        case "greedy":
            for _ in range(count):
                descent.update(np.abs(descent.best_steps()).argmax(keepdims=True))
            return
    descent.update(order)


def _weight_of(info: MetaInfo) -> tuple[float, np.ndarray]:
    """Return the total weight, which scales the penalties, and the rows that have none."""
    if (weights := info.row_weights) is None:
        return float(info.n_rows), np.empty(0, np.int64)
    return exact_sum.total(weights.astype(np.float64)), np.flatnonzero(weights == 0)


def _refuse_categories(schema: Schema) -> None:
    if schema.categorical_columns:
        raise XGBoostError(
            f"booster='gblinear' doesn't support categorical features, such as "
            f"{schema.label(min(schema.categorical_columns))}; encode it as indicator columns."
        )
