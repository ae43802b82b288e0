"""Dask collections as lists of computed partitions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress, islice, pairwise
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
from distributed import Client, Future

from fastimpl.data.info import host_numbers

COLLECTIONS = (da.Array, dd.DataFrame, dd.Series)
# Each piece is (partition, start, stop), and stands for that range of the partition's rows.
type Pieces = list[tuple[Any, int, int]]


@dataclass(frozen=True, eq=False)
class Partitions:
    """The row partitions of a collection, in the memory of the workers."""

    futures: list[Future]
    sizes: list[int]
    source: Any  # The collection, which keeps any persisted data behind the futures alive.

    def map(self, client: Client, function: Callable[[Any], Any]) -> "Partitions":
        """Apply `function` to each partition on the workers. It must keep the number of rows."""
        return replace(self, futures=client.map(function, self.futures, pure=False))

    def reduce(self, client: Client, function: Callable[[Any], Any]) -> list[Any]:
        """Fetch the result of `function`, which should be small, for each non-empty partition."""
        filled = list(compress(self.futures, self.sizes))
        return client.gather(client.map(function, filled, pure=False))

    def aligned(self, sizes: Sequence[int], name: str) -> list[Pieces]:
        """Return the pieces that regroup the same rows into partitions of the given sizes."""
        if sum(self.sizes) != sum(sizes):
            raise ValueError(
                f"Invalid size for `{name}`: it has {sum(self.sizes)} rows; pass {sum(sizes)}, "
                "one for each row of the data."
            )
        starts = np.array([0, *accumulate(self.sizes)])
        aligned = []
        for begin, end in pairwise([0, *accumulate(sizes)]):
            first, last = np.searchsorted(starts, begin, "right") - 1, np.searchsorted(starts, end)
            pieces = [
                (self.futures[at], max(int(begin - starts[at]), 0), int(end - starts[at]))
                for at in range(first, last)
                if self.sizes[at]
            ]
            aligned.append(pieces or [(self.futures[0], 0, 0)])
        return aligned


def join_pieces(pieces: Pieces, name: str) -> np.ndarray:
    """Join pieces into one array, once their futures have been replaced by the partitions."""
    return np.concatenate([host_numbers(part, name)[start:stop] for part, start, stop in pieces])


def require_table(data: Any) -> None:
    """Refuse anything but a two-dimensional Dask collection, or its `Partitions`."""
    if isinstance(data, Partitions):
        data = data.source
    if not isinstance(data, COLLECTIONS):
        raise TypeError(
            f"data is a {type(data).__name__}; pass a Dask array or data frame, or use fastimpl "
            "without Dask."
        )
    if data.ndim != 2:
        raise ValueError(f"Expecting 2 dimensional input, got {data.ndim}; pass (rows, features).")


def by_rows(collection: Any) -> list[Any]:
    """Return a collection's partitions as delayed objects, each of which has all the columns.

    The graph is not optimised, or features and labels from one shuffled frame could each get a
    different order of rows.
    """
    if not isinstance(collection, da.Array):
        return collection.to_delayed(optimize_graph=False)
    if collection.npartitions > collection.numblocks[0]:
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(collection.to_delayed(optimize_graph=False).flat)


def compute_together(client: Client, values: Iterable[Any]) -> list[Any]:
    """Return the values with each Dask collection replaced by its computed `Partitions`.

    The collections are computed in one graph, so that the tasks that they share run once.
    """
    values = list(values)
    collections = {id(value): value for value in values if isinstance(value, COLLECTIONS)}
    if not collections:
        return values
    delayed = list(map(by_rows, collections.values()))
    futures = client.compute([part for parts in delayed for part in parts], optimize_graph=False)
    sizes = client.gather(client.map(_count_rows, futures, pure=False))
    each_future, each_size = iter(futures), iter(sizes)
    computed = {
        key: Partitions([*islice(each_future, len(parts))], [*islice(each_size, len(parts))], value)
        for (key, value), parts in zip(collections.items(), delayed, strict=True)
    }
    return [computed.get(id(value), value) for value in values]


def fetch(client: Client, value: Any, name: str) -> np.ndarray | None:
    """Return `Partitions`, or any container of numbers, as one array in this process."""
    if not isinstance(value, Partitions):
        return None if value is None else host_numbers(value, name)
    parts = zip(client.gather(value.futures), value.sizes, strict=True)
    pieces = [(part, 0, size) for part, size in parts if size]
    return join_pieces(pieces, name) if pieces else np.empty(0)


def _count_rows(partition: Any) -> int:
    return partition.shape[0]
