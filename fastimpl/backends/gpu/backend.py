"""The back end of every CUDA and SYCL device."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fastimpl.backends.cpu.binning.bins import CpuBins
from fastimpl.backends.gpu.bins import GpuBins
from fastimpl.backends.gpu.cuts import device_cuts
from fastimpl.backends.gpu.launcher import Launcher
from fastimpl.backends.gpu.part import GpuPart
from fastimpl.backends.gpu.predictor import GpuPredictor
from fastimpl.backends.gpu.streaming import paged_out
from fastimpl.backends.protocol import Backend, Bins, RowData, Store
from fastimpl.data.block import Block, SparseBlock
from fastimpl.data.cuts import Cuts
from fastimpl.model.tree import Tree


class GpuBackend:
    """The `Backend` protocol. `host` sorts the host data that is better not sent over for it."""

    def __init__(self, launcher: Launcher, host: Backend) -> None:
        self.device = launcher.device
        self.launcher = launcher
        self._host = host

    def cuts(
        self, block: Block, weights: np.ndarray | None, max_bin: int, categorical: np.ndarray
    ) -> Cuts:
        on_device = not isinstance(block, SparseBlock | np.ndarray)
        worth_sending = (
            isinstance(block, np.ndarray)
            and self.launcher.is_gpu
            and block.nbytes <= self.launcher.memory // 8
        )
        if (on_device or worth_sending) and all(block.shape):
            return device_cuts(self.launcher, block, weights, max_bin, categorical)
        return self._host.cuts(block, weights, max_bin, categorical)

    def bins(self, block: Block, cuts: Cuts) -> GpuBins:
        return GpuBins(self.launcher, block, cuts)

    def copied(self, bins: Bins) -> GpuBins:
        if isinstance(bins, CpuBins) and not bins.is_sparse:
            return GpuBins(self.launcher, bins.arrays["columns"].T, bins.cuts)
        return self.bins(bins.decode(), bins.cuts)

    def paged_out(self, pages: Iterable[Any], store: Store) -> Iterator[Bins]:
        return paged_out(self.launcher, pages, store)

    def part(self, bins: GpuBins, rows: RowData) -> GpuPart:
        return GpuPart(bins, rows)

    def predictor(self, trees: Sequence[Tree], n_features: int, n_outputs: int) -> GpuPredictor:
        return GpuPredictor(self.launcher, trees, n_features, n_outputs)
