"""Data that come in batches, and repeatable passes over them."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from fastimpl.data.block import Block, SparseBlock, check_shape, count_entries, split_wide, to_host
from fastimpl.data.info import MetaInfo, join_infos
from fastimpl.data.mark_search import rounded_columns
from fastimpl.data.matching import match, match_exactly
from fastimpl.data.reading import read_features
from fastimpl.data.scan import checksum
from fastimpl.data.schema import Schema
from fastimpl.runtime.errors import XGBoostError


class DataIter(ABC):
    """The base class for feeding a matrix in batches. Implement `reset` and `next`.

    A matrix may make several passes over the iterator, and every pass must give the same batches in
    the same order. A batch's memory may be reused once the next batch is requested.

    Args:
        cache_prefix: A folder, or any path in the folder, where `ExtMemQuantileDMatrix` keeps its
            bins. The default is the temporary folder. `QuantileDMatrix` requires None.
        release_data: Has no effect, since batches are always released.
        on_host: Has no effect, since external-memory bins are always on disk.
        min_cache_page_bytes: The size up to which `ExtMemQuantileDMatrix` joins binned batches into
            one page, which is the unit that training reads. The default is 128 MiB.
    """

    def __init__(
        self,
        cache_prefix: str | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix = cache_prefix
        self.on_host = on_host
        self.min_cache_page_bytes = min_cache_page_bytes

    @abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Pass the next batch to `input_data` and return True, or return False if none is left.

        Call `input_data` once, with keywords only. It takes `data`, and optionally `label`,
        `weight`, `base_margin`, `group`, `qid`, `label_lower_bound`, `label_upper_bound`,
        `feature_names`, `feature_types` and `feature_weights`, as `DMatrix` does.
        """


class Batch(NamedTuple):
    """The converted arguments of one call to `input_data`."""

    block: Block  # on the host, and valid only until the next batch is read
    schema: Schema
    info: MetaInfo

    def checksums(self) -> list[int]:
        block, remainders = split_wide(self.block)
        arrays = (
            [block.indptr, block.indices, block.values]
            if isinstance(block, SparseBlock)
            else [block]
        )
        arrays += [] if remainders is None else [remainders.indices, remainders.data]
        return [*block.shape, *map(checksum, (*arrays, *self.info.fields.values()))]

    def fingerprint(self) -> int:
        """Return a hash of the batch's content, to compare later passes with the first."""
        return hash((self.schema.names, *self.schema.levels.items(), *self.checksums()))


class Stream:
    """Repeatable passes over a `DataIter`. `survey` makes the first, and `blocks` the others."""

    def __init__(self, source: DataIter, missing: float, enable_categorical: bool) -> None:
        self._source = source
        self._missing = missing
        self._enable_categorical = enable_categorical
        self._fingerprints: list[int] = []
        self._schema: Schema | None = None
        self._locks: dict[int, threading.Lock] = {}
        self.n_entries = 0
        self.rounded_columns: set[int] = set()  # These have remainders in some batch.

    def survey(self, keep: list[Batch] | None = None) -> tuple[Schema, MetaInfo]:
        """Make the first pass, and return the joint schema and meta information of all batches.

        This pass also counts the values and fingerprints each batch. If `keep` is a list, a copy of
        each batch is appended to it.
        """
        schema, n_rows = None, 0
        infos: list[MetaInfo] = []
        for batch in self._batches(first=True, copy=keep is not None):
            block = batch.block
            try:
                schema = batch.schema if schema is None else schema.merge(batch.schema)
            except ValueError as error:
                raise XGBoostError(f"Batch {len(infos)} is unlike those before: {error}") from error
            n_rows += block.shape[0]
            check_shape((n_rows, schema.n_features))
            infos.append(batch.info)
            self.n_entries += count_entries(block)
            if rounded := rounded_columns(block):
                positions = enumerate(schema.positions_in(batch.schema))
                self.rounded_columns.update(f for f, at in positions if at in rounded)
            self._fingerprints.append(batch.fingerprint())
            batch.info.update(feature_weights=batch.info.weights_of(schema, batch.schema))
            if keep is not None:
                keep.append(batch)
        if schema is None:
            raise XGBoostError(
                "The iterator gave no batch; `next` must call `input_data` at least once."
            )
        self._schema = schema
        return schema, join_infos(infos)

    def blocks(self, schema: Schema, exactly: bool = False) -> Generator[Block]:
        """Make another pass, and yield each batch as a block in `schema`.

        A block is valid only until the next is requested. A batch that has changed is refused.
        The iterator has one position, so other threads wait until this pass ends or is closed.
        With `exactly`, wide values keep their remainders.
        """
        convert = match_exactly if exactly else match
        merged = self._schema is not None and schema.levels is self._schema.levels
        expected = iter(self._fingerprints)
        count = 0
        # Each process has its own lock, as one that was held during a fork is never released.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            for batch in self._batches(first=False, copy=False):
                if batch.fingerprint() != next(expected, None):
                    raise _changed(f"batch {count} differs from the first pass")
                count += 1
                yield convert(batch.block, batch.schema, schema, merged)
        if count < len(self._fingerprints):
            raise _changed(f"it gave {count} batches after {len(self._fingerprints)} at first")

    def _batches(self, first: bool, copy: bool) -> Iterator[Batch]:
        given: list[Batch] = []

        def input_data(
            *positional: Any,
            data: Any = None,
            feature_names: Any = None,
            feature_types: Any = None,
            **fields: Any,
        ) -> None:
            if positional:
                raise TypeError("Keyword argument is required: call input_data(data=..., ...).")
            if given:
                raise XGBoostError("`next` called `input_data` twice; give one batch per call.")
            block, schema = read_features(
                data,
                missing=self._missing,
                feature_names=feature_names,
                feature_types=feature_types,
                enable_categorical=self._enable_categorical,
                copy=copy,
                check_precision=first,
            )
            info = MetaInfo(block.shape[0])
            info.update(**fields)
            given.append(Batch(to_host(block), schema, info))

        self._source.reset()
        while self._source.next(input_data):
            if not given:
                raise XGBoostError("`next` returned True without calling `input_data`; call it.")
            yield given.pop()
        if given:
            raise XGBoostError(
                "`next` called `input_data` but returned a false value, which would drop that "
                "batch; return True with every batch, and False after the last."
            )
        self._source.reset()


def _changed(how: str) -> XGBoostError:
    return XGBoostError(
        f"The iterator's data changed between passes: {how}. After `reset` it must give the same "
        "batches in the same order, so seed any randomness there."
    )


def refuse_arguments_beside_iterator(**arguments: Any) -> None:
    """Raise a ValueError for a constructor argument that must instead come with each batch."""
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(
                "If data iterator is used as input, data like label should be specified as batch "
                f"argument: pass `{name}` to `input_data`."
            )
