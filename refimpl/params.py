"""The parameters that shape a model, under XGBoost's names and with its defaults."""

import ast
from collections.abc import Mapping
from typing import Any

type Params = dict[str, Any]

DEFAULTS: Params = {
    "objective": "reg:squarederror",
    "eta": 0.3,  # the share of each leaf's best weight that is used
    "gamma": 0.0,  # the least gain worth a split
    "lambda": 1.0,  # L2 penalty on leaf weights
    "alpha": 0.0,  # L1 penalty on leaf weights
    "min_child_weight": 1.0,  # the least Hessian sum of a child
    "max_delta_step": 0.0,  # the largest leaf weight; 0 is no limit
    "max_depth": 6,  # 0 is no limit
    "max_leaves": 0,  # 0 is no limit
    "max_bin": 256,
    "grow_policy": "depthwise",
    "tree_method": "hist",
    "multi_strategy": "one_output_per_tree",
    "updater": "refresh",  # "refresh", "prune" or both, with `renew` or after a grower's name
    "refresh_leaf": True,
    "subsample": 1.0,
    "sampling_method": "uniform",
    "colsample_bytree": 1.0,
    "colsample_bylevel": 1.0,
    "colsample_bynode": 1.0,
    "num_parallel_tree": 1,
    "max_cat_to_onehot": 4,
    "max_cat_threshold": 64,
    "cat_penalty": 0.75,  # what a split pays for each level that it chooses among
    "monotone_constraints": (),  # +1, 0 or -1 for each of the first features
    "interaction_constraints": (),  # groups of features that may share a path
    "seed": 0,
    "booster": "gbtree",
    "rate_drop": 0.0,  # the share of the trees that a round leaves out
    "one_drop": False,
    "skip_drop": 0.0,
    "sample_type": "uniform",
    "normalize_type": "tree",
    "feature_selector": "cyclic",  # the order in which a linear model's weights are stepped
    "top_k": 0,
    "tolerance": 0.0,
    "base_score": None,  # the prediction before any tree; None estimates it
    "boost_from_average": True,
    "eval_metric": (),
    "disable_default_eval_metric": False,
    "scale_pos_weight": 1.0,
    "huber_slope": 1.0,
    "tweedie_variance_power": 1.5,
    "aft_loss_distribution": "normal",
    "aft_loss_distribution_scale": 1.0,
    "lambdarank_pair_method": "topk",
    "lambdarank_num_pair_per_sample": None,  # 32 under "topk" and 1 under "mean"
    "lambdarank_normalization": True,
    "lambdarank_score_normalization": True,
    "lambdarank_unbiased": False,
    "lambdarank_bias_norm": 1.0,
    "ndcg_exp_gain": True,
}

ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "reg_lambda": "lambda",
    "reg_alpha": "alpha",
    "random_state": "seed",
}

GROWERS = {"grow_quantile_histmaker": "hist", "grow_histmaker": "approx", "grow_colmaker": "exact"}

CHOICES = {
    "booster": ("gbtree", "dart", "gblinear"),
    "sample_type": ("uniform", "weighted"),
    "normalize_type": ("tree", "forest"),
    "feature_selector": ("cyclic", "shuffle", "random", "greedy", "thrifty"),
    "grow_policy": ("depthwise", "lossguide"),
    "tree_method": ("auto", "hist", "approx", "exact"),
    "multi_strategy": ("one_output_per_tree", "multi_output_tree"),
    "sampling_method": ("uniform", "gradient_based"),
    "lambdarank_pair_method": ("topk", "mean"),
}


def with_defaults(given: Mapping[str, Any]) -> Params:
    """Resolve aliases, fill in the defaults and check the parameters that name a choice.

    Names without a default, such as `num_class` and `quantile_alpha`, pass through unchanged.
    """
    params = dict(DEFAULTS)
    limits = {"count:poisson": 0.7, "reg:gamma": 3.0, "reg:tweedie": 3.0, "survival:cox": 3.0}
    params["max_delta_step"] = limits.get(given.get("objective", ""), 0.0)
    if (given.get("num_class") or 0) > 1:
        params["objective"] = "multi:softmax"
    if given.get("booster") == "gblinear":
        params |= {"eta": 0.5, "lambda": 0.0}
    params |= {ALIASES.get(name, name): value for name, value in given.items() if value is not None}
    params["tree_method"] = GROWERS.get(params["updater"].split(",")[0], params["tree_method"])
    if str(given.get("interaction_constraints")) in ("[]", "()"):  # No two features may interact.
        params["interaction_constraints"] = [[]]
    for name in ("monotone_constraints", "interaction_constraints"):
        if isinstance(params[name], str):
            params[name] = ast.literal_eval(params[name].replace("(", "[").replace(")", "]"))
    for name, choices in CHOICES.items():
        if params[name] not in choices:
            raise ValueError(f"{name}={params[name]!r} is unknown; pass one of {choices}.")
    return params
