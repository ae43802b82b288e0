"""The matrices that users make. They hold partitions; `train` reads and bins them."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any

import numpy as np
from distributed import Client

from fastimpl.dask.cluster import blocking, client_or_default
from fastimpl.dask.partitions import Partitions, Pieces, compute_together, fetch, require_table
from fastimpl.data.block import check_shape
from fastimpl.data.info import ARGUMENTS, PER_ROW, MetaInfo
from fastimpl.data.reading import missing_marker
from fastimpl.data.schema import Categories
from fastimpl.matrix.dmatrix import check_max_bin
from fastimpl.params import parse_params
from fastimpl.runtime.compat import keywords_by_position
from fastimpl.runtime.errors import XGBoostError


class DaskDMatrix:
    """A `DMatrix` whose rows lie on the workers of a Dask cluster.

    The collections are computed at once, and their partitions stay where they are. With an
    asynchronous client, await the new matrix. The arguments not listed here are as for `DMatrix`.

    Args:
        client: The Dask client, or None for the current one.
        data: The features, as a Dask array or data frame.
        label, weight, base_margin, qid: Dask collections, which may be partitioned in any way. With
            `qid` or `group`, `weight` has a value for each query, or repeats that value in each of
            the query's rows.
    """

    max_bin: int | None = None
    ref: "DaskDMatrix | None" = None
    convert: Callable[[Any], Any] | None = None  # A worker first applies this to each partition.

    @keywords_by_position
    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | Categories | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
    ) -> None:
        arguments = locals()
        client = client_or_default(client)
        require_table(data)
        self.feature_names, self.feature_types = feature_names, feature_types
        self.missing, self.enable_categorical = missing_marker(missing), enable_categorical
        fields = {name: arguments[name] for name in ARGUMENTS if arguments[name] is not None}
        self._computing = blocking(client, partial(self._compute, client, data, fields))

    def _compute(self, client: Client, data: Any, fields: dict[str, Any]) -> None:
        self.data: Partitions
        self.data, *values = compute_together(client, [data, *fields.values()])
        fields = dict(zip(fields, values, strict=True))
        check_shape((self.num_row(), self.num_col()))

        # The client keeps what spans partitions: queries, query weights and feature weights.
        self.info = MetaInfo(self.num_row())
        whole = ("feature_weights", "group", "qid")
        self.info.update(**{name: fetch(client, fields.pop(name, None), name) for name in whole})
        if self.info.group_ptr is not None and "weight" in fields:
            self._set_query_weights(fetch(client, fields.pop("weight"), "weight"))

        self.fields: dict[str, list[Pieces]] = {}
        for name in fields.keys() & {*PER_ROW, "weight"}:
            if not isinstance(fields[name], Partitions):
                raise TypeError(
                    f"{name} is a {type(fields[name]).__name__}; pass a Dask array, series or data "
                    "frame, such as dask.array.from_array gives."
                )
            self.fields[name] = fields[name].aligned(self.data.sizes, name)
        self.given: dict[str, Partitions] = fields

    def _set_query_weights(self, weights: Any) -> None:
        self.info.set("weight", weights)
        weights, bounds = self.info.weights, self.info.fields["group_ptr"]
        if weights is not None and len(bounds) - 1 != len(weights) == self.num_row():
            self.info.set("weight", weights[np.minimum(bounds[:-1], len(weights) - 1)])
            if (differs := self.info.row_weights != weights).any():
                raise XGBoostError(
                    f"weight changes within a query, at row {differs.argmax()}; give each query "
                    "one weight."
                )

    def __await__(self) -> Generator[Any, None, "DaskDMatrix"]:
        """Wait until an asynchronous client has computed the partitions, and return this matrix."""
        computing, self._computing = self._computing, None
        if computing is not None:
            yield from computing.__await__()
        return self

    @property
    def reading_options(self) -> dict[str, Any]:
        """The keyword arguments with which a worker reads each partition's features."""
        names = ("missing", "feature_names", "feature_types", "enable_categorical")
        return {name: getattr(self, name) for name in names}

    def num_row(self) -> int:
        """Return the number of rows in all the partitions together."""
        return sum(self.data.sizes)

    def num_col(self) -> int:
        """Return the number of columns."""
        return int(self.data.source.shape[1])


class DaskQuantileDMatrix(DaskDMatrix):
    """A `DaskDMatrix` with a fixed `max_bin`, or with the cuts of another matrix.

    It saves no memory. With either class, a worker keeps its partitions, and during training also
    their float32 values and their bins. The arguments not listed here are as for `DaskDMatrix`.

    Args:
        max_bin: If given, training must use the same `max_bin`.
        ref: A matrix whose cuts to use when training on this one. An evaluation set needs none.
        max_quantile_batches: Has no effect, as the cuts are exact.
    """

    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        max_bin: int | None = None,
        ref: DaskDMatrix | None = None,
        max_quantile_batches: int | None = None,
        **arguments: Any,
    ) -> None:
        if ref is not None and not isinstance(ref, DaskDMatrix):
            raise TypeError(f"ref is a {type(ref).__name__}; pass the training matrix itself.")
        self.max_bin = None if max_bin is None else parse_params({"max_bin": max_bin}).max_bin
        self.ref = ref
        if ref is not None and ref.max_bin is not None:
            check_max_bin(self.max_bin or ref.max_bin, ref.max_bin)
            self.max_bin = ref.max_bin
        super().__init__(client, data, label, **arguments)
