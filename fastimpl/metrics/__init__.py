"""The built-in evaluation metrics."""

from fastimpl.metrics.table import METRICS, check_name, evaluate, is_maximised

__all__ = ["METRICS", "check_name", "evaluate", "is_maximised"]
