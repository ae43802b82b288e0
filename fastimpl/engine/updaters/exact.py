"""`tree_method="exact"`: try a split between every two neighbouring values of each node."""

from fastimpl.engine.updaters.base import Round
from fastimpl.engine.updaters.unbinned import UnbinnedUpdater
from fastimpl.matrix.protocol import RowSet
from fastimpl.model.tree import Tree
from fastimpl.params import Params
from fastimpl.runtime.errors import XGBoostError


class ExactUpdater(UnbinnedUpdater):
    """Grows trees on the host, from raw numbers in memory."""

    def update(self, round: Round) -> list[Tree]:
        return [tree._replace(shows_values=False) for tree in super().update(round)]

    def _training_rows(self, params: Params) -> RowSet:
        schema = self._setup.schema
        if params.device != "cpu":
            raise XGBoostError(
                "The `exact` tree method is not supported on GPU; pass device='cpu', or "
                "tree_method='hist' with a high max_bin."
            )
        if schema.categorical_columns:
            raise XGBoostError(
                "The `exact` tree method doesn't support categorical data, such as "
                f"{schema.label(min(schema.categorical_columns))}; pass tree_method='hist'."
            )
        return self._dtrain.exact_rows(self._setup)
