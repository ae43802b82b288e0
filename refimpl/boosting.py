"""The boosting loop. Start reading here.

A model gives each row a *margin*: a starting value plus one leaf value from every tree. Each round
asks the objective how the loss would change with each row's margin, and grows a tree that moves
the margins downhill.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from refimpl.arithmetic import saturate
from refimpl.binning import is_categorical, quantile_cuts
from refimpl.dropout import dropped_trees, exact_margins, has_dropout, normalised
from refimpl.grower import BinnedData, Grower, Round
from refimpl.labels import Labels
from refimpl.linear import linear_margins, linear_round
from refimpl.metrics import evaluate
from refimpl.objectives import Objective, make_objective
from refimpl.params import Params, with_defaults
from refimpl.renewal import renewed
from refimpl.scales import check_custom, check_labels, loss_factor, restated
from refimpl.tree import Tree
from refimpl.vectors import grow_vector_round
from refimpl.wide import Ranks, exact_features


@dataclass
class Model:
    """A trained model, as `train` returns it: an intercept, the trees and the metrics by round."""

    objective: Objective
    base_score: np.ndarray  # float32 (outputs,): the prediction before any tree
    trees: list[Tree] = field(default_factory=list)
    history: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # [set][metric][round]
    linear: np.ndarray | None = (
        None  # a linear model's (features + 1, outputs) weights, biases last
    )

    def margins(self, X: np.ndarray, base_margin: ArrayLike | None = None) -> np.ndarray:
        """Return float32 (rows, outputs) margins: intercept or `base_margin`, plus the trees."""
        if base_margin is None:
            intercept = self.objective.link(self.base_score)
            if self.linear is not None:  # The biases hold the other outputs' differences from it.
                intercept[:] = intercept[0]
            margins = np.tile(intercept, (len(X), 1))
        else:
            margins = np.array(base_margin, np.float32).reshape(len(X), len(self.base_score))
        if self.linear is not None:
            return linear_margins(margins, X, self.linear)
        for tree in self.trees:
            tree.add_to(margins, X)
        return margins

    def predict(
        self, X: ArrayLike, *, output_margin: bool = False, base_margin: ArrayLike | None = None
    ) -> np.ndarray:
        """Predict the rows of `X`, as float32 (rows,), or (rows, outputs) for several outputs.

        `output_margin` returns the margins, without the objective's transformation. `base_margin`
        gives each row a starting margin in place of the intercept.
        """
        margins = self.margins(exact_features(X), base_margin)
        result = margins if output_margin else self.objective.transform(margins)
        return result[:, 0] if result.shape[1] == 1 else result


class Dataset:
    """Features, labels and optional row fields, which are as in `train`. `evals` takes these."""

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        weight: ArrayLike | None = None,
        qid: ArrayLike | None = None,
        base_margin: ArrayLike | None = None,
    ) -> None:
        self.X, self.base_margin = exact_features(X), base_margin
        self.labels = Labels(y, weight, qid)
        if (count := len(self.labels.y)) != len(self.X):
            raise ValueError(f"y has {count} rows and X has {len(self.X)}; pass one label a row.")


def train(
    params: Mapping[str, Any],
    X: ArrayLike,
    y: ArrayLike,
    num_boost_round: int = 10,
    *,
    weight: ArrayLike | None = None,
    qid: ArrayLike | None = None,
    base_margin: ArrayLike | None = None,
    feature_types: Sequence[str] | None = None,
    feature_weights: ArrayLike | None = None,
    evals: Mapping[str, Dataset] | None = None,
    obj: Callable[[np.ndarray], tuple[ArrayLike, ArrayLike]] | None = None,
    split_grad: Callable[[np.ndarray, np.ndarray], tuple[ArrayLike, ArrayLike]] | None = None,
    renew: Model | None = None,
    schedule: Callable[[int], Mapping[str, Any]] = lambda round_: {},
    observe: Callable[..., None] = lambda stage, **facts: None,
) -> Model:
    """Fit a boosted model with XGBoost's parameters.

    Parameters
    ----------
    params
        Parameters under XGBoost's names. `refimpl.params` lists the defaults.
    X, y
        Features of shape (rows, features), with NaN for missing, and labels of shape (rows,) or
        (rows, targets). For `survival:aft`, the two columns are the lower and upper bounds.
    num_boost_round
        The number of rounds.
    weight, qid
        One weight per row. With `qid`, the rows' ascending query ids, one weight per query.
    base_margin
        Each row's starting margins, in place of the intercept.
    feature_types, feature_weights
        For each column, "c" if it holds category codes, and its weight in column sampling.
    evals
        More data sets to compute the metrics on, by name.
    obj
        A custom objective, which maps (rows, outputs) margins to gradients and Hessians.
    split_grad
        With vector leaves, maps the results of `obj` to fewer columns, which choose the splits.
    renew
        A model whose trees to take through `updater`, a round at a time, in place of new ones.
    schedule
        A function from a round's number to tree parameters for it alone, such as `multi_strategy`.
    observe
        A function that is called with the intermediate results of each round, tree and node.

    Returns
    -------
    Model
        The model. Its `history` has the metrics of the set "train" and of each of `evals`.
    """
    params, data = with_defaults(params), Dataset(X, y, weight, qid, base_margin)
    objective = make_objective(params)
    if obj is None:
        check_labels(objective, data.labels)
    start = renew.base_score if renew else _base_score(params, objective, data, obj is not None)
    model = Model(objective, start)
    sets = {"train": data, **(evals or {})}
    margins = {name: model.margins(rows.X, rows.base_margin) for name, rows in sets.items()}
    factor, rules = (1.0, params) if obj else loss_factor(objective, margins["train"], data.labels)
    if feature_weights is not None:
        feature_weights = np.asarray(feature_weights, np.float32)

    most_bins = len(data.X) if params["tree_method"] == "exact" else params["max_bin"]
    ranks = Ranks(data.X, data.labels.weights, most_bins)

    def bin_with(row_weights: np.ndarray) -> BinnedData:
        cuts = quantile_cuts(
            ranks.X, params["max_bin"], weight=row_weights, feature_types=feature_types
        )
        return BinnedData(ranks.X, cuts, is_categorical(feature_types, len(cuts)), ranks.thresholds)

    binned = bin_with(data.labels.weights)
    # Custom, ranking and Cox losses apply weights in their own ways, so each row counts once.
    is_pointwise = obj is None and not params["objective"].startswith(("rank:", "survival:cox"))
    copies = data.labels.weights if is_pointwise else np.ones(len(data.X))
    if params["booster"] == "gblinear":
        model.linear = np.zeros((data.X.shape[1] + 1, len(model.base_score)), np.float32)
    starts = {name: model.margins(rows.X, rows.base_margin) for name, rows in sets.items()}
    if model.linear is not None:
        if base_margin is None:
            intercept = objective.link(model.base_score).astype(np.float64)
            model.linear[-1] = saturate(intercept - intercept[0])
        margins["train"] = model.margins(data.X, base_margin)
    for round_ in range(num_boost_round):
        if dropped := dropped_trees(params, round_, model.trees):
            margins["train"] = exact_margins(starts["train"], data.X, model.trees, dropped)
        if obj is None:
            grad, hess = objective.gradients(margins["train"], data.labels, round_)
        else:
            both = np.asarray(obj(margins["train"].copy()), np.float32).astype(np.float64)
            grad, hess = both.reshape(2, *margins["train"].shape)
        if not (np.isfinite(grad).all() and np.isfinite(hess).all()):
            raise ValueError(f"The gradients of round {round_} are not finite; lower eta.")
        if obj:
            check_custom(grad, hess, params, round_)
        if params["tree_method"] == "approx" and (obj or not objective.constant_hessian):
            # Put the cuts where the loss is most curved.
            binned = bin_with(saturate(np.maximum(sum(hess.T), 0)))
        observe("round", round=round_, data=binned, margins=margins["train"], grad=grad, hess=hess)

        if renew:
            size = len(start) * params["num_parallel_tree"]
            originals = (restated(t, 1 / factor) for t in renew.trees[round_ * size :][:size])
            grown = [restated(renewed(t, rules, data.X, grad, hess), factor) for t in originals]
            model.trees = normalised(params, model.trees, dropped, grown)
        elif model.linear is None:
            inputs = Round(
                {**rules, **schedule(round_)}, round_, binned, grad, hess, copies, feature_weights
            )
            if inputs.params["multi_strategy"] == "multi_output_tree" and len(start) > 1:
                grown = grow_vector_round(inputs, split_grad)
            else:
                grown = _grow_round(inputs, observe)
                if "refresh" in rules["updater"].split(",")[1:]:  # It follows the grower's name.
                    grown = [renewed(tree, rules, ranks.X, grad, hess) for tree in grown]
            grown = [restated(ranks.restored(tree), factor) for tree in grown]
            model.trees = normalised(params, model.trees, dropped, grown)
        else:
            weights, pair = data.labels.weights, (grad, hess)
            model.linear = linear_round(params, round_, data.X, weights, pair, model.linear)

        for name, rows in sets.items():
            if model.linear is not None:
                margins[name] = linear_margins(starts[name], rows.X, model.linear)
            elif has_dropout(params):
                margins[name] = exact_margins(starts[name], rows.X, model.trees, [])
            else:
                for tree in grown:
                    tree.add_to(margins[name], rows.X)
            for metric in _metrics(params, objective):
                value = evaluate(metric, objective, margins[name], rows.labels)
                model.history.setdefault(name, {}).setdefault(metric, []).append(value)
    return model


def _grow_round(round_: Round, observe: Callable[..., None]) -> list[Tree]:
    """Grow a tree, or a forest of them, for each output, all from the same gradients."""
    params, data = round_.params, round_.data
    trees: list[Tree] = []
    for output, (grad, hess) in enumerate(zip(round_.grad.T, round_.hess.T, strict=True)):
        for _ in range(params["num_parallel_tree"]):
            sampler = round_.sampler(len(trees))
            gradients = sampler.sample_rows(grad, hess, round_.row_weights)
            grower = Grower(params, data, gradients, sampler, partial(observe, tree=len(trees)))
            trees.append(Tree(grower.grow(), output))
            observe("grown", tree=len(trees) - 1, grown=trees[-1])
    return trees


def _base_score(params: Params, objective: Objective, data: Dataset, custom: bool) -> np.ndarray:
    """Return the given `base_score`, or else the objective's best constant prediction.

    A custom objective offers no such estimate, so it starts from 0.5. Base margins leave no part
    for an intercept, so it then adds nothing.
    """
    given, labels = params["base_score"], data.labels
    if given is None and data.base_margin is not None:
        return objective.neutral_score(labels)
    if given is None and params["boost_from_average"] and not custom:
        return objective.estimate_base_score(labels)
    return np.full(objective.n_outputs(labels), 0.5 if given is None else given, np.float32)


def _metrics(params: Params, objective: Objective) -> list[str]:
    default = () if params["disable_default_eval_metric"] else objective.default_metric
    names = params["eval_metric"] or default
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))
