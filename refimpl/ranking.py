"""LambdaMART (Burges, 2010) with the position debiasing of Hu et al. (2019)."""

import math

import numpy as np

from refimpl.arithmetic import LN2, exp, in_order, log, random_key, saturate, uniform
from refimpl.labels import Labels
from refimpl.params import Params
from refimpl.sampling import PAIRS

UNIT = 2.0**-32  # Each pair's share is a multiple of this unit, so shares add in any order.
LIMIT = 2.0**14  # Dividing by a position bias gives at most this, so the sums cannot overflow.


def descending(scores: np.ndarray) -> np.ndarray:
    """Return the indices that sort `scores` from the highest down, ties in their given order."""
    return np.argsort(-scores, kind="stable")


def discounts(count: int) -> np.ndarray:
    return LN2 / log(np.arange(count) + 2.0)


def dcg(ranked_gains: np.ndarray) -> float:
    return in_order(ranked_gains * discounts(len(ranked_gains)))


def gains_of(y: np.ndarray, params: Params) -> np.ndarray:
    return np.ldexp(1.0, y.astype(np.int32)) - 1 if params["ndcg_exp_gain"] else y


def add_units(rows: np.ndarray, shares: np.ndarray, count: int) -> np.ndarray:
    """Round each share to a multiple of `UNIT`, and sum the multiples for each of `count` rows."""
    sums = np.zeros(count, np.int64)
    np.add.at(sums, rows, np.rint(shares / UNIT).astype(np.int64))
    return sums


class LambdaMart:
    """Computes ranking gradients from pairs of rows, and keeps the position biases."""

    def __init__(self, params: Params) -> None:
        self.params = params
        count = params["lambdarank_num_pair_per_sample"]
        sampled = params["lambdarank_pair_method"] == "mean"
        self.top = None if sampled else count or 32
        self.draws = (count or 1) if sampled else 0
        self.biases: np.ndarray | None = None  # of clicked and unclicked rows, by position

    def gradients(self, margins: np.ndarray, data: Labels, round: int) -> np.ndarray:
        """Return (2, rows) gradients and Hessians, and update the position biases if any."""
        longest = max(map(len, data.queries), default=0)
        if self.params["lambdarank_unbiased"] and self.biases is None:
            self.biases = np.ones((2, min(self.top or 32, longest)))
        weights = data.query_weights * (len(data.queries) / (math.fsum(data.query_weights) or 1))
        slopes, costs = np.zeros((2, len(margins))), np.zeros((2, longest))
        for rows, weight in zip(data.queries, weights, strict=True):
            y = data.y[rows, 0].astype(np.float64)
            order = descending(margins[rows])  # the position of the row at each rank
            i, j = self.pairs(y, order, rows, round)
            sums, factor, cost = self.query(margins[rows][order], y[order], order, i, j)
            slopes[:, rows[order]] = saturate(sums * (factor * weight * UNIT))
            costs[:, order] += cost * weight
        if self.biases is not None:
            self.update_biases(self.biases, costs)
        return slopes

    def pairs(self, y: np.ndarray, order: np.ndarray, rows: np.ndarray, round: int) -> np.ndarray:
        """Choose one query's pairs of rows with different labels, and return their ranks i < j."""
        if self.top:
            return np.array(np.nonzero(np.triu(y[order][: self.top, None] != y[order])))
        rank, by_label, pairs = np.argsort(order), descending(y), []
        for draw in range(self.draws):
            key = random_key(self.params["seed"], PAIRS, round, draw)
            for row, chance in enumerate(uniform(key, rows)):
                if len(others := by_label[y[by_label] != y[row]]):
                    pairs.append(sorted([rank[row], rank[others[int(chance * len(others))]]]))
        return np.array(pairs, int).reshape(-1, 2).T

    def swap_changes(self, y: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Return how much the metric changes if the rows at ranks i and j swap."""
        if self.params["objective"] == "rank:pairwise" or len(i) == 0:
            return np.ones(len(i))
        if self.params["objective"] == "rank:ndcg":
            gain, worth = gains_of(y, self.params), discounts(len(y))
            ideal = dcg(np.sort(gain)[::-1][: self.top])
            return np.abs((gain[i] - gain[j]) * (worth[i] - worth[j])) * (1 / ideal)
        reciprocal = 1 / np.arange(1, len(y) + 1)
        worth = (np.cumsum(y) - y) * reciprocal - np.append(0, np.cumsum(y * reciprocal)[:-1])
        rise = np.where(y[i] == 0, reciprocal[i] - reciprocal[j], 0)
        return np.abs((worth[i] - worth[j]) + rise) * (1 / y.sum())

    def query(
        self, score: np.ndarray, y: np.ndarray, position: np.ndarray, i: np.ndarray, j: np.ndarray
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """Sum the pairs (i, j) of one query, whose rows are given in order of rank.

        Return the rows' gradients and Hessians as multiples of `UNIT`, the factor that normalises
        them, and the costs charged to each row as the better and as the worse of a pair.
        """
        n, power, weight = len(y), exp(score - score[0]), self.swap_changes(y, i, j)
        high, low = np.where(y[i] > y[j], i, j), np.where(y[i] > y[j], j, i)
        by_gap = self.params["lambdarank_score_normalization"] and score[0] != score[-1]
        gap = (score[i] - score[j]) + 0.01 if by_gap else 1.0

        costs = np.zeros((2, n))
        if self.biases is not None:
            tracked = np.maximum(position[i], position[j]) < self.biases.shape[1]
            plus = np.where(tracked, self.biases[0].take(position[high], mode="clip"), 0)
            minus = np.where(tracked, self.biases[1].take(position[low], mode="clip"), 0)
            cost = log((power[i] + power[j]) / power[low]) * weight / gap
            with np.errstate(all="ignore"):
                for side, (rows, bias) in enumerate([(high, minus), (low, plus)]):
                    charge = np.where(bias > 0, np.minimum(cost / bias, LIMIT), 0)
                    costs[side] = add_units(rows, charge, n)
                corrected = np.minimum(weight / (plus * minus), LIMIT * gap)
            weight = np.where((plus > 0) & (minus > 0), corrected, weight)

        # The chance that the pair is misordered is power[low] / (power[low] + power[high]).
        inverse = 1 / ((power[i] + power[j]) * gap)
        force = power[low] * inverse * weight
        curvature = 2 * (power[j] * inverse * weight) * (power[i] * inverse * gap)
        grad = add_units(low, force, n) - add_units(high, force, n)
        hess = add_units(low, curvature, n) + add_units(high, curvature, n)

        factor, total = 1.0, in_order(add_units(i, force, n)) * (2 * UNIT)
        if self.params["lambdarank_normalization"]:
            if self.draws:
                factor = 1 / self.draws
            elif total > 0:
                factor = float(log(1 + total)) / (LN2 * total)
        return np.array([grad, hess]), factor if np.isfinite(score).all() else np.nan, costs

    def update_biases(self, biases: np.ndarray, costs: np.ndarray) -> None:
        """Set each position's bias to a root of its cost, relative to the first position's cost."""
        root = 1 + self.params["lambdarank_bias_norm"]
        for side, cost in enumerate(costs[:, : biases.shape[1]]):
            if len(cost) and cost[0] > 0:
                biases[side] = 0
                biases[side, cost > 0] = saturate(exp(log(cost[cost > 0] / cost[0]) / root))
