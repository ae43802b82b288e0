"""Charts of importance and pictures of trees. These need the `plot` extra."""

import importlib
import json
from io import BytesIO
from typing import Any

from fastimpl.booster import Booster, booster_of, predicting_booster
from fastimpl.model.dump import dump_trees
from fastimpl.runtime.compat import keywords_by_position
from fastimpl.runtime.errors import warn
from fastimpl.runtime.files import PathLike


@keywords_by_position
def plot_importance(
    booster: Any,
    *,
    ax: Any = None,
    height: float = 0.2,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    fmap: PathLike = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str = "{v}",
    **kwargs: Any,
) -> Any:
    """Draw the importance of the features as horizontal bars, and return the matplotlib axes.

    Args:
        booster: A booster, a fitted estimator, or a dict of scores by feature name.
        ax: The axes to draw on. By default, a new figure is made.
        height: The thickness of each bar.
        xlim, ylim: The limits of each axis, as a tuple of two numbers.
        title, xlabel, ylabel: The chart's texts. None leaves one out.
        fmap, importance_type: As for `Booster.get_score`.
        max_num_features: Show only this many of the most important features.
        grid: Draw grid lines.
        show_values: Write each score beside its bar.
        values_format: The format of those scores, in which `v` is the score, such as "{v:.2f}".
        **kwargs: Further arguments for `Axes.barh`.
    """
    if not (isinstance(booster, dict | Booster) or hasattr(booster, "get_booster")):
        raise ValueError("tree must be Booster, XGBModel or dict instance")
    is_dict = isinstance(booster, dict)
    scores = booster if is_dict else predicting_booster(booster).get_score(fmap, importance_type)
    if not scores:
        raise ValueError("Booster.get_score() results in empty: no tree has a split.")
    for name, limits in (("xlim", xlim), ("ylim", ylim)):
        if limits is not None and not (isinstance(limits, tuple) and len(limits) == 2):
            raise ValueError(f"{name} must be a tuple of 2 elements, not {limits!r}.")

    names = sorted(scores, key=scores.__getitem__)[-(max_num_features or 0) :]
    values, places = [scores[name] for name in names], range(len(names))
    ax = ax or _new_axes()
    bars = ax.barh(places, values, align="center", height=height, **kwargs)
    if show_values:
        ax.bar_label(bars, [values_format.format(v=value) for value in values], padding=2)
    ax.set_yticks(places, names, parse_math=False)
    ax.set(xlim=xlim or (0, max(values) * 1.1), ylim=ylim or (-1, len(names)))
    texts = {"title": title, "xlabel": xlabel, "ylabel": ylabel}
    ax.set(**{key: text for key, text in texts.items() if text is not None})
    ax.grid(grid)
    return ax


@keywords_by_position
def to_graphviz(
    booster: Any,
    *,
    fmap: PathLike = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: dict[str, str] | None = None,
    leaf_node_params: dict[str, str] | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """Return one tree as a `graphviz.Source`.

    Args:
        booster: A booster or a fitted estimator.
        fmap: The path of a feature map, as for `Booster.get_dump`.
        num_trees: A deprecated name for `tree_idx`.
        rankdir: The direction of the layout, such as "LR" for left to right.
        yes_color, no_color: The colours of the edge that missing values follow, and of the other.
        condition_node_params: Graphviz attributes for the nodes that split.
        leaf_node_params: Graphviz attributes for the leaves.
        with_stats: Show gains and covers.
        tree_idx: The number of the tree, counted from 0.
        **kwargs: Graphviz attributes for the graph.
    """
    if num_trees is not None:
        warn("The `num_trees` parameter is deprecated, use `tree_idx` instead.", FutureWarning)
        if tree_idx not in (0, num_trees):
            raise ValueError("Both `num_trees` and `tree_idx` are used; pass `tree_idx` alone.")
        tree_idx = num_trees
    styles = {
        "graph_attrs": _given(rankdir=rankdir, **kwargs),
        "edge": _given(yes_color=yes_color, no_color=no_color),
        "condition_node_params": condition_node_params or {},
        "leaf_node_params": leaf_node_params or {},
    }
    model = booster_of(booster).model
    form = "dot:" + json.dumps(styles)
    (source,) = dump_trees([model.only_trees()[tree_idx]], model.legend(fmap), with_stats, form)
    return _require("graphviz").Source(source)


@keywords_by_position
def plot_tree(
    booster: Any,
    *,
    fmap: PathLike = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    ax: Any = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """Draw one tree on the matplotlib axes `ax`, or on a new figure, and return the axes.

    All other arguments go to `to_graphviz`. Graphviz's program `dot` must be installed.
    """
    kwargs |= {"fmap": fmap, "num_trees": num_trees, "rankdir": rankdir, "tree_idx": tree_idx}
    picture = to_graphviz(booster, with_stats=with_stats, **kwargs).pipe(format="png")
    ax = ax or _new_axes()
    ax.imshow(_require("matplotlib.image").imread(BytesIO(picture)))
    ax.axis("off")
    return ax


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _new_axes() -> Any:
    return _require("matplotlib.pyplot").subplots()[1]


def _require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"You must install {module.partition('.')[0]} to plot: "
            "pip install 'lockstep-boost[plot]'."
        ) from error
