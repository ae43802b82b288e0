"""The adapter for LightGBM, which is also an example of how to adapt another API."""

import json
from typing import Any

import lightgbm
import numpy as np

from properties.models import NODE, Model, Tree
from properties.problem import Problem, Setup
from properties.targets.base import Fitted, Target

_OBJECTIVES = {
    "reg:squarederror": ("regression", "rmse"),
    "reg:absoluteerror": ("regression_l1", "l1"),
    "binary:logistic": ("binary", "binary_logloss"),
    "multi:softmax": ("multiclass", "multi_logloss"),
}
# Each of XGBoost's names maps to LightGBM's name and XGBoost's default.
_PARAMETERS: dict[str, tuple[str, Any]] = {
    "eta": ("learning_rate", 0.3),
    "gamma": ("min_gain_to_split", 0),
    "lambda": ("lambda_l2", 1),
    "alpha": ("lambda_l1", 0),
    "min_child_weight": ("min_sum_hessian_in_leaf", 1),
    "max_depth": ("max_depth", 6),
    "max_bin": ("max_bin", 256),
    "subsample": ("bagging_fraction", 1),
    "colsample_bytree": ("feature_fraction", 1),
    "colsample_bynode": ("feature_fraction_bynode", 1),
    "num_class": ("num_class", 1),
    "seed": ("seed", 0),
    "monotone_constraints": ("monotone_constraints", None),
    "interaction_constraints": ("interaction_constraints", None),
}
# Switch off what XGBoost has no counterpart of, and ask for LightGBM's most repeatable mode.
_FIXED = {
    "min_data_in_leaf": 0,
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
    "bagging_freq": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbosity": -1,
}
_MAX_LEAVES = 2048


class LightGBM(Target):
    capabilities = ("threads", "resume", "constraints")
    objectives = _OBJECTIVES
    parameters = _PARAMETERS
    exhaustive = False  # A feature that gains nothing at a node is not tried below it.

    def version(self) -> str:
        return lightgbm.__version__

    def build(self, problem: Problem, setup: Setup) -> Fitted:
        params = {new: problem.params.get(old, value) for old, (new, value) in _PARAMETERS.items()}
        params["objective"], params["metric"] = _OBJECTIVES[problem.objective]
        params["num_leaves"] = min(2 ** (params["max_depth"] or 11), _MAX_LEAVES)
        # With no least weight and no least row count, LightGBM fails on an empty child.
        params["min_sum_hessian_in_leaf"] = max(params["min_sum_hessian_in_leaf"], 1e-3)
        if groups := params["interaction_constraints"]:
            params["interaction_constraints"] = json.loads(groups)
        params |= _FIXED | {"num_threads": setup.threads}
        booster: Any = None
        losses: list[float] = []
        for rounds in filter(None, (setup.resume_after, problem.rounds - setup.resume_after)):
            start = booster and lightgbm.Booster(model_str=booster.model_to_string())
            data = lightgbm.Dataset(
                problem.X, problem.y, weight=problem.weight, init_score=problem.base_margin
            )
            result: dict[str, Any] = {}
            callbacks: list[Any] = [lightgbm.record_evaluation(result)]
            booster = lightgbm.train(
                params, data, rounds, [data], ["train"], init_model=start, callbacks=callbacks
            )
            losses += result["train"][params["metric"]]
        dump = booster.dump_model()
        outputs = dump["num_tree_per_iteration"]
        trees = [_tree(t["tree_structure"], t["tree_index"] % outputs) for t in dump["tree_info"]]
        return Fitted(
            problem,
            setup,
            Model(np.zeros(outputs, np.float32), trees),  # The first trees hold the intercept.
            lambda X, margin: np.asarray(booster.predict(X, raw_score=margin, num_threads=1)),
            {f"train-{params['metric']}": losses},
            booster,
        )


def _tree(root: dict[str, Any], output: int) -> Tree:
    queue, rows = [root], list[tuple]()
    for node in queue:  # The list grows as it is read, so the walk is breadth first.
        if "left_child" not in node:
            rows.append((-1, -1, 0, 0, 0, node["leaf_value"], 0, 0, node.get("leaf_weight", 0)))
            continue
        split = [node[key] for key in ("split_feature", "threshold", "default_left")]
        statistics = [node[key] for key in ("internal_value", "split_gain", "internal_weight")]
        rows.append((len(queue), len(queue) + 1, *split, 0, *statistics))
        queue += [node["left_child"], node["right_child"]]
    return Tree(np.array(rows, NODE), output)
