"""Dumps of trees as text, JSON and DOT, in XGBoost's layout. All trees are formatted at once."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from fastimpl.model.listing import Kind, Legend, by_value, list_nodes
from fastimpl.model.tree import Tree
from fastimpl.runtime.errors import XGBoostError

type Nodes = dict[str, np.ndarray]

_CONDITIONS = {
    Kind.THRESHOLD: "%(name)s<%(value).9g",
    Kind.WHOLE_THRESHOLD: "%(name)s<%(value)d",
    Kind.WIDE_THRESHOLD: "%(name)s<%(value).20g",
    Kind.INDICATOR: "%(name)s",
    Kind.CATEGORIES: "%(name)s:{%(members)s}",
}
_JSON_CONDITIONS = {
    Kind.THRESHOLD: "%(value).9g",
    Kind.WHOLE_THRESHOLD: "%(value)d",
    Kind.WIDE_THRESHOLD: "%(value).20g",
    Kind.CATEGORIES: "%(codes)s",
}
_FIELD = re.compile(r"%\((\w+)\)")


def dump_trees(trees: Sequence[Tree], legend: Legend, with_stats: bool, form: str) -> list[str]:
    """Return one string for each tree.

    `form` is "text", "json", "dot", or "dot:" followed by a JSON object of styles.
    """
    name, _, style = form.partition(":")
    if name not in ("text", "json", "dot"):
        raise XGBoostError(f"Unknown dump_format={form!r}; pass 'text', 'json' or 'dot'.")
    nodes = list_nodes(trees, legend)
    if name == "dot":
        styles = json.loads(style or "{}")
        graph = [f"    graph [ {_attributes([pair])} ]\n" for pair in _pairs(styles, "graph_attrs")]
        head, foot = "".join(["digraph {\n    graph [ rankdir=TB ]\n", *graph]), "}"
        parts = _dot(nodes, legend, with_stats, styles)
    else:
        head, foot, parts = "", "", (_text if name == "text" else _json)(nodes, legend, with_stats)
    starts = [*np.flatnonzero(nodes["depth"] == 0).tolist(), len(parts)]
    return [head + "".join(parts[a:b]) + foot for a, b in pairwise(starts)]


def join_dumps(dumps: list[str], form: str) -> str:
    """Join the dumps of all the trees into the text of one file."""
    if form == "json":
        return "[\n" + ",\n".join(dumps) + "\n]"
    return "".join(f"booster[{number}]:\n{dump}" for number, dump in enumerate(dumps))


def _text(nodes: Nodes, legend: Legend, with_stats: bool) -> list[str]:
    gain, cover = (f",{key}=%({key}).9g" * with_stats for key in ("gain", "cover"))
    templates = {Kind.LEAF: f"%(indent)s%(id)d:leaf=%(value).9g{cover}\n"}
    for kind, condition in _CONDITIONS.items():
        sides = "yes=%(yes)d,no=%(no)d" + ",missing=%(missing)d" * (kind != Kind.INDICATOR)
        templates[kind] = f"%(indent)s%(id)d:[{condition}] {sides}{gain}{cover}\n"
    names = by_value(nodes["feature"], lambda f: _escaped(legend.name(f)), object)
    indents = by_value(nodes["depth"], "\t".__mul__, object)
    return _fill(templates, nodes | {"name": names, "indent": indents, "members": _members(nodes)})


def _escaped(name: str) -> str:
    """Escape a name as JSON does, and also the line breaks that JSON allows."""
    return "\\n".join(json.dumps(name, ensure_ascii=False)[1:-1].splitlines())


def _json(nodes: Nodes, legend: Legend, with_stats: bool) -> list[str]:
    gain, cover = (f', "{key}": %({key}).9g' * with_stats for key in ("gain", "cover"))
    opening = '%(indent)s{ "nodeid": %(id)d, '
    templates = {Kind.LEAF: f'{opening}"leaf": %(value).9g {cover}{" " * with_stats}}}%(end)s'}
    for kind in _CONDITIONS:
        fields = '"yes": %(yes)d, "no": %(no)d'
        if condition := _JSON_CONDITIONS.get(kind):
            fields = f'"split_condition": {condition}, {fields}, "missing": %(missing)d'
        fields = f'"depth": %(depth)d, "split": %(name)s, {fields} {gain}{cover}'
        templates[kind] = f'{opening}{fields}, "children": [\n'

    @cache
    def after_leaf(depth: int, next_depth: int) -> str:
        closed = "".join(f"\n{'  ' * indent}]}}" for indent in range(depth, next_depth, -1))
        return closed + ", \n" * (next_depth > 0)

    depths = nodes["depth"].tolist()
    names = by_value(
        nodes["feature"], lambda f: json.dumps(legend.name(f), ensure_ascii=False), object
    )
    indents = by_value(nodes["depth"] + 1, "  ".__mul__, object)
    ends = np.fromiter(map(after_leaf, depths, [*depths[1:], 0]), object)
    return _fill(templates, nodes | {"name": names, "indent": indents, "end": ends})


def _dot(nodes: Nodes, legend: Legend, with_stats: bool, styles: dict[str, Any]) -> list[str]:
    gain, cover = (f"\n{key}=%({key}).9g" * with_stats for key in ("gain", "cover"))
    templates = {kind: condition + gain + cover for kind, condition in _CONDITIONS.items()}
    templates[Kind.LEAF] = "leaf=%(value).9g" + cover
    names = by_value(nodes["feature"], legend.name, object)
    labels = _fill(templates, nodes | {"name": names, "members": _members(nodes, legend.levels)})
    colours = {"yes_color": "#0000FF", "no_color": "#FF0000"} | styles.get("edge", {})

    def draw(label: str, number: int, yes: int, no: int, missing: int) -> str:
        style = _pairs(styles, "leaf_node_params" if yes < 0 else "condition_node_params")
        text = f"\n    {number} [ {_attributes([('label', label), *style])} ]\n"
        for child in sorted((yes, no)) if yes >= 0 else ():
            answer = ("yes" if child == yes else "no") + ", missing" * (child == missing)
            # As in XGBoost, the "yes" colour marks the branch that missing values take.
            colour = colours["yes_color" if child == missing else "no_color"]
            edge = _attributes([("label", answer), ("color", colour)])
            text += f"    {number} -> {child} [{edge}]\n"
        return text

    return list(map(draw, labels, *(nodes[k].tolist() for k in ("id", "yes", "no", "missing"))))


def _fill(templates: Mapping[Kind, str], nodes: Nodes) -> list[str]:
    """Return each node's text, from the template for its kind.

    The named fields are turned into positional ones, which are twice as fast to fill.
    """
    texts = np.empty(len(nodes["kind"]), object)
    groups = [(template, nodes["kind"] == kind) for kind, template in templates.items()]
    if "vector" in nodes:
        outputs = {f"output{k}": values for k, values in enumerate(nodes["vector"].T)}
        fields = ", ".join(f"%({name}).9g" for name in outputs)
        template, nodes = (
            templates[Kind.LEAF].replace("%(value).9g", f"[{fields}]"),
            nodes | outputs,
        )
        is_vector = (nodes["kind"] == Kind.LEAF) & nodes["in_vector"]
        groups = [*((own, mask & ~is_vector) for own, mask in groups), (template, is_vector)]
    for template, mask in groups:
        chosen = np.flatnonzero(mask)
        columns = [nodes[name][chosen].tolist() for name in _FIELD.findall(template)]
        by_position = _FIELD.sub("%", template)
        texts[chosen] = [by_position % row for row in zip(*columns, strict=True)]
    return texts.tolist()


def _members(nodes: Nodes, levels: Mapping[int, Sequence[Any]] | None = None) -> np.ndarray:
    """List each categorical split's categories as text: levels where known, and otherwise codes."""
    members = nodes["codes"].copy()
    for at in np.flatnonzero(nodes["kind"] == Kind.CATEGORIES):
        known = (levels or {}).get(nodes["feature"][at], ())
        members[at] = ",".join(str(known[c] if c < len(known) else c) for c in members[at])
    return members


def _pairs(styles: dict[str, Any], key: str) -> list[tuple[str, Any]]:
    return sorted(styles.get(key, {}).items())


_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\0": " "})


def _attributes(pairs: list[tuple[str, Any]]) -> str:
    def quoted(value: Any) -> str:
        return f'"{str(value).translate(_DOT_ESCAPES)}"'

    return " ".join(
        f"{key if key.isidentifier() else quoted(key)}={quoted(value)}" for key, value in pairs
    )
