"""Hypothesis strategies for boosting problems.

Inside a law, the strategies draw only what the target supports, and draw extreme values only if it
promises exact arithmetic. Under a plain `@given` they draw everything.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from properties import tables
from properties.divergence import Skip
from properties.problem import CUSTOM_LOSSES, Problem, Setup
from properties.targets.base import CAPABILITIES, Target


class Shape(NamedTuple):
    """The table sizes to draw from, simplest first, and the parameter values that suit them."""

    rows: Sequence[int]
    columns: Sequence[int]
    params: dict[str, Sequence[Any]]
    max_rounds: int = 2
    missing: Sequence[float] = (0, 0, 0.02, 0.3, 0.9)
    kinds: Sequence[str] = (*tables.ORDINARY_COLUMNS,) * 2


_FEW_TREES: dict[str, Sequence[Any]] = {"num_parallel_tree": [None], "num_class": [2, 3]}
SHAPES = {
    "tiny": Shape(range(9), range(1, 4), {"min_child_weight": [0, 0, 1]}, 3),
    "small": Shape([12, 20, 33, 63, 64, 65, 100, 129, 257, 400], range(1, 7), {}, 3),
    "deep": Shape(
        [20, 60, 130, 300],
        range(1, 5),
        {
            "max_depth": [0, 0, 14],
            "min_child_weight": [0],
            "lambda": [0, 0, 0.01],
            **_FEW_TREES,
            "max_leaves": [None, None, 150],
            "gamma": [None],
            "alpha": [None],
            "max_bin": [None],
        },
    ),
    "wide": Shape([40, 300, 700], [33, 64, 65, 100], {"max_depth": [2, 3, 4], **_FEW_TREES}),
    "sparse": Shape(
        [150, 700, 4200], [40, 130, 300], {"max_depth": [3, 6], **_FEW_TREES}, 2, (0.97, 0.9, 0.995)
    ),
    "many_bins": Shape(
        [300, 700, 1500],
        range(1, 5),
        {"max_bin": [256, 255, 257, 1024, 65536], "max_depth": [2, 3, 5], **_FEW_TREES},
    ),
    "long": Shape(
        [4097, 5000, 8193, 13001], [1, 2, 3, 5, 9], {"max_depth": [2, 3, 5], **_FEW_TREES}
    ),
    "long_and_wide": Shape([4097, 6000], [33, 40, 70], {"max_depth": [2, 3], **_FEW_TREES}),
    "few_values": Shape(
        [16384, 20011],
        [4, 7, 12, 36],
        {"max_depth": [2, 3], "max_bin": [None, 3, 16, 100], **_FEW_TREES},
        kinds=["few_values"] * 12 + ["rounded", "rounded", "normal"],
    ),
    "very_long": Shape(
        [65537, 70001, 133000],
        range(1, 4),
        {"max_depth": [2, 3], "max_bin": [None, 16, 1024, 65536], **_FEW_TREES},
    ),
}

# None leaves a parameter at its default. Hypothesis shrinks towards the first value.
PARAMETERS: dict[str, Sequence[Any]] = {
    "max_depth": [1, 2, 3, 3, 4, 5, None],
    "eta": [None, 1.0, 0.1, 0.73],
    "lambda": [None, 0, 0.1, 5],
    "alpha": [None, None, None, 0.1, 1],
    "gamma": [None, None, None, 0.01, 1],
    "min_child_weight": [None, 0, 0, 0.25, 3],
    "max_delta_step": [None, None, None, None, 0.1, 0.7],
    "max_leaves": [None, None, None, None, None, 2, 3, 6, 11, 40],
    "grow_policy": [None, "lossguide"],
    "max_bin": [None, None, 2, 3, 7, 16, 64, 300],
    "subsample": [None, None, None, 0.5, 0.9],
    "colsample_bytree": [None, None, None, 0.7, 0.3],
    "colsample_bylevel": [None, None, None, 0.7, 0.5],
    "colsample_bynode": [None, None, None, 0.7, 0.5],
    "num_parallel_tree": [None, None, None, None, 2, 3],
    "seed": [None, 1, 7, 123456789],
}
# Only exact targets get these values, which other libraries define differently or not at all.
EXACT_PARAMETERS: dict[str, Sequence[Any]] = {
    "tree_method": [None, None, None, "approx"],
    "sampling_method": [None, "gradient_based"],
    "max_cat_to_onehot": [None, 1, 8, 100],
    "max_cat_threshold": [None, 1, 3, 200],
    "cat_penalty": [None, 0, 0.125],
    "boost_from_average": [None] * 7 + [False],
    "seed": [None, 1, -1, 2**63 - 1],
}
ROW_SAMPLING = ("subsample",)
SAMPLING = (*ROW_SAMPLING, "colsample_bytree", "colsample_bylevel", "colsample_bynode")
CONSTRAINTS = ("monotone_constraints", "interaction_constraints")


class Objective(NamedTuple):
    """What can be drawn for one objective: its kind of labels, its metrics and its parameters."""

    domain: str  # a key of the table in tables.make_labels
    metrics: Sequence[str]
    params: dict[str, Sequence[Any]] = {}  # noqa: RUF012


_ERRORS = ("rmse", "mae", "mphe", "mape")
_BINARY = ("logloss", "error", "error@0.7", "auc", "aucpr")
_POSITIVES: dict[str, Sequence[Any]] = {"scale_pos_weight": [None, None, 3, 0.1]}
_CLASSES: dict[str, Sequence[Any]] = {"num_class": [3, 2, 5]}
_PAIRS: dict[str, Sequence[Any]] = {
    "lambdarank_pair_method": [None, "mean"],
    "lambdarank_num_pair_per_sample": [None, 1, 3],
    "lambdarank_unbiased": [None, None, True],
    "lambdarank_bias_norm": [None, 0, 2.5],
    "lambdarank_normalization": [None, False],
    "lambdarank_score_normalization": [None, False],
}
OBJECTIVES = {
    "reg:squarederror": Objective("real", _ERRORS, _POSITIVES),
    "binary:logistic": Objective("binary", _BINARY, _POSITIVES),
    "multi:softprob": Objective("class", ("mlogloss", "merror", "auc", "aucpr"), _CLASSES),
    "multi:softmax": Objective("class", ("mlogloss", "merror"), _CLASSES),
    "reg:logistic": Objective("share", ("rmse", "logloss"), _POSITIVES),
    "binary:logitraw": Objective("binary", ("auc", "error", "logloss"), _POSITIVES),
    "binary:hinge": Objective("binary", ("error",)),
    "reg:absoluteerror": Objective("real", _ERRORS),
    "reg:pseudohubererror": Objective("real", _ERRORS, {"huber_slope": [None, 0.3]}),
    "reg:squaredlogerror": Objective("positive", ("rmsle", "rmse")),
    "reg:quantileerror": Objective("real", ("quantile",), {"quantile_alpha": [0.5, [0.1, 0.8]]}),
    "reg:expectileerror": Objective("real", ("expectile",), {"expectile_alpha": [0.3, [0.2, 0.9]]}),
    "count:poisson": Objective("count", ("poisson-nloglik", "rmse")),
    "reg:gamma": Objective("positive", ("gamma-nloglik", "gamma-deviance"), _POSITIVES),
    "reg:tweedie": Objective(
        "count",
        ("tweedie-nloglik@1.2", "tweedie-nloglik@1"),
        {"tweedie_variance_power": [None, 1.2]},
    ),
    "rank:ndcg": Objective(
        "grade", ("ndcg", "ndcg@3", "ndcg@2-"), {**_PAIRS, "ndcg_exp_gain": [None, False]}
    ),
    "rank:map": Objective("binary", ("map", "map@3", "pre@2", "pre", "aucpr"), _PAIRS),
    "rank:pairwise": Objective("grade", ("ndcg", "auc"), _PAIRS),
    "survival:aft": Objective(
        "positive",
        ("aft-nloglik", "interval-regression-accuracy"),
        {
            "aft_loss_distribution": [None, "logistic", "extreme"],
            "aft_loss_distribution_scale": [None, 0.3, 0.01, 20],
        },
    ),
    "survival:cox": Objective("real", ("cox-nloglik",)),
}
RANKING = tuple(name for name in OBJECTIVES if name.startswith("rank:"))
SURVIVAL = tuple(name for name in OBJECTIVES if name.startswith("survival:"))
POINTWISE = tuple(name for name in OBJECTIVES if name not in (*RANKING, *SURVIVAL))
COMMON = ("reg:squarederror", "binary:logistic", "multi:softmax")
# Squared error is listed often: its ties are exact, and its labels may have any size.
_USUAL = ("reg:squarederror",) * 8 + COMMON * 2 + POINTWISE + SURVIVAL

ORDINARY_SETTINGS: dict[str, Any] = {
    "num_class": 3,
    "quantile_alpha": [0.2, 0.7],
    "expectile_alpha": [0.2, 0.7],
    "huber_slope": 0.5,
    "tweedie_variance_power": 1.3,
    "scale_pos_weight": 3,
}

seeds = st.integers(0, 2**32 - 1)


@cache
def _places(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


def _pick(draw: st.DrawFn, values: Collection[Any]) -> Any:
    return list(values)[draw(_places(len(values)))]


def _target(draw: st.DrawFn) -> Target | None:
    """Return the target of the law that is drawing, or None outside a law."""
    target = draw(st.runner(default=None))
    return target if isinstance(target, Target) else None


@st.composite
def problems(
    draw: st.DrawFn,
    objectives: Sequence[str] | None = None,
    shape: str | Sequence[str] = "small",
    *,
    params: Mapping[str, Sequence[Any]] | None = None,
    without: Collection[str] = (),
    categorical: bool | None = None,
    hard: bool = True,
) -> Problem:
    """Return a strategy that draws a `Problem`: a table, its labels and training parameters.

    Parameters
    ----------
    objectives
        Keys of `OBJECTIVES`. By default, all but the ranking objectives.
    shape
        One or several keys of `SHAPES`, which set the size of the table.
    params
        The values to draw some parameters from, in place of those in `PARAMETERS`.
    without
        Parameters, and fields of `Problem`, to leave out.
    categorical
        True to force categorical columns, or False to forbid them.
    hard
        If false, draw no constant, empty, duplicate, denormal or extreme columns, and no tied, tiny
        or huge labels or weights.
    """
    target = _target(draw)
    exact = target is None or target.exact
    hard = hard and exact
    if not exact:
        without = {*without, "custom_loss", "feature_weights", "base_score", "eval_metric"}
    if target and "categorical" not in target.capabilities:
        if categorical:
            target.require("categorical")
        categorical = False
    names = objectives or (_USUAL if exact else COMMON * 4 + POINTWISE)
    if target:
        if not (known := target.offered(names)):
            raise Skip(f"needs one of the objectives {', '.join(dict.fromkeys(names))}")
        names = known
    name = _pick(draw, names)
    size = SHAPES[shape if isinstance(shape, str) else _pick(draw, shape)]
    rng = np.random.default_rng(draw(seeds))
    X, feature_types = _table(draw, rng, size, hard, categorical)

    space = PARAMETERS | (EXACT_PARAMETERS if exact else {}) | OBJECTIVES[name].params
    space |= {k: v for k, v in size.params.items() if k in space} | dict(params or {})
    space |= _constraints(rng, feature_types) | {
        "eval_metric": [None, list(OBJECTIVES[name].metrics)]
    }
    space["base_score"] = [None, None, None, 0.25]
    drawn = {key: _pick(draw, values) for key, values in space.items() if key not in without}
    chosen = {"objective": name} | {
        key: value
        for key, value in drawn.items()
        if value is not None and (not target or target.takes(key))
    }
    fields = _rows(draw, rng, X, chosen, hard, without)
    if "c" in feature_types:
        fields["feature_types"] = feature_types
    return Problem(chosen, X, rounds=draw(st.integers(1, size.max_rounds)), **fields)


def _table(
    draw: st.DrawFn, rng: np.random.Generator, size: Shape, hard: bool, categorical: bool | None
) -> tuple[np.ndarray, list[str]]:
    kinds = [*size.kinds] + ([*tables.HARD_COLUMNS, *tables.ECHOES] * hard)
    levels = list(tables.CATEGORICAL_COLUMNS)
    n_rows, n_columns = _pick(draw, size.rows), _pick(draw, size.columns)
    if categorical is None:
        categorical = _pick(draw, [False, False, False, True])
    # Wide tables repeat the drawn kinds.
    recipe = [
        (
            _pick(draw, levels if categorical and at % 3 == 0 else kinds),
            _pick(draw, size.missing),
        )
        for at in range(min(n_columns, 7))
    ]
    if categorical:
        recipe = [recipe[at] for at in rng.permutation(len(recipe))]
    columns = [recipe[at % len(recipe)] for at in range(n_columns)]
    types = ["c" if kind in levels else "q" for kind, _ in columns]
    return tables.make_table(rng, n_rows, columns), types


def monotone_constraints(rng: np.random.Generator, categorical: np.ndarray) -> tuple[int, ...]:
    return tuple(0 if has_levels else int(rng.choice([-1, 0, 1])) for has_levels in categorical)


def interaction_constraints(rng: np.random.Generator, n_features: int) -> str:
    """Draw groups that may overlap or leave features out, in the text form that XGBoost takes."""
    sizes = rng.integers(1, n_features // 2 + 2, rng.integers(1, 4))
    return str([sorted(rng.permutation(n_features)[:size].tolist()) for size in sizes])


def _constraints(rng: np.random.Generator, feature_types: list[str]) -> dict[str, Sequence[Any]]:
    values = (
        monotone_constraints(rng, np.array(feature_types) == "c"),
        interaction_constraints(rng, len(feature_types)),
    )
    return {
        name: [None, None, None, value] for name, value in zip(CONSTRAINTS, values, strict=True)
    }


def _rows(
    draw: st.DrawFn,
    rng: np.random.Generator,
    X: np.ndarray,
    params: dict[str, Any],
    hard: bool,
    without: Collection[str],
) -> dict[str, Any]:
    """Draw the labels and the optional fields of a `Problem`, as its keyword arguments."""

    def sometimes(field: str, one_in: int) -> bool:
        return field not in without and draw(st.integers(1, one_in)) == one_in

    name, n_rows = params["objective"], len(X)
    domain, fields = OBJECTIVES[name].domain, dict[str, Any]()
    n_targets = 2 if hard and name == "reg:squarederror" and sometimes("targets", 6) else 1
    signal: Any = np.column_stack([tables.make_signal(rng, X) for _ in range(n_targets)])
    if hard:
        signal = _pick(draw, [np.asarray] * 4 + [np.round, np.sign])(signal)
    if hard and domain == "real":
        scales = [1] * 6 + [1e-6, 1e-42, 1e6, 1e30] + [3e37] * (name == "reg:squarederror")
        signal = signal.clip(-9, 9) * _pick(draw, scales)
        if n_rows and sometimes("outlier", 8):
            signal[rng.integers(n_rows)] = -1e9
    y = tables.make_labels(signal, domain, params.get("num_class", 0))
    fields["y"] = y if n_targets > 1 else y[:, 0]

    if name == "survival:aft":
        fields["censoring"] = tables.make_censoring(rng, n_rows)

    n_weights = n_rows
    if name in RANKING:
        fields["qid"] = np.sort(
            rng.integers(_pick(draw, [1, 3, 10, 40]) + n_rows // 60, size=n_rows)
        )
        n_weights = len(np.unique(fields["qid"]))
    if sometimes("weight", 3):
        makers = tables.ORDINARY_WEIGHTS | (tables.HARD_WEIGHTS if hard else {})
        fields["weight"] = _pick(draw, makers.values())(rng, n_weights).astype(np.float32)
    if sometimes("base_margin", 5):
        n_outputs = Problem(params, X, y).n_outputs
        margins = rng.normal(0, _pick(draw, [0.5, 12] if hard else [0.5]), (n_rows, n_outputs))
        if hard and sometimes("whole_margins", 4):  # Rounding makes ties, with labels too.
            margins = margins.round()
        fields["base_margin"] = (margins if n_outputs > 1 else margins[:, 0]).astype(np.float32)
    if sometimes("feature_weights", 3):
        weights = np.array(rng.choice([0, 0.1, 1, 5], X.shape[1]))
        weights[rng.integers(X.shape[1])] = 1
        fields["feature_weights"] = weights.astype(np.float32)
    if name == "reg:squarederror" and sometimes("custom_loss", 5):
        fields["custom_loss"] = _pick(draw, CUSTOM_LOSSES)
    return fields


def ordinary_problem(name: str, rng: np.random.Generator, n_rows: int) -> Problem:
    """Make a problem for the objective `name`, whose labels are monotone in none of 4 features."""
    objective = OBJECTIVES[name]
    params = {key: value for key, value in ORDINARY_SETTINGS.items() if key in objective.params}
    X = rng.normal(size=(n_rows, 4)).astype(np.float32)
    signal = np.sin(3 * X).sum(axis=1) + X[:, 0] * X[:, 3] + rng.normal(0, 0.3, n_rows)
    y = tables.make_labels(signal, objective.domain, ORDINARY_SETTINGS["num_class"])
    qid = np.arange(n_rows) // 10 if name in RANKING else None
    censoring = tables.make_censoring(rng, n_rows) if name == "survival:aft" else None
    return Problem({"objective": name} | params, X, y, qid=qid, censoring=censoring)


@st.composite
def setups(
    draw: st.DrawFn, containers: Sequence[str] = ("array", "array", "column_major", "csr")
) -> Setup:
    """Return a strategy that draws a `Setup` that suits any problem.

    It varies the thread count, the container (one of `containers`) and whether there is a test set.
    """
    target = _target(draw)
    offers = CAPABILITIES if target is None else target.capabilities
    return Setup(
        threads=_pick(draw, [1, 2, 3]) if "threads" in offers else 1,
        container=_pick(draw, containers) if "sparse" in offers else "array",
        held_out=draw(st.booleans()) if "xgboost_api" in offers else False,
    )
