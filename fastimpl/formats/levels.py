"""Category levels in XGBoost's file layout, so that XGBoost too can match categories by value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from fastimpl.data.levels import Level
from fastimpl.data.schema import Schema
from fastimpl.formats.packing import require
from fastimpl.model.tree import Tree

_INTEGER_TYPES = dict(enumerate(map(np.dtype, "bBhHiIqQ"), start=9))
_TYPE_NUMBERS = {dtype.name: number for number, dtype in _INTEGER_TYPES.items()}
_SIGNED_ORDER = bytes(byte ^ 0x80 for byte in range(256))  # XGBoost compares signed characters.


def is_storable(levels: Sequence[Level]) -> bool:
    """Tell whether XGBoost's format can hold these levels. It takes only text and integers."""
    kinds = set(map(type, levels))
    return kinds == {str} or (kinds == {int} and all(-(2**63) <= int(v) < 2**63 for v in levels))


def write_levels(schema: Schema) -> dict[str, Any]:
    """Return XGBoost's `cats` record, with the category levels that its format can hold."""
    stored = {column: levels for column, levels in schema.levels.items() if is_storable(levels)}
    n_columns = schema.n_features if stored else 0
    columns = [{"offsets": np.empty(0, np.int32), "values": np.empty(0, np.int8)}] * n_columns
    orders: list[int] = []
    sizes = np.zeros(n_columns + bool(stored), np.int32)
    for column in sorted(stored):
        columns[column], keys = _write_column(stored[column], schema.level_dtypes.get(column))
        orders += sorted(range(len(keys)), key=keys.__getitem__)
        sizes[column + 1] = len(keys)
    return {
        "enc": columns,
        "feature_segments": sizes.cumsum(dtype=np.int32),
        "sorted_idx": np.array(orders, np.int32),
    }


def _write_column(levels: Sequence[Any], dtype: str | None) -> tuple[dict[str, Any], Sequence[Any]]:
    """Return one column's record, and keys that sort as XGBoost sorts the levels."""
    if not isinstance(levels[0], str):
        number = _TYPE_NUMBERS.get(dtype or "", _TYPE_NUMBERS["int64"])
        values = np.array(levels, np.int64)
        if not np.array_equal(values, values.astype(_INTEGER_TYPES[number])):
            number = _TYPE_NUMBERS["int64"]
        # Unsigned levels wider than a byte are stored in the signed type of the same width.
        kind = _INTEGER_TYPES[number]
        stored = values.astype(kind if kind.itemsize == 1 else f"i{kind.itemsize}")
        return {"type": number, "values": stored}, levels
    joined = "".join(levels)
    texts = levels if joined.isascii() else [level.encode() for level in levels]
    record = {
        "offsets": np.cumsum([0, *map(len, texts)], dtype=np.int32),
        "values": np.frombuffer(joined.encode(), np.int8),
    }
    return record, texts if joined.isascii() else [text.translate(_SIGNED_ORDER) for text in texts]


def read_levels(stored: Mapping[str, Any]) -> tuple[dict[str, list[Level]], dict[str, str]]:
    """Return the levels and integer types in a `cats` record, as `Schema.from_plain` takes them."""
    records = {
        str(f): record
        for f, record in enumerate(stored["enc"])
        if record.get("offsets") or record["values"]
    }
    dtypes = {f: _INTEGER_TYPES[r["type"]].name for f, r in records.items() if "type" in r}
    return {f: _read_column(record) for f, record in records.items()}, dtypes


def drop_garbled(stored: dict[str, Any], version: Sequence[int]) -> list[int]:
    """Empty the columns of a `cats` record whose text cannot be trusted, and list them.

    XGBoost 3.1 to 3.3 measured pandas' text in characters but stored it in bytes. Beyond ASCII,
    that moves the borders between levels and cuts off the last ones. A file does not show whether
    its levels came from pandas.
    """
    if not (3, 1) <= tuple(version[:2]) <= (3, 3):
        return []
    records = stored["enc"]
    garbled = [
        column
        for column, record in enumerate(records)
        if "offsets" in record and not all(0 <= byte < 128 for byte in record["values"])
    ]
    for column in garbled:
        records[column] = {"values": []}
    return garbled


def _read_column(record: Mapping[str, Any]) -> list[Level]:
    if "offsets" not in record:
        values = np.array([value % 2**64 for value in record["values"]], np.uint64)
        return values.astype(_INTEGER_TYPES[record["type"]]).tolist()
    text = np.fromiter(record["values"], np.int16).astype(np.uint8).tobytes()
    offsets = list(record["offsets"])
    ends = [0, *offsets, len(text)]
    require(len(offsets) < 2 or ends == sorted(ends), "a category's text is out of place")
    if text.isascii():
        letters = text.decode()
        return [letters[a:b] for a, b in pairwise(offsets)]
    return [text[a:b].decode() for a, b in pairwise(offsets)]


def with_legacy_levels(schema: Schema, trees: Iterable[Tree]) -> Schema:
    """Return the schema of a model from XGBoost or of format version 1."""
    if not schema.types or not schema.categorical_columns:
        return schema
    in_use = np.zeros(schema.n_features, np.int64)
    for tree in trees if len(schema.levels) < len(schema.categorical_columns) else ():
        sets = tree.nodes[tree.nodes["categories_end"] > 0]
        np.maximum.at(in_use, sets["feature"], tree.categories[sets["categories_end"] - 1] + 1)
    counts = {column: int(in_use[column]) for column in schema.categorical_columns}
    return replace(schema, legacy_levels=True, codes_in_use=counts)
