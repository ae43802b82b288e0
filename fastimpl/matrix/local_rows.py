"""The rows of a matrix in this process, placed on a device for a training run."""

import weakref
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from fastimpl.backends.parts import Parts
from fastimpl.backends.protocol import Backend, Bins, RowData
from fastimpl.backends.registry import get_backend, host_backend
from fastimpl.data.block import Block, to_host
from fastimpl.data.info import MetaInfo
from fastimpl.data.schema import Schema
from fastimpl.matrix.margins import block_margins, start_margins
from fastimpl.matrix.protocol import RowSet, RunSetup
from fastimpl.model.thresholds import encoded
from fastimpl.model.tree import Tree


class RowSource(Protocol):
    """Rows that are at hand in this process: a matrix, or a cluster worker's share of one."""

    info: MetaInfo

    def blocks_for(self, trees: Sequence[Tree], schema: Schema) -> Iterator[Block]:
        """See `Matrix.blocks_for`."""


class Rebinnable(RowSource, Protocol):
    """Rows that are a whole matrix, and so can find their own cuts."""

    def training_pages(
        self, backend: Backend, max_bin: int, schema: Schema, hessian: np.ndarray | None = None
    ) -> list[Bins]:
        """Return the binned rows. `hessian` weights the cuts in place of the row weights."""


class LocalRows(RowSet):
    """The binned rows of a matrix in this process.

    Each page of bins becomes one back-end `Part`. Several of them are joined by `Parts`.
    """

    def __init__(
        self,
        source: RowSource,
        setup: RunSetup,
        pages: Sequence[Bins],
        first_rows: Sequence[int] = (),
    ) -> None:
        """Place the pages on the run's device, with their labels and weights.

        If `source` is a cluster worker's share, `first_rows` gives each page's global row number.
        """
        self._source: Rebinnable = weakref.proxy(source)
        self._setup, self._backend = setup, get_backend(setup.device, setup.nthread)
        info = source.info.held
        labels, weights = info.targets(setup.fields), info.row_weights
        members, end = [], 0
        for number, page in enumerate(pages):
            start, end = end, end + page.n_rows
            y, w = (None if array is None else array[start:end] for array in (labels, weights))
            first_row = first_rows[number] if first_rows else start
            members.append(self._backend.part(page, RowData(y, w, setup.n_outputs, first_row)))
        self.part = members[0]
        if len(members) > 1:
            sizes = [page.n_rows for page in pages]
            self.part = Parts(members, sizes, pages[0].cuts, setup.nthread)

    def start_margins(self, intercept: np.ndarray, trees: Sequence[Tree]) -> None:
        self.part.set_margins(start_margins(self._source.info.held, intercept))
        if trees:
            self.add_stored(trees)

    def add_stored(self, trees: Sequence[Tree]) -> None:
        trees, marks = encoded(trees)
        schema = self._setup.schema.with_marks(marks)
        self.part.set_margins(self._predict(trees, schema, self.part.margins()))

    def add_unbinned(self, trees: Sequence[Tree]) -> None:
        self.part.set_margins(self._predict(trees, self._setup.schema, self.part.margins()))

    def leaves(self, trees: Sequence[Tree]) -> np.ndarray:
        setup = self._setup
        host = host_backend(setup.nthread).predictor(
            trees, setup.schema.n_features, setup.n_outputs
        )
        blocks = self._source.blocks_for(trees, setup.schema)
        found = [host.leaves(to_host(block)) for block in blocks]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def recut(self, max_bin: int, weights: np.ndarray) -> None:
        self.rebin(self._source.training_pages(self._backend, max_bin, self._setup.schema, weights))

    def rebin(self, pages: Sequence[Bins]) -> None:
        """Replace the bins with other bins of the same rows, in pages of the same sizes."""
        self.part.rebin(pages if isinstance(self.part, Parts) else pages[0])

    def _predict(self, trees: Sequence[Tree], schema: Schema, start: np.ndarray) -> np.ndarray:
        predictor = self._backend.predictor(trees, schema.n_features, self._setup.n_outputs)
        return block_margins(predictor, self._source.blocks_for(trees, schema), start)
