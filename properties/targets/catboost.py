"""The adapter for CatBoost, on numeric features.

Its categorical features become statistics of the labels, which a tree of plain splits cannot hold.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import catboost
import numpy as np

from properties.problem import Problem, Setup
from properties.targets import Fitted, Leaf, Model, Split, Target, Unsupported, make_tree
from properties.targets.translation import refuse, renamed, stages

# Each of XGBoost's objectives maps to CatBoost's loss, and to the type of its predictions.
_OBJECTIVES = {
    "reg:squarederror": ("RMSE", "RawFormulaVal"),
    "reg:absoluteerror": ("MAE", "RawFormulaVal"),
    "reg:logistic": ("CrossEntropy", "Probability"),
    "count:poisson": ("Poisson", "Exponent"),
    "reg:tweedie": ("Tweedie:variance_power={power}", "Exponent"),
    "binary:logistic": ("Logloss", "Probability"),
    "multi:softmax": ("MultiClass", "Class"),
    "multi:softprob": ("MultiClass", "Probability"),
}
_PARAMETERS = {
    "eta": "learning_rate",
    "lambda": "l2_leaf_reg",
    "max_depth": "depth",
    "max_bin": "border_count",
    "subsample": "subsample",
    "colsample_bylevel": "rsm",
    "seed": "random_seed",
    "num_class": "classes_count",
    "monotone_constraints": "monotone_constraints",
    "tweedie_variance_power": "power",  # This goes into the name of the loss.
}
# Switch off the randomness and the shrinking that XGBoost has no counterpart of.
_FIXED = {
    "boosting_type": "Plain",
    "random_strength": 0,
    "score_function": "L2",
    "model_shrink_rate": 0,
    "logging_level": "Silent",
    "allow_writing_files": False,
}
_REFUSALS = ("All features are either constant", "All train targets are equal", "only one unique")


class CatBoost(Target):
    library = catboost
    capabilities = ("threads", "resume", "constraints")
    objectives = _OBJECTIVES
    parameters = _PARAMETERS
    symmetric = True
    exhaustive = False  # Its penalty on leaves is scaled by the mean weight.

    def build(self, problem: Problem, setup: Setup) -> Fitted:
        params = _translate(problem, setup) | {"thread_count": setup.threads}
        booster: Any = None
        losses: list[float] = []
        for rounds in stages(problem, setup):
            data = catboost.Pool(
                problem.X, problem.y, weight=problem.weight, baseline=problem.base_margin
            )
            try:
                model = catboost.CatBoost(params | {"iterations": rounds})
                booster = model.fit(data, init_model=booster)
            except catboost.CatBoostError as error:
                if any(words in str(error) for words in _REFUSALS):
                    raise Unsupported(str(error)) from error
                raise
            (values,) = booster.get_evals_result()["learn"].values()
            losses += values

        def predict(X: np.ndarray, output_margin: bool) -> np.ndarray:
            kind = "RawFormulaVal" if output_margin else _OBJECTIVES[problem.objective][1]
            values = booster.predict(X, prediction_type=kind, thread_count=1)
            is_pair = kind == "Probability" and "num_class" not in problem.params
            return values[:, 1] if is_pair else values[:, 0] if kind == "Class" else values

        return Fitted(problem, setup, _read(booster), predict, {"train-loss": losses}, booster)


def _translate(problem: Problem, setup: Setup) -> dict[str, Any]:
    params = renamed(problem, _PARAMETERS)
    n_classes, has_margins = params["classes_count"] or 0, problem.base_margin is not None
    lacks_a_class = len(np.unique(problem.y)) < n_classes
    lacking = {
        "a depth outside 1 to 16": not 0 < params["depth"] <= 16,
        "monotone constraints on several classes": n_classes and params["monotone_constraints"],
        "base margins of a class without rows": has_margins and lacks_a_class,
        "base margins when it resumes": has_margins and setup.resume_after,
    }
    refuse("CatBoost", lacking)
    params["border_count"] -= 1
    params["bootstrap_type"] = "Bernoulli" if params["subsample"] < 1 else "No"
    params["subsample"] = params["subsample"] if params["subsample"] < 1 else None
    params["monotone_constraints"] = list(params["monotone_constraints"] or ()) or None
    loss = _OBJECTIVES[problem.objective][0]
    params["loss_function"] = loss.format(power=params.pop("power"))
    return {name: value for name, value in params.items() if value is not None} | _FIXED


def _read(booster: Any) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        booster.save_model(str(path := Path(folder, "model.json")), format="json")
        document = json.loads(path.read_text())
    scale, bias = document["scale_and_bias"]
    trees = []
    for tree in document["oblivious_trees"]:
        splits = tree["splits"] or []
        values = scale * np.reshape(tree["leaf_values"], (2 ** len(splits), -1))
        trees += [_tree(splits, leaves, output) for output, leaves in enumerate(values.T)]
    return Model(np.array(bias, np.float32), trees)


def _tree(splits: list[dict[str, Any]], values: np.ndarray, output: int) -> Any:
    """Spell a symmetric tree out. The split at each depth sets one bit of the leaf's number."""

    def describe(node: tuple[int, int]) -> Leaf | Split:
        depth, number = node
        if depth == len(splits):
            return Leaf(values[number])
        children = (depth + 1, number), (depth + 1, number + 2**depth)
        return Split(splits[depth]["float_feature_index"], *children, splits[depth]["border"])

    return make_tree((0, 0), describe, output)
