"""Dense blocks on the device."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastimpl.backends.gpu.launcher import Buffer, Launcher

SLAB_BYTES = 2**27  # of a host block on the device at a time


class Dense(NamedTuple):
    """As kernels take it. Strides count elements."""

    values: Buffer
    row_stride: int
    column_stride: int


def upload_dense(launcher: Launcher, block: Any) -> Dense:
    """In the order that the block has, so a CuPy block is not copied."""
    if block.strides[0] < block.strides[1]:
        return Dense(launcher.upload(block.T), 1, block.shape[0])
    return Dense(launcher.upload(block), block.shape[1], 1)


def slabs(launcher: Launcher, block: Any) -> Iterator[tuple[int, int, Dense]]:
    """`(first row, rows, values)`. A host block passes through the device a slab at a time."""
    n_rows, n_features = block.shape
    step = SLAB_BYTES // (4 * n_features + 1) if isinstance(block, np.ndarray) else n_rows
    for first in range(0, n_rows, step := max(step, 1)):
        slab = block[first : first + step]
        yield first, slab.shape[0], upload_dense(launcher, slab)
