"""What the training loop asks of an updater."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastimpl.matrix.protocol import Matrix, RowSet
from fastimpl.model.tree import Tree
from fastimpl.params import Params


class Round(NamedTuple):
    """One round of boosting, whose gradients the training rows hold."""

    number: int  # Counted from the model's first round.
    params: Params
    constant_hessian: bool  # Whether each row's Hessian is just its weight.
    originals: Sequence[Tree] = ()  # The trees to renew, under process_type="update".
    split_gradients: tuple[np.ndarray, ...] = ()  # The gradients and Hessians from `split_grad`.
    all_originals: Sequence[Sequence[Tree]] = ()  # Every round's trees to renew, for their shapes.


class Updater(ABC):
    """Turns each round's gradients into a change of the model. One lasts for a training run."""

    rows: RowSet  # The training rows, in the form that this updater needs.

    @abstractmethod
    def update(self, round: Round) -> list[Tree]:
        """Return the round's trees, ordered by output, and add them to the training margins."""

    @abstractmethod
    def evaluation_rows(self, matrix: Matrix) -> RowSet:
        """Prepare the rows of another matrix for `apply`."""

    @abstractmethod
    def apply(self, trees: Sequence[Tree], rows: RowSet) -> None:
        """Add a result of `update` to the margins of a result of `evaluation_rows`."""
