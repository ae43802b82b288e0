"""Saved matrices and SVMlight files."""

import bz2
import gzip
import io
import json
import os
import struct
import tracemalloc
import zlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastimpl as xgb
from fastimpl.matrix.saved import MAGIC, parse_matrix

from .support import (
    Batches,
    assert_same_data,
    assert_same_trees,
    csr,
    dense,
    numbers,
    split,
    train,
    words,
)

X, y = numbers(400, 3, missing=0.2)
NAN = np.nan


@pytest.mark.parametrize("kind", ["array", "sparse", "frame"])
def test_saved_matrix_gives_the_same_data_and_model(matrix, tmp_path, kind):
    frame = pd.DataFrame({"é\n": X[:, 0], "kind": words(rows=400)[0]})
    data = {"array": np.asfortranarray(X), "sparse": csr(X), "frame": frame}[kind]
    fields = {"weight": [1, 3], "group": [100, 300], "base_margin": y[::-1], "label_lower_bound": y}
    built = matrix(data, y, **fields)
    built.save_binary(tmp_path / "saved")
    for loaded in (xgb.DMatrix(tmp_path / "saved"), matrix(str(tmp_path / "saved"))):
        assert_same_data(loaded, built)
        assert loaded.schema == built.schema
        assert_same_trees(train(loaded), train(built))
        for field in ("label", "weight", "group_ptr", "base_margin", "label_lower_bound"):
            assert_array_equal(loaded.get_float_info(field), built.get_float_info(field))


def test_saved_pages_keep_their_max_bin(tmp_path):
    source = Batches(split(3, data=X, label=y), min_cache_page_bytes=0)
    built = xgb.ExtMemQuantileDMatrix(source, max_bin=300)
    built.save_binary(tmp_path / "saved")
    loaded = xgb.QuantileDMatrix(tmp_path / "saved")
    assert_same_trees(train(loaded, max_bin=300), train(built, max_bin=300))


@pytest.fixture(params=[np.array, csr])
def saved(request, tmp_path):
    data = request.param(np.array([[0, 1.5], [2, NAN]]))
    built = xgb.DMatrix(data, [0, 1], group=[2], feature_types=["c", "q"])
    built.save_binary(tmp_path / "saved")
    return (tmp_path / "saved").read_bytes()[len(MAGIC) :]


def test_every_cut_and_flipped_byte_is_refused(saved):
    for at in range(len(saved)):
        for damaged in (saved[:at], saved[:at] + bytes([saved[at] ^ 4]) + saved[at + 1 :]):
            with pytest.raises(ValueError, match="damaged saved matrix"):
                parse_matrix(io.BytesIO(damaged), "file")


def records(content):
    """Each record's head and the bytes of its arrays."""
    while content:
        end = 8 + struct.unpack_from("<Q", content)[0]
        head = json.loads(content[8:end])
        size = sum(np.empty(shape, dtype).nbytes for _, dtype, shape in head["arrays"])
        yield head, bytearray(content[end : end + size])
        content = content[end + size + 4 :]


def sealed(head, arrays):
    text = json.dumps(head).encode()
    body = struct.pack("<Q", len(text)) + text + arrays
    return body + struct.pack("<I", zlib.crc32(body))


JUNK = [
    None,
    -1,
    0,
    3,
    2**26,
    2**62,
    1e400,
    0.5,
    True,
    "",
    "<f4",
    "O",
    "qid",
    [],
    [[]],
    [2**40, 0],
    {},
]


def mutate(node, rng):
    keys = list(node) if isinstance(node, dict) else range(len(node))
    key = keys[rng.integers(len(keys))]
    if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85:
        mutate(node[key], rng)
    else:
        node[key] = JUNK[rng.integers(len(JUNK))]


def test_junk_with_a_right_checksum_is_refused_or_is_a_sound_matrix(saved):
    rng, refused = np.random.default_rng(0), 0
    tracemalloc.start()
    for _ in range(300):
        parts = list(records(saved))
        head, arrays = parts[rng.integers(len(parts))]
        if rng.random() < 0.6:
            mutate(head, rng)
        else:
            arrays[rng.integers(len(arrays))] = rng.integers(256)
        try:
            found = parse_matrix(io.BytesIO(b"".join(sealed(*part) for part in parts)), "file")
        except xgb.core.XGBoostError:
            refused += 1
        else:
            assert found.block.shape == (found.info.n_rows, found.schema.n_features)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 100 < refused < 300
    assert peak < 20e6


SVMLIGHT = "1 qid:1 0:1.5 2:0 # note\n0 qid:1 1:-2e1\n\n2 qid:7\n"


@pytest.mark.parametrize("suffix", ["", "?format=libsvm"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain", SVMLIGHT.encode()),
        ("windows", SVMLIGHT.replace("\n", "\r\n").replace(" ", "\t").encode("utf-8-sig")),
        ("old mac", SVMLIGHT.replace("\n", "\r").replace("note", "café").encode("mac-roman")),
        (
            "two members.gz",
            gzip.compress(SVMLIGHT[:9].encode()) + gzip.compress(SVMLIGHT[9:].encode()),
        ),
        ("A.BZ2", bz2.compress(SVMLIGHT.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_svmlight(matrix, tmp_path, suffix, name, content):
    (tmp_path / name).write_bytes(content)
    built = matrix(f"{tmp_path}/{name}{suffix}")
    assert_array_equal(dense(built), [[1.5, NAN, 0], [NAN, -20, NAN], [NAN] * 3])
    assert_array_equal(built.get_label(), [1, 0, 2])
    assert_array_equal(built.get_group(), [2, 1])


@pytest.mark.parametrize(("name", "compress"), [("a.gz", gzip.compress), ("a.bz2", bz2.compress)])
def test_a_compressed_file_that_is_cut_anywhere_is_refused(tmp_path, name, compress):
    whole = compress(SVMLIGHT.encode())
    for size in range(1, len(whole)):
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(ValueError, match=f"{name} is cut short or damaged"):
            xgb.DMatrix(tmp_path / name)


def test_a_pipe_loses_no_rows():
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "w") as pipe:
            pipe.writelines(f"{row:03} 0:1\n" for row in range(1500))
        assert_array_equal(xgb.DMatrix(f"/dev/fd/{reader}").get_label(), range(1500))


@pytest.mark.parametrize("line", ["0 0:2", "0 0:2 9:1"])
def test_svmlight_files_state_no_width(tmp_path, line):
    (tmp_path / "a.txt").write_text(line)
    data = xgb.QuantileDMatrix(X, y)
    model = train(data)
    expected = model.inplace_predict(np.array([[2, NAN, NAN]]))
    assert model.predict(xgb.DMatrix(tmp_path / "a.txt")) == expected
    assert model.predict(xgb.QuantileDMatrix(tmp_path / "a.txt", ref=data)) == expected


@pytest.mark.parametrize(
    ("content", "suffix", "message"),
    [
        (b"1,2,3\n", "", "neither a saved matrix nor an SVMlight"),
        (b"1 0:1,5\n", "", "neither"),
        (b"1 99999999999:1\n", "", "neither|limit"),
        (b"1 2000000000:1\n", "", "limit"),
        (b"1 qid:1 0:1\n1 0:1\n", "", "`qid`"),
        (b"1 0:inf\n", "", "contains `inf`"),
        (b"", "", "no rows"),
        (MAGIC[:5], "", "neither"),
        (b"1,2\n", "?format=parquet", "format=parquet is invalid"),
        (b"", ".absent", "cannot be read"),
    ],
)
def test_bad_files_are_refused(tmp_path, content, suffix, message):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        xgb.DMatrix(f"{tmp_path}/a{suffix}")
