"""Margins of a whole matrix, for training and prediction alike."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastimpl.backends.base import Predictor
from fastimpl.data.block import Block, to_host
from fastimpl.data.info import MetaInfo
from fastimpl.data.schema import Schema
from fastimpl.errors import XGBoostError


def start_margins(info: MetaInfo, intercept: np.ndarray) -> np.ndarray:
    """The margins before any tree: float32 (rows, outputs), or (outputs,) for every row."""
    given = info.base_margin
    if given is None:
        return intercept
    if len(given) != info.n_rows * len(intercept):
        raise XGBoostError(
            f"Invalid shape of base_margin: it has {len(given)} values; pass "
            f"({info.n_rows}, {len(intercept)}), one for each row and output."
        )
    return given.reshape(info.n_rows, len(intercept))


def by_block(
    compute: Callable[[Block, np.ndarray], np.ndarray],
    matrix: Any,
    schema: Schema,
    start: np.ndarray,
) -> np.ndarray:
    """Join the results of `compute` on each block and its rows' share of `start`."""
    parts, row = [], 0
    for block in matrix.blocks(schema):
        end = row + block.shape[0]
        parts.append(compute(block, start if start.ndim == 1 else start[row:end]))
        row = end
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def matrix_margins(
    predictor: Predictor, matrix: Any, schema: Schema, start: np.ndarray
) -> np.ndarray:
    """float32 (rows, outputs), with the matrix read as `schema` says."""
    return by_block(lambda b, s: to_host(predictor.margins(b, s)), matrix, schema, start)
