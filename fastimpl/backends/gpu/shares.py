"""How a device's groups share out summing histograms. See kernels/histograms.c."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastimpl.backends.gpu.bins import GpuBins
from fastimpl.backends.gpu.launcher import Buffer
from fastimpl.backends.gpu.source import THREADS, Shape

_WIDEST_SPAN = 32  # This many words are a warp's read of one row.
_FEWEST_ROWS = 1024  # A slice of fewer rows would spend its time clearing and flushing.


class Span(NamedTuple):
    """Some words of each row, whose cells a group sums together."""

    first_word: int
    n_words: int
    in_lanes: bool
    n_staged: int  # The cells in shared memory, or 0 if they do not fit.
    cost: float  # The time that a row takes, in the time of one word in lanes.


class Shares(NamedTuple):
    """The arguments of `sum_histograms` that depend on its shape."""

    n_groups: int  # for each tree
    owners: Buffer
    shares: Buffer


def share_out(bins: GpuBins, shape: Shape, n_trees: int) -> Shares:
    """Cut each span's rows into slices, so that all groups have equal work and run in one wave."""
    launcher, n_cells = bins.launcher, shape.arena_bytes // 12
    owners = np.zeros((4 * bins.row_words, 2), np.int32)
    if bins.is_sparse:
        team = min(1 << (bins.n_entries // max(bins.n_rows, 1)).bit_length(), _WIDEST_SPAN // 2)
        spans = [Span(0, team, False, bins.n_cells * (bins.n_cells <= n_cells), 1)]
    else:
        owners[:, 0] = bins.owners
        spans = [*_spans_in_lanes(bins, n_cells), *_wide_spans(bins, n_cells, owners[:, 1])]
    costs = np.array([span.cost for span in spans])
    resident = launcher.resident_groups * THREADS // shape.threads // n_trees
    most = max(1, bins.n_rows // _FEWEST_ROWS)
    counts = np.clip(resident * costs // costs.sum(), 1, most).astype(int).tolist()
    table = [(*s[:4], i, n) for s, n in zip(spans, counts, strict=True) for i in range(n)]
    return Shares(len(table), *map(launcher.upload, (owners, np.array(table, np.int32))))


def _words_of_bytes(bins: GpuBins) -> int:
    return -(-int(np.count_nonzero(bins.widths == 1)) // 4)


def _spans_in_lanes(bins: GpuBins, n_cells: int) -> Iterator[Span]:
    lane_words, end = n_cells // 1024, _words_of_bytes(bins)
    for first in range(0, end, lane_words):
        n_words = min(lane_words, end - first)
        yield Span(first, n_words, True, n_cells, lane_words / (lane_words // n_words))


def _wide_spans(bins: GpuBins, n_cells: int, first_staged: np.ndarray) -> Iterator[Span]:
    """Yield runs of words whose cells fit shared memory, and fill in where each field's start."""
    sizes = np.append(bins.cuts.n_bins, 0)[bins.owners]
    starts = np.concatenate([[0], np.cumsum(sizes)])
    by_word = starts[::4]
    first, last = _words_of_bytes(bins), np.flatnonzero(bins.owners >= 0).max(initial=-1) // 4
    while first <= last:
        reach = np.searchsorted(by_word, by_word[first] + n_cells, side="right") - 1
        end = int(min(max(reach, first + 1), first + _WIDEST_SPAN, last + 1))
        first_staged[4 * first : 4 * end] = starts[4 * first : 4 * end] - by_word[first]
        needed = int(by_word[end] - by_word[first])
        fits = needed <= n_cells
        yield Span(first, end - first, False, needed * fits, (end - first) * (2 if fits else 8))
        first = end
