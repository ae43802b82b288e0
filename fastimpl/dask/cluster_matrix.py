"""The client's view of a `DaskDMatrix` during training: the workers' shards as one matrix."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, reduce
from itertools import accumulate, chain, pairwise
from operator import add
from typing import Any, NoReturn

import numpy as np
from distributed import Client

from fastimpl.backends.parts import Parts
from fastimpl.dask.cluster import ActorGroup, DataLostError, locate
from fastimpl.dask.matrix import DaskDMatrix
from fastimpl.dask.shard import Shard
from fastimpl.data.cut_search import BUCKETS_PER_ENTRY, CutSearch
from fastimpl.data.cuts import Cuts
from fastimpl.data.info import MetaInfo
from fastimpl.data.mark_search import find_marks
from fastimpl.data.schema import Schema
from fastimpl.matrix.accessors import Accessors
from fastimpl.matrix.dmatrix import check_max_bin
from fastimpl.matrix.protocol import RowSet, RunSetup
from fastimpl.model.tree import Tree
from fastimpl.runtime.errors import XGBoostError

# Larger summaries find the cuts in fewer passes, but the client must hold every worker's at once.
BUCKETS_IN_FLIGHT = 2**22


class RemoteRows(RowSet):
    """The rows that the workers have placed on their devices. This process needs no device."""

    def __init__(self, matrix: "ClusterMatrix", setup: RunSetup, cuts: Cuts) -> None:
        self._matrix, self._setup = weakref.proxy(matrix), setup
        matrix.actors.tell_all("place_rows", setup, cuts, matrix.is_sampled)
        self.part = RemoteParts(matrix, cuts)

    def start_margins(self, intercept: np.ndarray, trees: Sequence[Tree]) -> None:
        self._matrix.actors.tell_all("start_margins", intercept, list(trees))

    def add_stored(self, trees: Sequence[Tree]) -> None:
        self._matrix.actors.tell_all("add_stored", list(trees))

    def add_unbinned(self, trees: Sequence[Tree]) -> None:
        self._matrix.actors.tell_all("add_unbinned", list(trees))

    def leaves(self, trees: Sequence[Tree]) -> np.ndarray:
        return self._matrix.layout.join(self._matrix.actors.ask_all("leaves", list(trees)))

    def recut(self, max_bin: int, weights: np.ndarray) -> None:
        setup = self._setup
        self.part.rebin(self._matrix.cuts(max_bin, setup.schema, weights, setup.nthread))


class RemoteParts(Parts):
    """The `Part` of every shard, combined into one that grows trees from the client."""

    def __init__(self, matrix: "ClusterMatrix", cuts: Cuts) -> None:
        self._actors, self._layout = matrix.actors, matrix.layout
        # More threads would spin between one depth and the next, on cores that workers may share.
        super().__init__(range(len(self._actors)), self._layout.sizes, cuts, nthread=1)

    def _ask(self, method: str, arguments: Sequence[tuple]) -> list[Any]:
        return self._actors.ask("on_part", [(method, *own) for own in arguments])

    def _tell(self, method: str, arguments: Sequence[tuple]) -> None:
        self._actors.tell("on_part", [(method, *own) for own in arguments])

    def _by_rows(self, *arrays: np.ndarray) -> list[tuple]:
        return self._layout.split(*arrays)

    def _joined(self, shares: Iterable[np.ndarray]) -> np.ndarray:
        return self._layout.join(shares)

    def rebin(self, bins: Any) -> None:
        """Take new cuts, by which the workers bin their own rows."""
        self._actors.tell_all("rebin", bins)
        self._use_cuts(bins)


class Layout:
    """The ranges of the matrix's rows that each shard holds."""

    def __init__(self, spans: list[list[slice]]) -> None:
        self._spans = spans
        self.sizes = [sum(span.stop - span.start for span in own) for own in spans]

    def split(self, *arrays: np.ndarray) -> list[tuple]:
        """Return, for each shard, its rows of each array."""
        return [
            tuple(np.concatenate([array[span] for span in own]) for array in arrays)
            for own in self._spans
        ]

    def join(self, shares: Iterable[np.ndarray]) -> np.ndarray:
        """Join one array from each shard, in the order of the matrix's rows."""
        pieces: dict[int, np.ndarray] = {}
        for share, own in zip(shares, self._spans, strict=True):
            borders = np.cumsum([span.stop - span.start for span in own])[:-1]
            pieces.update(zip((span.start for span in own), np.split(share, borders), strict=True))
        return np.concatenate([pieces[start] for start in sorted(pieces)])


class RemoteField:
    """A per-row field on the workers, such as the labels, which is fetched only when it is read."""

    def __init__(self, matrix: "ClusterMatrix", name: str, width: tuple[int, ...]) -> None:
        self._matrix, self._name = matrix, name
        self.shape = (matrix.num_row(), *width)

    def _on_shards(self, function: Callable[[np.ndarray], Any]) -> list[Any]:
        return self._matrix.actors.ask_all("reduce_field", self._name, function)

    def satisfy(self, condition: Callable[[np.ndarray], np.ndarray]) -> bool:
        """Tell whether `condition` holds for every value, without fetching the values."""
        return all(self._on_shards(lambda values: condition(values).all()))

    def count_nonzero(self) -> int:
        return sum(self._on_shards(np.count_nonzero))

    @cached_property
    def _values(self) -> np.ndarray:
        shares = self._on_shards(np.asarray)  # This may restart shards and change the layout.
        return self._matrix.layout.join(shares)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._values, dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        return self._values[key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._values, name)


class FixedInfo(MetaInfo):
    """Meta information that refuses changes, as they would not reach the workers."""

    def set(self, field: str, data: Any) -> NoReturn:
        raise XGBoostError(f"{field} cannot change during training; give it to the DaskDMatrix.")


class ClusterMatrix(Accessors):
    """The matrix that `train`, custom objectives and custom metrics get for a `DaskDMatrix`."""

    def __init__(
        self, client: Client, source: DaskDMatrix, ref: "ClusterMatrix | None" = None
    ) -> None:
        self._client, self._source, self._ref = client, source, ref
        self.is_sampled, self.missing = False, source.missing
        self.info = FixedInfo(source.num_row())
        self.info.fields = dict(source.info.fields)
        self._actors: ActorGroup | None = None
        self._fingerprints: dict[int, int] = {}
        self._cuts: tuple[int, Schema, Cuts] | None = None

    @property
    def actors(self) -> ActorGroup:
        """The shards, which are started first if need be."""
        self.open()
        assert self._actors is not None
        return self._actors

    def open(self) -> None:
        """Start a shard on each worker that holds rows, unless the shards are running."""
        if self._actors is not None:
            return
        source, shares = self._source, self._share_out()
        bounds = pairwise([0, *accumulate(source.data.sizes)])
        spans = [slice(*pair) for pair in bounds]
        self.layout = Layout([[spans[at] for at in own] for own in shares.values()])

        def partition(at: int) -> tuple:
            return source.data.futures[at], {k: pieces[at] for k, pieces in source.fields.items()}

        arguments = {
            address: ([partition(at) for at in own], [spans[at].start for at in own])
            for address, own in shares.items()
        }
        self._actors = ActorGroup(self._client, Shard, arguments)
        self._actors.assemble()
        self._read(self._actors, shares.values())

    def close(self) -> None:
        """Release the shards. The next use of the matrix starts new ones."""
        if self._actors is not None:
            self._actors.release()
            self._actors = None

    def _share_out(self) -> dict[str, list[int]]:
        """Assign each partition to a worker that holds it: the least loaded, if several do."""
        data, fields = self._source.data, self._source.fields.values()
        filled = [at for at, size in enumerate(data.sizes) if size] or [0]
        others = {piece[0] for field in fields for at in filled for piece in field[at]}
        holders = locate(self._client, [*(data.futures[at] for at in filled), *others])
        shares: dict[str, list[int]] = {}
        load: Counter[str] = Counter()
        for at in filled:
            address = min(holders[data.futures[at].key], key=load.__getitem__)
            shares.setdefault(address, []).append(at)
            load[address] += data.sizes[at]
        return shares

    def _read(self, actors: ActorGroup, shares: Iterable[list[int]]) -> None:
        """Have the shards read their partitions, check the fingerprints and agree on a schema."""
        surveys = actors.ask_all("survey", self._source.convert, self._source.reading_options)
        for own, survey in zip(shares, surveys, strict=True):
            for at, found in zip(own, survey.fingerprints, strict=True):
                if self._fingerprints.setdefault(at, found) != found:
                    raise DataLostError(
                        f"Partition {at} was lost with its worker, and came out different when "
                        "Dask computed it again; seed any randomness in it, or save the data "
                        "first. This error's `booster` has the finished rounds."
                    )
        if not hasattr(self, "schema"):
            schema = reduce(Schema.merge, (survey.schema for survey in surveys))
            self.info.has_blurred_labels = any(survey.has_blurred_labels for survey in surveys)
            for name, width in surveys[0].widths.items():
                if any(survey.widths[name] != width for survey in surveys):
                    raise ValueError(f"Partitions differ in the columns of their {name}.")
                self.info.fields[name] = RemoteField(self, name, width)  # type: ignore[assignment]
            self._own_schema, self.schema = schema, self._ref.schema if self._ref else schema
            self.schema.positions_in(schema)
            if (by_column := self.info.weights_of(self.schema, schema)) is not None:
                self.info.fields["feature_weights"] = by_column
        if (weights := self._source.info.row_weights) is not None:
            actors.tell("set_weights", self.layout.split(weights))
        self._n_entries = sum(actors.ask_all("adopt", self._own_schema))

    def marked_schema(self, max_bin: int) -> Schema:
        if self._ref is not None:
            return self._ref.marked_schema(max_bin)
        actors = self.actors
        if not (columns := set().union(*actors.ask_all("rounded_columns"))):
            return self.schema
        largest = max(actors.ask_all("weigh_cuts", None))

        def visit(look: Callable[..., Any]) -> Iterable[Any]:
            return chain.from_iterable(actors.ask_all("visit", look, largest))

        return self.schema.with_marks(find_marks(visit, columns, max_bin))

    def cuts(self, max_bin: int, schema: Schema, hessian: Any, nthread: int) -> Cuts:
        """Return the cuts of all the rows, weighted by `hessian` or else by the rows' weights."""
        check_max_bin(max_bin, self._source.max_bin or max_bin)
        if hessian is not None:
            return self._search(max_bin, schema, np.asarray(hessian), nthread)
        if self._cuts is None or self._cuts[:2] != (max_bin, schema):
            self._cuts = (
                max_bin,
                schema,
                (self._ref or self)._search(max_bin, schema, None, nthread),
            )
        return self._cuts[2]

    def _search(self, max_bin: int, schema: Schema, hessian: Any, nthread: int) -> Cuts:
        actors = self.actors
        shares = [(None,)] * len(actors) if hessian is None else self.layout.split(hessian)
        largest = max(actors.ask("weigh_cuts", shares))
        affordable = BUCKETS_IN_FLIGHT // (len(actors) * BUCKETS_PER_ENTRY)
        search = CutSearch(schema, max_bin, min(self._n_entries, affordable))
        while search.request is not None:
            summaries = actors.ask_all("summarise", search.request, schema, largest, nthread)
            search.advance(reduce(add, summaries))
        return search.cuts()

    def training_rows(self, setup: RunSetup, max_bin: int) -> RowSet:
        return RemoteRows(self, setup, self.cuts(max_bin, setup.schema, None, setup.nthread))

    def evaluation_rows(self, setup: RunSetup, cuts: Cuts) -> RowSet:
        return RemoteRows(self, setup, cuts)

    def blocks_for(self, trees: Sequence[Tree], schema: Schema) -> NoReturn:
        raise XGBoostError("These rows are on the workers; score them with fastimpl.dask.predict.")

    def _rename(self, schema: Any) -> NoReturn:
        raise XGBoostError("The columns cannot change during training; describe them beforehand.")

    def _retype(self, feature_types: Any) -> NoReturn:
        self._rename(self.schema)
