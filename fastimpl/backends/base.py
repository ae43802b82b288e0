"""What a back end supplies. Arguments and results are host data unless they say otherwise."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastimpl.data.block import Block
from fastimpl.data.cuts import Cuts
from fastimpl.tree.records import Splits, TreeSetup
from fastimpl.tree.tree import Tree


class Formula(NamedTuple):
    """A per-row formula of formulas/losses.h."""

    kind: int
    arguments: np.ndarray  # float64


class RowData(NamedTuple):
    """What a part knows about its rows besides their features. May hold CuPy arrays."""

    labels: np.ndarray | None  # float32 (rows, targets)
    weights: np.ndarray | None  # float32 (rows,)
    n_outputs: int
    first_row: int  # the global number of the first row


class Scores(Protocol):
    """Margins, gradients and losses of some rows. Margins start at 0."""

    n_rows: int

    def margins(self) -> np.ndarray:
        """A float32 (rows, outputs) copy."""

    def set_margins(self, margins: np.ndarray) -> None:
        """From float32 (rows, outputs), or (outputs,) for the same in every row."""

    def compute_gradients(self, formula: Formula) -> None:
        """Keep each row's float32 gradient and Hessian; the row's weight multiplies them later."""

    def set_gradients(self, grad: np.ndarray, hess: np.ndarray) -> None:
        """Keep these float32 (rows, outputs) arrays, which no weight will multiply."""

    def gradients(self) -> tuple[np.ndarray, np.ndarray]:
        """The weighted gradients and Hessians, as float64 (rows, outputs)."""

    def largest_gradients(self) -> np.ndarray:
        """float64 (outputs, 2): the largest magnitudes of `gradients()`; NaN if there is one."""

    def totals(self, formula: Formula) -> list[Fraction | float]:
        """Exact weighted sums of the formula's terms; a float only for infinity and NaN."""


class Part(Scores, Protocol):
    """Some binned rows on a device, and the node of the growing tree that each is in."""

    def rebin(self, bins: Any) -> None:
        """Between trees, take other bins of the same rows; margins and gradients stay."""

    def start_tree(self, setup: TreeSetup) -> tuple[int, int]:
        """Round the gradients, sample the rows, put all rows in node 0 and return its sums."""

    def find_splits(self, nodes: np.ndarray, allowed: np.ndarray | None) -> Splits:
        """The best split of each NODE: the root alone, or pairs of left and right siblings.

        `allowed` is uint8 (nodes, features) and lies within the tree's features; None allows all
        of those. How histograms are built, kept and subtracted is the part's own business.
        """

    def histograms(self, node_ids: np.ndarray) -> np.ndarray:
        """int64 (nodes, bins, 2) sums, with which several parts find splits together.

        Cells of features that the tree may not use hold anything.
        """

    def partition(self, splits: Splits) -> None:
        """Move the rows of distinct childless nodes to their children, sampled or not."""

    def add_leaves(self, values: np.ndarray) -> None:
        """End the tree: add `values[node]` (float32, by node id) to the margin of each row."""

    def add_tree(self, output: int, batches: Sequence[Splits], values: np.ndarray) -> None:
        """Add a tree that grew on other rows, given as the arguments of the two calls above."""


class Bins(Protocol):
    """A block's bin numbers, in the layout and the memory of the back end that made them."""

    cuts: Cuts
    n_rows: int

    def decode(self) -> Block:
        """A host block in which each value is its bin's entry of `cuts.values`."""


class Predictor(Protocol):
    """Trees prepared for scoring. Safe to share between threads."""

    def margins(self, block: Block, start: np.ndarray) -> Any:
        """float32 (rows, outputs): `start`, of that shape or (outputs,), plus each tree in order.

        A GPU back end answers a CuPy block with a CuPy array.
        """


class Backend(Protocol):
    """A device. Any back end takes any kind of block."""

    device: str  # canonical, so it can key a cache: "cpu", "cuda:0", "sycl:cpu:0"

    def cuts(
        self, block: Block, weights: np.ndarray | None, max_bin: int, categorical: np.ndarray
    ) -> Cuts:
        """From `fixed_point_weights`. A categorical column gets all its codes, ascending."""

    def bins(self, block: Block, cuts: Cuts) -> Bins: ...

    def part(self, bins: Any, rows: RowData) -> Part:
        """`bins` come from this back end."""

    def predictor(self, trees: Sequence[Tree], n_features: int, n_outputs: int) -> Predictor: ...
