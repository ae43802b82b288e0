"""Queries and curves of rows held on a device, with kernels/queries.c and kernels/curves.c."""

from functools import cached_property
from typing import Any

import numpy as np

from fastimpl.backends.gpu.launcher import Buffer, Launcher, Scratch
from fastimpl.backends.gpu.sorting import Columns
from fastimpl.backends.gpu.source import THREADS
from fastimpl.backends.protocol import Pairing, QueryMeasure
from fastimpl.formulas import exact_sum
from fastimpl.formulas.functions import MEASURES, PAIR_KINDS, curve_share


class DeviceQueries:
    """A matrix's `Queries` on a device, with a gain for each row."""

    def __init__(
        self, launcher: Launcher, scratch: Scratch, queries: Any, gains: np.ndarray
    ) -> None:
        self._launcher, self._scratch = launcher, scratch
        self._n_rows, self._n_queries = len(gains), len(queries.sizes)
        self._groups = -(-self._n_rows // THREADS)
        self._query_of = np.repeat(np.arange(self._n_queries, dtype=np.int32), queries.sizes)
        self._queries = self._n_rows, *map(launcher.upload, (self._query_of, queries.bounds))
        self._gains = tuple(map(launcher.upload, (gains, queries.discounts)))

    def _by_row(self, purpose: str, nbytes: int) -> Buffer:
        return self._scratch.room(purpose, nbytes * self._n_rows)

    def _rank(self, scores: Buffer, sources: Buffer | None) -> tuple[Buffer, Buffer]:
        """Return the tag of each place, and the rank of each row."""
        run, keys = self._launcher.run, self._by_row("keys", 4)
        results = self._by_row("tags", 8), self._by_row("ranks", 4)
        run("key_rows", self._groups, self._n_rows, scores, sources, sources is not None, keys)
        run("rank_rows", self._groups, *self._queries, keys, *results)
        return results


class DeviceMeasure(DeviceQueries):
    """Computes the figures of a `QueryMeasure`."""

    def __init__(self, launcher: Launcher, scratch: Scratch, measure: QueryMeasure) -> None:
        super().__init__(launcher, scratch, measure.queries, measure.gains)
        self._sources = launcher.upload(measure.sources.astype(np.int32))
        self._rule = MEASURES[measure.name], min(measure.top, self._n_rows)

    def figures(self, scores: Buffer) -> np.ndarray:
        launcher, count = self._launcher, self._n_queries
        tags, _ = self._rank(scores, self._sources)
        figures = self._scratch.room("figures", 8 * count)
        counts, groups = None, launcher.groups_for(count)
        if self._rule[0] == MEASURES["roc"]:
            counts = self._scratch.room("pair counts", 16 * count)
            launcher.run("clear_counts", groups, count, counts)
            launcher.run("count_pairs", self._groups, *self._queries, tags, self._gains[0], counts)
        arguments = count, self._queries[2], *self._rule, tags, *self._gains, counts, figures
        launcher.run("measure_queries", groups, *arguments)
        return launcher.download(figures, np.float64, count)


class DevicePairs(DeviceQueries):
    """Computes the gradients of a `Pairing`."""

    def __init__(self, launcher: Launcher, scratch: Scratch, pairing: Pairing) -> None:
        super().__init__(launcher, scratch, pairing.queries, pairing.gains)
        self._labels, self._kind = pairing.queries.labels, PAIR_KINDS[pairing.kind]
        self._counts = pairing.top, pairing.draws
        self._rule = self._kind, *self._counts, pairing.by_gap, launcher.upload(pairing.scales)
        self._scaling = pairing.normalise, launcher.upload(pairing.weights)

    @cached_property
    def _by_label(self) -> tuple[Buffer, ...]:
        rows = np.lexsort((-self._labels, self._query_of))
        labels = self._labels[rows]
        is_new = np.append(True, (labels[1:] != labels[:-1]) | (np.diff(self._query_of) != 0))
        starts = np.flatnonzero(is_new)
        equals = np.empty((len(rows), 2), np.int32)
        equals[rows] = np.column_stack([starts, np.diff(starts, append=len(rows))])[
            is_new.cumsum() - 1
        ]
        return self._launcher.upload(rows.astype(np.int32)), self._launcher.upload(equals)

    def write_gradients(
        self, margins: Buffer, key: int, biases: np.ndarray | None, gradients: tuple[Buffer, ...]
    ) -> np.ndarray | None:
        """Return the costs of the positions, if there are (2, positions) `biases`."""
        launcher, scratch = self._launcher, self._scratch

        def run(kernel: str, *arguments: Any) -> None:
            launcher.run(kernel, self._groups, *self._queries, *arguments)

        tags, ranks = self._rank(margins, None)
        ranked, sums, forces = map(self._by_row, ("ranked", "pulls", "forces"), (32, 16, 8))
        known, n_positions, costs = None, 0, None
        if biases is not None:
            known, n_positions = scratch.holding("biases", biases), biases.shape[1]
            costs = self._by_row("costs", 16)
        rule = *self._rule, tags, known, n_positions, costs
        laid_out = ranked, sums, n_positions, costs
        run("lay_out_ranks", self._kind, tags, margins, *self._gains, *laid_out)
        if self._counts[1]:
            run("pull_drawn_rows", *rule, ranked, key, *self._by_label, ranks, sums)
        else:
            run("pull_top_ranks", *rule, ranked, sums, forces)
        run("scale_pulls", *self._counts, *self._scaling, ranked, ranks, sums, forces, *gradients)
        if biases is None:
            return None
        totals = scratch.room("figures", biases.nbytes)
        arguments = self._n_queries, self._queries[2], n_positions, self._scaling[1], ranks, costs
        launcher.run("sum_costs", launcher.groups_for(biases.size), *arguments, totals)
        return launcher.download(totals, np.float64, biases.shape)


class DeviceCurves:
    """Finds areas under curves of at least one row."""

    def __init__(self, launcher: Launcher, scratch: Scratch, n_rows: int) -> None:
        self._launcher, self._scratch, self._n_rows = launcher, scratch, n_rows
        self._sorted = Columns(launcher, 1, n_rows, carries=True)

    def area(self, curve: str, scores: Buffer, output: int, masses: Buffer) -> float:
        launcher, n_rows, (keys, rows) = self._launcher, self._n_rows, self._sorted.arrays
        groups, reached = launcher.groups_for(n_rows), self._scratch.room("reached", 16 * n_rows)
        total = self._scratch.holding("totals", np.zeros(exact_sum.LIMBS, np.int64))
        launcher.run("key_scores", groups, n_rows, scores, output, keys, rows)
        self._sorted.sort()
        self._sorted.count("sum_masses", rows, masses, reached)
        self._sorted.apply("sum_masses", rows, masses, reached)
        launcher.run("sum_steps", groups, n_rows, MEASURES[curve], keys, reached, total)
        area = exact_sum.value(launcher.download(total, np.int64, exact_sum.LIMBS))
        return curve_share(curve, float(area), *launcher.download(self._sorted.totals, np.int64, 2))
