"""What a back end supplies. Arguments and results are host data unless they say otherwise."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastimpl.backends.column_choice import ColumnChoice
from fastimpl.backends.records import Splits, TreeSetup
from fastimpl.data.block import Block
from fastimpl.data.cuts import Cuts
from fastimpl.formulas.formula import Formula
from fastimpl.model.tree import Tree

# Writes arrays to a file, and returns a mapping that reads them from there.
type Store = Callable[[Mapping[str, np.ndarray]], Mapping[str, np.ndarray]]


class NonFiniteGradients(ArithmeticError):
    """A gradient or Hessian is NaN or infinite, so no tree can grow from them."""


class RowData(NamedTuple):
    """What a part knows about its rows besides their features. May hold CuPy arrays."""

    labels: np.ndarray | None  # float32 (rows, targets)
    weights: np.ndarray | None  # float32 (rows,)
    n_outputs: int
    first_row: int  # the global number of the first row


@dataclass(eq=False)
class Pairing:
    """Which pairs of rows LambdaMART takes, and how it weighs them: see docs/objectives.md."""

    kind: str  # "pairwise", "ndcg" or "map"
    queries: Any  # an `objectives.queries.Queries`
    gains: np.ndarray  # float64 (rows,)
    scales: np.ndarray  # float64 (queries,): the reciprocal of the best figure that each can reach
    weights: np.ndarray  # float64 (queries,)
    top: int  # So many first ranks pair with all later ones,
    draws: int  # or else each row pairs with so many random rows.
    by_gap: bool
    normalise: bool


@dataclass(eq=False)
class QueryMeasure:
    """The arguments of `Queries.measure`, where row i takes the score of row `sources[i]`."""

    name: str
    queries: Any
    sources: np.ndarray
    gains: np.ndarray
    top: int


@dataclass(eq=False)
class Masses:
    """Each row's positive and negative weight for a curve, as int32 (rows, 2)."""

    values: np.ndarray


class DeviceWork(Protocol):
    """Work on all of a matrix's rows at once, which a device does without sending them back.

    The device keeps its copy of an argument for as long as that lives. A `link` is one of losses.h.
    """

    shape: tuple[int, int]  # rows and outputs

    def suits(self, queries: Any) -> bool:
        """Tell whether these queries are short enough to be ranked here."""

    def compute_pair_gradients(
        self, pairing: Pairing, key: int, biases: np.ndarray | None
    ) -> np.ndarray | None:
        """Keep LambdaMART's gradients, and return the costs of any (2, positions) `biases`."""

    def query_figures(self, measure: QueryMeasure, link: int) -> np.ndarray:
        """Return the float64 figure of each query."""

    def areas(self, curve: str, link: int, masses: Iterable[Masses]) -> list[float]:
        """Return the area under the "roc" or "pr" curve of each output in turn."""

    def gradient_samples(
        self, largest: list[list[float]], share: float, keys: Sequence[Sequence[int]]
    ) -> Iterator[int]:
        """Do what the updaters' function of this name does, given the largest gradients."""


class Scores(Protocol):
    """Margins, gradients and losses of some rows. Margins start at 0."""

    n_rows: int

    @property
    def device_work(self) -> DeviceWork | None:
        """None unless one GPU holds all the rows. The host then does that work."""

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


def finite_largest(largest: np.ndarray) -> list[list[float]]:
    """Return the result of `Scores.largest_gradients` as lists, or raise `NonFiniteGradients`."""
    values = largest.tolist()
    if not math.isfinite(sum(map(sum, values))):
        raise NonFiniteGradients
    return values


class GrowthObserver(Protocol):
    """Is shown the steps by which a tree grows. Records are valid only during the call."""

    def tree_started(self, setup: TreeSetup) -> None:
        """A tree with this setup is growing, and has not changed the margins yet."""

    def nodes_searched(self, nodes: np.ndarray, best: Splits, histograms: np.ndarray) -> None:
        """These NODE records have these best splits, and int64 (nodes, bins, 2) histograms."""

    def nodes_split(self, splits: Splits) -> None:
        """These splits are about to move their rows."""

    def tree_grown(self, tree: Tree) -> None:
        """The tree is finished, and the part's margins include it."""


class Part(Scores, Protocol):
    """Some binned rows on a device, on which trees grow or are applied."""

    cuts: Cuts

    def rebin(self, bins: Any) -> None:
        """Between trees, take other bins of the same rows. Margins and gradients stay."""

    def grow_trees(
        self, plans: Sequence[tuple[TreeSetup, ColumnChoice]], observer: GrowthObserver | None
    ) -> list[Tree]:
        """Grow a round's trees from the current gradients, add them to the margins and return them.

        The setups differ only in their outputs, numbers, rules, columns and keys. If this raises
        `NonFiniteGradients`, the margins are unchanged.
        """

    def add_tree(self, tree: Tree) -> None:
        """Add to the margins a tree that grew on other rows with the same cuts."""


class Bins(Protocol):
    """A block's bin numbers, in the layout and the memory of the back end that made them."""

    cuts: Cuts
    n_rows: int

    def decode(self) -> Block:
        """A host block in which each value is its bin's entry of `cuts.values`."""

    def stripes(self) -> Iterator[Block]:
        """Yield the rows of `decode()` in order, a few at a time where that saves memory."""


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

    def copied(self, bins: Bins) -> Bins:
        """Return another back end's bins in this one's layout and memory."""

    def paged_out(self, pages: Iterable[Any], store: Store) -> Iterator[Bins]:
        """Yield this back end's pages. Those that memory should not hold go through `store`."""

    def part(self, bins: Any, rows: RowData) -> Part:
        """`bins` come from this back end."""

    def predictor(self, trees: Sequence[Tree], n_features: int, n_outputs: int) -> Predictor: ...


class HostPredictor(Predictor, Protocol):
    """A predictor that can also say where rows end up."""

    def leaves(self, block: Block) -> np.ndarray:
        """Return int32 (rows, trees): the node at which each row leaves each tree."""

    def part(self, begin: int, end: int) -> "HostPredictor":
        """Return a predictor of a range of the trees, at almost no cost."""


class Explainer(Protocol):
    """Trees prepared for SHAP values. Safe to share between threads."""

    def values(self, block: Block, start: np.ndarray, pairs: bool, approximate: bool) -> np.ndarray:
        """Return float32 (rows, outputs, features + 1), with the last axis twice for `pairs`."""


class SplitScanner(Protocol):
    """Searches histograms that were summed elsewhere."""

    def start_tree(self, setup: TreeSetup) -> None:
        """Take the rules of the tree whose nodes follow."""

    def best_splits(
        self, nodes: np.ndarray, allowed: np.ndarray | None, histograms: Sequence[np.ndarray]
    ) -> Splits:
        """Do what `NodePart.find_splits` does, given an int64 (bins, 2) histogram of each node."""


class HostBackend(Backend, Protocol):
    """The CPU, which also does the work that no other device does."""

    n_threads: int

    def predictor(self, trees: Sequence[Tree], n_features: int, n_outputs: int) -> HostPredictor:
        """Prepare trees for margins and leaf indices."""

    def explainer(self, trees: Sequence[Tree], n_features: int, n_outputs: int) -> Explainer:
        """Prepare trees for SHAP values."""

    def scores(self, n_rows: int, rows: RowData) -> Scores:
        """Hold margins for rows whose features are not needed, such as to compute a metric."""

    def exact_part(self, block: Block, is_coded: np.ndarray, rows: RowData) -> Any:
        """Return a `Part` that grows trees on raw numbers. Columns with marks are `is_coded`."""

    def split_scanner(self, cuts: Cuts) -> SplitScanner:
        """Prepare to search histograms over these cuts."""

    def pages(
        self, blocks: Iterable[Block], cuts: Cuts, n_rows: int, n_entries: int, page_bytes: int
    ) -> Iterator[Bins]:
        """Bin blocks that hold `n_entries` values in all, as pages of about `page_bytes` each."""

    def link(self, kind: int) -> Callable[[np.ndarray], np.ndarray]:
        """Return a link of losses.h, as a function that may overwrite its float32 margins."""

    @property
    def vector_splits(self) -> Any:
        """The compiled formulas of vector leaves: `VectorSearch` and `describe`."""

    @property
    def ranking(self) -> Any:
        """The compiled ranking metrics and areas under curves: `measure`, `masses` and `area`."""

    def pairs(self, pairing: Pairing) -> Any:
        """Prepare LambdaMART's gradients, for a call of the result's `gradients` in each round."""
