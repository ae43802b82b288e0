"""Parameters in XGBoost's nested layout: `save_config`, and parts of a model file."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from fastimpl.model.ensemble import Model
from fastimpl.model.vectors import shapes
from fastimpl.objectives.lambdarank import BIAS_NAMES
from fastimpl.params import Params
from fastimpl.params.kinds import as_text
from fastimpl.params.table import BOOSTERS, BY_ANY_NAME, LEARNING, PARAMETERS, RUNNING, TREES
from fastimpl.runtime.errors import XGBoostError

XGBOOST_VERSION = [3, 4, 1]
_UNSET_PAIRS = str(2**32 - 1)

_RANKING = [row.name for row in LEARNING if row.name.startswith(("lambdarank_", "ndcg_"))]
# XGBoost requires these sections. Each lists the prefixes of its objectives, then its parameters.
_OBJECTIVE_SECTIONS = {
    "reg_loss_param": (
        ("reg:squared", "reg:logistic", "reg:gamma", "binary:logi"),
        ["scale_pos_weight"],
    ),
    "pseudo_huber_param": (("reg:pseudohubererror",), ["huber_slope"]),
    "quantile_loss_param": (("reg:quantileerror",), ["quantile_alpha"]),
    "expectile_loss_param": (("reg:expectileerror",), ["expectile_alpha"]),
    "poisson_regression_param": (("count:poisson",), ["max_delta_step"]),
    "tweedie_regression_param": (("reg:tweedie",), ["tweedie_variance_power"]),
    "softmax_multiclass_param": (("multi:",), ["num_class"]),
    "aft_loss_param": (
        ("survival:aft", "aft-nloglik"),
        ["aft_loss_distribution", "aft_loss_distribution_scale"],
    ),
    "lambdarank_param": (("rank:",), _RANKING),
}


def write_objective(params: Params, metric: str | None = None) -> dict[str, Any]:
    """Return XGBoost's record of the objective, or of a metric: its name and its own parameters."""
    record: dict[str, Any] = {"name": metric or params.objective}
    for section, (prefixes, names) in _OBJECTIVE_SECTIONS.items():
        if record["name"].startswith(prefixes):
            values = {name: getattr(params, name) for name in names}
            record[section] = {
                k: _UNSET_PAIRS if v is None else as_text(v) for k, v in values.items()
            }
    return record


def read_objective(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the unvalidated parameters in XGBoost's `objective` record."""
    raw = {"objective": record["name"]}
    for section, (_, names) in _OBJECTIVE_SECTIONS.items():
        raw |= {name: text for name, text in record.get(section, {}).items() if name in names}
    return {name: text for name, text in raw.items() if text != _UNSET_PAIRS}


def write_shape(model: Model, params: Params, for_file: bool = False) -> dict[str, str]:
    """Return XGBoost's `learner_model_param`: the intercept, and the feature and output counts.

    Before 3.1, XGBoost takes a list of intercepts for 0.5. So a file has a bare number if it can.
    """
    scores = [f"{score:.9g}" for score in model.base_score.tolist()]  # Nine digits fix a float32.
    is_bare = for_file and len(set(scores)) == 1
    return {
        "base_score": scores[0] if is_bare else f"[{','.join(scores)}]",
        "boost_from_average": as_text(params.boost_from_average and not params.base_score),
        "num_class": str(params.num_class),
        "num_feature": str(model.schema.n_features),
        "num_target": str(1 if params.num_class else model.n_outputs),
    }


def write_forest(model: Model, params: Params) -> dict[str, str]:
    """Return XGBoost's `gbtree_model_param`: the total and the parallel number of trees."""
    size = len(model.rounds[-1]) // model.n_outputs if model.rounds else params.num_parallel_tree
    return {"num_parallel_tree": str(size), "num_trees": str(len(shapes(model.trees)))}


def write_config(model: Model, params: Params, metrics: tuple[str, ...]) -> str:
    """Return the JSON text of `Booster.save_config`."""

    def texts(*names: str) -> dict[str, str]:
        rows = (PARAMETERS[name] for name in names if getattr(params, name) is not None)
        return {
            spelling: as_text(getattr(params, row.name))
            for row in rows
            for spelling in (row.name, *row.aliases)
        }

    elsewhere = ("seed", "tree_method", "num_parallel_tree")
    tree = texts(*(row.name for row in TREES if row.name not in elsewhere))
    columns = model.schema.names, model.schema.n_features
    if model.schema.n_features:
        monotone = params.monotone(*columns).tolist() if params.monotone_constraints else ()
        groups = params.interaction_groups(*columns)
        tree["monotone_constraints"] = f"({','.join(map(str, monotone))})"
        tree["interaction_constraints"] = json.dumps(groups) if groups else ""
    renewal = "process_type", "updater", "refresh_leaf"
    learner = {
        "generic_param": texts("seed", *(row.name for row in RUNNING if row.name not in renewal)),
        "gradient_booster": {
            "dart_train_param": texts(*(row.name for row in BOOSTERS[1:] if not row.readers)),
            "gbtree_model_param": write_forest(model, params) | texts("num_parallel_tree"),
            "gbtree_train_param": texts(
                "tree_method", *renewal[: 3 if params.process_type == "update" else 1]
            ),
            "name": "gbtree",
            "tree_train_param": tree,
        },
        "learner_model_param": write_shape(model, params),
        "learner_train_param": texts(
            "booster", "disable_default_eval_metric", "multi_strategy", "objective"
        ),
        "metrics": [write_objective(params, name) for name in metrics],
        "objective": write_objective(params) | _biases(model, params),
    }
    if params.is_linear:
        steps = texts("learning_rate", "reg_alpha", "reg_lambda", "feature_selector")
        learner["gradient_booster"] = {
            "gblinear_train_param": {"updater": "shotgun"} | texts("tolerance", "updater"),
            "name": "gblinear",
            "updater": {"coordinate_param": texts("top_k"), "linear_train_param": steps},
        }
    return json.dumps({"learner": learner, "version": XGBOOST_VERSION}, sort_keys=True)


def _biases(model: Model, params: Params) -> dict[str, list[float]]:
    """Return ranking's position biases, under the keys that XGBoost has for them."""
    is_needed = params.lambdarank_unbiased and params.objective.startswith("rank:")
    names = BIAS_NAMES if is_needed else ()
    return {name: list(map(float, model.objective_state.get(name, ()))) for name in names}


def read_config(text: str) -> dict[str, Any]:
    """Return the unvalidated parameters in the result of `save_config`, ours or XGBoost's."""
    try:
        learner = json.loads(text)["learner"]
        sections = ("generic_param", "gradient_booster", "learner_train_param")
        raw = {name: value for section in sections for name, value in _settings(learner[section])}
        raw["eval_metric"] = [metric["name"] for metric in learner["metrics"]]
        for record in (*learner["metrics"], learner["objective"]):
            raw |= read_objective(record)
        return raw
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise XGBoostError(f"config is not what save_config returns: {error!r}.") from None


def _settings(section: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _settings(value)
        # When trees are grown, the tree method implies the updater.
        elif name in BY_ANY_NAME and (name != "updater" or section.get("process_type") == "update"):
            yield BY_ANY_NAME[name].name, value
