"""Random forests: one round of many trees."""

from typing import Any

from fastimpl.runtime.compat import keywords_by_position
from fastimpl.runtime.errors import warn
from fastimpl.sklearn.classifier import XGBClassifier
from fastimpl.sklearn.model import XGBModel, XGBRegressor


class _Forest(XGBModel):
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
        return super().get_xgb_params() | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def get_num_boosting_rounds(self) -> int:
        if self.early_stopping_rounds is not None or self.callbacks is not None:
            raise NotImplementedError(
                "`early_stopping_rounds` and `callbacks` are not implemented for a random forest, "
                "which has one round."
            )
        return 1


class XGBRFClassifier(_Forest, XGBClassifier):
    """`XGBClassifier` as a forest of `n_estimators` trees."""


class XGBRFRegressor(_Forest, XGBRegressor):
    """`XGBRegressor` as a forest of `n_estimators` trees."""
