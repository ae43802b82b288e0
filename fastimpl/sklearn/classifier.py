"""The classifier."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from fastimpl.booster import Booster
from fastimpl.engine.missing import MissingRule
from fastimpl.objectives import make_objective
from fastimpl.params import Params, parse_params
from fastimpl.runtime.compat import keywords_by_position
from fastimpl.runtime.errors import warn
from fastimpl.sklearn import labels
from fastimpl.sklearn.model import XGBModel

# These objectives do not predict probabilities. Each maps to one that does, from the same margins.
_PROBABILITIES = {"multi:softmax": "multi:softprob", "binary:logitraw": "binary:logistic"}


class XGBClassifier(ClassifierMixin, XGBModel):
    """Boosted trees for classification, as a scikit-learn estimator.

    `y` holds two or more classes, whose labels may be of any type. For multi-label classification,
    it has a column of 0 and 1 for each label. With more than two classes, the default objective
    becomes "multi:softprob". `XGBModel` describes the parameters.

    Attributes:
        classes_: The class labels, in the order of the columns of `predict_proba`.
        n_classes_: The number of classes.
    """

    @keywords_by_position
    def __init__(self, *, objective: Any = "binary:logistic", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _prepare(
        self, sets: list[dict[str, Any]], params: dict[str, Any], start: Booster
    ) -> dict[str, Any]:
        distinct = list({id(fields): fields for fields in sets}.values())
        targets = [labels.Labels(fields["label"]) for fields in distinct]
        if start.num_boosted_rounds():
            classes = _classes_of(start)
        else:
            classes = labels.find_classes(targets[0].values, int(params.get("num_class") or 0))
        for fields, y in zip(distinct, targets, strict=True):
            fields["label"] = y.encoded(classes)
        self._choose_objective(params, len(classes))
        return labels.write_classes(classes)

    @staticmethod
    def _choose_objective(params: dict[str, Any], n_classes: int) -> None:
        name = params.get("objective") or "binary:logistic"
        is_multi = n_classes > 2 or str(name).startswith("multi:")
        if is_multi and not str(name).startswith("multi:"):
            if name != "binary:logistic":
                warn(f"objective={name!r} cannot tell {n_classes} classes apart; using softprob.")
            name = "multi:softprob"
        params |= {"objective": name, "num_class": n_classes if is_multi else None}

    def _adopt(self, booster: Booster, learned: MissingRule, history: dict[str, Any]) -> None:
        self.classes_ = _classes_of(booster)
        self.n_classes_ = len(self.classes_)
        super()._adopt(booster, learned, history)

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
        """Return the likeliest class of each row, or its margins if `output_margin` is true.

        A multi-label model gives a column for each label. See `XGBModel.predict` for the arguments.
        """
        if output_margin:
            return self._predict(X, True, validate_features, base_margin, iteration_range)
        chances = self._chances(X, validate_features, base_margin, iteration_range)
        is_multi = self.get_booster().params.num_class > 1
        return self.classes_[chances.argmax(axis=1) if is_multi else (chances > 0.5).view(np.int8)]

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Sequence[int] | None = None,
    ) -> np.ndarray:
        """Return float32 probabilities of shape (rows, classes), in the order of `classes_`.

        A multi-label model gives (rows, labels). See `XGBModel.predict` for the arguments.
        """
        chances = self._chances(X, validate_features, base_margin, iteration_range)
        return chances if chances.ndim == 2 else np.column_stack([1 - chances, chances])

    def _chances(self, X: Any, *options: Any) -> np.ndarray:
        params = self.get_booster().params
        if params.objective not in _PROBABILITIES:
            return self._predict(X, False, *options)
        margins = self._predict(X, True, *options)
        columns = margins if margins.ndim == 2 else margins[:, None]
        return probabilities(columns, params).reshape(margins.shape)


def probabilities(margins: np.ndarray, params: Params) -> np.ndarray:
    """Return the probability of each output, from (rows, outputs) margins that it may overwrite."""
    name = _PROBABILITIES.get(params.objective, params.objective)
    other = parse_params({"objective": name, "nthread": params.nthread})
    return make_objective(other).transform(margins)


def _classes_of(booster: Booster) -> np.ndarray:
    return labels.read_classes(booster.model.estimator, max(booster.params.num_class, 2))
