"""The scikit-learn estimators."""

from fastimpl.sklearn.classifier import XGBClassifier
from fastimpl.sklearn.forests import XGBRFClassifier, XGBRFRegressor
from fastimpl.sklearn.model import XGBModel, XGBRegressor
from fastimpl.sklearn.ranker import XGBRanker

__all__ = [
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
]
