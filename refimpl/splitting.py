"""Find the best way to divide a node's rows in two.

Adding `w` to the margin of some rows changes their loss by about `G w + H w^2 / 2`, where G and H
sum the loss's first and second derivatives over those rows. With the penalties `lambda w^2 / 2 +
alpha |w|`, the `w` that lowers the loss most is the node's *weight*, and twice that fall in the
loss is the node's *score*. A split is worth the score that the children have over the parent.

Below, `sums` is an int64 array whose last axis holds G and H in fixed point.
"""

from dataclasses import dataclass, field

import numpy as np

from refimpl.arithmetic import log
from refimpl.binning import MISSING
from refimpl.params import Params

type Bounds = tuple[float, float]  # the least and the greatest weight allowed


@dataclass
class Split:
    score: float  # of both children together, less the price of a set of levels
    feature: int
    missing_left: bool
    bin: int = 0  # numeric: the bins below go left
    right_bins: list[int] = field(default_factory=list)  # categorical: all others go left


@dataclass
class Scorer:
    """The formulas for weights and scores, applied to any number of nodes at once."""

    params: Params
    grad_unit: float
    hess_unit: float

    def as_floats(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return sums[..., 0] * self.grad_unit, sums[..., 1] * self.hess_unit

    def weight(self, sums: np.ndarray, bounds: Bounds = (-np.inf, np.inf)) -> np.ndarray:
        G, H = self.as_floats(sums)
        shrunk = G - np.clip(G, -self.params["alpha"], self.params["alpha"])
        free = np.divide(0 - shrunk, H + self.params["lambda"], out=np.zeros_like(G), where=H > 0)
        return np.where(free < bounds[0], bounds[0], np.where(free > bounds[1], bounds[1], free))

    def score(self, sums: np.ndarray, weight: np.ndarray) -> np.ndarray:
        G, H = self.as_floats(sums)
        linear = G * weight + self.params["alpha"] * np.abs(weight)
        return 0 - (2 * linear + (H + self.params["lambda"]) * weight * weight)

    def split_score(
        self, left: np.ndarray, total: np.ndarray, bounds: Bounds, monotone: np.ndarray
    ) -> np.ndarray:
        """Return the children's summed scores for each candidate, or -inf if it is not allowed.

        `left` holds the sums of each candidate's left child, and `total` the sums of the parent.
        """
        children = np.stack([left, total - left])
        _, H = self.as_floats(children)
        weights = self.weight(children, bounds)
        heavy_enough = ((H > 0) & (self.params["min_child_weight"] <= H)).all(axis=0)
        in_order = monotone * (weights[1] - weights[0]) >= 0
        scores = self.score(children, weights)
        return np.where(heavy_enough & in_order, scores[0] + scores[1], -np.inf)

    def child_bounds(self, sums: list[np.ndarray], bounds: Bounds, monotone: int) -> list[Bounds]:
        """Return the bounds on each child's weight.

        Under a monotone split, the mean of the children's weights becomes a wall between them,
        which keeps all the leaves below in order.
        """
        if monotone == 0:
            return [bounds, bounds]
        left, right = (self.weight(own, bounds) for own in sums)
        wall = float((left + right) * 0.5)
        low, high = (bounds[0], wall), (wall, bounds[1])
        return [low, high] if monotone > 0 else [high, low]


def build_histogram(bins: np.ndarray, gradients: np.ndarray, n_bins: int) -> np.ndarray:
    """Sum the gradients and Hessians of the rows in each bin, as (features, n_bins, 2).

    Missing values are in no bin.
    """
    histogram = np.zeros((2, bins.shape[1] * n_bins), np.int64)
    rows, features = np.nonzero(bins != MISSING)
    cells = features * n_bins + bins[rows, features]
    np.add.at(histogram[0], cells, gradients[rows, 0])
    np.add.at(histogram[1], cells, gradients[rows, 1])
    return histogram.T.reshape(bins.shape[1], n_bins, 2)


@dataclass
class Splitter:
    """Tries every candidate split. The first of equal ones wins, so the order shapes the model."""

    scorer: Scorer
    price: float  # of one degree of freedom in choosing a set of levels
    # Each of these arrays has one value per feature.
    n_bins: np.ndarray
    categorical: np.ndarray
    monotone: np.ndarray

    def best_split(
        self, histogram: np.ndarray, total: np.ndarray, bounds: Bounds, features: np.ndarray
    ) -> Split | None:
        """Return the best allowed split on `features`, or None. Ties go to the lowest feature."""
        splits = [self._numeric(histogram, total, bounds, features[~self.categorical[features]])]
        for feature in features[self.categorical[features]]:
            splits.append(self._categorical(histogram, total, bounds, feature))
        allowed = [split for split in splits if split and split.score > -np.inf]
        return max(allowed, key=lambda split: (split.score, -split.feature), default=None)

    def _numeric(
        self, histogram: np.ndarray, total: np.ndarray, bounds: Bounds, features: np.ndarray
    ) -> Split | None:
        """Cut below each bin, with the missing values on the right and then on the left."""
        cells = histogram[features]
        running = np.cumsum(cells, axis=1)
        below, missing = running - cells, total - running[:, -1]
        tried = np.arange(cells.shape[1]) < self.n_bins[features, None]
        # A cut above an empty bin repeats the cut before it, which would win the tie.
        tried[:, 1:] &= (cells[:, :-1, 0] != 0) | (cells[:, :-1, 1] != 0)
        if not tried.any():
            return None
        column, direction, bin_ = np.nonzero(np.stack([tried, tried], axis=1))
        left = below[column, bin_] + direction[:, None] * missing[column]
        scores = self.scorer.split_score(left, total, bounds, self.monotone[features[column]])
        best = np.argmax(scores)
        # Where no value is missing, one that later is follows the heavier child.
        heavier_left = left[best, 1] > total[1] - left[best, 1]
        missing_left = direction[best] == 1 if missing[column[best]].any() else heavier_left
        return Split(scores[best], int(features[column[best]]), missing_left, int(bin_[best]))

    def _categorical(
        self, histogram: np.ndarray, total: np.ndarray, bounds: Bounds, feature: int
    ) -> Split | None:
        """Find the best set of category levels to send right.

        With the levels sorted by weight, the best set is a prefix or a suffix.
        """
        cells, params = histogram[feature], self.scorer.params
        present = np.flatnonzero(cells.any(axis=1))
        if not len(present):
            return None
        one_hot = self.n_bins[feature] < params["max_cat_to_onehot"]
        if one_hot:
            sets = [present[present == level] for level in present]
            sets += [present[present != level] for level in present if len(present) > 1]
        else:
            order = present[np.argsort(self.scorer.weight(cells[present]), kind="stable")]
            sizes = range(1, min(params["max_cat_threshold"], len(order)) + 1)
            sets = [levels for k in sizes for levels in (order[:k], order[-k:])]
        left = total - np.array([cells[levels].sum(axis=0) for levels in sets])
        scores = self.scorer.split_score(left, total, bounds, self.monotone[feature])
        n_right = np.array([len(levels) for levels in sets])
        if not one_hot:
            scores -= self.price * freedom(n_right, len(present))
        if (cells.sum(axis=0) == total).all():
            # Missing values and unseen levels go left, so of two mirrored splits, keep the one
            # whose left child is heavier.
            has_mirror = one_hot | (len(present) - n_right <= params["max_cat_threshold"])
            scores[has_mirror & (left[:, 1] < total[1] - left[:, 1])] = -np.inf
        best = np.argmax(scores)
        return Split(scores[best], int(feature), True, right_bins=sorted(sets[best]))


def freedom(n_right: np.ndarray, n_levels: int) -> np.ndarray:
    """Return how many times a plain split's gain a set of useless levels can reach by chance.

    Sorting gives each level a degree of freedom. But there are under `(e k / m)^m` sets of `m`
    among `k` levels, and the best of `N` useless splits gains about `2 log(N)`. The first eight are
    free, as a numeric feature's choice of threshold is.
    """
    m = np.minimum(n_right, n_levels - n_right)
    few = 2.0 * m * (1 + log(n_levels / np.maximum(m, 1)))
    return np.maximum(np.minimum(few, n_levels) - 8, 0)
