"""What the engine asks of a matrix, wherever its rows are."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastimpl.backends.protocol import Part
from fastimpl.data.block import Block
from fastimpl.data.cuts import Cuts
from fastimpl.data.info import MetaInfo
from fastimpl.data.schema import Schema
from fastimpl.model.tree import Tree
from fastimpl.runtime.errors import XGBoostError

# Messages name the side that has something, by whether that is the evaluation set.
_SIDES = {True: "An evaluation set came with", False: "The training data came with"}
_OTHER_SIDES = {True: "the training data", False: "an evaluation set"}


class RunSetup(NamedTuple):
    """The settings that all the matrices of one training run share."""

    device: str
    nthread: int
    schema: Schema  # The model's columns, in which every matrix is read.
    n_outputs: int
    fields: tuple[str, ...]  # The row fields that the objective reads, such as "label".


class RowSet(ABC):
    """A matrix's rows, binned and placed on a device or a cluster for one training run."""

    part: Part

    @abstractmethod
    def start_margins(self, intercept: np.ndarray, trees: Sequence[Tree]) -> None:
        """Set each margin to the row's base margin, or else `intercept`, plus these trees."""

    @abstractmethod
    def add_unbinned(self, trees: Sequence[Tree]) -> None:
        """Add trees to the margins using the rows' values, so thresholds need not lie on cuts."""

    @abstractmethod
    def add_stored(self, trees: Sequence[Tree]) -> None:
        """Do the same for a model's trees, whose thresholds are not coded by the run's marks."""

    @abstractmethod
    def leaves(self, trees: Sequence[Tree]) -> np.ndarray:
        """Return int32 (rows, trees): the leaf that each row's values reach in each tree."""

    @abstractmethod
    def recut(self, max_bin: int, weights: np.ndarray) -> None:
        """Compute new cuts from these float32 row weights, and bin the rows again."""


class Matrix(ABC):
    """The protocol of every matrix that a booster can train on, evaluate or score."""

    info: MetaInfo
    schema: Schema

    @abstractmethod
    def marked_schema(self, max_bin: int) -> Schema:
        """Return this matrix's schema, with the marks that training on it needs."""

    @abstractmethod
    def training_rows(self, setup: RunSetup, max_bin: int) -> RowSet:
        """Bin the rows by their own cuts."""

    def exact_rows(self, setup: RunSetup) -> RowSet:
        """Sort the raw values on the host, for the exact tree method."""
        raise XGBoostError(
            "The `exact` tree method needs raw values in one process, which a quantile or Dask "
            "matrix does not have; pass a DMatrix of the raw data, or tree_method='hist'."
        )

    @abstractmethod
    def evaluation_rows(self, setup: RunSetup, cuts: Cuts) -> RowSet:
        """Bin the rows by a training matrix's cuts. The result must not keep the matrix alive."""

    @abstractmethod
    def blocks_for(self, trees: Sequence[Tree], schema: Schema) -> Iterator[Block]:
        """Yield the rows in order, as blocks in `schema`, for these trees to score.

        The values need not be the raw ones, but must reach the same leaves as the raw ones would.
        """

    def check_reference(self, dtrain: "Matrix") -> None:
        """Raise an error if evaluating this matrix while training on `dtrain` could be wrong."""
        if not (self.info.n_rows and dtrain.info.n_rows):
            return
        if (named := self._came_with_names()) != dtrain._came_with_names():
            raise ValueError(
                f"{_SIDES[named]} column names, but {_OTHER_SIDES[named]} did not contain feature "
                "names, so the two may not have been prepared alike. Give names to both or to "
                "neither. A Pipeline does not transform `eval_set`: do so before passing it."
            )
        given = "base_margin" in self.info.held.fields
        if given != ("base_margin" in dtrain.info.held.fields):
            raise ValueError(
                f"{_SIDES[given]} a base_margin, but {_OTHER_SIDES[given]} did not, so their "
                "metrics would describe different models. Give one to both; for an estimator, pass "
                "`base_margin` and `base_margin_eval_set`."
            )

    def _came_with_names(self) -> bool:
        return self.schema.has_real_names


def require_matrix(data: object, argument: str) -> None:
    """Raise a TypeError that names `argument` unless `data` is a matrix."""
    if not isinstance(data, Matrix):
        raise TypeError(
            f"Invalid type for the `{argument}`. Expecting data to be a DMatrix object, got "
            f"{type(data).__module__}.{type(data).__name__}; wrap it in fastimpl.DMatrix."
        )
