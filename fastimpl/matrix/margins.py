"""Margins of a whole matrix, for training and prediction alike."""

from collections.abc import Callable, Iterable
from types import GeneratorType

import numpy as np

from fastimpl.backends.protocol import Predictor
from fastimpl.data.block import Block, to_host
from fastimpl.data.info import MetaInfo
from fastimpl.runtime.errors import XGBoostError


def start_margins(info: MetaInfo, intercept: np.ndarray) -> np.ndarray:
    """Return the margins before any tree, as float32.

    They are the matrix's base margins, of shape (rows, outputs), or else `intercept`, of shape
    (outputs,), which applies to every row.
    """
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
    compute: Callable[[Block, np.ndarray], np.ndarray], blocks: Iterable[Block], start: np.ndarray
) -> np.ndarray:
    """Call `compute` with each block and its rows' share of `start`, and join the results."""
    parts, row = [], 0
    try:
        for block in blocks:
            end = row + block.shape[0]
            parts.append(compute(block, start if start.ndim == 1 else start[row:end]))
            row = end
    finally:
        # A traceback would keep an unfinished pass alive, and with it the lock on its iterator.
        if isinstance(blocks, GeneratorType):
            blocks.close()
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def block_margins(predictor: Predictor, blocks: Iterable[Block], start: np.ndarray) -> np.ndarray:
    """Return the float32 (rows, outputs) margins of all the blocks, on the host."""
    return by_block(lambda block, own: to_host(predictor.margins(block, own)), blocks, start)
