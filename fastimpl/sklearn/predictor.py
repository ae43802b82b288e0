"""How an estimator predicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.booster import Booster
from fastimpl.data.block import to_host
from fastimpl.data.frames import frame_adapter
from fastimpl.engine.missing import MissingRule
from fastimpl.matrix.dmatrix import DMatrix
from fastimpl.runtime.compat import keywords_by_position
from fastimpl.runtime.errors import XGBoostError
from fastimpl.sklearn import features
from fastimpl.sklearn.fitted import FittedModel


class Predictor(FittedModel):
    """Scores rows with a fitted estimator's booster, reading them as `fit` did."""

    @keywords_by_position
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Sequence[int] | None = None,
    ) -> np.ndarray:
        """Return the prediction for each row, with a column for each output if there are several.

        Args:
            X: The features, as an array, a sparse matrix or a frame.
            output_margin: Return margins, which are the predictions before the objective's link.
            validate_features: Match a frame's columns by name. If false, match them by position.
            base_margin: The margins that each row starts from, in place of the intercept.
            iteration_range: The first round to use and one past the last. The default is all the
                rounds, or those up to the best one after early stopping.
        """
        return self._predict(X, output_margin, validate_features, base_margin, iteration_range)

    def _predict(
        self,
        X: Any,
        output_margin: bool,
        validate_features: bool,
        base_margin: Any,
        iteration_range: Sequence[int] | None,
    ) -> np.ndarray:
        booster, X, rule = self.get_booster(), self._checked(X), self._missing_rule

        def score(rows: Any, margins: Any) -> Any:
            return booster.inplace_predict(
                rows,
                iteration_range=self._get_iteration_range(iteration_range),
                predict_type="margin" if output_margin else "value",
                missing=rule.missing,
                validate_features=validate_features,
                base_margin=margins,
            )

        return to_host(rule.scores(score, X, base_margin))

    def apply(self, X: Any, iteration_range: Sequence[int] | None = None) -> np.ndarray:
        """Return the leaf that each row reaches in each tree, with shape (rows, trees).

        A single tree gives the shape (rows,). `iteration_range` is as for `predict`.
        """
        booster, rounds = self.get_booster(), self._get_iteration_range(iteration_range)
        parts = []
        for _, chunk in self._missing_rule.in_chunks(X):
            matrix = self._prediction_matrix(chunk)
            by_name = bool(matrix.feature_names)
            parts.append(
                booster.predict(
                    matrix, pred_leaf=True, validate_features=by_name, iteration_range=rounds
                )
            )
        return np.concatenate(parts)

    def _checked(self, X: Any) -> Any:
        X = features.as_table(X)
        if isinstance(X, np.ndarray) and X.shape[1] != self.n_features_in_:
            raise XGBoostError(
                f"Feature shape mismatch, expected: {self.n_features_in_}, got {X.shape[1]}. X has "
                f"{X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return X

    def _prediction_matrix(self, X: Any, missing: float | None = None, **fields: Any) -> DMatrix:
        rule = (
            self._missing_rule
            if missing is None
            else MissingRule(self._missing_rule.zeros, missing)
        )
        options = self._matrix_options(rule.missing, self.get_booster())
        if frame_adapter(X):  # A frame is matched to the model by name, in any order of columns.
            options["feature_types"] = None
        return DMatrix(rule.convert(self._checked(X)), **options, **fields)

    def _matrix_options(self, missing: float | None, booster: Booster) -> dict[str, Any]:
        return {
            "missing": missing,
            "nthread": booster.params.nthread,
            "feature_types": self.feature_types,
            "enable_categorical": self.enable_categorical,
        }
