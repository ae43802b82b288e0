"""Gradient boosting in plain NumPy: the executable form of docs/arithmetic.md.

Read `boosting`, `grower` and `splitting` first, in that order: they are the algorithm. `binning`,
`labels`, `sampling` and `objectives` prepare its inputs, and `arithmetic` makes its results the
same on every machine.
"""

from refimpl.binning import quantile_cuts
from refimpl.boosting import Dataset, Model, train
from refimpl.tree import Node, Tree

__all__ = ["Dataset", "Model", "Node", "Tree", "quantile_cuts", "train"]
