"""Estimators that choose their own settings. docs/auto.md describes the method."""

from fastimpl.auto.estimators import AutoClassifier, AutoRegressor

__all__ = ["AutoClassifier", "AutoRegressor"]
