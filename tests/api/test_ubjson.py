"""Reading trees by column gives what reading them as dicts does, however they are written."""

import numpy as np
import pytest

from fastimpl.formats import ubjson
from fastimpl.formats.records import Records

A, B = np.int32([1, -2]), np.float32([0.5])
LIKE = [{"a": A, "b": B, "id": 0}, {"a": A[:0], "b": B, "id": "one"}]
UNLIKE = {
    "another order": [{"a": A, "b": B}, {"b": B, "a": A}],
    "another type": [{"a": A}, {"a": A.astype(np.int64)}],
    "a plain list": [{"a": A}, {"a": [1, 2]}],
    "a key fewer": [{"a": A, "b": B}, {"a": A}],
    "a key more": [{"a": A}, {"a": A, "b": B}],
    "not a dict": [{"a": A}, 3],
    "no dicts": [1, 2],
    "empty": [],
    "not a list": "text",
}


def test_like_dicts_come_by_column_and_are_written_back_the_same():
    raw = ubjson.dumps({"trees": LIKE})
    records = ubjson.loads(raw, table_key="trees")["trees"]
    assert isinstance(records, Records)
    assert records.sizes("a").tolist() == [2, 0] and records.columns["id"] == [0, "one"]
    assert ubjson.dumps({"trees": records}) == ubjson.dumps({"trees": records.as_dicts()}) == raw


@pytest.mark.parametrize("trees", UNLIKE.values(), ids=UNLIKE)
def test_anything_else_is_read_as_usual(trees):
    raw = ubjson.dumps({"trees": trees, "after": 1})
    assert ubjson.loads(raw, table_key="trees") == ubjson.loads(raw)
