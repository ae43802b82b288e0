"""Gradient boosting in plain NumPy: the executable form of docs/arithmetic.md.

Read `boosting`, `grower` and `splitting` first, in that order: they are the algorithm. `binning`,
`wide`, `labels`, `sampling`, `objectives` and `scales` prepare its inputs, and `arithmetic` makes
its results the same on every machine.
"""

from refimpl.binning import quantile_cuts
from refimpl.boosting import Dataset, Model, train
from refimpl.scales import Unlearnable
from refimpl.tree import Node, Tree

__all__ = ["Dataset", "Model", "Node", "Tree", "Unlearnable", "quantile_cuts", "train"]
