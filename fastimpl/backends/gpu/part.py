"""Binned rows on a device, while trees grow on them.

A batch of nodes costs the same few launches whatever its size, and one wait, for its splits.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.backends.gpu.bins import GpuBins
from fastimpl.backends.gpu.histograms import JOB, HistogramPool, shares
from fastimpl.backends.gpu.launcher import Buffer
from fastimpl.backends.gpu.scores import GpuScores
from fastimpl.backends.gpu.source import PARTITION_TILE
from fastimpl.backends.node_part import NodePart
from fastimpl.backends.protocol import RowData
from fastimpl.backends.records import SPLIT, Splits, TreeSetup

_RANGE_BYTES, _TASK_BYTES, _CANDIDATE_BYTES, _LEVEL_BYTES = 16, 24, 32, 16


class GpuPart(GpuScores, NodePart):
    """The `Part` protocol. What only growing needs is allocated by the first `start_tree`."""

    def __init__(self, bins: GpuBins, rows: RowData) -> None:
        super().__init__(bins.launcher, bins.n_rows, rows)
        self._first_row = rows.first_row
        self._scratch: dict[str, Buffer] = {}
        self._ranges = bins.launcher.empty(_RANGE_BYTES * 512)
        self.rebin(bins)

    def rebin(self, bins: GpuBins) -> None:
        self._bins, self.cuts = bins, bins.cuts
        self._has_levels = bool(bins.cuts.categorical.any())
        self._pool = HistogramPool(bins.launcher, bins.n_cells, bins.n_features)
        self._shared_out: bytes | None = None  # the features that `_shares` is for

    def start_tree(self, setup: TreeSetup) -> tuple[int, int]:
        launcher, n_rows = self._launcher, self.n_rows
        self._setup = setup
        self._batches: list[Splits] = []
        self._n_applied = 0
        self._pool.clear()
        self._rules, self._monotone = launcher.upload(setup.rules), launcher.upload(setup.monotone)
        self._share_out(setup.features)
        self._fixed, self._row_order = (self._room(name, 8 * n_rows) for name in ("fixed", "rows"))
        groups = launcher.groups_for(n_rows)
        sums = self._room("sums", 16 * groups)
        gradients = *self._gradients, setup.output, self._weights, self._gradients_weighted
        scales = 1 / setup.rules["grad_unit"][0], 1 / setup.rules["hess_unit"][0]
        sampling = setup.subsample, setup.row_key, self._first_row, n_rows
        results = self._fixed, self._row_order, self._ranges, sums
        launcher.run("start_tree", groups, *gradients, *scales, *sampling, *results)
        grad, hess = launcher.download(sums, np.int64, (groups, 2)).sum(axis=0).tolist()
        return grad, hess

    def find_splits(self, nodes: np.ndarray, allowed: np.ndarray | None) -> Splits:
        found = Splits(
            np.empty(len(nodes), SPLIT), np.zeros((len(nodes), self._setup.max_levels), np.int32)
        )
        for first in range(0, len(nodes), self._pool.batch_size):
            batch = slice(first, first + self._pool.batch_size)
            jobs = self._pool.jobs(nodes[batch])
            on_device = self._sum_histograms(jobs, self._pool.buffer)
            splits = self._search(on_device, len(jobs), None if allowed is None else allowed[batch])
            found.records[batch], found.levels[batch] = splits
            self._pool.release(jobs, splits.records["feature"] >= 0)
        return found

    def histograms(self, node_ids: np.ndarray) -> np.ndarray:
        jobs = np.zeros(len(node_ids), JOB)
        jobs["node"]["id"], jobs["slot"] = node_ids, np.arange(len(jobs))
        cells = self._launcher.empty(16 * len(jobs) * self._bins.n_cells)
        self._sum_histograms(jobs, cells)
        return self._launcher.download(cells, np.int64, (len(jobs), self._bins.n_cells, 2))

    def partition(self, splits: Splits) -> None:
        # Rows move only when a histogram needs them, so a tree's last splits cost nothing.
        self._batches.append(Splits(splits.records.copy(), splits.levels.copy()))

    def add_leaves(self, values: np.ndarray) -> None:
        self.replay(self._setup.output, self._batches, values)

    def replay(self, output: int, batches: Sequence[Splits], values: np.ndarray) -> None:
        launcher = self._launcher
        records, levels = self._routes(batches)
        by_node = np.zeros(len(values), SPLIT)
        by_node[records["node"]] = records
        tree = launcher.upload(by_node), levels, self._upload(values), output
        groups = launcher.groups_for(self.n_rows)
        launcher.run("add_tree", groups, *self._bins.arguments, *tree, self.n_rows, self._margin)

    def _share_out(self, features: np.ndarray | None) -> None:
        if features is None:
            features = np.ones(self._bins.n_features, np.uint8)
        if self._shared_out != features.tobytes():
            table = shares(self._bins, features)
            self._features, self._shares = map(self._launcher.upload, (features, table))
            self._n_shares, self._shared_out = len(table), features.tobytes()

    def _room(self, purpose: str, nbytes: int) -> Buffer:
        """A buffer that is reused from call to call, and holds anything."""
        if purpose not in self._scratch or self._scratch[purpose].nbytes < nbytes:
            self._scratch.pop(purpose, None)
            self._scratch[purpose] = self._launcher.empty(nbytes)
        return self._scratch[purpose]

    def _routes(self, batches: Sequence[Splits]) -> tuple[np.ndarray, Buffer | None]:
        """The splits, in which a categorical one's `bin` is where its levels start, and those."""
        # Joined as bytes, as NumPy takes longer to compare record types than to copy records.
        records = np.frombuffer(bytearray().join(b.records.tobytes() for b in batches), SPLIT)
        counts = records["n_levels"]
        if not self._has_levels or not counts.any():
            return records, None
        records["bin"] = np.where(counts, np.cumsum(counts) - counts, records["bin"])
        levels = [batch.levels[_listed(*batch)] for batch in batches]
        return records, self._launcher.upload(np.concatenate(levels))

    def _move_rows(self, splits: Splits) -> None:
        launcher, n_splits = self._launcher, len(splits.records)
        records, levels = self._routes([splits])
        if (
            _RANGE_BYTES * (n_nodes := int(records["left"].max(initial=0)) + 2)
            > self._ranges.nbytes
        ):
            self._ranges = launcher.grown(self._ranges, 2 * _RANGE_BYTES * n_nodes)
        on_device, plan = launcher.upload(records), self._room("plan", _TASK_BYTES * (n_splits + 1))
        launcher.run("plan_partition", 1, on_device, n_splits, self.n_rows, self._ranges, plan)
        most_tiles = self.n_rows // PARTITION_TILE + n_splits
        arguments = on_device, n_splits, levels, plan, self._ranges, self._row_order
        launcher.run("partition", most_tiles, *self._bins.arguments, *arguments)

    def _sum_histograms(self, jobs: np.ndarray, pool: Buffer) -> Buffer:
        """Fill the jobs' slots, and return the jobs as the device has them."""
        launcher, bins = self._launcher, self._bins
        for splits in self._batches[self._n_applied :]:
            self._move_rows(splits)
            self._n_applied += 1
        on_device, plan = launcher.upload(jobs), self._room("plan", _TASK_BYTES * (len(jobs) + 1))
        slots = on_device, len(jobs), self._ranges, bins.n_cells, pool
        groups = launcher.groups_for(len(jobs) * bins.n_cells)
        launcher.run("plan_histograms", groups, *slots, plan)
        work = bins.n_features, self._features, self._shares, on_device, len(jobs), plan
        sums = self._row_order, self._fixed, bins.n_cells, pool
        launcher.run("sum_histograms", self._n_shares, *bins.arguments, *work, *sums)
        if jobs["subtracts"].any():
            launcher.run("subtract_histograms", groups, *slots)
        return on_device

    def _search(self, jobs: Buffer, n_jobs: int, allowed: np.ndarray | None) -> Splits:
        launcher, bins, max_levels = self._launcher, self._bins, self._setup.max_levels
        groups = n_jobs * bins.n_features
        columns = bins.indptr, bins.n_features, bins.categorical
        mask = (
            (self._features, 0) if allowed is None else (launcher.upload(allowed), bins.n_features)
        )
        search = self._rules, jobs, self._pool.buffer, *columns, *mask
        levels: tuple[Any, Any] = None, None
        if self._has_levels:
            sorted_levels = self._room("levels", _LEVEL_BYTES * n_jobs * bins.n_cells)
            levels = sorted_levels, self._room("level counts", 4 * groups)
            launcher.run("sort_levels", groups, *search, *levels)
        candidates = self._room("candidates", _CANDIDATE_BYTES * groups)
        launcher.run("search_features", groups, *search, self._monotone, *levels, candidates)
        record_bytes, level_bytes = n_jobs * SPLIT.itemsize, 4 * n_jobs * max_levels
        results = self._room("splits", record_bytes + level_bytes)
        launcher.run(
            "choose_splits", n_jobs, self._rules, *columns, candidates, *levels, max_levels, results
        )
        raw = launcher.download(results, np.uint8, record_bytes + level_bytes)
        records = raw[:record_bytes].view(SPLIT)
        chosen: np.ndarray = raw[record_bytes:].view(np.int32).reshape(n_jobs, max_levels)
        if max_levels:
            listed = _listed(records, chosen)
            chosen = np.sort(np.where(listed, chosen, bins.n_cells), axis=1) * listed
        return Splits(records, chosen)


def _listed(records: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Which entries of `levels` are in use."""
    return np.arange(levels.shape[1]) < records["n_levels"][:, None]
