"""Growing one tree for several outputs, on any part."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastimpl.backends.column_choice import ColumnChoice
from fastimpl.backends.grower import Grower
from fastimpl.backends.histogram_cache import HistogramCache, Source
from fastimpl.backends.parts import HISTOGRAM_BYTES
from fastimpl.backends.protocol import HostBackend
from fastimpl.backends.records import NODE, Splits, TreeSetup
from fastimpl.backends.vector_rows import VectorRows
from fastimpl.data.cuts import fixed_point_unit
from fastimpl.model.tree import Tree
from fastimpl.model.vectors import spread


def rules_by_output(setup: TreeSetup, largest: Sequence[Sequence[float]]) -> np.ndarray:
    """Return a RULES record for each output, with the units that its largest gradients set."""
    rules = np.repeat(setup.rules, len(largest))
    for side, name in enumerate(("grad_unit", "hess_unit")):
        rules[name] = [fixed_point_unit(pair[side]) for pair in largest]
    return rules


def root_nodes(setup: TreeSetup, shape: Any) -> np.ndarray:
    """Return NODE records without sums, which have the root's bounds."""
    nodes, bound = np.zeros(shape, NODE), setup.limits["max_delta_step"][0]
    nodes["lower"], nodes["upper"] = -bound, bound
    return nodes


class VectorGrower:
    """Grows one tree, by posing as a part to `Grower`, which chooses the splits to expand.

    `Grower` is shown nodes without gradients, so it takes a split's score for its gain. The real
    sums of each output are kept here.
    """

    def __init__(
        self,
        part: Any,
        setup: TreeSetup,
        rules: np.ndarray,
        host: HostBackend,
        spare: list[np.ndarray],
    ) -> None:
        """Prepare a tree for the part's first outputs, one for each RULES record.

        `spare` passes histograms' memory from tree to tree, as new pages cost more than the sums.
        """
        self._spare = spare
        self.cuts, self._setup, self._rules = part.cuts, setup, rules
        setups = [replace(setup, output=k, rules=rules[k : k + 1]) for k in range(len(rules))]
        self._rows = getattr(part, "vector_rows", VectorRows)(part, setups)
        self._formulas = host.vector_splits
        self._search = self._formulas.VectorSearch(
            self.cuts, rules, setup, part.n_rows, self._rows.few_rows, host.n_threads
        )
        size = max(16 * len(self.cuts.values) * len(rules), 1)
        self._most_histograms = max(HISTOGRAM_BYTES // size, 2)
        self._cache = HistogramCache(2 * self._most_histograms, self._rows.least_kept)
        # These hold a NODE record for each output: of each node, and of its best split's children.
        self._nodes: dict[int, np.ndarray] = {}
        self._children: dict[int, np.ndarray] = {}
        self._expanded: list[tuple[int, int]] = []  # Each entry is (parent, left child).

    def grow(self, columns: ColumnChoice) -> list[Tree]:
        """Return the tree as one for each output. The margins do not change yet."""
        free = np.zeros_like(self._setup.monotone)
        setup = replace(self._setup, rules=self._rules[:1], monotone=free)
        shape = Grower(self, setup, columns, None).grow()
        self._spare += self._cache.histograms()
        # A split that was expanded but not accepted leaves its children's rows in a leaf above.
        self._places = [0] * len(self._nodes)
        ids, lefts = [0] * len(shape.nodes), shape.nodes["left"].tolist()
        for parent, child in self._expanded:
            if (left := lefts[self._places[parent]]) < 0:
                self._places[child : child + 2] = [self._places[parent]] * 2
            else:
                self._places[child : child + 2] = left, left + 1
                ids[left : left + 2] = child, child + 1
        sums = self._sums(ids)
        self._values, weights, covers = self._formulas.describe(sums, self._rules, setup.limits)
        shape.nodes["cover"] = covers
        return spread(shape, self._values, weights)

    def add_to_margins(self) -> None:
        """Add the grown tree to the part's margins."""
        self._rows.add_leaves(self._values.take(self._places, axis=1))

    def _sums(self, ids: Sequence[int]) -> np.ndarray:
        # These are joined as bytes, as NumPy takes longer to compare record types than to copy.
        joined = b"".join([self._nodes[node].tobytes() for node in ids])
        return np.frombuffer(joined, NODE).reshape(len(ids), -1)

    # `NodePart` documents the rest.

    def start_tree(self, setup: TreeSetup) -> tuple[int, int, int]:
        root = self._nodes[0] = root_nodes(setup, len(self._rules))
        root["grad"], root["hess"], root["tree_squares"] = np.array(self._rows.start()).T
        root["tree_hess"] = root["hess"]
        return 0, int(root["hess"][0]), 0  # The Hessians tell the cache which sibling is smaller.

    def find_splits(self, nodes: np.ndarray, allowed: np.ndarray | None) -> Splits:
        if allowed is None:
            allowed = np.ones((len(nodes), len(self.cuts.n_bins)), np.uint8)
        step = self._most_histograms // 2 * 2
        found = [
            self._best_splits(nodes[at : at + step], allowed[at : at + step])
            for at in range(0, len(nodes), step)
        ]
        return (
            found[0] if len(found) == 1 else Splits(*map(np.concatenate, zip(*found, strict=True)))
        )

    def _best_splits(self, nodes: np.ndarray, allowed: np.ndarray) -> Splits:
        origins, histograms, n_rows = self._plan(nodes)
        ids, rows = nodes["id"].copy(), self._rows.arrays()
        if given := np.flatnonzero(origins == self._formulas.Origin.GIVEN).tolist():
            self._rows.fill_histograms(ids[given], [histograms[at] for at in given])
        sums = self._sums(ids.tolist())
        splits, children = self._search.best_splits(
            sums, ids, allowed, origins, histograms, rows, n_rows
        )
        self._children.update(zip(ids.tolist(), children, strict=True))
        kept = {id(None), *map(id, self._cache.histograms())}
        self._spare += [histogram for histogram in histograms if id(histogram) not in kept]
        return splits

    def _plan(self, nodes: np.ndarray) -> tuple[np.ndarray, list[Any], int]:
        """Return each node's `Origin` and histogram, and how many rows the search must sum."""
        nodes, kinds, few_rows = nodes.copy(), self._formulas.Origin, self._rows.few_rows
        nodes["hess"] = self._rows.sizes(nodes)  # The cache takes these for the nodes' sizes.
        choices, parents = self._cache.plan(nodes)
        shape = len(self._rules), len(self.cuts.values), 2
        origins, histograms, n_rows = [], [], 0
        facts = zip(nodes["id"].tolist(), nodes["hess"].tolist(), choices.tolist(), strict=True)
        for at, (node, size, (source, keep)) in enumerate(facts):
            origin, histogram = kinds.GIVEN, None
            if source == Source.SUBTRACTED:
                origin, histogram = kinds.FROM_PARENT, parents[at // 2]
            elif few_rows and size <= few_rows:
                origin, n_rows = kinds.FROM_ROWS, n_rows + size
            if histogram is None and (keep or origin == kinds.GIVEN):
                histogram = self._spare.pop() if self._spare else np.empty(shape, np.int64)
            if keep:
                self._cache.keep(node, histogram)
            origins.append(origin)
            histograms.append(histogram)
        return np.array(origins, np.int32), histograms, n_rows

    def partition(self, splits: Splits) -> None:
        for parent, left in splits.records[["node", "left"]].tolist():
            self._nodes[left], self._nodes[left + 1] = self._children.pop(parent)
            self._expanded.append((parent, left))
        self._rows.partition(splits)

    def add_leaves(self, values: np.ndarray) -> None:
        """Leave the margins alone, since these values come from nodes without gradients."""
