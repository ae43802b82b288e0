"""The worker's side of training, which does all the work on rows."""

import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

import dask
import numpy as np
from distributed import get_worker

from fastimpl.backends.protocol import Bins
from fastimpl.backends.registry import count_cards, get_backend, host_backend
from fastimpl.dask.cluster import Actor
from fastimpl.dask.partitions import Pieces, join_pieces
from fastimpl.data.block import Block, count_entries, join_rows, to_host
from fastimpl.data.cut_search import Request, Summary, summarise
from fastimpl.data.cuts import Cuts, fixed_point_weights
from fastimpl.data.info import MetaInfo, join_infos
from fastimpl.data.mark_search import rounded_columns
from fastimpl.data.matching import match, match_exactly
from fastimpl.data.reading import read_features
from fastimpl.data.schema import Schema
from fastimpl.matrix.iterator import Batch
from fastimpl.matrix.local_rows import LocalRows
from fastimpl.matrix.protocol import RunSetup
from fastimpl.model.tree import Tree


class Survey(NamedTuple):
    """What a shard reports to the client after reading its partitions."""

    schema: Schema
    widths: dict[str, tuple[int, ...]]  # Each field's shape, without the axis of rows.
    fingerprints: list[int]  # A checksum of each partition, to notice if recomputing changes it.
    has_blurred_labels: bool


def device_of_worker(asked: str) -> str:
    """Return the device in this worker's Dask configuration, or else the one that was asked for.

    Numbered workers that are asked for no particular card take their machine's cards in turn.
    """
    device = dask.config.get("lockstep.device", None) or asked
    # Dask-CUDA lists each worker's own card first, so its workers all use card 0.
    if device in ("cuda", "gpu") and "dask_cuda" not in sys.modules:
        with suppress(ValueError):  # This is no worker, it has no number, or there is no card.
            return f"cuda:{int(get_worker().name) % count_cards()}"
    return device


class Shard(Actor):
    """The actor that holds one worker's partitions of a matrix, with their bins and margins."""

    def __init__(self, partitions: list[tuple[Any, dict[str, Pieces]]], starts: list[int]) -> None:
        """Take each partition's features and fields, and the global number of its first row."""
        self._partitions, self._starts = partitions, starts
        self._worker_threads = get_worker().state.nthreads

    # Reading

    def survey(self, convert: Callable[[Any], Any] | None, options: dict[str, Any]) -> Survey:
        """Read the partitions into blocks, and report their columns, fields and checksums."""
        self._blocks: list[Block] = []
        self._schemas, infos, fingerprints = [], [], []
        for (data, fields), start in zip(self._partitions, self._starts, strict=True):
            try:
                block, schema = read_features(convert(data) if convert else data, **options)
                info = MetaInfo(block.shape[0])
                info.update(**{name: join_pieces(own, name) for name, own in fields.items()})
            except ValueError as error:
                error.add_note(f"This is in the partition that starts at row {start}.")
                raise
            self._blocks.append(to_host(block))
            self._schemas.append(schema)
            infos.append(info)
            content = schema.levels, Batch(self._blocks[-1], schema, info).checksums()
            fingerprints.append(zlib.crc32(repr(content).encode()))  # `hash` varies by process.
        del self._partitions
        self.info = join_infos(infos)
        widths = {name: values.shape[1:] for name, values in self.info.fields.items()}
        schema = reduce(Schema.merge, self._schemas)
        return Survey(schema, widths, fingerprints, self.info.has_blurred_labels)

    def adopt(self, schema: Schema) -> int:
        """Take the schema of the whole matrix, and return how many values are not missing."""
        for at, own in enumerate(self._schemas):
            self._blocks[at] = match_exactly(self._blocks[at], own, schema, merged=True)
        self._schema, self._entries = schema, list(map(count_entries, self._blocks))
        return sum(self._entries)

    def set_weights(self, weights: np.ndarray) -> None:
        self.info.set("weight", weights)

    def blocks(self, schema: Schema, chosen: Sequence[int] = ()) -> Iterator[Block]:
        for at in chosen or range(len(self._blocks)):
            yield match(self._blocks[at], self._schema, schema)

    def blocks_for(self, trees: Sequence[Tree], schema: Schema) -> Iterator[Block]:
        return self.blocks(schema)

    def reduce_field(self, name: str, function: Callable[[np.ndarray], Any]) -> Any:
        return function(self.info.fields[name])

    # Cuts

    def weigh_cuts(self, hessian: np.ndarray | None) -> float:
        """Weight the cuts by `hessian`, or else by the row weights. Return the largest weight."""
        self._cut_weights = self.info.row_weights if hessian is None else hessian
        return 0.0 if self._cut_weights is None else float(self._cut_weights.max(initial=0))

    def summarise(self, request: Request, schema: Schema, largest: float, nthread: int) -> Summary:
        """Return the summary of this shard's values for one pass of the search for cuts."""
        parts = zip(self.blocks(schema), self._block_weights(largest), strict=True)
        return summarise(request, parts, nthread or self._worker_threads)

    def rounded_columns(self) -> set[int]:
        return set().union(*map(rounded_columns, self._blocks))

    def visit(self, look: Callable[..., Any], largest: float) -> list[Any]:
        """Apply a step of the search for marks to each block."""
        return list(map(look, self._blocks, self._block_weights(largest)))

    def _block_weights(self, largest: float) -> list[Any]:
        if self._cut_weights is None:
            return [None] * len(self._blocks)
        borders = np.cumsum([block.shape[0] for block in self._blocks])[:-1]
        return np.split(fixed_point_weights(self._cut_weights, largest), borders)

    # Training

    def place_rows(self, setup: RunSetup, cuts: Cuts, numbered: bool) -> None:
        """Bin this worker's rows on its device, for a training run.

        A part numbers its rows without gaps. So if rows must be `numbered` for sampling, each run
        of adjacent partitions becomes a part. Otherwise all become one part, which is faster.
        """
        threads = setup.nthread or self._worker_threads
        self._setup = setup._replace(device=device_of_worker(setup.device), nthread=threads)
        sizes = [block.shape[0] for block in self._blocks]
        gaps = np.subtract(self._starts, np.cumsum([0, *sizes[:-1]])) * numbered
        self._runs = [list(run) for _, run in groupby(range(len(sizes)), gaps.__getitem__)]
        pages = [self._bin(run, cuts) for run in self._runs]
        first_rows = [self._starts[run[0]] for run in self._runs]
        self._rows = LocalRows(self, self._setup, pages, first_rows)

    def rebin(self, cuts: Cuts) -> None:
        self._rows.rebin([self._bin(run, cuts) for run in self._runs])

    def _bin(self, run: list[int], cuts: Cuts) -> Bins:
        device, threads = self._setup.device, self._setup.nthread
        blocks = self.blocks(self._setup.schema, run)
        if device != "cpu" or len(run) == 1:
            return get_backend(device, threads).bins(join_rows(list(blocks)), cuts)
        n_rows = sum(self._blocks[at].shape[0] for at in run)
        n_entries = sum(self._entries[at] for at in run)
        return next(host_backend(threads).pages(blocks, cuts, n_rows, n_entries, sys.maxsize))

    def start_margins(self, intercept: np.ndarray, trees: Sequence[Tree]) -> None:
        self._rows.start_margins(intercept, trees)

    def add_stored(self, trees: Sequence[Tree]) -> None:
        self._rows.add_stored(trees)

    def add_unbinned(self, trees: Sequence[Tree]) -> None:
        self._rows.add_unbinned(trees)

    def leaves(self, trees: Sequence[Tree]) -> np.ndarray:
        return self._rows.leaves(trees)

    def on_part(self, method: str, *arguments: Any) -> Any:
        """Call a method of the `Part` that holds this shard's rows."""
        return getattr(self._rows.part, method)(*arguments)
