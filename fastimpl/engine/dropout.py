"""Dropout (DART): each round fits the residuals of the model without some of its trees.

The model's trees hold their leaf values with their weights applied. While dropout goes on, margins
are exact sums of those values, so a tree can be taken out and put back at the cost of that tree
alone, and a resumed run finds the same margins. See "Dropout" in docs/arithmetic.md.
"""

import math
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from fastimpl.backends.leaf_sums import add_leaves, margins_of, numbered
from fastimpl.engine.updaters.base import Updater
from fastimpl.formulas.draws import Purpose
from fastimpl.formulas.functions import random_key, uniform
from fastimpl.matrix.protocol import RowSet
from fastimpl.model.tree import Tree
from fastimpl.model.vectors import shape_numbers, shapes
from fastimpl.params import Params

SUM_BITS = 40


class Drop(NamedTuple):
    """The trees that a round leaves out, by number, and the factors that it ends with."""

    numbers: list[int]
    old_factor: float  # for the dropped trees
    new_factor: float  # for the round's own trees


def choose_drop(trees: Sequence[Tree], params: Params, round: int) -> Drop:
    """Draw the trees that a round leaves out. The outputs of a vector tree count as one."""
    counted = shapes(trees)
    draws = uniform(random_key(params.seed, Purpose.DROPOUT, round), np.arange(len(counted) + 2))
    skip, pick, own = draws[0], draws[1], draws[2:]
    if not trees or skip < params.skip_drop:
        return Drop([], 1.0, 1.0)
    weights = np.ones(len(counted))
    if params.sample_type == "weighted":
        weights = np.array([tree.weight for tree in counted])
    totals = weights.cumsum()
    numbers = np.flatnonzero(own * totals[-1] < params.rate_drop * len(counted) * weights).tolist()
    if params.one_drop and not numbers:
        numbers = [int(totals[:-1].searchsorted(pick * totals[-1], "right"))]
    if not numbers:
        return Drop([], 1.0, 1.0)
    rate = params.learning_rate
    count = len(numbers) if params.normalize_type == "tree" else 1
    if len(counted) < len(trees):
        numbers = np.flatnonzero(np.isin(shape_numbers(trees), numbers)).tolist()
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


class LeafFinder:
    """Finds the leaf of each row in any of a run's trees, wherever the rows are."""

    def __init__(self, updater: Updater, earlier: Sequence[Tree]) -> None:
        self._updater = updater
        self._shapes: list[Tree] = []
        self._shape_numbers: list[int] = []
        self.extend(earlier)
        self._n_earlier = len(self._shapes)

    def extend(self, grown: Sequence[Tree]) -> None:
        """Take a result of the updater's `update`."""
        self._shape_numbers += [len(self._shapes) + number for number in shape_numbers(grown)]
        self._shapes += shapes(grown)

    def leaves(
        self, numbers: Iterable[int], rows: RowSet, n_outputs: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each tree's number with its leaves, as float32. This overwrites the margins."""
        by_shape = defaultdict(list)
        for number in numbers:
            by_shape[self._shape_numbers[number]].append(number)
        for layer in batched(by_shape, n_outputs):  # Each output's margins take one tree's leaves.
            trees = {at: numbered(self._shapes[at], output) for output, at in enumerate(layer)}
            rows.part.set_margins(np.zeros(n_outputs, np.float32))
            if earlier := [tree for at, tree in trees.items() if at < self._n_earlier]:
                rows.add_stored(earlier)
            if own := [tree for at, tree in trees.items() if at >= self._n_earlier]:
                self._updater.apply(own, rows)
            for at, found in zip(layer, rows.part.margins().T, strict=False):
                yield from ((number, found) for number in by_shape[at])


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
        if (self._start == intercept).all():  # Without base margins, one row's start serves all.
            self._start = np.broadcast_to(intercept.astype(np.float32), self._start.shape)
        self._sums = np.zeros(self._start.shape[::-1], np.int64)

    def add(self, trees: Mapping[int, Tree]) -> None:
        for number, leaves in self._finder.leaves(trees, self._rows, len(self._sums)):
            self._add(self._sums, trees[number], leaves, 1)

    def replace(self, old: Mapping[int, Tree], new: Mapping[int, Tree], show: bool) -> None:
        """Exchange trees for rescaled ones. With `show`, leave the rows margins without either."""
        returning = np.zeros_like(self._sums) if show and old else self._sums
        for number, leaves in self._finder.leaves(old, self._rows, len(self._sums)):
            self._add(self._sums, old[number], leaves, -1)
            self._add(returning, new[number], leaves, 1)
        if show:
            self.show()
        if returning is not self._sums:
            self._sums += returning

    def show(self) -> None:
        """Give the rows the margins that the sums stand for."""
        self._rows.part.set_margins(margins_of(self._sums, self._units, self._start))

    def _add(self, sums: np.ndarray, tree: Tree, leaves: np.ndarray, sign: int) -> None:
        add_leaves(sums[tree.output], tree, leaves, sign / self._units[tree.output])
