"""Features as they are behind the boundary, whatever container they came in."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np


@dataclass(frozen=True)
class SparseBlock:
    """Compressed rows, with columns ascending and distinct in each row, and no NaN."""

    indptr: np.ndarray  # int64 (rows + 1,)
    indices: np.ndarray  # int32
    values: np.ndarray  # float32
    shape: tuple[int, int]


# A dense block is an aligned, native float32 (rows, columns) array in C or Fortran order, from
# NumPy or CuPy, with NaN for missing. No block holds infinity; any may hold -0. A categorical
# column holds codes: whole numbers in [0, 2**24).
Block: TypeAlias = np.ndarray | SparseBlock | Any
