"""Grow one tree: start from a single leaf, and keep splitting leaves while that pays."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from refimpl.arithmetic import FLOAT32_MAX, Gradients, saturate
from refimpl.binning import bin_features
from refimpl.params import Params
from refimpl.sampling import Sampler
from refimpl.splitting import Bounds, Scorer, Split, Splitter, build_histogram
from refimpl.tree import Node

# A gain below this share of the scores that it was computed from is rounding noise.
NOISE = 2.0**-40


class BinnedData:
    """The training features, raw and as bin numbers."""

    def __init__(
        self,
        X: np.ndarray,
        cuts: list[np.ndarray],
        categorical: np.ndarray,
        ranked: Collection = (),
    ) -> None:
        self.ranked = ranked  # the columns that hold ranks in place of wide values
        self.X, self.cuts, self.categorical = X, cuts, categorical
        self.bins = bin_features(X, cuts, categorical)
        self.n_bins = np.array([len(column) for column in cuts])


@dataclass
class Round:
    """What all the trees of one round grow from."""

    params: Params
    number: int
    data: BinnedData
    grad: np.ndarray  # (rows, outputs), like `hess`
    hess: np.ndarray
    row_weights: np.ndarray
    feature_weights: np.ndarray | None

    def sampler(self, tree: int) -> Sampler:
        return Sampler(self.params, self.number, tree, len(self.data.cuts), self.feature_weights)


@dataclass
class Leaf:
    """A node that may yet be split."""

    id: int
    rows: np.ndarray
    bounds: Bounds
    turns: tuple[int, ...] = ()  # the way from the root: 0 for left and 1 for right
    features_above: frozenset[int] = frozenset()


@dataclass
class Candidate:
    """A leaf with its best split."""

    leaf: Leaf
    split: Split
    gain: float
    cuts: list[np.ndarray]


class Grower:
    """The state of one growing tree."""

    def __init__(
        self,
        params: Params,
        data: BinnedData,
        gradients: Gradients,
        sampler: Sampler,
        observe: Callable[..., None],
    ) -> None:
        self.params, self.data, self.sampler, self.observe = params, data, sampler, observe
        self.gradients = gradients.steps
        self.scorer = Scorer(params, gradients.grad_unit, gradients.hess_unit)
        directions = params["monotone_constraints"]
        self.monotone = np.array([*directions] + [0] * (len(data.cuts) - len(directions)))
        price = params["cat_penalty"] * gradients.dispersion()
        self.splitter = Splitter(self.scorer, price, data.n_bins, data.categorical, self.monotone)
        observe("tree", gradients=gradients)
        self.nodes: list[Node] = []
        self.candidates: list[Candidate] = []  # in order of id

    def grow(self) -> list[Node]:
        """Split candidates until none is left or `max_leaves` is reached, and return the nodes."""
        limit = self.params["max_delta_step"] or np.inf
        self._add_leaf(Leaf(0, np.arange(len(self.gradients)), (-limit, limit)))
        n_leaves = 1
        while self.candidates and n_leaves != self.params["max_leaves"]:
            gains = [candidate.gain for candidate in self.candidates]
            chosen = np.argmax(gains) if self.params["grow_policy"] == "lossguide" else 0
            self._split(self.candidates.pop(chosen))
            n_leaves += 1
        return self.nodes

    def _add_leaf(self, leaf: Leaf) -> None:
        """Append the node, and make it a candidate if it has a split that is worth making."""
        gradients = self.gradients[leaf.rows]
        total = gradients.sum(axis=0)
        weight = self.scorer.weight(total, leaf.bounds)
        value = weight * (self.params["eta"] / self.params["num_parallel_tree"])
        _, cover = self.scorer.as_floats(total)
        self.nodes.append(Node(*saturate([value, weight, cover]).tolist()))
        if 0 < self.params["max_depth"] <= len(leaf.turns):
            return
        data, bins = self.data, self.data.bins[leaf.rows]
        if self.params["tree_method"] == "exact":
            # Give a bin to each distinct value among the rows that add anything to this node.
            X, gradients = (
                data.X[leaf.rows[gradients.any(axis=1)]],
                gradients[gradients.any(axis=1)],
            )
            data = BinnedData(X, [np.unique(x[~np.isnan(x)]) for x in X.T], data.categorical)
            bins = data.bins
        histogram = build_histogram(bins, gradients, int(data.n_bins.max(initial=1)))
        splitter = replace(self.splitter, n_bins=data.n_bins)
        features = allowed_features(self.sampler, leaf.turns, leaf.features_above)
        split = splitter.best_split(histogram, total, leaf.bounds, features)
        self.observe("node", leaf=leaf, total=total, histogram=histogram, split=split)
        if split:
            gain = float(split.score - self.scorer.score(total, weight))
            if gain >= self.params["gamma"] and gain > NOISE * abs(split.score):
                self.candidates.append(Candidate(leaf, split, gain, data.cuts))

    def _split(self, candidate: Candidate) -> None:
        """Turn a candidate's leaf into a split, and add its two children as leaves."""
        leaf, split = candidate.leaf, candidate.split
        node, cuts = self.nodes[leaf.id], candidate.cuts[split.feature]
        make_split(node, len(self.nodes), split, candidate.gain, cuts)
        if (
            self.params["tree_method"] == "exact"
            and split.bin
            and split.feature not in self.data.ranked
        ):
            below = float(cuts[split.bin - 1])
            midway = float(np.float32((below + node.threshold) / 2)) + 0
            node.threshold = midway if midway > below else node.threshold

        left = node.goes_left(self.data.X[leaf.rows, split.feature])
        rows = leaf.rows[left], leaf.rows[~left]
        sums = [self.gradients[own].sum(axis=0) for own in rows]
        bounds = self.scorer.child_bounds(sums, leaf.bounds, self.monotone[split.feature])
        above = leaf.features_above | {split.feature}
        for side, child in enumerate(node.children):
            self._add_leaf(Leaf(child, rows[side], bounds[side], (*leaf.turns, side), above))


def allowed_features(sampler: Sampler, turns: tuple[int, ...], above: frozenset[int]) -> np.ndarray:
    """Return the features that sampling and the interaction constraints leave to a node."""
    features, groups = sampler.node_features(turns), sampler.params["interaction_constraints"]
    if not groups or not above:
        return features
    allowed = above.union(*(group for group in groups if above <= set(group)))
    return features[np.isin(features, list(allowed))]


def make_split(node: Node, left: int, split: Split, gain: float, cuts: np.ndarray) -> None:
    """Give a leaf its split, on a feature with these cuts, and the ids of its children."""
    node.children, node.gain = (left, left + 1), float(saturate(gain))
    node.feature, node.missing_left = split.feature, bool(split.missing_left)
    if split.right_bins:
        node.right_levels = [int(level) for level in cuts[split.right_bins]]
    else:
        node.threshold = float(cuts[split.bin]) if split.bin else -FLOAT32_MAX
