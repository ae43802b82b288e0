"""Blocks: the one form that features take inside the library, whatever container they came in.

A block is a float32 table of feature values for some rows. It is a dense array, a `SparseBlock` or
a `DeferredBlock`. Its column names, types and category levels are kept apart, in a `Schema`.
Until `matching.match` prepares it for a back end, a block may be wrapped in a `WideBlock`.
"""

import importlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, cast

import numpy as np

VALUES_PER_STRIPE, FEWEST_STRIPE_ROWS = 1 << 19, 2048
# Below this share of values present, a sparse layout trains faster than a dense one.
SPARSE_DENSITY = 0.15


@dataclass(frozen=True)
class SparseBlock:
    """A block in CSR form. Each row's columns are ascending and distinct, and no value is NaN."""

    indptr: np.ndarray  # int64 (rows + 1,)
    indices: np.ndarray  # int32
    values: np.ndarray  # float32
    shape: tuple[int, int]

    def copy(self) -> "SparseBlock":
        return SparseBlock(self.indptr.copy(), self.indices.copy(), self.values.copy(), self.shape)


@dataclass(frozen=True)
class DeferredBlock:
    """A dense block that is converted a piece at a time, so that no whole copy is ever held.

    Only the CPU back end accepts one, to find cuts, to bin and to predict margins.
    """

    shape: tuple[int, int]
    convert: Callable[[slice, slice], Any]  # Returns the given rows and columns as a dense block.
    # If `convert` would only check for infinity, this is the whole block, unchecked and in C order.
    unchecked: np.ndarray | None = None

    def __getitem__(self, place: slice | tuple[slice, slice]) -> np.ndarray:
        return (
            self.convert(*place) if isinstance(place, tuple) else self.convert(place, slice(None))
        )

    def stripes(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the block in stripes, which are ranges of rows, as (first row, values) pairs.

        A block without rows still yields one stripe.
        """
        step = max(VALUES_PER_STRIPE // max(self.shape[1], 1), FEWEST_STRIPE_ROWS)
        for begin in range(0, max(self.shape[0], 1), step):
            yield begin, self[begin : begin + step]


@dataclass(frozen=True)
class WideBlock:
    """A block with the remainders that float32 left out of its wide values; see wide.py."""

    block: "Block"
    remainders: Any  # a SciPy CSC array of float64, in the block's shape

    @property
    def shape(self) -> tuple[int, int]:
        return self.block.shape


# A dense block is an aligned, native float32 (rows, columns) array in C or Fortran order, from
# NumPy or CuPy, with NaN for missing. No block holds infinity; any may hold -0. A categorical
# column holds codes: whole numbers in [0, 2**24).
type Block = np.ndarray | SparseBlock | Any

# Rows and columns are numbered in 32 bits, and float32 holds every code exactly.
MAX_ROWS = 2**31 - 1
MAX_COLUMNS = 2**26
MAX_CODE = 2**24 - 1


def check_shape(shape: tuple[int, ...]) -> None:
    """Raise a ValueError if the data have too many rows or columns."""
    if shape[0] > MAX_ROWS or shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"data has shape {shape}, past the limit of {MAX_ROWS:,} rows and {MAX_COLUMNS:,} "
            "columns; use fewer."
        )


def split_wide(block: Block) -> tuple[Block, Any]:
    """Return a block's float32 values, and its remainders or None."""
    return (block.block, block.remainders) if isinstance(block, WideBlock) else (block, None)


def join_wide(block: Block, remainders: Any) -> Block:
    """Undo `split_wide`."""
    return block if remainders is None else WideBlock(block, remainders)


def is_sparse(n_entries: int, n_rows: int, n_columns: int) -> bool:
    """Tell whether a table with this many values present is better kept in a sparse layout."""
    return n_entries < SPARSE_DENSITY * n_rows * n_columns


def on_device(data: Any) -> bool:
    """Tell whether `data` is an array in GPU memory."""
    return hasattr(data, "__cuda_array_interface__")


def array_module(array: Any) -> Any:
    """Return CuPy for a device array, and otherwise NumPy."""
    return importlib.import_module("cupy") if on_device(array) else np


def on_own_card[F: Callable[..., Any]](function: F) -> F:
    """Run a function on the card that holds its first argument, if one does.

    CuPy computes on the current card, and would refuse an array on another one, or copy it.
    """

    @wraps(function)
    def call(data: Any, *arguments: Any, **options: Any) -> Any:
        array: Any = data.block if type(data) is WideBlock else data
        if type(array) is np.ndarray or not (on_device(array) and hasattr(array, "__dlpack__")):
            return function(data, *arguments, **options)
        with array_module(array).cuda.Device(array.__dlpack_device__()[1]):
            return function(data, *arguments, **options)

    return cast(F, call)


@on_own_card
def as_cupy(array: Any) -> Any:
    """Return a CuPy view of any library's device array."""
    cupy = array_module(array)
    # DLPack waits for the stream that fills the array, which PyTorch's other interface leaves out.
    is_foreign = not isinstance(array, cupy.ndarray) and hasattr(array, "__dlpack__")
    return cupy.from_dlpack(array) if is_foreign else cupy.asarray(array)


@on_own_card
def placed_like(block: Block, values: np.ndarray) -> Any:
    """Return host values in the memory that holds a dense block."""
    return array_module(block).asarray(values)


def to_host(block: Block) -> Any:
    """Copy a device array to host memory. Anything else is returned unchanged."""
    if isinstance(block, WideBlock):
        return WideBlock(to_host(block.block), block.remainders)
    return array_module(block).asnumpy(block) if on_device(block) else block


def keep_entries(block: SparseBlock, keep: np.ndarray) -> SparseBlock:
    """Return the block with only those stored entries for which the mask `keep` is true."""
    if keep.all():
        return block
    indptr = block.indptr - np.searchsorted(np.flatnonzero(~keep), block.indptr)
    return SparseBlock(indptr, block.indices[keep], block.values[keep], block.shape)


def entries_by_column(block: SparseBlock, columns: Any) -> Iterator[tuple[int, np.ndarray]]:
    """Yield those of the columns that have stored entries, each with the entries' positions."""
    if not columns:
        return
    entries = np.flatnonzero(np.isin(block.indices, list(columns)))
    entries = entries[np.argsort(block.indices[entries], kind="stable")]
    present, starts = np.unique(block.indices[entries], return_index=True)
    yield from zip(present.tolist(), np.split(entries, starts[1:]), strict=False)


def rows_of_entries(block: SparseBlock, entries: np.ndarray) -> np.ndarray:
    return block.indptr.searchsorted(entries, "right") - 1


def columns_of(
    block: Block, columns: Collection[int]
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield (column, rows, values) on the host. A dense block gives all its rows."""
    if isinstance(block, SparseBlock):
        for column, entries in entries_by_column(block, columns):
            yield column, rows_of_entries(block, entries), block.values[entries]
        return
    rows = np.arange(block.shape[0])
    for column in columns:
        yield column, rows, np.ascontiguousarray(to_host(block[:, column : column + 1])[:, 0])


def to_sparse(block: Block) -> SparseBlock:
    """Return the block as a `SparseBlock`, which stores every value that is not missing."""
    if isinstance(block, SparseBlock):
        return block
    dense = to_host(block)
    present = ~np.isnan(dense)
    indptr = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
    columns = np.broadcast_to(np.arange(dense.shape[1], dtype=np.int32), dense.shape)
    return SparseBlock(indptr, columns[present], dense[present], dense.shape)


def to_csr(block: Block) -> Any:
    """Return the block as a SciPy CSR matrix, which may share the block's arrays."""
    from scipy.sparse import csr_matrix

    sparse = to_sparse(block)
    return csr_matrix((sparse.values, sparse.indices, sparse.indptr), shape=sparse.shape)


def from_csr(csr: Any, values: np.ndarray | None = None) -> SparseBlock:
    """Wrap a canonical SciPy CSR matrix as a block, sharing its arrays where their types allow."""
    return SparseBlock(
        np.require(csr.indptr, np.int64, ["C", "A"]),
        np.require(csr.indices, np.int32, ["C", "A"]),
        np.require(csr.data if values is None else values, np.float32, ["C", "A"]),
        csr.shape,
    )


@on_own_card
def count_entries(block: Block) -> int:
    """Count the values that are not missing."""
    block = split_wide(block)[0]
    if isinstance(block, SparseBlock):
        return len(block.values)
    return int(array_module(block).count_nonzero(block == block))


@on_own_card
def take_rows(block: Block, rows: np.ndarray) -> Block:
    if isinstance(block, WideBlock):
        return WideBlock(take_rows(block.block, rows), block.remainders[rows])
    return from_csr(to_csr(block)[rows]) if isinstance(block, SparseBlock) else block[rows]


def join_rows(blocks: Sequence[Block]) -> Block:
    """Stack host blocks of equal width vertically. The result is sparse if any block is."""
    if len(blocks) == 1:
        return blocks[0]
    if any(isinstance(block, WideBlock) for block in blocks):
        from scipy.sparse import csc_array, vstack

        halves = list(map(split_wide, blocks))
        tables = [csc_array(own.shape) if table is None else table for own, table in halves]
        return WideBlock(join_rows([own for own, _ in halves]), vstack(tables, "csc"))
    if not any(isinstance(block, SparseBlock) for block in blocks):
        return np.concatenate(cast(Sequence[np.ndarray], blocks))
    parts = [to_sparse(block) for block in blocks]
    lengths = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)])
    return SparseBlock(
        np.cumsum(lengths),
        np.concatenate([part.indices for part in parts]),
        np.concatenate([part.values for part in parts]),
        (len(lengths) - 1, parts[0].shape[1]),
    )
