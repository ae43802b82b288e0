"""The matrices that keep only bins: in memory, or in pages on disk."""

import sys
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np

from fastimpl.backends.protocol import Backend, Bins
from fastimpl.backends.registry import get_backend, host_backend
from fastimpl.data.block import (
    MAX_CODE,
    Block,
    is_sparse,
    join_rows,
    join_wide,
    split_wide,
    take_rows,
    to_sparse,
)
from fastimpl.data.cut_search import CutSearch, summarise
from fastimpl.data.cuts import Cuts, bin_limit, fixed_point_weights, same_cuts
from fastimpl.data.info import count_nonzero
from fastimpl.data.mark_search import find_marks
from fastimpl.data.matching import match
from fastimpl.data.schema import Categories, Schema
from fastimpl.matrix.dmatrix import (
    DEFAULT_MAX_BIN,
    Binning,
    DMatrix,
    check_max_bin,
    exact_cuts,
    split_arguments,
    with_marks_of,
)
from fastimpl.matrix.iterator import DataIter, Stream, refuse_arguments_beside_iterator
from fastimpl.matrix.page_file import PAGE_BYTES, PageFile, cache_folder
from fastimpl.matrix.protocol import Matrix
from fastimpl.matrix.rounding import Questions, Rounded
from fastimpl.params import parse_params
from fastimpl.runtime.compat import keywords_by_position
from fastimpl.runtime.errors import XGBoostError
from fastimpl.runtime.processor import thread_count


class BinnedMatrix(DMatrix):
    """The base of the quantile matrices, whose cuts are fixed when they are built.

    The raw values are not kept. A value reads back as the smallest training value in its bin.
    """

    _binning: Binning
    _had_names: bool | None = None  # set if the names of `ref` have replaced the data's own

    def _set_binning_options(self, max_bin: int | None, ref: DMatrix | None) -> None:
        if ref is not None and not isinstance(ref, DMatrix):
            raise TypeError(f"ref is a {type(ref).__name__}; pass the training matrix itself.")
        self.max_bin = None if max_bin is None else parse_params({"max_bin": max_bin}).max_bin
        self.ref = None if ref is None else weakref.ref(ref)

    def _take_cuts_of(self, ref: DMatrix) -> None:
        """Adopt the reference's cuts and columns."""
        own = self.schema
        if own.n_features != ref.num_col() and not own.open_width:
            raise XGBoostError(
                "Invalid ref DMatrix, different number of features. The data have "
                f"{own.n_features} and the reference {ref.num_col()}; pass the same columns."
            )
        self._binning = ref.reference_binning(self.max_bin)
        schema = ref.schema.with_marks(self._binning.schema.marks)
        if self._rounded is not None:  # The values came from a saved quantile matrix.
            self._rows_for(Questions.of_cuts(self._binning.cuts), schema)
        self.schema, self._had_names = schema, own.has_real_names
        self.info.update(feature_weights=self.info.weights_of(ref.schema, own))
        if ref.schema.names is None and own.names and not own.open_width:
            self.schema = replace(schema, names=own.names)
        self._binning = replace(self._binning, schema=self.schema, weights=None)

    def _bin_block(self, block: Block, ref: DMatrix | None, max_bin: int) -> None:
        own, backend = self.schema, self._backend(block)
        if ref is None:
            weights = self.info.held.row_weights
            self.schema = with_marks_of(block, weights, max_bin, own)
        else:
            self._take_cuts_of(ref)
        matched = match(block, own, self.schema)
        if ref is None:
            cuts = exact_cuts(backend, matched, weights, max_bin, self.schema)
            self._binning = Binning(cuts, max_bin, self.schema, None)
        self._keep(backend.device, [backend.bins(matched, self._binning.cuts)])

    def _bin_stream(self, stream: Stream, ref: DMatrix | None, page_bytes: int) -> None:
        """Find or adopt the cuts and bin every batch. `stream.survey()` must have run."""
        if ref is None:
            max_bin, weights = self.max_bin or DEFAULT_MAX_BIN, self.info.row_weights

            def visit(look: Callable[..., Any]) -> Iterator[Any]:
                return starmap(look, _weighed(stream.blocks(self.schema, exactly=True), weights))

            self.schema = self.schema.with_marks(find_marks(visit, stream.rounded_columns, max_bin))
            cuts = self._search_cuts(stream.blocks, self.schema, weights, max_bin, stream.n_entries)
            self._binning = Binning(cuts, max_bin, self.schema, None)
        else:
            self._take_cuts_of(ref)
        blocks, host = stream.blocks(self.schema), host_backend(self._threads())
        sizes = self.num_row(), stream.n_entries, page_bytes
        self._keep("cpu", host.pages(blocks, self._binning.cuts, *sizes))

    def _search_cuts(
        self,
        blocks: Callable[[Schema], Iterable[Block]],
        schema: Schema,
        weights: np.ndarray | None,
        max_bin: int,
        n_entries: int,
    ) -> Cuts:
        search = CutSearch(schema, max_bin, n_entries)
        while search.request is not None:
            parts = _weighed(blocks(schema), weights)
            search.advance(summarise(search.request, parts, thread_count(self._threads())))
        return search.cuts()

    def _keep(self, device: str, pages: Iterable[Bins]) -> None:
        self._pages = self._hold(device, pages)
        self._indexes[device] = self._binning, self._pages
        self._index_builds = 1
        # Mark the columns in which a bin may hold unequal values. A column with bins to spare has a
        # bin for each value, unless the cuts came from `ref` or ignored rows of zero weight.
        cuts, weights = self._binning.cuts, self.info.held.weights
        is_full = cuts.n_bins >= bin_limit(self._binning.max_bin, has_missing=True)
        columns = is_full & ~cuts.categorical & (cuts.n_bins < self.num_row())
        ignores_rows = weights is not None and count_nonzero(weights) < len(weights)
        columns |= self.ref is not None or ignores_rows
        if self._rounded is not None and self.ref is None:  # The values came from a saved matrix.
            columns |= self._rounded.columns
        self._rounded, self._rounding = Rounded(cuts, columns), None

    def _bin(self, backend: Backend, cuts: Cuts, schema: Schema) -> list[Bins]:
        if schema.codes_alike(self.schema) and same_cuts(cuts, self._binning.cuts):
            return self._hold(backend.device, map(backend.copied, self._pages))
        blocks = (match(page.decode(), self.schema, schema) for page in self._pages)
        return self._hold(backend.device, (backend.bins(block, cuts) for block in blocks))

    def _rename(self, schema: Schema) -> None:
        self.schema, self._binning = schema, replace(self._binning, schema=schema)
        self._had_names = None
        self._stream = None  # The iterator's batches still have the old names and types.
        self._indexes = {name: (self._binning, index[1]) for name, index in self._indexes.items()}

    def _stored_blocks(self) -> Iterable[Block]:
        return self.blocks(self.schema)

    def _fixed_max_bin(self) -> int:
        return self._binning.max_bin

    def _take(self, rows: np.ndarray) -> Block:
        order = np.argsort(rows)
        parts, start, ascending = [], 0, rows[order]
        for block in self.blocks(self.schema):
            first, last = np.searchsorted(ascending, [start, start + block.shape[0]])
            parts.append(take_rows(block, ascending[first:last] - start))
            start += block.shape[0]
        return take_rows(join_rows(parts), np.argsort(order))

    def blocks(self, schema: Schema) -> Generator[Block, None, None]:
        for page in self._pages:
            for block in page.stripes():
                yield match(block, self.schema, schema)

    def check_reference(self, dtrain: Matrix) -> None:
        if self is not dtrain and (self.ref is None or self.ref() is not dtrain):
            raise ValueError(
                "Training dataset should be used as a reference when constructing the "
                f"`{type(self).__name__}` for evaluation; pass `ref=` the training matrix."
            )
        super().check_reference(dtrain)

    def _came_with_names(self) -> bool:
        return super()._came_with_names() if self._had_names is None else self._had_names

    def training_pages(
        self, backend: Backend, max_bin: int, schema: Schema, hessian: np.ndarray | None = None
    ) -> list[Bins]:
        if hessian is not None:
            raise XGBoostError(
                f"Only the `hist` tree method can use the `{type(self).__name__}`; "
                "use a DMatrix with tree_method='approx'."
            )
        check_max_bin(max_bin, self._binning.max_bin)
        binning = self._binning
        if not schema.codes_alike(self.schema):
            # The model orders the columns or codes differently. To keep the same bins, search for
            # cuts without a limit, so that each distinct decoded value becomes a cut.
            positions, ours = schema.positions_in(self.schema), self.schema.categorical_columns
            if any(positions[column] not in ours for column in schema.categorical_columns):
                raise XGBoostError(
                    "A column that the model holds as categorical was binned as numeric; give it "
                    "a categorical type."
                )
            size = self.num_row() * self.num_col()
            cuts = self._search_cuts(self.blocks, schema, None, MAX_CODE, size)
            binning = Binning(cuts, max_bin, schema, None)
        pages = self._cached(backend, binning.cuts, schema)
        if pages is None:
            pages = self._bin(backend, binning.cuts, schema)
            self._index_builds += 1
            if binning is self._binning:
                self._indexes[backend.device] = binning, pages
        return pages

    def reference_binning(self, max_bin: int | None) -> Binning:
        check_max_bin(max_bin or self._binning.max_bin, self._binning.max_bin)
        return self._binning


class QuantileDMatrix(BinnedMatrix):
    """A `DMatrix` that saves memory by binning its features at once and keeping no raw values.

    It trains with `tree_method="hist"` only. Scoring it gives the same result as scoring the raw
    data, or raises an error if the model splits inside one of its bins.

    The arguments are those of `DMatrix`, and the following.

    Args:
        max_bin: The most bins of a numeric feature, which must equal the booster's `max_bin`. The
            default is that of `ref` or of a saved quantile matrix, or else 256.
        ref: A matrix whose cuts, columns and category levels this one takes. An evaluation set must
            pass the training matrix.
        max_quantile_batches: Has no effect, since cuts are exact.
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
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        data_split_mode: int = 0,
    ) -> None:
        self._configure(missing, nthread, silent, data_split_mode)
        self._set_binning_options(max_bin, ref)
        columns, fields = split_arguments(locals())
        if isinstance(data, DataIter):
            refuse_arguments_beside_iterator(**columns, **fields)
            if data.cache_prefix is not None:
                raise ValueError(
                    "QuantileDMatrix doesn't cache data, remove the cache_prefix in iterator, or "
                    "use an ExtMemQuantileDMatrix."
                )
            stream, saved = Stream(data, self.missing, enable_categorical), None
            self.schema, self.info = stream.survey()
            if not is_sparse(stream.n_entries, self.num_row(), self.num_col()):
                self._bin_stream(stream, ref, page_bytes=sys.maxsize)
                return
            # Sparse values take less memory than their bins, so more passes would save nothing.
            parts = map(split_wide, stream.blocks(self.schema, exactly=True))
            block = join_rows([join_wide(to_sparse(own).copy(), table) for own, table in parts])
        else:
            contents = self._read(data, columns, fields, enable_categorical, copy=False)
            block, self.schema, self.info, saved, self._rounded = contents
        self._bin_block(block, ref, self.max_bin or saved or DEFAULT_MAX_BIN)


class ExtMemQuantileDMatrix(BinnedMatrix):
    """A quantile matrix that keeps its bins in a file, for data larger than memory.

    The file has no name, and goes with the matrix or the process. Labels, weights, margins and
    gradients stay in memory. The matrix also keeps the iterator, and reads it again for a model
    that splits inside these bins.

    Args:
        data: The `DataIter` that supplies the batches. The file is in the folder of its
            `cache_prefix`.
        missing: A value that marks missing entries, besides NaN.
        nthread: The number of threads, as for `DMatrix`.
        max_bin: The most bins of a numeric feature, which must equal the booster's `max_bin`. The
            default is that of `ref`, or else 256.
        ref: A matrix whose cuts, columns and category levels this one takes. An evaluation set must
            pass the training matrix.
        enable_categorical: If false, a frame with a categorical or text column is refused.
        max_quantile_batches: Has no effect, since cuts are exact.
        cache_host_ratio: Has no effect.
    """

    @keywords_by_position
    def __init__(
        self,
        data: DataIter,
        *,
        missing: float | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        cache_host_ratio: float | None = None,
    ) -> None:
        if not isinstance(data, DataIter):
            raise TypeError(f"data is a {type(data).__name__}; external memory needs a DataIter.")
        self._configure(missing, nthread)
        self._set_binning_options(max_bin, ref)
        self._folder = cache_folder(data.cache_prefix)
        page_bytes = PAGE_BYTES if data.min_cache_page_bytes is None else data.min_cache_page_bytes
        stream = Stream(data, self.missing, enable_categorical)
        self.schema, self.info = stream.survey()
        self._bin_stream(stream, ref, page_bytes)
        self._stream = stream

    def _hold(self, device: str, pages: Iterable[Bins]) -> list[Bins]:
        return PageFile(self._folder, get_backend(device, self._threads())).store(pages)


def _weighed(
    blocks: Iterable[Block], weights: np.ndarray | None
) -> Iterator[tuple[Block, np.ndarray | None]]:
    """Pair each block with its rows' `fixed_point_weights`, or with None if there are none."""
    end, largest = 0, 0.0 if weights is None else float(weights.max(initial=0))
    for block in blocks:
        start, end = end, end + block.shape[0]
        yield block, None if weights is None else fixed_point_weights(weights[start:end], largest)
