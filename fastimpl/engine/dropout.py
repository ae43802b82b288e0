"""Dropout (DART): each round fits the residuals of the model without some of its trees.

The model's trees hold their leaf values with their weights applied. While dropout goes on, margins
are exact sums of those values, so a tree can be taken out and put back at the cost of that tree
alone, and a resumed run finds the same margins. See "Dropout" in docs/arithmetic.md.
"""

import math
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from fastimpl.data.arrays import FLOAT32_MAX
from fastimpl.engine.updaters.base import Updater
from fastimpl.formulas.draws import Purpose
from fastimpl.formulas.functions import random_key, uniform
from fastimpl.matrix.protocol import RowSet
from fastimpl.model.tree import Tree
from fastimpl.params import Params

SUM_BITS = 40


class Drop(NamedTuple):
    """The trees that a round leaves out, by number, and the factors that it ends with."""

    numbers: list[int]
    old_factor: float  # for the dropped trees
    new_factor: float  # for the round's own trees


def choose_drop(trees: Sequence[Tree], params: Params, round: int) -> Drop:
    """Draw the trees that a round leaves out."""
    draws = uniform(random_key(params.seed, Purpose.DROPOUT, round), np.arange(len(trees) + 2))
    skip, pick, own = draws[0], draws[1], draws[2:]
    if not trees or skip < params.skip_drop:
        return Drop([], 1.0, 1.0)
    weights = np.ones(len(trees))
    if params.sample_type == "weighted":
        weights = np.array([tree.weight for tree in trees])
    totals = weights.cumsum()
    numbers = np.flatnonzero(own * totals[-1] < params.rate_drop * len(trees) * weights).tolist()
    if params.one_drop and not numbers:
        numbers = [int(totals[:-1].searchsorted(pick * totals[-1], "right"))]
    if not numbers:
        return Drop([], 1.0, 1.0)
    rate = params.learning_rate
    count = len(numbers) if params.normalize_type == "tree" else 1
    return Drop(numbers, count / (count + rate), 1 / (count + rate))


def units(trees: Sequence[Tree], largest: Sequence[float], n_outputs: int) -> list[float]:
    """Return the unit of each output's exact sums, given each tree's largest leaf.

    A new unit means adding all the trees again, so it changes in steps of 2^8 only.
    """
    tops = np.zeros(n_outputs)
    np.maximum.at(tops, np.array([tree.output for tree in trees], np.intp), largest)
    return [2.0 ** (8 * math.ceil(math.frexp(top)[1] / 8) - SUM_BITS) for top in tops]


def largest_leaf(tree: Tree) -> float:
    return float(np.abs(tree.nodes["value"][tree.nodes["left"] < 0]).max())


def _numbered(tree: Tree) -> Tree:
    """Return a tree whose leaves have their own numbers as values."""
    nodes = tree.nodes.copy()
    leaves = np.flatnonzero(nodes["left"] < 0)
    nodes["value"][leaves] = leaves
    return tree._replace(nodes=nodes)


class LeafFinder:
    """Finds the leaf of each row in any of a run's trees, wherever the rows are."""

    def __init__(self, updater: Updater, earlier: Sequence[Tree]) -> None:
        self._updater, self._n_earlier = updater, len(earlier)
        self._trees = list(map(_numbered, earlier))

    def extend(self, grown: Sequence[Tree]) -> None:
        """Take a result of the updater's `update`."""
        self._trees += map(_numbered, grown)

    def leaves(
        self, numbers: Iterable[int], rows: RowSet, n_outputs: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each tree's number with its leaves. This overwrites the rows' margins."""
        by_output: list[list[int]] = [[] for _ in range(n_outputs)]
        for number in numbers:
            by_output[self._trees[number].output].append(number)
        for layer in zip_longest(*by_output):  # The outputs share their passes.
            trees = {number: self._trees[number] for number in layer if number is not None}
            rows.part.set_margins(np.zeros(n_outputs, np.float32))
            if earlier := [tree for number, tree in trees.items() if number < self._n_earlier]:
                rows.add_stored(earlier)
            if own := [tree for number, tree in trees.items() if number >= self._n_earlier]:
                self._updater.apply(own, rows)
            found = rows.part.margins()
            yield from ((n, found[:, tree.output].astype(np.intp)) for n, tree in trees.items())


class ExactMargins:
    """The margins of one `RowSet`, as its start plus an integer sum of leaves for each output.

    Trees are given by number. Each method overwrites the margins that the rows hold.
    """

    def __init__(
        self, rows: RowSet, intercept: np.ndarray, finder: LeafFinder, units: Sequence[float]
    ) -> None:
        rows.start_margins(intercept, [])
        self._rows, self._finder, self._units = weakref.proxy(rows), finder, units
        self._start = rows.part.margins()
        self._sums = np.zeros(self._start.shape[::-1], np.int64)

    def add(self, trees: Mapping[int, Tree]) -> None:
        for number, leaves in self._finder.leaves(trees, self._rows, len(self._sums)):
            self._sums[trees[number].output] += self._steps(trees[number], leaves)

    def replace(self, old: Mapping[int, Tree], new: Mapping[int, Tree], show: bool) -> None:
        """Exchange trees for rescaled ones. With `show`, leave the rows margins without either."""
        returning = np.zeros_like(self._sums)
        for number, leaves in self._finder.leaves(old, self._rows, len(self._sums)):
            self._sums[old[number].output] -= self._steps(old[number], leaves)
            returning[old[number].output] += self._steps(new[number], leaves)
        if show:
            self.show()
        self._sums += returning

    def show(self) -> None:
        """Give the rows the margins that the sums stand for."""
        margins = self._sums.T * self._units
        margins += self._start  # These steps work in place, to save memory.
        margins.clip(-FLOAT32_MAX, FLOAT32_MAX, out=margins)
        self._rows.part.set_margins(margins.astype(np.float32))

    def _steps(self, tree: Tree, leaves: np.ndarray) -> np.ndarray:
        values = np.where(tree.nodes["left"] < 0, tree.nodes["value"], 0).astype(np.float64)
        steps = np.rint(values / self._units[tree.output]).astype(np.int64)
        return steps.take(leaves, mode="clip")  # This mode skips a check, and is the faster.
