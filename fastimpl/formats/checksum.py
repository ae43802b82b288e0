"""Checksums of what a model file says, which do not depend on its format or its white space."""

import json
from collections.abc import Mapping
from typing import Any
from zlib import crc32

import numpy as np

from fastimpl.formats.packing import ARRAY_TYPES
from fastimpl.formats.records import Records, Runs
from fastimpl.objectives.lambdarank import BIAS_NAMES

_BLOCK_WORDS = 509  # It is a prime, so that misplaced disk pages do not give the same sums.


def of_trees(records: Records) -> str:
    """Return a checksum of the trees' arrays, as `pack` makes them or `unpack` leaves them."""
    crc = 0
    for name, dtype in ARRAY_TYPES.items():
        if isinstance(column := records.columns.get(name), Runs) and records.count:
            crc = _add(column.values.astype(dtype, copy=False), crc32(column.starts, crc))
    return f"{crc:08x}"


def _add(values: np.ndarray, crc: int) -> int:
    """Extend a CRC by an array. Summing its blocks first takes a fraction of the time."""
    raw = values.view(np.uint8)
    if whole := len(raw) - len(raw) % (8 * _BLOCK_WORDS):
        crc = crc32(raw[:whole].view(np.uint64).reshape(-1, _BLOCK_WORDS).sum(axis=0), crc)
    return crc32(raw[whole:], crc)


def of_the_rest(learner: Mapping[str, Any], attributes: Mapping[str, str]) -> str:
    """Return the CRC-32 of these attributes and of all else that is read, but for the trees."""
    forest, objective = learner["gradient_booster"]["model"], learner["objective"]
    is_linear = "weights" in forest
    records = () if is_linear else forest["cats"]["enc"]
    columns = {f: record for f, record in enumerate(records) if len(record["values"])}
    sizes = (
        ["boosted_rounds"] if is_linear else ["gbtree_model_param", "iteration_indptr", "tree_info"]
    )
    texts = [
        attributes,
        *(learner[key] for key in ("feature_names", "feature_types", "learner_model_param")),
        *(forest[key] for key in sizes),
        {key: value for key, value in objective.items() if key not in BIAS_NAMES},
        [(f, record.get("type")) for f, record in columns.items()],
    ]
    crc = crc32(json.dumps(texts, sort_keys=True).encode())
    crc = crc32(np.array(forest.get("weights", ()), np.float32), crc)
    for name in BIAS_NAMES:
        crc = crc32(np.array(objective.get(name, ()), np.float32), crc)
    for record in columns.values():
        for key in ("offsets", "values"):
            crc = crc32(np.array(record.get(key, ()), np.int64), crc)
    return f"{crc:08x}"
