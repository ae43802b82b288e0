"""The entry point of the CPU back end."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastimpl.backends.cpu import growing, linear, losses
from fastimpl.backends.cpu.binning.bins import CpuBins, bin_block
from fastimpl.backends.cpu.binning.cuts import block_cuts
from fastimpl.backends.cpu.binning.pages import bin_in_pages
from fastimpl.backends.cpu.growing.exact_part import ExactPart
from fastimpl.backends.cpu.growing.part import CpuPart
from fastimpl.backends.cpu.losses.scores import CpuScores
from fastimpl.backends.cpu.predicting.explain import Explainer
from fastimpl.backends.cpu.predicting.predictor import CpuPredictor
from fastimpl.backends.protocol import Bins, Pairing, RowData, SplitScanner, Store
from fastimpl.data.block import Block, to_host
from fastimpl.data.cuts import Cuts
from fastimpl.model.tree import Tree
from fastimpl.runtime.processor import kernels, thread_count


class CpuBackend:
    """Implements the `HostBackend` protocol, which documents each method."""

    device = "cpu"

    def __init__(self, nthread: int = 0) -> None:
        self.n_threads = thread_count(nthread)

    def cuts(
        self, block: Block, weights: np.ndarray | None, max_bin: int, categorical: np.ndarray
    ) -> Cuts:
        return block_cuts(to_host(block), to_host(weights), max_bin, categorical, self.n_threads)

    def bins(self, block: Block, cuts: Cuts) -> CpuBins:
        return bin_block(to_host(block), cuts, self.n_threads)

    def copied(self, bins: Bins) -> CpuBins:
        return self.bins(bins.decode(), bins.cuts)

    def paged_out(self, pages: Iterable[Any], store: Store) -> Iterator[Bins]:
        # A generator's loop variable would keep a page in memory while the next one is made.
        return map(operator.methodcaller("moved", store, self.n_threads), pages)

    def part(self, bins: CpuBins, rows: RowData) -> CpuPart:
        return CpuPart(bins, rows, self.n_threads)

    def exact_part(self, block: Block, is_coded: np.ndarray, rows: RowData) -> ExactPart:
        return ExactPart(to_host(block), is_coded, rows, self.n_threads)

    def predictor(self, trees: Sequence[Tree], n_features: int, n_outputs: int) -> CpuPredictor:
        return CpuPredictor(trees, n_features, n_outputs, self.n_threads)

    def explainer(self, trees: Sequence[Tree], n_features: int, n_outputs: int) -> Explainer:
        return Explainer(trees, n_features, n_outputs, self.n_threads)

    def scores(self, n_rows: int, rows: RowData) -> CpuScores:
        return CpuScores(n_rows, rows, self.n_threads)

    def split_scanner(self, cuts: Cuts) -> SplitScanner:
        return kernels(growing.__name__, "splits").Scanner(cuts, self.n_threads)

    def pages(
        self, blocks: Iterable[Block], cuts: Cuts, n_rows: int, n_entries: int, page_bytes: int
    ) -> Iterator[CpuBins]:
        return bin_in_pages(blocks, cuts, n_rows, n_entries, page_bytes, self.n_threads)

    def link(self, kind: int) -> Callable[[np.ndarray], np.ndarray]:
        return partial(kernels(losses.__name__, "losses").predict, kind, self.n_threads)

    @property
    def linear(self) -> Any:
        """The compiled parts of linear models: `add_margins` and `Descent`."""
        return kernels(linear.__name__, "linear")

    @property
    def vector_splits(self) -> Any:
        return kernels(growing.__name__, "vector_splits")

    @property
    def ranking(self) -> Any:
        return kernels(losses.__name__, "ranking")

    def pairs(self, pairing: Pairing) -> Any:
        return kernels(losses.__name__, "pairs").Pairs(pairing)
