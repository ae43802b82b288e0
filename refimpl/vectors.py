"""Grow one tree for all the outputs, with a value for each of them in every leaf.

Each output keeps its own sums, weights and bounds, by the formulas of splitting.py. A split's score
is the sum of the outputs' scores. Below, `sums` is int64 with the axes (outputs, ..., 2).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refimpl.arithmetic import Gradients, in_order, saturate
from refimpl.grower import NOISE, BinnedData, Round, allowed_features, make_split
from refimpl.params import Params
from refimpl.sampling import Sampler
from refimpl.splitting import Bounds, Scorer, Split, build_histogram, freedom
from refimpl.tree import Node, Tree


@dataclass
class Place:
    """A node's rows, and what it inherits from those above it."""

    rows: np.ndarray
    bounds: list[Bounds]  # for each output
    turns: tuple[int, ...] = ()
    features_above: frozenset[int] = frozenset()


class Outputs:
    """The gradients of several outputs, and the formulas that add up over them."""

    def __init__(self, params: Params, gradients: list[Gradients]) -> None:
        self.params, self.steps = params, np.array([own.steps for own in gradients])
        self.scorers = [Scorer(params, own.grad_unit, own.hess_unit) for own in gradients]
        self.prices = [params["cat_penalty"] * own.dispersion() for own in gradients]

    def sums(self, rows: np.ndarray) -> np.ndarray:
        return self.steps[:, rows].sum(axis=1)

    def weights(self, sums: np.ndarray, bounds: list[Bounds]) -> np.ndarray:
        return np.array(list(map(Scorer.weight, self.scorers, sums, bounds)))

    def scores(self, sums: np.ndarray, bounds: list[Bounds]) -> np.ndarray:
        return np.array(list(map(Scorer.score, self.scorers, sums, self.weights(sums, bounds))))

    def cover(self, sums: np.ndarray) -> Any:
        return sum(own[..., 1] * s.hess_unit for s, own in zip(self.scorers, sums, strict=True))

    def split_scores(
        self, left: np.ndarray, total: np.ndarray, bounds: list[Bounds], monotone: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each candidate's score, or -inf, and its left child's cover less the right's."""
        children = np.stack([left, total[:, None] - left], axis=1)
        covers, weights = self.cover(children), self.weights(children, bounds)
        lighter = np.minimum(*covers)
        allowed = (lighter > 0) & (lighter / len(left) >= self.params["min_child_weight"])
        allowed &= (monotone * (weights[:, 1] - weights[:, 0]) >= 0).all(axis=0)
        scores = sum(own[0] + own[1] for own in map(Scorer.score, self.scorers, children, weights))
        return np.where(allowed, scores, -np.inf), covers[0] - covers[1]

    def numeric_split(
        self, cells: np.ndarray, total: np.ndarray, bounds: list[Bounds], monotone: int
    ) -> Split:
        """Cut below each bin, with the missing values on the right and then on the left."""
        below, missing = np.cumsum(cells, axis=1) - cells, total - cells.sum(axis=1)
        left = np.concatenate([below, below + missing[:, None]], axis=1)
        scores, leans = self.split_scores(left, total, bounds, monotone)
        best = int(np.argmax(scores))
        direction, bin_ = divmod(best, cells.shape[1])
        return Split(scores[best], 0, direction == 1 if missing.any() else leans[best] > 0, bin_)

    def categorical_split(
        self, cells: np.ndarray, total: np.ndarray, bounds: list[Bounds]
    ) -> Split:
        """Find the best set of levels to send right, sorted by the output they affect most."""
        present, most = np.flatnonzero(cells.any(axis=(0, 2))), self.params["max_cat_threshold"]
        one_hot, price = cells.shape[1] < self.params["max_cat_to_onehot"], 0.0
        if one_hot:
            sets = [present[present == level] for level in present]
            sets += [present[present != level] for level in present if len(present) > 1]
        else:
            free = [(-np.inf, np.inf)] * len(cells)
            apart = np.array(list(map(in_order, self.scores(cells[:, present], free))))
            lead = np.argmax(apart - self.scores(cells.sum(axis=1), free))
            weights, price = self.scorers[lead].weight(cells[lead, present]), self.prices[lead]
            order = present[np.argsort(weights, kind="stable")]
            sizes = range(1, min(most, len(order)) + 1)
            sets = [levels for k in sizes for levels in (order[:k], order[-k:])]
        left = np.stack([total - cells[:, levels].sum(axis=1) for levels in sets], axis=1)
        scores, leans = self.split_scores(left, total, bounds, 0)
        n_right = np.array([len(levels) for levels in sets])
        scores -= price * freedom(n_right, len(present))
        if (cells.sum(axis=1) == total).all():
            scores[(one_hot | (len(present) - n_right <= most)) & (leans < 0)] = -np.inf
        best = np.argmax(scores)
        return Split(scores[best], 0, True, right_bins=sorted(sets[best]))


def grow_vector_round(round_: Round, split_grad: Callable[..., Any] | None) -> list[Tree]:
    """Grow a round's vector trees, and return each as an ordinary tree for every output."""
    params, grad, hess = round_.params, round_.grad, round_.hess
    full = reduced = list(zip(grad.T, hess.T, strict=True))
    if split_grad:
        given = split_grad(grad.astype(np.float32), hess.astype(np.float32))
        columns = np.asarray(given, np.float32).astype(float).reshape(2, len(grad), -1)
        reduced = list(zip(columns[0].T, columns[1].T, strict=True))
    trees, by = [], [Gradients.round(g, h) for g, h in reduced]
    for member in range(params["num_parallel_tree"]):
        sampler = round_.sampler(member)
        for_leaves, for_splits = (
            Outputs(params, [sampler.sample_rows(g, h, round_.row_weights, by) for g, h in pairs])
            for pairs in (full, reduced)
        )
        nodes, places = _grow(params, round_.data, for_splits, sampler)
        shrinkage = params["eta"] / params["num_parallel_tree"]
        weights = []
        for place in places:
            # Reduced gradients allow no monotone constraint, so all their bounds are the root's.
            bounds = place.bounds[:1] * grad.shape[1] if split_grad else place.bounds
            weights.append(for_leaves.weights(for_leaves.sums(place.rows), bounds))
        for output, own in enumerate(np.transpose(weights)):
            rows = zip(
                nodes, saturate(own * shrinkage).tolist(), saturate(own).tolist(), strict=True
            )
            filled = [replace(n, value=v, weight=w) for n, v, w in rows]
            trees.append(Tree(filled, output, part_of=(round_.number, member)))
    return sorted(trees, key=lambda tree: tree.output)


def _grow(
    params: Params, data: BinnedData, outputs: Outputs, sampler: Sampler
) -> tuple[list[Node], list[Place]]:
    """Return the nodes of one tree, without their values and weights, and the place of each."""
    limit = params["max_delta_step"] or np.inf
    monotone = [*params["monotone_constraints"], *[0] * len(data.cuts)]
    nodes: list[Node] = []
    places: list[Place] = []
    candidates: list[tuple[float, int, Split]] = []  # Each is (gain, node id, split).

    def splits_of(place: Place, total: np.ndarray) -> Iterator[Split]:
        bins, n_bins = data.bins[place.rows], int(data.n_bins.max(initial=1))
        histograms = np.array([build_histogram(bins, s[place.rows], n_bins) for s in outputs.steps])
        for feature in allowed_features(sampler, place.turns, place.features_above).tolist():
            cells = histograms[:, feature, : data.n_bins[feature]]
            if not cells.any():
                continue
            if data.categorical[feature]:
                split = outputs.categorical_split(cells, total, place.bounds)
            else:
                split = outputs.numeric_split(cells, total, place.bounds, monotone[feature])
            yield replace(split, feature=feature)

    def add_leaf(place: Place) -> None:
        total = outputs.sums(place.rows)
        nodes.append(Node(0.0, 0.0, float(saturate(outputs.cover(total)))))
        places.append(place)
        if 0 < params["max_depth"] <= len(place.turns):
            return
        if split := max(splits_of(place, total), key=lambda s: s.score, default=None):
            gain = float(split.score - sum(outputs.scores(total, place.bounds)))
            if gain >= params["gamma"] and gain > NOISE * abs(split.score):
                candidates.append((gain, len(nodes) - 1, split))

    add_leaf(Place(np.arange(len(data.X)), [(-limit, limit)] * len(outputs.steps)))
    while candidates and len(nodes) // 2 + 1 != params["max_leaves"]:
        gains = [candidate[0] for candidate in candidates]
        chosen = np.argmax(gains) if params["grow_policy"] == "lossguide" else 0
        gain, node_id, split = candidates.pop(chosen)
        node, place = nodes[node_id], places[node_id]
        make_split(node, len(nodes), split, gain, data.cuts[split.feature])
        left = node.goes_left(data.X[place.rows, split.feature])
        rows = place.rows[left], place.rows[~left]
        by_output = zip(outputs.scorers, *map(outputs.sums, rows), place.bounds, strict=True)
        bounds = [
            s.child_bounds([a, b], own, monotone[split.feature]) for s, a, b, own in by_output
        ]
        above = place.features_above | {split.feature}
        for side in (0, 1):
            add_leaf(Place(rows[side], [own[side] for own in bounds], (*place.turns, side), above))
    return nodes, places
