"""Trees as text, JSON and DOT, laid out as XGBoost does. No function here recurses."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastimpl.errors import XGBoostError
from fastimpl.files import PathLike
from fastimpl.tree.tree import Tree


@dataclass(frozen=True)
class Legend:
    """What features are called, and what their values stand for."""

    names: Sequence[str] | None
    types: Sequence[str] | None
    levels: Mapping[int, Sequence[Any]]

    def name(self, feature: int) -> str:
        return self.names[feature] if self.names and feature < len(self.names) else f"f{feature}"

    def type(self, feature: int) -> str:
        return self.types[feature] if self.types and feature < len(self.types) else "q"

    def with_map(self, fmap: PathLike) -> "Legend":
        """With the names and types of a file that has lines of `number name type`, if given."""
        if not fmap:
            return self
        with open(os.path.expanduser(fmap), encoding="utf-8") as file:
            rows = [line.split() for line in file if line.strip()]
        if any(len(row) < 3 or row[0] != str(number) for number, row in enumerate(rows)):
            raise XGBoostError(f"fmap={fmap!r} needs lines of 'number name type', counting from 0.")
        return Legend([" ".join(row[1:-1]) for row in rows], [row[-1] for row in rows], self.levels)


class Node(NamedTuple):
    id: int
    depth: int
    feature: int  # -1 in a leaf
    value: float | list[int] | None  # leaf value, threshold, codes, or None for an indicator
    yes: int
    no: int
    missing: int
    gain: float
    cover: float


def walk(tree: Tree, legend: Legend) -> Iterator[Node]:
    """Depth first, left before right."""
    records, codes, pending = tree.nodes.tolist(), tree.categories.tolist(), [(0, 0)]
    while pending:
        number, depth = pending.pop()
        left, right, feature, value, default_left, begin, end, _, gain, cover = records[number]
        yes, no = left, right
        if left < 0:
            feature = -1
        elif end > begin:
            value, yes, no = codes[begin:end], right, left
        elif legend.type(feature) == "i":  # "yes" is where a 1 goes
            value, yes, no = (None, left, right) if value > 1 else (None, right, left)
        elif legend.type(feature) == "int" and abs(value) < 2**63:
            value = math.ceil(value)
        if left >= 0:
            pending += (right, depth + 1), (left, depth + 1)
        missing = left if default_left else right
        yield Node(number, depth, feature, value, yes, no, missing, gain, cover)


def dump_trees(trees: Sequence[Tree], legend: Legend, with_stats: bool, form: str) -> list[str]:
    """`form` is "text", "json", "dot", or "dot:" and a JSON object of styles."""
    name, _, style = form.partition(":")
    if name == "dot":
        styles = json.loads(style or "{}")
        return [_dot(walk(tree, legend), legend, with_stats, styles) for tree in trees]
    if name not in ("text", "json"):
        raise XGBoostError(f"Unknown dump_format={form!r}; pass 'text', 'json' or 'dot'.")
    write = _text if name == "text" else _json
    return [write(walk(tree, legend), legend, with_stats) for tree in trees]


def join_dumps(dumps: list[str], form: str) -> str:
    """The text of a file that holds them all."""
    if form == "json":
        return "[\n" + ",\n".join(dumps) + "\n]"
    return "".join(f"booster[{number}]:\n{dump}" for number, dump in enumerate(dumps))


def _number(value: Any) -> str:
    return str(value) if isinstance(value, int) else f"{value:.9g}"


def _condition(node: Node, name: str, levels: Sequence[Any] = ()) -> str:
    if isinstance(node.value, list):
        members = (levels[code] if code < len(levels) else code for code in node.value)
        return f"{name}:{{{','.join(map(str, members))}}}"
    return name if node.value is None else f"{name}<{_number(node.value)}"


def _stats(node: Node, with_stats: bool) -> list[tuple[str, str]]:
    if not with_stats:
        return []
    cover = ("cover", _number(node.cover))
    return [cover] if node.feature < 0 else [("gain", _number(node.gain)), cover]


def _text(nodes: Iterator[Node], legend: Legend, with_stats: bool) -> str:
    lines = []
    for node in nodes:
        if node.feature < 0:
            body = f"leaf={_number(node.value)}"
        else:
            name = "\\n".join(legend.name(node.feature).splitlines())
            body = f"[{_condition(node, name)}] yes={node.yes},no={node.no}"
            body += "" if node.value is None else f",missing={node.missing}"
        body += "".join(f",{key}={value}" for key, value in _stats(node, with_stats))
        lines.append("\t" * node.depth + f"{node.id}:{body}\n")
    return "".join(lines)


def _json(nodes: Iterator[Node], legend: Legend, with_stats: bool) -> str:
    parts: list[str] = []
    depth = -1

    def close(down_to: int) -> None:
        parts.extend("\n" + "  " * level + "]}" for level in range(depth, down_to, -1))

    for node in nodes:
        if node.depth <= depth:
            close(node.depth)
            parts.append(", \n")
        depth = node.depth
        stats = "".join(f', "{key}": {value}' for key, value in _stats(node, with_stats))
        parts.append("  " * (depth + 1) + f'{{ "nodeid": {node.id}, ')
        if node.feature < 0:
            parts.append(f'"leaf": {_number(node.value)} {stats}{" " * with_stats}}}')
            continue
        fields = f'"yes": {node.yes}, "no": {node.no}'
        if node.value is not None:
            value = node.value if isinstance(node.value, list) else _number(node.value)
            fields = f'"split_condition": {value}, {fields}, "missing": {node.missing}'
        name = json.dumps(legend.name(node.feature), ensure_ascii=False)
        parts.append(f'"depth": {depth}, "split": {name}, {fields} {stats}, "children": [\n')
    close(0)
    return "".join(parts)


def _dot(nodes: Iterator[Node], legend: Legend, with_stats: bool, styles: dict[str, Any]) -> str:
    colours = {"yes_color": "#0000FF", "no_color": "#FF0000"} | styles.get("edge", {})
    lines = ["digraph {", "    graph [ rankdir=TB ]"]
    lines += [f"    graph [ {_attributes([pair])} ]" for pair in _pairs(styles, "graph_attrs")]
    for node in nodes:
        if node.feature < 0:
            label, style = f"leaf={_number(node.value)}", "leaf_node_params"
        else:
            levels = legend.levels.get(node.feature, ())
            label = _condition(node, legend.name(node.feature), levels)
            style = "condition_node_params"
        label += "".join(f"\n{key}={value}" for key, value in _stats(node, with_stats))
        lines += [
            "",
            f"    {node.id} [ {_attributes([('label', label), *_pairs(styles, style)])} ]",
        ]
        for child in sorted((node.yes, node.no)) if node.feature >= 0 else ():
            answer = ("yes" if child == node.yes else "no") + ", missing" * (child == node.missing)
            # As in XGBoost, the "yes" colour marks the way of missing values.
            colour = colours["yes_color" if child == node.missing else "no_color"]
            edge = _attributes([("label", answer), ("color", colour)])
            lines.append(f"    {node.id} -> {child} [{edge}]")
    return "\n".join([*lines, "}"])


def _pairs(styles: dict[str, Any], key: str) -> list[tuple[str, Any]]:
    return sorted(styles.get(key, {}).items())


_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\0": " "})


def _attributes(pairs: list[tuple[str, Any]]) -> str:
    def quoted(value: Any) -> str:
        return f'"{str(value).translate(_DOT_ESCAPES)}"'

    return " ".join(
        f"{key if key.isidentifier() else quoted(key)}={quoted(value)}" for key, value in pairs
    )
