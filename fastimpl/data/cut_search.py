"""A search for the exact cuts of data that come in parts. Its memory does not grow with the rows.

Values are handled as keys, which are unsigned integers that sort as the float32 values do. A cell
is a range of keys with the total weight of the values in it, and each column is a sorted list of
cells. A cell is open while a cut could lie inside it. At first one open cell covers each column.
Each pass over the data splits the open cells into buckets by the leading bits of their keys, and
the buckets that are not empty become cells. The search ends when no cell is open.

    search = CutSearch(schema, max_bin, n_entries)
    while (request := search.request) is not None:
        search.advance(sum of summarise(request, blocks, n_threads) over all the parts)
    cuts = search.cuts()

Requests and summaries can be pickled, and summaries add in any order.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastimpl.data import tallies  # type: ignore[attr-defined]
from fastimpl.data.block import MAX_CODE, Block, to_host
from fastimpl.data.cuts import Cuts, bin_limit, levels_in_order
from fastimpl.data.schema import Schema
from fastimpl.formulas.functions import INFINITY_KEY, floats_of_keys

# These bound the budget of buckets for one pass, at 16 bytes each. Each open cell gets a few
# buckets regardless, so very many open cells can exceed the budget.
FEWEST_BUCKETS, MOST_BUCKETS = 2**14, 2**21
BUCKETS_PER_ENTRY = 8
FEWEST_BITS, MOST_BITS = 4, 16
_ALL_NUMBERS = (0, INFINITY_KEY - 1, INFINITY_KEY - 1)  # The cell of every finite value.


class Request(NamedTuple):
    """The open cells, and the buckets into which the next pass must count their values.

    Column `f` has the cells from `cell_ptr[f]` up to `cell_ptr[f + 1]`. A key from `lows[c]` to
    `highs[c]` is in bucket `starts[c] + ((key - lows[c]) >> shifts[c])`.
    """

    cell_ptr: np.ndarray  # int64 (features + 1,)
    lows: np.ndarray  # uint32
    highs: np.ndarray  # uint32
    shifts: np.ndarray  # uint8
    starts: np.ndarray  # int64 (cells + 1,)


@dataclass(frozen=True, eq=False)
class Summary:
    """The weight and the range of keys that some rows put in each bucket of a request."""

    buckets: np.ndarray  # tallies.CELL
    weight: int  # the total over the rows
    n_rows: int  # Only rows of positive weight count.

    def __add__(self, other: "Summary") -> "Summary":
        buckets = np.empty_like(self.buckets)
        np.add(self.buckets["weight"], other.buckets["weight"], out=buckets["weight"])
        for end in ("inverted_low", "high"):
            np.maximum(self.buckets[end], other.buckets[end], out=buckets[end])
        return Summary(buckets, self.weight + other.weight, self.n_rows + other.n_rows)


def summarise(
    request: Request, parts: Iterable[tuple[Block, np.ndarray | None]], n_threads: int
) -> Summary:
    """Count the values of some blocks into the buckets of `request`.

    Each part is a block with its `fixed_point_weights`, or with None if the data have no weights.
    """
    buckets = np.zeros(request.starts[-1], tallies.CELL)
    weight = n_rows = 0
    for block, weights in parts:
        tallies.tally(request, to_host(block), weights, buckets, n_threads)
        weight += block.shape[0] if weights is None else int(weights.sum(dtype=np.int64))
        n_rows += block.shape[0] if weights is None else int(np.count_nonzero(weights))
    return Summary(buckets, weight, int(n_rows))


class CutSearch:
    """The state of the search between passes.

    `n_entries` estimates how many values all the parts hold. It sets the number of buckets in a
    request, and never changes the cuts.
    """

    def __init__(self, schema: Schema, max_bin: int, n_entries: int) -> None:
        n_features = schema.n_features
        self._schema = schema
        self._max_bin = max_bin
        self._budget = min(max(BUCKETS_PER_ENTRY * n_entries, FEWEST_BUCKETS), MOST_BUCKETS)
        self._cells = np.full(n_features, np.array(_ALL_NUMBERS, tallies.CELL))
        self._indptr = np.arange(n_features + 1)
        self._roles = np.full(n_features, tallies.Role.OPEN, np.uint8)
        self._crowded = np.zeros(n_features, np.uint8)
        self._limits: np.ndarray | None = None
        self.request = self._next_request(mean_weight=1)

    def advance(self, summary: Summary) -> None:
        """Take the summary of all the data, and set the next `request`, or None at the end."""
        if self.request is None or len(summary.buckets) != self.request.starts[-1]:
            raise ValueError("The summary does not answer the current request.")
        starts = self.request.starts
        if self._limits is None:
            incomplete = np.add.reduceat(summary.buckets["weight"], starts[:-1]) < summary.weight
            limits = np.where(incomplete, bin_limit(self._max_bin, True), self._max_bin)
            self._limits = np.where(self._schema.categorical, MAX_CODE + 1, limits)
        cells = tallies.splice(self._cells, self._indptr, self._roles, starts, summary.buckets)
        self._roles = tallies.plan(cells, self._indptr, self._limits, self._crowded)
        cells.resize(len(self._roles), refcheck=False)
        self._cells = cells
        self.request = self._next_request(summary.weight / max(summary.n_rows, 1))

    def _next_request(self, mean_weight: float) -> Request | None:
        cell_ptr, cells = self._with_role(tallies.Role.OPEN)
        if len(cells) == 0:
            return None
        lows, highs = ~cells["inverted_low"], cells["high"].copy()
        widths = (highs - lows).astype(np.int64)
        affordable = min((self._budget // len(cells)).bit_length() - 1, MOST_BITS)
        useful = np.minimum(_bit_length(np.ceil(cells["weight"] / mean_weight)), FEWEST_BITS)
        shifts = np.maximum(_bit_length(widths) - np.maximum(useful, affordable), 0)
        starts = np.concatenate([[0], np.cumsum((widths >> shifts) + 1)])
        return Request(cell_ptr, lows, highs, shifts.astype(np.uint8), starts)

    def _with_role(self, role: int) -> tuple[np.ndarray, np.ndarray]:
        chosen = np.flatnonzero(self._roles == role)
        return np.searchsorted(chosen, self._indptr), self._cells[chosen]

    def cuts(self) -> Cuts:
        """Return the cuts. Call this only once `request` is None."""
        indptr, cells = self._with_role(tallies.Role.CUT)
        values = floats_of_keys(~cells["inverted_low"])
        return levels_in_order(Cuts(indptr, values, self._schema.categorical), self._schema)


def _bit_length(whole: np.ndarray) -> np.ndarray:
    return np.frexp(whole)[1]
