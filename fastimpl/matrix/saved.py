"""Matrices in files: our own saved form, SVMlight and CSV.

A saved matrix is MAGIC and then records. A record is the length of a JSON head, the head, the raw
arrays that the head lists, and a CRC-32 of all three. The first record holds the schema and the
meta information. If its head says "rounded", the next has the cuts that rounded the values. Each
later one holds a block of rows, with any remainders of its wide values.
"""

import json
import math
import os
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fastimpl.data.arrays import dense_block
from fastimpl.data.block import (
    Block,
    SparseBlock,
    WideBlock,
    check_shape,
    join_rows,
    split_wide,
    to_csr,
    to_host,
)
from fastimpl.data.cuts import Cuts
from fastimpl.data.info import MetaInfo
from fastimpl.data.matching import check_codes, retype
from fastimpl.data.reading import read_features
from fastimpl.data.schema import Schema
from fastimpl.data.sparse import canonical_csr, check_compressed, sparse_block
from fastimpl.data.text_files import parse_options, read_text
from fastimpl.matrix.rounding import Rounded, retype_rounded
from fastimpl.runtime.errors import XGBoostError
from fastimpl.runtime.files import PathLike, write_atomically

MAGIC, FIRST_MAGIC = b"\x89Lockstep matrix 2\n", b"\x89Lockstep matrix 1\n"
DTYPES = ("<f4", "<f8", "<i4", "<i8")
_LENGTH, _CRC = struct.Struct("<Q"), struct.Struct("<I")


class Contents(NamedTuple):
    """What a matrix is built from, whether read from a file or from data in memory."""

    block: Block
    schema: Schema
    info: MetaInfo
    max_bin: int | None = None  # set only for a saved quantile matrix
    rounded: Rounded | None = None  # set for that, and for a saved copy of one


def save_matrix(
    path: PathLike,
    blocks: Iterable[Block],
    schema: Schema,
    info: MetaInfo,
    max_bin: int | None,
    rounded: Rounded | None,
) -> None:
    """Write a saved matrix. A failure leaves any earlier file at `path` as it was."""
    head = {"schema": schema.to_plain(), "n_rows": info.n_rows, "max_bin": max_bin}

    def pieces() -> Iterator[Any]:
        yield MAGIC
        yield from _record(head | {"rounded": rounded is not None}, info.fields)
        if rounded is not None:
            yield from _record({}, _arrays_of(rounded))
        for block, table in map(split_wide, map(to_host, blocks)):
            if isinstance(block, SparseBlock):
                arrays = {"indptr": block.indptr, "indices": block.indices, "values": block.values}
            else:
                arrays = {"dense": block}
            if table is not None:
                arrays |= {"remainders": table.data, "rows": table.indices, "starts": table.indptr}
            yield from _record({}, arrays)

    write_atomically(path, pieces())


def _record(head: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Iterator[Any]:
    listed = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    text = json.dumps({**head, "arrays": listed}).encode()
    crc = 0
    buffers: list[Any] = [array.ravel().data for array in arrays.values()]
    for piece in (_LENGTH.pack(len(text)), text, *buffers):
        yield piece
        crc = zlib.crc32(piece, crc)
    yield _CRC.pack(crc)


def read_file(
    source: str | os.PathLike[str], missing: float, feature_names: Any, feature_types: Any
) -> Contents:
    """Read a saved matrix or a text file. The path may end in options, such as `?format=csv`."""
    path, query = os.path.expanduser(os.fsdecode(source)), ""
    if "?" in path and not os.path.exists(path):
        path, _, query = path.rpartition("?")
    options = parse_options(query)
    try:
        with open(path, "rb") as file:  # A pipe can be opened only once, and cannot be rewound.
            if file.peek(len(MAGIC)).startswith((MAGIC, FIRST_MAGIC)):
                file.read(len(MAGIC))
                contents = parse_matrix(file, path)
            else:
                contents = _parse_text(file, path, options, missing)
    except OSError as error:
        raise XGBoostError(f"data={path!r} cannot be read: {error.strerror or error}.") from error
    block, schema = contents.block, contents.schema
    if feature_names is not None:
        schema = schema.with_names(feature_names)
    if feature_types is not None:
        if contents.rounded is None:
            block, schema = retype(block, schema, feature_types)
        else:
            schema = retype_rounded(schema, feature_types)
    return contents._replace(block=block, schema=schema)


def _parse_text(file: BinaryIO, path: str, options: dict[str, str], missing: float) -> Contents:
    matrix, fields = read_text(file, path, options)
    block, schema = read_features(matrix, missing=missing)
    info = MetaInfo(block.shape[0])
    info.update(**fields)
    return Contents(block, replace(schema, open_width=options["format"] == "libsvm"), info)


def parse_matrix(file: BinaryIO, path: str) -> Contents:
    """Read and validate a saved matrix from a file positioned just after MAGIC.

    Declared sizes are checked against the file's length before anything is allocated.
    """
    start, end = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(start)
    try:
        head, fields = _read_record(file, end)
        schema, max_bin = Schema.from_plain(head["schema"]), head["max_bin"]
        rounded = _rounded_of(_read_record(file, end)[1], schema) if head.get("rounded") else None
        blocks = [_block_of(_read_record(file, end)[1], schema)]
        while file.tell() < end:
            blocks.append(_block_of(_read_record(file, end)[1], schema))
        block = join_rows(blocks)
        if block.shape[0] != head["n_rows"]:
            raise ValueError("rows are missing")
        check_shape(block.shape)
        check_codes(block, schema, schema.categorical_columns)
        info = MetaInfo(block.shape[0])
        for field, values in fields.items():
            info.set(field, values)
        return Contents(block, schema, info, None if max_bin is None else int(max_bin), rounded)
    except (ValueError, TypeError, KeyError, IndexError, OverflowError, RecursionError) as error:
        raise XGBoostError(f"{path} is a damaged saved matrix ({error}); save it again.") from error


def _read_record(file: BinaryIO, end: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    crc = 0

    def take(size: int) -> bytes:
        nonlocal crc
        if not 0 <= size <= end - file.tell():
            raise ValueError("it ends early")
        piece = file.read(size)
        crc = zlib.crc32(piece, crc)
        return piece

    head = json.loads(take(*_LENGTH.unpack(take(_LENGTH.size))))
    arrays = {}
    for name, dtype, shape in head["arrays"]:
        if dtype not in DTYPES or len(shape) > 2 or any(type(n) is not int or n < 0 for n in shape):
            raise ValueError("an array has an impossible type or shape")
        size = math.prod(shape) * np.dtype(dtype).itemsize
        arrays[name] = np.frombuffer(take(size), dtype).reshape(shape)
    if _CRC.pack(crc) != take(_CRC.size):
        raise ValueError("its checksum is wrong")
    return head, arrays


def _block_of(arrays: dict[str, np.ndarray], schema: Schema) -> Block:
    block = _singles_of(arrays, schema)
    if "remainders" not in arrays:
        return block
    from scipy.sparse import csc_array

    remainders, rows, starts = arrays["remainders"], arrays["rows"], arrays["starts"]
    check_compressed(starts, rows, len(remainders), *block.shape[::-1])
    if schema.marks or not np.isfinite(remainders).all():
        raise ValueError("a block's remainders are impossible")
    return WideBlock(block, csc_array((remainders, rows, starts), block.shape, float, copy=True))


def _singles_of(arrays: dict[str, np.ndarray], schema: Schema) -> Block:
    if "dense" in arrays:
        if arrays["dense"].shape[1] != schema.n_features:
            raise ValueError("a block has the wrong width")
        return dense_block(arrays["dense"], np.nan, copy=True)
    indptr, indices, values = arrays["indptr"], arrays["indices"], arrays["values"]
    shape = (len(indptr) - 1, schema.n_features)
    check_compressed(indptr, indices, len(values), *shape)
    csr = canonical_csr(to_csr(SparseBlock(indptr, indices, values, shape)))
    return sparse_block(csr, np.nan, copy=True)


def _arrays_of(rounded: Rounded) -> dict[str, np.ndarray]:
    cuts, columns = rounded
    return {"indptr": cuts.indptr, "values": cuts.values, "columns": columns.astype(np.int32)}


def _rounded_of(arrays: dict[str, np.ndarray], schema: Schema) -> Rounded:
    indptr, values, columns = arrays["indptr"], arrays["values"], arrays["columns"]
    if columns.shape != (schema.n_features,) or values.shape != (indptr[-1],):
        raise ValueError("its cuts do not fit its columns")
    check_compressed(indptr, np.zeros(len(values), np.int8), len(values), schema.n_features, 1)
    cuts = Cuts(indptr.astype(np.int64), values.astype(np.float32), schema.categorical)
    return Rounded(cuts, columns != 0)
