"""The adapter for LightGBM."""

import json
from typing import Any

import lightgbm
import numpy as np

from properties.problem import Problem, Setup
from properties.targets import Fitted, Leaf, Model, Split, Target, make_tree
from properties.targets.translation import refuse, renamed, stages

# Each of XGBoost's objectives maps to LightGBM's objective and metric.
_OBJECTIVES = {
    "reg:squarederror": ("regression", "rmse"),
    "reg:absoluteerror": ("regression_l1", "l1"),
    "reg:quantileerror": ("quantile", "quantile"),
    "reg:logistic": ("cross_entropy", "cross_entropy"),
    "reg:gamma": ("gamma", "gamma"),
    "reg:tweedie": ("tweedie", "tweedie"),
    "count:poisson": ("poisson", "poisson"),
    "binary:logistic": ("binary", "binary_logloss"),
    "multi:softmax": ("multiclass", "multi_logloss"),
    "multi:softprob": ("multiclass", "multi_logloss"),
    "rank:ndcg": ("lambdarank", "ndcg@10"),
}
_PARAMETERS = {
    "eta": "learning_rate",
    "gamma": "min_gain_to_split",
    "lambda": "lambda_l2",
    "alpha": "lambda_l1",
    "min_child_weight": "min_sum_hessian_in_leaf",
    "max_depth": "max_depth",
    "max_bin": "max_bin",
    "subsample": "bagging_fraction",
    "colsample_bytree": "feature_fraction",
    "colsample_bynode": "feature_fraction_bynode",
    "quantile_alpha": "alpha",
    "tweedie_variance_power": "tweedie_variance_power",
    "num_class": "num_class",
    "seed": "seed",
    "monotone_constraints": "monotone_constraints",
    "interaction_constraints": "interaction_constraints",
}
# Switch off what XGBoost has no counterpart of, and ask for LightGBM's most repeatable mode.
_FIXED = {
    "min_data_in_leaf": 0,
    "min_data_in_bin": 1,
    "min_data_per_group": 1,
    "cat_smooth": 1,  # Rarer levels than this are never split off.
    "feature_pre_filter": False,
    "bagging_freq": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbosity": -1,
}
_MAX_LEAVES = 2048


class LightGBM(Target):
    library = lightgbm
    capabilities = ("threads", "resume", "constraints", "categorical", "ranking")
    objectives = _OBJECTIVES
    parameters = _PARAMETERS
    exhaustive = False  # A feature that gains nothing at a node is not tried below it.

    def build(self, problem: Problem, setup: Setup) -> Fitted:
        params, metric = _translate(problem), _OBJECTIVES[problem.objective][1]
        params["num_threads"] = setup.threads
        booster: Any = None
        losses: list[float] = []
        for rounds in stages(problem, setup):
            start = booster and lightgbm.Booster(model_str=booster.model_to_string())
            data = _dataset(problem)
            result: dict[str, Any] = {}
            callbacks: list[Any] = [lightgbm.record_evaluation(result)]
            booster = lightgbm.train(
                params, data, rounds, [data], ["train"], init_model=start, callbacks=callbacks
            )
            losses += result["train"][metric]
        dump = booster.dump_model()
        outputs = dump["num_tree_per_iteration"]
        trees = [
            make_tree(tree["tree_structure"], _describe, tree["tree_index"] % outputs)
            for tree in dump["tree_info"]
        ]

        def predict(X: np.ndarray, output_margin: bool) -> np.ndarray:
            values = np.asarray(booster.predict(X, raw_score=output_margin, num_threads=1))
            picks_class = problem.objective == "multi:softmax" and not output_margin
            return values.argmax(axis=1) if picks_class else values

        model = Model(np.zeros(outputs, np.float32), trees)  # The first trees hold the intercept.
        return Fitted(problem, setup, model, predict, {f"train-{metric}": losses}, booster)


def _translate(problem: Problem) -> dict[str, Any]:
    params = renamed(problem, _PARAMETERS)
    params["objective"], metric = _OBJECTIVES[problem.objective]
    refits = params["objective"] in ("regression_l1", "quantile")
    counts = params["objective"] in ("poisson", "tweedie")
    lacking = {
        "several or outer quantiles": np.ndim(params["alpha"]) or params["alpha"] in (0, 1),
        "monotone constraints where it refits leaves": refits and params["monotone_constraints"],
        "counts that are all 0": counts and not problem.y.any(),
    }
    refuse("LightGBM", lacking)
    params["num_leaves"] = min(2 ** (params["max_depth"] or 11), _MAX_LEAVES)
    # With no least weight and no least row count, LightGBM fails on an empty child.
    params["min_sum_hessian_in_leaf"] = max(params["min_sum_hessian_in_leaf"], 1e-3)
    params["interaction_constraints"] = json.loads(params["interaction_constraints"] or "null")
    return params | _FIXED | {"metric": metric.partition("@")[0], "eval_at": [10]}


def _dataset(problem: Problem) -> lightgbm.Dataset:
    return lightgbm.Dataset(
        problem.X,
        problem.y,
        weight=problem.row_weights,
        group=None if problem.qid is None else np.unique(problem.qid, return_counts=True)[1],
        init_score=problem.base_margin,
        categorical_feature=np.flatnonzero(problem.categorical).tolist(),
    )


def _describe(node: dict[str, Any]) -> Leaf | Split:
    if "left_child" not in node:
        return Leaf(node["leaf_value"], node.get("leaf_weight", 0))
    feature, threshold = node["split_feature"], node["threshold"]
    left, right = node["left_child"], node["right_child"]
    if node["decision_type"] == "==":  # The listed levels go left, so the sides change places.
        return Split(feature, right, left, right_levels=list(map(int, threshold.split("||"))))
    # A feature that was never missing in training reads a missing value as 0.
    missing_left = threshold >= 0 if node["missing_type"] == "None" else node["default_left"]
    return Split(feature, left, right, threshold, missing_left)
