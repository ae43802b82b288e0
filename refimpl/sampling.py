"""Show each tree only some of the rows and features, so that the trees make different mistakes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refimpl.arithmetic import Gradients, log, random_key, saturate, to_fixed_point, uniform
from refimpl.params import Params

# A draw's purpose is part of its key, so that draws for different purposes are independent.
ROWS, TREE_FEATURES, DEPTH_FEATURES, NODE_FEATURES, PAIRS = range(5)


@dataclass
class Sampler:
    """The random draws of one tree. Each has its own key, so none depends on an earlier one."""

    params: Params
    round: int
    tree: int  # counted within the round
    n_features: int
    feature_weights: np.ndarray | None

    def sample_rows(
        self, grad: np.ndarray, hess: np.ndarray, weights: np.ndarray, by: Sequence[Gradients] = ()
    ) -> Gradients:
        """Return the tree's fixed-point gradients, with zeros for the rows that are not drawn.

        The outputs of a vector tree share their rows, so each is sampled `by` all their gradients.
        """
        gradients = Gradients.round(grad, hess)._replace(weights=weights)
        fraction = self.params["subsample"]
        if fraction == 1:
            return gradients
        draws = uniform(self._key(ROWS), np.arange(len(grad)))
        if self.params["sampling_method"] == "uniform":
            return gradients._replace(steps=gradients.steps * (draws < fraction)[:, None])
        # Dividing by its chance lets a row stand in for those like it that were not drawn.
        sizes = np.sqrt(sum(map(_squared_sizes, by or [gradients])))
        chances = _chances(sizes, fraction * len(grad))
        scaled = np.divide(
            [grad, hess], chances, out=np.zeros((2, len(grad))), where=draws < chances
        )
        return Gradients.round(*saturate(scaled))

    def node_features(self, turns: tuple[int, ...]) -> np.ndarray:
        """Return the features of the node that `turns` leads to from the root.

        The tree draws from all features, each depth from the tree's, and each node from its
        depth's.
        """
        features = np.arange(self.n_features)
        features = self._draw(features, self.params["colsample_bytree"], TREE_FEATURES)
        features = self._draw(
            features, self.params["colsample_bylevel"], DEPTH_FEATURES, len(turns)
        )
        return self._draw(features, self.params["colsample_bynode"], NODE_FEATURES, *turns)

    def _draw(self, features: np.ndarray, fraction: float, *purpose: int) -> np.ndarray:
        """Give each feature a random priority and keep the highest."""
        if fraction == 1:
            return features
        count = max(1, int(np.float32(fraction) * np.float32(len(features))))
        if self.feature_weights is None:
            priority = uniform(self._key(*purpose), features)
        else:
            features = features[self.feature_weights[features] > 0]
            priority = log(uniform(self._key(*purpose), features)) / self.feature_weights[features]
        return np.sort(features[np.argsort(-priority, kind="stable")[:count]])

    def _key(self, purpose: int, *place: int) -> int:
        return random_key(self.params["seed"], purpose, self.round, self.tree, *place)


def _squared_sizes(gradients: Gradients) -> np.ndarray:
    """Measure each row by its gradient, and by its Hessian brought to the same scale."""
    steps, unit = gradients.steps, gradients.grad_unit
    g, h = steps.T.astype(np.float64)
    total_grad, total_hess = np.abs(steps[:, 0]).sum(), steps[:, 1].sum()
    ratio = total_grad / total_hess if total_hess > 0 else 0.0
    return (g * g + (ratio * h) * (ratio * h)) * (unit * unit)


def _chances(sizes: np.ndarray, n_wanted: float) -> np.ndarray:
    """Return each row's chance of being drawn, such that `n_wanted` rows are expected.

    A chance is proportional to the row's size, but at most 1.
    """
    sizes, _ = to_fixed_point(sizes)
    certain = np.zeros(len(sizes), bool)
    while sizes[~certain].any():
        threshold = sizes[~certain].sum() / (n_wanted - certain.sum())
        if not (sizes[~certain] > threshold).any():
            return np.where(certain, 1.0, sizes / threshold)
        certain |= sizes > threshold
    return 1.0 * certain
