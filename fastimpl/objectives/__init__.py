"""The table of objectives. docs/objectives.md gives their formulas."""

from fastimpl.data.info import BOUNDS
from fastimpl.objectives.base import Objective, Spec
from fastimpl.objectives.domains import (
    ABOVE_MINUS_ONE,
    BINARY,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    REAL,
)
from fastimpl.objectives.lambdarank import LambdaRank
from fastimpl.objectives.pointwise import (
    Expectile,
    FromZero,
    Huber,
    Poisson,
    Quantile,
    Smoothed,
    Softmax,
    Softprob,
    SquaredLog,
    Tweedie,
)
from fastimpl.objectives.survival import AcceleratedFailureTime, Cox
from fastimpl.params import Params
from fastimpl.runtime.errors import XGBoostError

__all__ = ["OBJECTIVES", "Objective", "make_objective"]

# fmt: off
OBJECTIVES = {name: Spec(*row) for name, row in {  # type: ignore[arg-type]
    # The columns are the class, loss, link, default metric, valid labels and loss parameter.
    "reg:squarederror": (Objective, "squared", "identity", "rmse", REAL, "scale_pos_weight"),
    "reg:logistic": (Objective, "logistic", "sigmoid", "rmse", PROBABILITY, "scale_pos_weight"),
    "binary:logistic":
        (Objective, "logistic", "sigmoid", "logloss", PROBABILITY, "scale_pos_weight"),
    "binary:logitraw":
        (Objective, "logistic", "identity", "logloss", PROBABILITY, "scale_pos_weight"),
    "binary:hinge": (FromZero, "hinge", "step", "error", BINARY),
    "reg:squaredlogerror": (SquaredLog, "squared_log", "identity", "rmsle", ABOVE_MINUS_ONE),
    "reg:gamma": (Objective, "gamma", "exp", "gamma-deviance", POSITIVE, "scale_pos_weight"),
    "reg:tweedie":
        (Tweedie, "tweedie", "exp", "tweedie-nloglik", NON_NEGATIVE, "tweedie_variance_power"),
    "count:poisson":
        (Poisson, "poisson", "exp", "poisson-nloglik", NON_NEGATIVE, "max_delta_step"),
    "reg:pseudohubererror": (Huber, "huber", "identity", "mphe", REAL, "huber_slope"),
    "reg:absoluteerror": (Smoothed, "absolute", "identity", "mae"),
    "reg:quantileerror": (Quantile, "quantile", "sort", "quantile", REAL, "quantile_alpha"),
    "reg:expectileerror": (Expectile, "expectile", "stack", "expectile", REAL, "expectile_alpha"),
    "multi:softprob": (Softprob, "softmax", "softmax", "mlogloss"),
    "multi:softmax": (Softmax, "softmax", "softmax", "mlogloss"),
    "rank:ndcg": (LambdaRank, "ndcg", "identity", "ndcg"),
    "rank:map": (LambdaRank, "map", "identity", "map", BINARY),
    "rank:pairwise": (LambdaRank, "pairwise", "identity", "ndcg"),
    "survival:aft": (AcceleratedFailureTime, "aft", "exp", "aft-nloglik", REAL, None, BOUNDS),
    "survival:cox": (Cox, "cox", "exp", "cox-nloglik"),
}.items()}
# fmt: on


def make_objective(params: Params) -> Objective:
    """Return the built-in objective that the parameters name."""
    spec = OBJECTIVES.get(params.objective)
    if spec is None:
        raise XGBoostError(
            f"Unknown objective function: {params.objective!r}; use one of {', '.join(OBJECTIVES)}."
        )
    return spec.family(spec, params)
