"""The laws of gradient boosting, and the harness that checks a library against them."""

from properties.divergence import Divergence, Skip
from properties.laws import law, replay
from properties.models import fingerprint
from properties.problem import Problem, Setup
from properties.report import Report, Result
from properties.user_data import verify

__all__ = [
    "Divergence",
    "Problem",
    "Report",
    "Result",
    "Setup",
    "Skip",
    "fingerprint",
    "law",
    "replay",
    "verify",
]
