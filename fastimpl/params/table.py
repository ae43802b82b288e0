"""The table of training parameters. Validation, files, estimators and the manual derive from it."""

from typing import Any, NamedTuple

from fastimpl.params.kinds import Directions, Flag, Groups, Kind, Only, Real, Several, Text, Whole

MAX_OUTPUTS = 2**16
MAX_FOREST = 2**20
LINEAR_DEFAULTS = {"learning_rate": 0.5, "reg_lambda": 0.0}
# These are the defaults of `max_delta_step` under a log link, where Newton's steps can overshoot.
LOG_STEP_LIMIT = 3.0
STEP_LIMITS = {"count:poisson": 0.7} | dict.fromkeys(
    ("reg:gamma", "reg:tweedie", "survival:cox"), LOG_STEP_LIMIT
)


class Parameter(NamedTuple):
    """One row of the table. `meaning` is the parameter's description in the manual."""

    name: str
    default: Any
    kind: Kind
    meaning: str = ""
    aliases: tuple[str, ...] = ()
    # If only some objectives and metrics read the parameter, their names start with one of these.
    readers: tuple[str, ...] = ()


_P = Parameter
_FLAG, _COUNT, _SIZE = Flag(), Whole(), Real(0)
_RANKERS, _AFT = ("rank:",), ("survival:aft", "aft-nloglik")
_CHANCE = Real(0, 1, "[]")
_SHARE, _POSITIVE = Real(0, 1, "(]"), Real(0, ends="()")

# fmt: off
TREES = (
    _P("learning_rate", 0.3, _SIZE, "Multiplies each leaf value.", ("eta",)),
    _P("gamma", 0.0, _SIZE, "The least gain of a split.", ("min_split_loss",)),
    _P("reg_lambda", 1.0, _SIZE, "L2 penalty on leaf weights.", ("lambda",)),
    _P("reg_alpha", 0.0, _SIZE, "L1 penalty on leaf weights.", ("alpha",)),
    _P("min_child_weight", 1.0, _SIZE, "The least sum of Hessians in a child."),
    _P("max_delta_step", 0.0, _SIZE,
       "Bound on a leaf's weight; 0 is none. The default is 0.7 for `count:poisson`, and 3 for "
       "`reg:gamma`, `reg:tweedie` and `survival:cox`."),
    _P("max_depth", 6, _COUNT, "The most splits from root to leaf; 0 is no limit."),
    _P("max_leaves", 0, _COUNT, "The most leaves in a tree; 0 is no limit."),
    _P("max_bin", 256, Whole(2, 65536), "The most bins of a numeric feature."),
    _P("grow_policy", "depthwise", Text(("depthwise", "lossguide")),
       "Split the shallowest node first, or where the gain is highest."),
    _P("tree_method", "hist", Text(("hist", "approx", "exact"), (), {"auto": "hist"}),
       "`approx` weights the cuts by the Hessian, and `exact` tries every value; see "
       "[updaters.md](updaters.md). `gpu_hist` means `hist` with `device='cuda'`."),
    _P("num_parallel_tree", 1, Whole(1, MAX_FOREST), "Trees per output and round: a forest."),
    _P("subsample", 1.0, _SHARE, "The share of rows that a tree sees."),
    _P("sampling_method", "uniform", Text(("uniform", "gradient_based")),
       "Draw rows with equal chances, or by the size of their gradients."),
    _P("colsample_bytree", 1.0, _SHARE, "The share of features that a tree may use."),
    _P("colsample_bylevel", 1.0, _SHARE,
       "The share of its tree's features that the nodes at one depth may use."),
    _P("colsample_bynode", 1.0, _SHARE, "The share of its depth's features that a node may use."),
    _P("seed", 0, Whole(-(2**63), 2**63 - 1), "Keys every random draw.", ("random_state",)),
    _P("max_cat_to_onehot", 4, Whole(1),
       "A feature with fewer categories than this splits one off at a time."),
    _P("max_cat_threshold", 64, Whole(1), "The most categories that a split sends right."),
    _P("cat_penalty", 0.75, Real(0, 1e6, "[]"),
       "What a split pays for each category beyond eight, in chance gains; 0 is XGBoost's rule."),
    _P("monotone_constraints", (), Directions(),
       "Makes predictions fall (-1) or rise (1) with a feature."),
    _P("interaction_constraints", (), Groups(),
       "The features that may share a path. With an empty list, no two may."),
)

LEARNING = (
    _P("objective", "reg:squarederror", Text((), (), {"reg:linear": "reg:squarederror"}),
       "The loss; see [objectives.md](objectives.md)."),
    _P("eval_metric", (), Several(Text()),
       "Reported on each evaluation set; by default, the objective's own."),
    _P("disable_default_eval_metric", False, _FLAG, "Report no metric unless one is named."),
    _P("base_score", None, Several(Real(-3.4e38, 3.4e38, "[]")),
       "The prediction before any tree, for all outputs or for each; by default, estimated."),
    _P("boost_from_average", True, _FLAG, "If false, `base_score` defaults to 0.5."),
    _P("num_class", 0, Whole(0, MAX_OUTPUTS),
       "The number of classes. Without an `objective`, it means `multi:softmax`."),
    _P("num_target", None, Whole(1, MAX_OUTPUTS),
       "The number of outputs of a custom objective; by default, the columns of the labels."),
    _P("multi_strategy", "one_output_per_tree", Text(("one_output_per_tree", "multi_output_tree")),
       "Grow a tree for each output, or one for all; see [vector-leaves.md](vector-leaves.md)."),
    _P("scale_pos_weight", 1.0, _SIZE, "Multiplies the weight of rows whose label is 1.",
       readers=("binary:logistic", "binary:logitraw", "reg:logistic", "reg:squarederror",
                "reg:gamma")),
    _P("huber_slope", 1.0, _POSITIVE, "Where `reg:pseudohubererror` turns from square to linear.",
       readers=("reg:pseudohubererror", "mphe")),
    _P("tweedie_variance_power", 1.5, Real(1, 2), "For `reg:tweedie`: 1 is Poisson, 2 is gamma.",
       readers=("reg:tweedie", "tweedie-nloglik")),
    _P("quantile_alpha", (), Several(Real(0, 1, "[]")), "The quantiles of `reg:quantileerror`.",
       readers=("reg:quantileerror", "quantile")),
    _P("expectile_alpha", (), Several(Real(0, 1, "[]")), "The expectiles of `reg:expectileerror`.",
       readers=("reg:expectileerror", "expectile")),
    _P("aft_loss_distribution", "normal", Text(("normal", "logistic", "extreme")),
       "The noise on the log of the time, for `survival:aft`.", readers=_AFT),
    _P("aft_loss_distribution_scale", 1.0, _POSITIVE, "The scale of that noise.", readers=_AFT),
    _P("lambdarank_pair_method", "topk", Text(("topk", "mean")),
       "Pair the top documents with all others, or draw pairs at random.", readers=_RANKERS),
    _P("lambdarank_num_pair_per_sample", None, Whole(1, 2**32 - 1),
       "The number of top documents (32 by default), or of draws per document (1).",
       readers=_RANKERS),
    _P("lambdarank_normalization", True, _FLAG, "Damp each query's gradients by their sum.",
       readers=_RANKERS),
    _P("lambdarank_score_normalization", True, _FLAG, "Divide a pair's weight by its score gap.",
       readers=_RANKERS),
    _P("lambdarank_unbiased", False, _FLAG, "Estimate and remove the position bias of clicks.",
       readers=_RANKERS),
    _P("lambdarank_bias_norm", 1.0, _SIZE, "Regularises the position biases.", readers=_RANKERS),
    _P("ndcg_exp_gain", True, _FLAG, "NDCG's gain is `2^label - 1`, or else the label.",
       readers=("rank:", "ndcg")),
)

RUNNING = (
    _P("device", "cpu", Text(), "Where to train and predict; see [devices.md](devices.md)."),
    _P("nthread", 0, Whole(-(2**31)),
       "Threads; 0 or less means all usable cores. More than the cores or than threadpoolctl's "
       "limit are used only if `LOCKSTEP_OVERSUBSCRIBE` is set, and then up to 256.",
       ("n_jobs",)),
    _P("verbosity", None, Whole(0, 3),
       "0 silences warnings and the progress bar; by default, as set by `set_config`."),
    _P("process_type", "default", Text(("default", "update")),
       "`update` renews a model's trees instead of adding any; see [updaters.md](updaters.md)."),
    _P("updater", None, Text(),
       "XGBoost's name for a tree method, which overrides that; `refresh`, `prune` or both; or the "
       "name and then those. Its linear updaters are all the same here."),
    _P("refresh_leaf", True, _FLAG, "Whether `refresh` changes leaf values too."),
    _P("validate_parameters", True, _FLAG, "Check for unknown and unread parameters."),
)

BOOSTERS = (
    _P("booster", "gbtree", Text(("gbtree", "gblinear", "dart")),
       "Trees, or a linear model, for which `learning_rate` defaults to 0.5 and `reg_lambda` to 0. "
       "`dart` is `gbtree`."),
    _P("rate_drop", 0.0, _CHANCE, "The share of the trees that each round drops."),
    _P("one_drop", False, _FLAG, "Drop at least one tree, unless the round skips dropout."),
    _P("skip_drop", 0.0, _CHANCE, "The chance that a round drops no tree."),
    _P("sample_type", "uniform", Text(("uniform", "weighted")),
       "Drop trees with equal chances, or by their weights."),
    _P("normalize_type", "tree", Text(("tree", "forest")),
       "A new tree weighs as much as each dropped tree, or as all of them."),
    _P("feature_selector", "cyclic", Text(("cyclic", "shuffle", "random", "greedy", "thrifty")),
       "The order in which a linear model's weights are stepped.", readers=("gblinear",)),
    _P("top_k", 0, _COUNT, "The steps in a round under `greedy` and `thrifty`; 0 is all features.",
       readers=("gblinear",)),
    _P("tolerance", 0.0, _SIZE, "A round counts only if it moves some weight by more than this.",
       readers=("gblinear",)),
)

RESTRICTED = (
    _P("gpu_id", -1, Only(Whole(-1), -1), "Use `device`."),
)

# These tune XGBoost's own engine, or matter only beside a value that is refused.
WITHOUT_EFFECT = (
    "debug_synchronize", "extmem_single_page", "fail_on_invalid_gpu_id", "max_cached_hist_node",
    "max_row_perbatch", "num_feature", "seed_per_iteration",
    "single_precision_histogram", "sparse_threshold", "use_cuda_async_pool", "use_rmm",
)
# fmt: on

PARAMETERS = {row.name: row for row in (*TREES, *LEARNING, *BOOSTERS, *RUNNING, *RESTRICTED)}
PORTABLE = tuple(row.name for row in (*TREES, *LEARNING, *BOOSTERS))  # A model file keeps these.
BY_ANY_NAME = {name: row for row in PARAMETERS.values() for name in (row.name, *row.aliases)}
