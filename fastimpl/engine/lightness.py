"""Scaling up a loss whose Hessians are tiny only because of the units of the weights or labels.

`min_child_weight` and `reg_lambda` expect a row's Hessian to be about 1. Weights that sum to 1, for
instance, would allow no split at all. See "Light losses" in docs/arithmetic.md.
"""

import math
from typing import NamedTuple

import numpy as np

from fastimpl.backends.protocol import Scores
from fastimpl.data.arrays import saturate
from fastimpl.data.info import MetaInfo
from fastimpl.model.tree import Tree
from fastimpl.objectives import Objective
from fastimpl.objectives.lambdarank import LambdaRank
from fastimpl.objectives.scales import LIGHT
from fastimpl.params import Params
from fastimpl.params.table import LOG_STEP_LIMIT

ENOUGH = 32  # With this much Hessian in all, the default penalties leave room for a tree.
_PENALTIES = ("min_child_weight", "reg_lambda", "reg_alpha", "gamma")


class Lightness(NamedTuple):
    """How light a loss is at the margins before any tree, which a resumed run finds again."""

    factor: float = 1.0  # This power of two brings a typical row's Hessian into [1, 2).
    total: float = math.inf  # The sum of the Hessians.
    step_limit: float = 0.0  # The `max_delta_step` to use if none is set.

    @classmethod
    def measure(cls, objective: Objective, scores: Scores, info: MetaInfo) -> "Lightness":
        """Weigh a built-in loss. This may overwrite the gradients."""
        if isinstance(objective, LambdaRank):  # Query weights count relative to their mean.
            return cls()
        curvature = objective.curvature(scores, info)
        if curvature is None and info.held.weights is None:
            return cls()
        labels = objective.labels(scores, info)
        per_row = min(labels.mean_weight, 1) * (1 if curvature is None else min(curvature, 1))
        if not 0 < per_row < LIGHT:
            return cls()
        factor = math.ldexp(1.0, 1 - math.frexp(per_row)[1])
        if curvature is None:
            return cls(factor, objective.total_hessian(scores, info))
        # Near 0, a logistic link is a log link, and only the penalties kept its steps short.
        limit = LOG_STEP_LIMIT if objective.spec.loss == "logistic" and curvature < LIGHT else 0.0
        return cls(factor, curvature * labels.weight, limit)

    def applies(self, params: Params) -> bool:
        """Tell whether the penalties are too heavy. If both were lowered to suit, they are not."""
        heaviest = max(params.min_child_weight, params.reg_lambda)
        return self.total < ENOUGH and heaviest >= min(self.total / 2, 1)

    def eased(self, params: Params) -> Params:
        """Divide the penalties by the factor, which gives the trees of the scaled loss."""
        lower = {name: getattr(params, name) / self.factor for name in _PENALTIES}
        limit = params.max_delta_step or self.step_limit
        return Params({**params.given, **lower, "max_delta_step": limit})

    def restated(self, tree: Tree) -> Tree:
        """Return the tree with the gains and covers of the scaled loss."""
        nodes = tree.nodes.copy()
        for name in ("gain", "cover"):
            nodes[name] = saturate(nodes[name].astype(np.float64) * self.factor)
        return tree._replace(nodes=nodes)
