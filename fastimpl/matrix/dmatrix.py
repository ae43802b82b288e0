"""The matrix that keeps raw values, and bins them when training asks."""

import operator
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastimpl.backends.protocol import Backend, Bins
from fastimpl.backends.registry import get_backend
from fastimpl.config import get_config
from fastimpl.data.block import Block, count_entries, join_rows, on_device, take_rows, to_csr
from fastimpl.data.cuts import Cuts, bin_edges, fixed_point_weights, levels_in_order, same_cuts
from fastimpl.data.info import ARGUMENTS, MetaInfo, host_numbers
from fastimpl.data.matching import match, retype
from fastimpl.data.reading import missing_marker, read_features
from fastimpl.data.schema import Categories, Schema
from fastimpl.matrix.accessors import Accessors
from fastimpl.matrix.iterator import Batch, DataIter, Stream, refuse_arguments_beside_iterator
from fastimpl.matrix.local_rows import LocalRows
from fastimpl.matrix.protocol import Matrix, RowSet, RunSetup
from fastimpl.matrix.saved import Contents, read_file, save_matrix
from fastimpl.model.tree import Tree
from fastimpl.runtime.compat import keywords_by_position
from fastimpl.runtime.errors import XGBoostError
from fastimpl.runtime.processor import thread_count

DEFAULT_MAX_BIN = 256


@dataclass(frozen=True, eq=False)
class Binning:
    """Cuts, and what they were made from."""

    cuts: Cuts
    max_bin: int
    schema: Schema
    weights: np.ndarray | None
    by_hessian: bool = False

    def made_from(
        self, max_bin: int, schema: Schema, weights: Any, by_hessian: bool = False
    ) -> bool:
        if (max_bin, by_hessian) != (self.max_bin, self.by_hessian):
            return False
        same = np.array_equal(weights, self.weights) if by_hessian else weights is self.weights  # type: ignore[arg-type]
        return same and schema.codes_alike(self.schema)


class DMatrix(Accessors):
    """Features as float32, with labels and other meta information.

    `data` is an array, nested lists, a SciPy sparse matrix, a pandas, polars, Arrow or cuDF frame,
    a `DataIter`, or the path of an SVMlight file or of a saved matrix. The matrix has its own copy.
    NaN, nulls, values equal to `missing` and absent sparse entries are missing.
    """

    @keywords_by_position
    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | Categories | None = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        data_split_mode: int = 0,
    ) -> None:
        self._configure(missing, nthread, silent, data_split_mode)
        columns, fields = split_arguments(locals())
        if isinstance(data, DataIter):
            refuse_arguments_beside_iterator(**columns, **fields)
            batches: list[Batch] = []
            self.schema, self.info = Stream(data, self.missing, enable_categorical).survey(batches)
            blocks = [match(b.block, b.schema, self.schema, merged=True) for b in batches]
            self._block = join_rows(blocks)
        else:
            contents = self._read(data, columns, fields, enable_categorical, copy=True)
            self._block, self.schema, self.info, _ = contents

    def _configure(
        self, missing: float | None, nthread: int | None, silent: bool = False, split_mode: int = 0
    ) -> None:
        if split_mode != 0:
            raise ValueError(f"data_split_mode={split_mode!r} is not supported; split by rows (0).")
        self.missing = missing_marker(missing)
        self.nthread = -1 if nthread is None else operator.index(nthread)
        self.silent = silent
        self._index_builds = 0
        self._indexes: dict[str, tuple[Binning, list[Bins]]] = {}  # by device
        self._binning: Binning | None = None  # the latest

    def _read(
        self,
        data: Any,
        columns: dict[str, Any],
        fields: dict[str, Any],
        enable_categorical: bool,
        copy: bool,
    ) -> Contents:
        if isinstance(data, str | os.PathLike):
            contents = read_file(data, self.missing, **columns)
        else:
            block, schema = read_features(
                data,
                missing=self.missing,
                enable_categorical=enable_categorical,
                copy=copy,
                defer=not copy,
                n_threads=thread_count(self._threads()),
                **columns,
            )
            contents = Contents(block, schema, MetaInfo(block.shape[0]))
        contents.info.update(**fields)
        return contents

    def _backend(self, block: Any = None) -> Backend:
        """The back end that is nearest to the block."""
        device = f"cuda:{block.device.id}" if on_device(block) else "cpu"
        return get_backend(device, self._threads())

    def _threads(self) -> int:
        return max(self.nthread, 0) or max(get_config()["nthread"], 0)

    def _rename(self, schema: Schema) -> None:
        # An index may have its columns in a model's order, which the old names decided.
        self.schema, self._indexes, self._binning = schema, {}, None

    def _retype(self, feature_types: Sequence[str] | None) -> None:
        self._block, schema = retype(self._block, self.schema, feature_types)
        self._rename(schema)

    @property
    def index_builds(self) -> int:
        """How often the binned index has been built, summed over devices."""
        return self._index_builds

    def num_nonmissing(self) -> int:
        return sum(map(count_entries, self.blocks(self.schema)))

    def get_data(self) -> Any:
        """The features as a new SciPy CSR matrix, with categories as their codes."""
        csr = to_csr(join_rows(list(self.blocks(self.schema)))).copy()
        csr.data += np.float32(0)  # turns -0 into 0
        return csr

    def get_quantile_cut(self) -> tuple[np.ndarray, np.ndarray]:
        """`(indptr, values)`: each numeric column's bin edges and each categorical one's codes."""
        if self._binning is None:
            raise XGBoostError(
                "The quantile cut hasn't been generated yet. Train on this DMatrix first, or use "
                "a QuantileDMatrix."
            )
        return bin_edges(self._binning.cuts)

    def save_binary(self, fname: str | os.PathLike[str], silent: bool = True) -> None:
        """Save features and meta information, for `DMatrix(fname)` or `QuantileDMatrix(fname)`."""
        self.schema.refuse_numerals()  # a file holds every level as declared
        save_matrix(fname, self.blocks(self.schema), self.schema, self.info, self._fixed_max_bin())

    def _fixed_max_bin(self) -> int | None:
        return None

    def slice(self, rindex: Any, allow_groups: bool = False) -> "DMatrix":
        """A new `DMatrix` of these rows. With `allow_groups`, queries are dropped, not refused."""
        if self.info.group_ptr is not None and not allow_groups:
            raise XGBoostError(
                "slice does not support group structure; pass allow_groups=True and set the "
                "groups of the result."
            )
        rows = _row_numbers(rindex, self.num_row())
        sliced = DMatrix.__new__(DMatrix)
        sliced._configure(self.missing, self.nthread, self.silent)
        sliced.schema, sliced.info, sliced._block = (
            self.schema,
            self.info.take(rows),
            self._take(rows),
        )
        return sliced

    def _take(self, rows: np.ndarray) -> Block:
        return take_rows(self._block, rows)

    # What follows is for the booster and the engine.

    def blocks(self, schema: Schema) -> Iterator[Block]:
        """The rows, in order, as a model with this schema needs them."""
        yield match(self._block, self.schema, schema)

    def check_reference(self, dtrain: Matrix) -> None:
        """Accept any training matrix, as the raw values can be binned by any cuts."""

    def blocks_for(self, trees: Sequence[Tree], schema: Schema) -> Iterator[Block]:
        return self.blocks(schema)

    def training_rows(self, setup: RunSetup, max_bin: int) -> RowSet:
        backend = get_backend(setup.device, setup.nthread)
        return LocalRows(self, setup, self.training_pages(backend, max_bin, setup.schema))

    def evaluation_rows(self, setup: RunSetup, cuts: Cuts) -> RowSet:
        backend = get_backend(setup.device, setup.nthread)
        return LocalRows(self, setup, self.evaluation_pages(backend, cuts, setup.schema))

    def training_pages(
        self, backend: Backend, max_bin: int, schema: Schema, hessian: np.ndarray | None = None
    ) -> list[Bins]:
        """The binned index. `hessian` weights the cuts, in place of the row weights."""
        weights = self.info.row_weights if hessian is None else hessian

        wanted = (max_bin, schema, weights, hessian is not None)
        index = self._indexes.get(backend.device)
        if index is None or not index[0].made_from(*wanted):
            del index  # so that the old index and the new one are never both in memory
            self._indexes.pop(backend.device, None)
            block, binning = match(self._block, self.schema, schema), self._binning
            if binning is None or not binning.made_from(*wanted):
                cuts = exact_cuts(backend, block, weights, max_bin, schema)
                kept = weights if hessian is None else hessian.copy()
                binning = Binning(cuts, max_bin, schema, kept, hessian is not None)
            index = self._indexes[backend.device] = binning, [backend.bins(block, binning.cuts)]
            self._index_builds += 1
        self._binning = index[0]
        return index[1]

    def evaluation_pages(self, backend: Backend, cuts: Cuts, schema: Schema) -> list[Bins]:
        """The rows, binned by the cuts of some training matrix."""
        return self._cached(backend, cuts, schema) or self._bin(backend, cuts, schema)

    def _cached(self, backend: Backend, cuts: Cuts, schema: Schema) -> list[Bins] | None:
        if backend.device not in self._indexes:
            return None
        binning, pages = self._indexes[backend.device]
        return (
            pages if schema.codes_alike(binning.schema) and same_cuts(binning.cuts, cuts) else None
        )

    def _bin(self, backend: Backend, cuts: Cuts, schema: Schema) -> list[Bins]:
        return [backend.bins(match(self._block, self.schema, schema), cuts)]

    def reference_binning(self, max_bin: int | None) -> Binning:
        """The cuts that a matrix built with `ref=self` takes."""
        binning = self._binning
        if binning is not None:
            check_max_bin(max_bin or binning.max_bin, binning.max_bin)
            max_bin = binning.max_bin
        max_bin, weights = max_bin or DEFAULT_MAX_BIN, self.info.row_weights
        if binning is None or not binning.made_from(max_bin, self.schema, weights):
            cuts = exact_cuts(
                self._backend(self._block), self._block, weights, max_bin, self.schema
            )
            binning = self._binning = Binning(cuts, max_bin, self.schema, weights)
        return binning


def split_arguments(arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of a constructor that describe the columns, and those that are meta information."""
    columns = {name: arguments[name] for name in ("feature_names", "feature_types")}
    return columns, {name: arguments[name] for name in ARGUMENTS}


def exact_cuts(
    backend: Backend, block: Block, weights: np.ndarray | None, max_bin: int, schema: Schema
) -> Cuts:
    if weights is not None:
        weights = fixed_point_weights(weights, float(weights.max(initial=0)))
    return levels_in_order(backend.cuts(block, weights, max_bin, schema.categorical), schema)


def check_max_bin(asked: int, binned: int) -> None:
    if asked != binned:
        raise XGBoostError(
            f"Inconsistent `max_bin`: {asked} was asked for, but the data are binned by {binned}. "
            "Pass the same `max_bin` to the booster and to every QuantileDMatrix."
        )


def _row_numbers(rindex: Any, n_rows: int) -> np.ndarray:
    rows = host_numbers(rindex, "rindex")
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise ValueError("rindex must be a list of row numbers; for a mask, use np.flatnonzero.")
    outside = rows[(rows < 0) | (rows >= n_rows)]
    if len(outside):
        raise ValueError(f"rindex holds {outside[0]}; rows are numbered from 0 to {n_rows - 1}.")
    return rows.astype(np.int64)
