"""Several parts of the data that grow a tree as one: pages on disk, or workers.

Integer histograms add exactly, so the tree is the one that the joined rows would give.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from fastimpl.backends.histogram_cache import HistogramCache, Source
from fastimpl.backends.node_part import NodePart
from fastimpl.backends.records import Splits, TreeSetup
from fastimpl.backends.registry import host_backend
from fastimpl.data.cuts import Cuts
from fastimpl.formulas.formula import Formula

# The histograms asked for at once take at most this, and so do those kept for subtraction.
HISTOGRAM_BYTES = 1 << 25


class HistogramSearch(ABC):
    """Supplies `NodePart.find_splits` to a subclass that can sum and search whole histograms."""

    _cache: HistogramCache
    _most_histograms: int  # At most this many are asked for at once.

    @abstractmethod
    def histograms(self, node_ids: np.ndarray) -> Iterable[np.ndarray]:
        """Return the int64 histogram of each node."""

    @abstractmethod
    def _best_splits(
        self, nodes: np.ndarray, allowed: np.ndarray | None, histograms: Sequence[np.ndarray]
    ) -> Splits:
        """See `SplitScanner.best_splits`."""

    def find_splits(self, nodes: np.ndarray, allowed: np.ndarray | None) -> Splits:
        step = self._most_histograms // 2 * 2
        found = [
            self._best_splits(
                nodes[at : at + step],
                None if allowed is None else allowed[at : at + step],
                self._family_histograms(nodes[at : at + step]),
            )
            for at in range(0, len(nodes), step)
        ]
        return Splits(*map(np.concatenate, zip(*found, strict=True)))

    def _family_histograms(self, nodes: np.ndarray) -> list[np.ndarray]:
        """Return each node's histogram, by subtraction from its parent's where that was kept."""
        choices, parents = self._cache.plan(nodes)
        summed = np.flatnonzero(choices["source"] == Source.SUMMED).tolist()
        histograms = dict(zip(summed, self.histograms(nodes["id"][summed]), strict=True))
        for index, (source, keep) in enumerate(choices.tolist()):
            if source == Source.SUBTRACTED:
                parent = parents[index // 2]
                histograms[index] = np.subtract(parent, histograms[index ^ 1], out=parent)
            if keep:
                # A copy lets go of the rest of the array that a summed histogram arrived in.
                own = (
                    histograms[index]
                    if histograms[index].base is None
                    else histograms[index].copy()
                )
                self._cache.keep(nodes["id"][index], own)
        return [histograms[index] for index in range(len(nodes))]


class Parts(HistogramSearch, NodePart):
    """A `Part` made of parts. Override `_ask` and `_tell` to reach members that are elsewhere."""

    device_work = None

    def __init__(
        self, members: Sequence[Any], sizes: Sequence[int], cuts: Cuts, nthread: int
    ) -> None:
        self.members = members
        self.n_rows = sum(sizes)
        self._borders = np.cumsum(sizes)[:-1]
        self._host = host_backend(nthread)
        self._use_cuts(cuts)

    def _ask(self, method: str, arguments: Sequence[tuple]) -> Iterable[Any]:
        """Call each member with its own arguments. The caller consumes all the answers."""
        pairs = zip(self.members, arguments, strict=True)
        return (getattr(member, method)(*own) for member, own in pairs)

    def _tell(self, method: str, arguments: Sequence[tuple]) -> None:
        """Like `_ask`, for calls without an answer, which may wait until the next `_ask`."""
        list(self._ask(method, arguments))

    def _same(self, *arguments: Any) -> list[tuple]:
        return [arguments] * len(self.members)

    def _by_rows(self, *arrays: np.ndarray) -> list[tuple]:
        return list(zip(*(np.split(array, self._borders) for array in arrays), strict=True))

    def _joined(self, shares: Iterable[np.ndarray]) -> np.ndarray:
        """The inverse of `_by_rows`, for one array."""
        return np.concatenate(list(shares))

    def _use_cuts(self, cuts: Cuts) -> None:
        self.cuts, self._scanner = cuts, self._host.split_scanner(cuts)
        self._most_histograms = max(HISTOGRAM_BYTES // max(16 * len(cuts.values), 1), 2)

    def margins(self) -> np.ndarray:
        return self._joined(self._ask("margins", self._same()))

    def set_margins(self, margins: np.ndarray) -> None:
        shares = self._same(margins) if margins.ndim == 1 else self._by_rows(margins)
        self._tell("set_margins", shares)

    def compute_gradients(self, formula: Formula) -> None:
        self._tell("compute_gradients", self._same(formula))

    def set_gradients(self, grad: np.ndarray, hess: np.ndarray) -> None:
        self._tell("set_gradients", self._by_rows(grad, hess))

    def gradients(self) -> tuple[np.ndarray, np.ndarray]:
        grad, hess = zip(*self._ask("gradients", self._same()), strict=True)
        return self._joined(grad), self._joined(hess)

    def largest_gradients(self) -> np.ndarray:
        return reduce(np.maximum, self._ask("largest_gradients", self._same()))

    def totals(self, formula: Formula) -> list[Fraction | float]:
        return [sum(terms) for terms in zip(*self._ask("totals", self._same(formula)), strict=True)]

    def rebin(self, bins: Sequence[Any]) -> None:
        self._tell("rebin", [(page,) for page in bins])
        self._use_cuts(bins[0].cuts)

    def start_tree(self, setup: TreeSetup) -> tuple[int, int, int]:
        self._cache = HistogramCache(self._most_histograms)
        self._scanner.start_tree(setup)
        grad, hess, squares = zip(*self._ask("start_tree", self._same(setup)), strict=True)
        return sum(grad), sum(hess), sum(squares)

    def histograms(self, node_ids: np.ndarray) -> np.ndarray:
        answers = iter(self._ask("histograms", self._same(node_ids)))
        total = next(answers)
        for answer in answers:
            total += answer
            del answer  # before the next one is built
        return total

    def _best_splits(
        self, nodes: np.ndarray, allowed: np.ndarray | None, histograms: Sequence[np.ndarray]
    ) -> Splits:
        return self._scanner.best_splits(nodes, allowed, histograms)

    def partition(self, splits: Splits) -> None:
        self._tell("partition", self._same(splits))

    def add_leaves(self, values: np.ndarray) -> None:
        self._tell("add_leaves", self._same(values))

    def replay(self, output: int, batches: Sequence[Splits], values: np.ndarray) -> None:
        self._tell("replay", self._same(output, batches, values))
