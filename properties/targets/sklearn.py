"""The adapter for scikit-learn's histogram gradient boosting, whose trees are not public."""

import json
import pickle
from itertools import accumulate
from typing import Any

import numpy as np
import sklearn
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import ThreadpoolController

from properties.problem import Problem, Setup
from properties.targets import Fitted, Leaf, Model, Split, Target, make_tree
from properties.targets.translation import refuse, renamed, stages

_LOSSES = {
    "reg:squarederror": "squared_error",
    "reg:absoluteerror": "absolute_error",
    "reg:quantileerror": "quantile",
    "reg:gamma": "gamma",
    "count:poisson": "poisson",
    "binary:logistic": "log_loss",
    "multi:softmax": "log_loss",
    "multi:softprob": "log_loss",
}
_PARAMETERS = {
    "eta": "learning_rate",
    "lambda": "l2_regularization",
    "max_depth": "max_depth",
    "max_leaves": "max_leaf_nodes",
    "max_bin": "max_bins",
    "colsample_bynode": "max_features",
    "seed": "random_state",
    "monotone_constraints": "monotonic_cst",
    "interaction_constraints": "interaction_cst",
}
# The training loss is recorded only for early stopping, so that is on, with endless patience.
_FIXED = {"early_stopping": True, "validation_fraction": None, "n_iter_no_change": 10**9}
_MOST_BINS = 255
_THREADS = ThreadpoolController()


class HistGradientBoosting(Target):
    library = sklearn
    capabilities = ("threads", "resume", "constraints", "categorical")
    objectives = _LOSSES
    parameters = (*_PARAMETERS, "num_class", "quantile_alpha")

    def build(self, problem: Problem, setup: Setup) -> Fitted:
        estimator = _estimator(problem)
        with _THREADS.limit(limits=setup.threads, user_api="openmp"):
            for rounds in accumulate(stages(problem, setup)):
                estimator = pickle.loads(pickle.dumps(estimator)).set_params(max_iter=rounds)
                estimator.fit(problem.X, problem.y, problem.weight)
        trees = [
            make_tree(0, _describer(estimator, predictor), output)
            for predictors in estimator._predictors
            for output, predictor in enumerate(predictors)
        ]

        def predict(X: np.ndarray, output_margin: bool) -> np.ndarray:
            with _THREADS.limit(limits=1, user_api="openmp"):
                if output_margin:
                    margins = estimator._raw_predict(X)
                    return margins[:, 0] if margins.shape[1] == 1 else margins
                if problem.objective == "binary:logistic":
                    return estimator.predict_proba(X)[:, 1]
                is_softprob = problem.objective == "multi:softprob"
                return estimator.predict_proba(X) if is_softprob else estimator.predict(X)

        model = Model(estimator._baseline_prediction.ravel().astype(np.float32), trees)
        history = {"train-loss": (-estimator.train_score_[1:]).tolist()}
        return Fitted(problem, setup, model, predict, history, estimator)


def _estimator(problem: Problem) -> Any:
    params = renamed(problem, _PARAMETERS)
    params |= {name: params[name] or None for name in ("max_depth", "max_leaf_nodes")}
    params["max_bins"] = min(params["max_bins"], _MOST_BINS)
    _refuse_what_is_not_offered(problem, params)
    if params["interaction_cst"]:
        groups = json.loads(params["interaction_cst"])
        # scikit-learn would let all the features that are in no group interact.
        alone = set(range(problem.X.shape[1])).difference(*groups)
        params["interaction_cst"] = groups + [[feature] for feature in sorted(alone)]
    params |= _FIXED | {"min_samples_leaf": 1, "warm_start": True}
    params["categorical_features"] = problem.categorical
    if (loss := _LOSSES[problem.objective]) == "log_loss":
        return HistGradientBoostingClassifier(**params)
    quantile = problem.params.get("quantile_alpha")
    return HistGradientBoostingRegressor(loss, quantile=quantile, **params)


def _refuse_what_is_not_offered(problem: Problem, params: dict[str, Any]) -> None:
    n_classes = problem.params.get("num_class", 2)
    is_classifier = _LOSSES[problem.objective] == "log_loss"
    columns = problem.X[:, problem.categorical].T
    n_levels = max((len(np.unique(c[~np.isnan(c)])) for c in columns), default=0)
    lacking = {
        "base margins": problem.base_margin is not None,
        "several quantiles": np.ndim(problem.params.get("quantile_alpha", 0)),
        "a class without rows": is_classifier and len(np.unique(problem.y)) < n_classes,
        "monotone constraints on several classes": n_classes > 2 and params["monotonic_cst"],
        "more categories than bins": n_levels > params["max_bins"],
        "trees of one leaf": params["max_leaf_nodes"] == 1,
        "counts that are all 0": problem.objective == "count:poisson" and not problem.y.any(),
    }
    refuse("scikit-learn", lacking)


def _describer(estimator: Any, predictor: Any) -> Any:
    """Return a function that describes a node. The trees have categorical columns first."""
    is_categorical = estimator.is_categorical_
    order = range(estimator.n_features_in_)
    if is_categorical is not None:
        order = np.argsort(~is_categorical, kind="stable").tolist()

    def describe(at: int) -> Leaf | Split:
        node = predictor.nodes[at]
        if node["is_leaf"]:
            return Leaf(node["value"])
        feature, missing_left = order[node["feature_idx"]], bool(node["missing_go_to_left"])
        if not node["is_categorical"]:
            return Split(feature, node["left"], node["right"], node["num_threshold"], missing_left)
        encoder = estimator._preprocessor.named_transformers_["encoder"]
        levels = encoder.categories_[node["feature_idx"]]
        words = predictor.raw_left_cat_bitsets[node["bitset_idx"]]
        levels = levels[~np.isnan(levels)]
        goes_left = np.unpackbits(words.view(np.uint8), bitorder="little")[: len(levels)] > 0
        # Unknown levels follow the missing values, whose side must therefore be called left.
        sides = (node["left"], node["right"]) if missing_left else (node["right"], node["left"])
        return Split(feature, *sides, right_levels=levels[goes_left != missing_left])

    return describe
