"""The laws of gradient boosting, and the harness that checks a library against them."""

from properties.check import Check, replay
from properties.divergence import Divergence, Skip
from properties.fingerprinting import fingerprint
from properties.laws import law
from properties.problem import Problem, Setup
from properties.report import Report, Result
from properties.targets import load_target
from properties.user_data import verify

__all__ = [
    "Check",
    "Divergence",
    "Problem",
    "Report",
    "Result",
    "Setup",
    "Skip",
    "fingerprint",
    "law",
    "load_target",
    "replay",
    "verify",
]
