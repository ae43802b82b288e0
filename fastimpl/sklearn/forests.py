"""Random forests: one round of many trees."""

from typing import Any

from fastimpl.runtime.compat import keywords_by_position
from fastimpl.runtime.errors import warn
from fastimpl.sklearn.classifier import XGBClassifier
from fastimpl.sklearn.model import XGBModel, XGBRegressor


class _Forest(XGBModel):
    """Gives an estimator the defaults of a random forest, and grows all its trees in one round."""

    @keywords_by_position
    def __init__(
        self,
        *,
        learning_rate: float = 1.0,
        subsample: float = 0.8,
        colsample_bynode: float = 0.8,
        reg_lambda: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        warn(
            f"`{type(self).__name__}` is deprecated in XGBoost. Set `num_parallel_tree` along "
            "with `n_estimators=1` on the boosting estimator instead.",
            FutureWarning,
        )
        kwargs |= {"subsample": subsample, "colsample_bynode": colsample_bynode}
        super().__init__(learning_rate=learning_rate, reg_lambda=reg_lambda, **kwargs)

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters for `train`, with `n_estimators` as `num_parallel_tree`."""
        return super().get_xgb_params() | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def _size_of_model(self) -> int:
        return self.get_booster().params.num_parallel_tree

    def get_num_boosting_rounds(self) -> int:
        """Return 1, as a forest has one round. Early stopping and callbacks are refused."""
        if self.early_stopping_rounds is not None or self.callbacks is not None:
            raise NotImplementedError(
                "`early_stopping_rounds` and `callbacks` are not implemented for a random forest, "
                "which has one round."
            )
        return 1


class XGBRFClassifier(_Forest, XGBClassifier):
    """A random forest for classification: `XGBClassifier` with one round of `n_estimators` trees.

    The defaults differ in `learning_rate=1`, `subsample=0.8`, `colsample_bynode=0.8` and
    `reg_lambda=1e-5`. XGBoost has deprecated this class in favour of `num_parallel_tree`.
    """


class XGBRFRegressor(_Forest, XGBRegressor):
    """A random forest for regression: `XGBRegressor` with one round of `n_estimators` trees.

    The defaults differ in `learning_rate=1`, `subsample=0.8`, `colsample_bynode=0.8` and
    `reg_lambda=1e-5`. XGBoost has deprecated this class in favour of `num_parallel_tree`.
    """
