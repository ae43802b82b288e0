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

# Each of XGBoost's objectives maps to CatBoost's loss, and to the type of its predictions.
_OBJECTIVES = {
    "reg:squarederror": ("RMSE", "RawFormulaVal"),
    "reg:absoluteerror": ("MAE", "RawFormulaVal"),
    "reg:logistic": ("CrossEntropy", "Probability"),
    "count:poisson": ("Poisson", "Exponent"),
    "reg:tweedie": ("Tweedie:variance_power={tweedie_variance_power}", "Exponent"),
    "binary:logistic": ("Logloss", "Probability"),
    "multi:softmax": ("MultiClass", "Class"),
    "multi:softprob": ("MultiClass", "Probability"),
}
# Each of XGBoost's names maps to CatBoost's name and XGBoost's default.
_PARAMETERS: dict[str, tuple[str, Any]] = {
    "eta": ("learning_rate", 0.3),
    "lambda": ("l2_leaf_reg", 1),
    "max_depth": ("depth", 6),
    "max_bin": ("border_count", 256),
    "subsample": ("subsample", 1),
    "colsample_bylevel": ("rsm", 1),
    "seed": ("random_seed", 0),
    "num_class": ("classes_count", None),
    "monotone_constraints": ("monotone_constraints", None),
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
    capabilities = ("threads", "resume", "constraints")
    objectives = _OBJECTIVES
    parameters = (*_PARAMETERS, "tweedie_variance_power")
    symmetric = True
    exhaustive = False  # Its penalty on leaves is scaled by the mean weight.

    def version(self) -> str:
        return catboost.__version__

    def build(self, problem: Problem, setup: Setup) -> Fitted:
        params = _translate(problem) | {"thread_count": setup.threads}
        if setup.resume_after and problem.base_margin is not None:
            raise Unsupported("CatBoost cannot resume on base margins")
        booster: Any = None
        losses: list[float] = []
        for rounds in filter(None, (setup.resume_after, problem.rounds - setup.resume_after)):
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


def _translate(problem: Problem) -> dict[str, Any]:
    params = {new: problem.params.get(old, value) for old, (new, value) in _PARAMETERS.items()}
    if not 0 < params["depth"] <= 16:
        raise Unsupported("CatBoost's symmetric trees have a depth of 1 to 16")
    if params["classes_count"] and params["monotone_constraints"]:
        raise Unsupported("CatBoost has no monotone constraints on several classes")
    lacks_a_class = len(np.unique(problem.y)) < (params["classes_count"] or 0)
    if lacks_a_class and problem.base_margin is not None:
        raise Unsupported("CatBoost refuses base margins of a class without rows")
    params["border_count"] -= 1
    params["bootstrap_type"] = "Bernoulli" if params["subsample"] < 1 else "No"
    params["subsample"] = params["subsample"] if params["subsample"] < 1 else None
    params["monotone_constraints"] = list(params["monotone_constraints"] or ()) or None
    loss = _OBJECTIVES[problem.objective][0]
    params["loss_function"] = loss.format(**{"tweedie_variance_power": 1.5} | problem.params)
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
