"""`DMatrix`: the matrix that keeps raw values, and bins them when training asks.

A page is a `Bins` object, which holds the bin numbers of consecutive rows. A matrix's binned index
is its list of pages on one device. Only an external-memory matrix has more than one page.
"""

import operator
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastimpl.backends.protocol import Backend, Bins, RowData
from fastimpl.backends.registry import get_backend, host_backend
from fastimpl.config import get_config
from fastimpl.data.block import (
    Block,
    count_entries,
    join_rows,
    on_device,
    on_own_card,
    split_wide,
    take_rows,
    to_csr,
    to_host,
)
from fastimpl.data.cuts import Cuts, bin_edges, fixed_point_weights, levels_in_order, same_cuts
from fastimpl.data.info import ARGUMENTS, MetaInfo, host_numbers
from fastimpl.data.mark_search import find_marks, rounded_columns
from fastimpl.data.matching import match, match_exactly, retype
from fastimpl.data.reading import missing_marker, read_features
from fastimpl.data.schema import Categories, Schema
from fastimpl.matrix.accessors import Accessors
from fastimpl.matrix.iterator import Batch, DataIter, Stream, refuse_arguments_beside_iterator
from fastimpl.matrix.local_rows import LocalRows
from fastimpl.matrix.protocol import RowSet, RunSetup
from fastimpl.matrix.rounding import Questions, Rounded, Rounding, retype_rounded
from fastimpl.matrix.saved import Contents, read_file, save_matrix
from fastimpl.model.tree import Tree
from fastimpl.runtime.compat import keywords_by_position
from fastimpl.runtime.errors import XGBoostError
from fastimpl.runtime.processor import thread_count

DEFAULT_MAX_BIN = 256


@dataclass(frozen=True, eq=False)
class Binning:
    """Cuts, with the settings and weights that produced them, to tell when they can be reused."""

    cuts: Cuts
    max_bin: int
    schema: Schema
    weights: np.ndarray | None
    by_hessian: bool = False

    def made_from(
        self, max_bin: int, schema: Schema, weights: Any, by_hessian: bool = False
    ) -> bool:
        """Tell whether the cuts were made from these same settings and weights."""
        if (max_bin, by_hessian) != (self.max_bin, self.by_hessian):
            return False
        same = np.array_equal(weights, self.weights) if by_hessian else weights is self.weights  # type: ignore[arg-type]
        return same and schema.codes_alike(self.schema)


class DMatrix(Accessors):
    """Features with their labels and other meta information, for training and prediction.

    The matrix keeps its own copy of the features, and bins them when it is trained on.

    Args:
        data: An array, nested lists, a SciPy sparse matrix, a pandas, polars, Arrow or cuDF frame,
            a `DataIter`, or the path of a text file or of a saved matrix. A `DataIter` must
            supply the meta information, feature names and feature types with each batch.
        label: The targets, of shape (rows,) or (rows, targets).
        weight: A weight for each row, or for each query if `group` or `qid` is given.
        base_margin: Each row's margins before the first tree, in place of `base_score`.
        missing: A value that marks missing entries. NaN, nulls and absent sparse entries are always
            missing.
        silent: Has no effect.
        feature_names: A unique name for each column. The default is a frame's column names.
        feature_types: "int", "float", "i", "q" or "c" (categorical) for each column, or the result
            of `get_categories`, which gives this matrix the same category codes.
        nthread: The number of threads that convert the data. The default is the number given to
            `set_config`, or else all usable cores.
        group: For ranking, the number of rows in each query.
        qid: For ranking, each row's query id, in non-decreasing order. Pass this or `group`.
        label_lower_bound: For `survival:aft`, the earliest that each row's time can be.
        label_upper_bound: The latest that it can be, which is infinite if it is right-censored.
        feature_weights: Each column's relative chance of being drawn by column sampling.
        enable_categorical: If false, a frame with a categorical or text column is refused.
        data_split_mode: Must be 0, which means that data are split by rows.
    """

    _rounded: Rounded | None = None  # set for a quantile matrix, and for a copy of one
    _rounding: Rounding | None = None  # cached for the schema most recently asked for
    _stream: Stream | None = None  # set only if rounded values can be read again as they came
    _marked: tuple[int, Any, Schema] | None = None  # (max_bin, weights, result) of `marked_schema`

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
            blocks = [match_exactly(b.block, b.schema, self.schema, merged=True) for b in batches]
            self._block = join_rows(blocks)
        else:
            contents = self._read(data, columns, fields, enable_categorical, copy=True)
            self._block, self.schema, self.info, _, self._rounded = contents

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
        self._binning: Binning | None = None  # the most recently used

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
        """Return the back end of the device whose memory holds the block."""
        block = split_wide(block)[0]
        device = f"cuda:{block.device.id}" if on_device(block) else "cpu"
        return get_backend(device, self._threads())

    def _threads(self) -> int:
        return max(self.nthread, 0) or max(get_config()["nthread"], 0)

    def _rename(self, schema: Schema) -> None:
        # An index may have its columns in a model's order, which the old names decided.
        self.schema, self._indexes, self._binning, self._marked = schema, {}, None, None

    def _retype(self, feature_types: Sequence[str] | None) -> None:
        if self._rounded is None:
            self._block, schema = retype(self._block, self.schema, feature_types)
        else:
            schema = retype_rounded(self.schema, feature_types)
        self._rename(schema)

    @property
    def index_builds(self) -> int:
        """The number of times that the features have been binned for training, over all devices."""
        return self._index_builds

    def num_nonmissing(self) -> int:
        """Return the number of feature values that are not missing."""
        return sum(map(count_entries, self.blocks(self.schema)))

    def get_data(self) -> Any:
        """Return the features as a new SciPy CSR matrix, with categories as their codes.

        The values are float32, and missing ones are absent entries. A quantile matrix gives each
        value as the smallest training value in its bin.
        """
        csr = to_csr(join_rows(list(self.blocks(self.schema.unmarked)))).copy()
        csr.data += np.float32(0)  # This turns -0 into 0.
        return csr

    def get_quantile_cut(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the cuts that bin the features. A `DMatrix` has them once it is trained on.

        Returns:
            `(indptr, values)`, where column `f` has `values[indptr[f]:indptr[f + 1]]`. These are
            the bin edges of a numeric column, from minus infinity to the largest float32, or the
            codes of a categorical column.
        """
        if self._binning is None:
            raise XGBoostError(
                "The quantile cut hasn't been generated yet. Train on this DMatrix first, or use "
                "a QuantileDMatrix."
            )
        indptr, edges = bin_edges(self._binning.cuts)
        for column, marks in self._binning.schema.marks.items():
            inner = edges[int(indptr[column]) + 1 : int(indptr[column + 1]) - 1]
            inner[:] = marks.decode(inner).real
        return indptr, edges

    def save_binary(self, fname: str | os.PathLike[str], silent: bool = True) -> None:
        """Save the features and meta information, for `DMatrix(fname)` or `QuantileDMatrix(fname)`.

        The file is in Lockstep's own format, and the write is atomic. A quantile matrix saves the
        values that `get_data` returns, marked as binned. `silent` has no effect.
        """
        self.schema.refuse_numerals()  # A file would make plain text look like declared categories.
        blocks, max_bin = self._stored_blocks(), self._fixed_max_bin()
        save_matrix(fname, blocks, self.schema, self.info, max_bin, self._rounded)

    def _stored_blocks(self) -> Iterable[Block]:
        return [self._block]

    def _fixed_max_bin(self) -> int | None:
        return None

    def slice(self, rindex: Any, allow_groups: bool = False) -> "DMatrix":
        """Return a new `DMatrix` of some rows, with their meta information.

        A slice of a quantile matrix has binned values, and is refused by the same models.

        Args:
            rindex: The row numbers, in any order. They may repeat.
            allow_groups: Accept a matrix that has queries. The result has no queries, and each row
                keeps its query's weight.
        """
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
        sliced._rounded = self._rounded
        return sliced

    def _take(self, rows: np.ndarray) -> Block:
        return take_rows(self._block, rows)

    # What follows is for the booster and the engine.

    def blocks(self, schema: Schema) -> Generator[Block]:
        """Yield the rows in order, as blocks converted to `schema`."""
        yield match(self._block, self.schema, schema)

    @property
    def is_binned(self) -> bool:
        """Whether this is a quantile matrix or a copy of one, and so lacks the raw values."""
        return self._rounded is not None

    @property
    def remainders(self) -> Any:
        """What `get_data` leaves out of wide values, as a SciPy sparse array, or None."""
        return split_wide(self._block)[1] if self._rounded is None else None

    def marked_schema(self, max_bin: int) -> Schema:
        if self.remainders is None:
            return self.schema
        weights, known = self.info.held.row_weights, self._marked
        if known is None or known[0] != max_bin or known[1] is not weights:
            schema = with_marks_of(self._block, weights, max_bin, self.schema)
            known = self._marked = max_bin, weights, schema
        return known[2]

    def blocks_for(self, trees: Sequence[Tree], schema: Schema) -> Iterator[Block]:
        rows = self._rows_for(Questions.of_trees(trees), schema) if self._rounded else self
        return rows.blocks(schema)

    def _rows_for(self, questions: Questions, schema: Schema) -> "DMatrix | Stream":
        """Return a source whose `blocks` answer the questions as the raw values would.

        The source is this matrix if its bins are fine enough, or else its iterator if that can be
        read again. With neither, an error is raised.
        """
        assert self._rounded is not None
        known = self._rounding
        if known is None or known.source is not self.schema or known.target != schema:
            known = self._rounding = Rounding(self._rounded, self.schema, schema)
        if (column := known.first_unanswered(questions)) is None:
            return self
        if self._stream is None:
            raise XGBoostError(
                f"The model splits {schema.label(column)} inside a bin of this quantile matrix, or "
                "copy of one, which has no raw values to tell the sides apart. Pass a DMatrix of "
                "the raw data, or build the quantile matrix with `ref=` the matrix that the model "
                "was trained on with tree_method='hist', and with the same `max_bin`."
            )
        return self._stream

    def training_rows(self, setup: RunSetup, max_bin: int) -> RowSet:
        backend = get_backend(setup.device, setup.nthread)
        return LocalRows(self, setup, self.training_pages(backend, max_bin, setup.schema))

    def exact_rows(self, setup: RunSetup) -> RowSet:
        if self._rounded is not None:
            return super().exact_rows(setup)
        schema, info = setup.schema, self.info
        rows = self.evaluation_rows(setup, Cuts.none(schema.categorical))
        is_coded = np.isin(np.arange(schema.n_features), list(schema.marks))
        data = RowData(info.targets(setup.fields), info.row_weights, setup.n_outputs, 0)
        block = match(self._block, self.schema, schema)
        rows.part = host_backend(setup.nthread).exact_part(block, is_coded, data)
        return rows

    def evaluation_rows(self, setup: RunSetup, cuts: Cuts) -> RowSet:
        backend = get_backend(setup.device, setup.nthread)
        return LocalRows(self, setup, self.evaluation_pages(backend, cuts, setup.schema))

    def training_pages(
        self, backend: Backend, max_bin: int, schema: Schema, hessian: np.ndarray | None = None
    ) -> list[Bins]:
        """Return the binned index on this back end, building it unless a cached one fits.

        If `hessian` is given, it weights the cuts in place of the row weights.
        """
        weights = self.info.held.row_weights if hessian is None else hessian

        wanted = (max_bin, schema, weights, hessian is not None)
        index = self._indexes.get(backend.device)
        if index is None or not index[0].made_from(*wanted):
            del index  # The old index must be freed before the new one is built.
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
        """Return the rows binned by `cuts`, which come from a training matrix."""
        if pages := self._cached(backend, cuts, schema):
            return pages
        rows = self._rows_for(Questions.of_cuts(cuts), schema) if self._rounded else self
        if rows is self:
            return self._bin(backend, cuts, schema)
        with closing(rows.blocks(schema)) as blocks:
            return self._hold(backend.device, (backend.bins(part.copy(), cuts) for part in blocks))

    def _hold(self, device: str, pages: Iterable[Bins]) -> list[Bins]:
        """Keep pages for later use. A subclass may move them out of memory."""
        return list(pages)

    def _cached(self, backend: Backend, cuts: Cuts, schema: Schema) -> list[Bins] | None:
        if (index := self._indexes.get(backend.device)) is None:
            return None
        binning, pages = index
        return (
            pages if schema.codes_alike(binning.schema) and same_cuts(binning.cuts, cuts) else None
        )

    def _bin(self, backend: Backend, cuts: Cuts, schema: Schema) -> list[Bins]:
        return [backend.bins(match(self._block, self.schema, schema), cuts)]

    def reference_binning(self, max_bin: int | None) -> Binning:
        """Return the cuts for a matrix built with `ref=self`, computing them if necessary."""
        binning = self._binning
        if binning is not None:
            check_max_bin(max_bin or binning.max_bin, binning.max_bin)
            max_bin = binning.max_bin
        max_bin, weights = max_bin or DEFAULT_MAX_BIN, self.info.held.row_weights
        schema = self.marked_schema(max_bin)
        if binning is None or not binning.made_from(max_bin, schema, weights):
            block = match(self._block, self.schema, schema)
            cuts = exact_cuts(self._backend(block), block, weights, max_bin, schema)
            binning = self._binning = Binning(cuts, max_bin, schema, weights)
        return binning


def split_arguments(arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split a constructor's arguments into column descriptions and meta information."""
    columns = {name: arguments[name] for name in ("feature_names", "feature_types")}
    return columns, {name: arguments[name] for name in ARGUMENTS}


def exact_cuts(
    backend: Backend, block: Block, weights: np.ndarray | None, max_bin: int, schema: Schema
) -> Cuts:
    """Compute the cuts of one block on a back end, from float32 row weights if there are any."""
    cuts = backend.cuts(block, _in_fixed_point(weights), max_bin, schema.categorical)
    return levels_in_order(cuts, schema)


def with_marks_of(block: Block, weights: np.ndarray | None, max_bin: int, schema: Schema) -> Schema:
    """Return a block's schema with the marks that its wide values need, if it has any."""
    if not (columns := rounded_columns(block)):
        return schema
    steps = _in_fixed_point(to_host(weights))
    return schema.with_marks(find_marks(lambda look: [look(block, steps)], columns, max_bin))


@on_own_card
def _in_fixed_point(weights: np.ndarray | None) -> np.ndarray | None:
    if weights is None:
        return None
    return fixed_point_weights(weights, float(weights.max()) if len(weights) else 0.0)


def check_max_bin(asked: int, binned: int) -> None:
    """Raise an error unless the requested `max_bin` is the one that the data were binned with."""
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
