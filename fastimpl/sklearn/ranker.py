"""The ranker."""

from collections.abc import Sequence
from typing import Any, Self

import narwhals as nw

from fastimpl.booster import Booster
from fastimpl.formats.model_file import ModelSource
from fastimpl.runtime.compat import keywords_by_position
from fastimpl.sklearn import custom
from fastimpl.sklearn.model import XGBModel


class XGBRanker(XGBModel):
    """Boosted trees for learning to rank, as a scikit-learn estimator.

    `objective` must be one of "rank:ndcg", "rank:map" and "rank:pairwise". If `X` is a frame with a
    column `qid`, that column gives the query ids and is not a feature. `XGBModel` describes the
    other parameters.
    """

    _score_custom = staticmethod(custom.score_queries)

    @keywords_by_position
    def __init__(self, *, objective: str = "rank:ndcg", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def _get_type(self) -> str:
        return "ranker"

    @keywords_by_position
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        verbose: bool | int | None = True,
        xgb_model: Booster | XGBModel | ModelSource | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on rows that are sorted by query, and return this estimator.

        Give the queries as `group`, as `qid`, or as a column `qid` of `X`. The arguments that are
        not listed here are as for `XGBModel.fit`.

        Args:
            y: The relevance of each row.
            group: The number of rows in each query.
            qid: The query id of each row.
            sample_weight: One weight for each query, not for each row.
            eval_group: The `group` of each pair in `eval_set`.
            eval_qid: The `qid` of each pair in `eval_set`.
        """
        fields = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        fields |= {"group": group, "qid": qid}
        eval_fields = {"weight": sample_weight_eval_set, "base_margin": base_margin_eval_set}
        eval_fields |= {"group": eval_group, "qid": eval_qid}
        return self._fit(fields, eval_set, eval_fields, verbose, xgb_model, feature_weights)

    def _prepare(
        self, sets: list[dict[str, Any]], params: dict[str, Any], start: Booster
    ) -> dict[str, Any]:
        if callable(self.objective):
            raise ValueError("custom objective function not supported by XGBRanker; use `train`.")
        if not str(self.objective).startswith("rank:"):
            raise ValueError(f"objective={self.objective!r} is not for a ranking task; use rank:*.")
        for fields in sets:
            fields["data"], column = self._split_qid(fields["data"])
            if column is not None and fields["qid"] is not None:
                raise ValueError("Found both the special column `qid` in `X` and `qid`; drop one.")
            fields["qid"] = fields["qid"] if column is None else column
            if fields["group"] is None and fields["qid"] is None:
                raise ValueError("Either `group` or `qid` is required for ranking task.")
        return {}

    def _checked(self, X: Any) -> Any:
        return super()._checked(self._split_qid(X)[0])

    def score(self, X: Any, y: Any) -> float:
        """Return the last `eval_metric`, or else the objective's metric, on `X` and `y`.

        `X` must be a frame with a column `qid`. The rounds are those that `predict` uses.
        """
        X, qid = self._split_qid(X)
        if qid is None:
            raise ValueError("The special column `qid` is required in `X` for ranking task.")
        matrix = self._prediction_matrix(X, label=y, qid=qid)
        names, metric = custom.split_metrics(self.eval_metric, self._score_custom)
        booster = self.get_booster()[: self._get_iteration_range(None)[1]]
        scorer = Booster({"eval_metric": names}, model_file=booster)
        return scorer.evaluate([(matrix, "eval")], metric)[-1][-1]

    @staticmethod
    def _split_qid(X: Any) -> tuple[Any, Any]:
        X = X.collect() if hasattr(X, "collect") else X
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame) or "qid" not in frame.columns:
            return X, None
        return frame.drop("qid").to_native(), frame["qid"].to_native()
