"""The SVMlight parser, against Python's own reading of numbers and scikit-learn's of files."""

import io

import numpy as np
import pytest
from fastimpl.data.svmlight import parse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from fastimpl.data import text_files

NUMBERS = st.from_regex(
    r"[-+]?([0-9]{1,21}\.?|[0-9]{0,12}\.[0-9]{1,23})([eE]-?[0-9])?", fullmatch=True
)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(NUMBERS | st.floats().map(repr))
def test_numbers_are_rounded_correctly(text):
    labels, *_, values = parse(f"{text} 3:{text}".encode())
    assert repr(labels.item()) == repr(values.item()) == repr(float(text))


@pytest.mark.parametrize(("mode", "zero_based"), [("0", True), ("1", False), ("-1", "auto")])
def test_a_file_in_many_pieces_is_read_as_scikit_learn_reads_it(monkeypatch, mode, zero_based):
    monkeypatch.setattr(text_files, "PIECE_CHARACTERS", 7)
    text = b"# 1:2\n\n1 qid:7 1:.5\t40:-3e2 # 50:1\n  -2.5 qid:7\n0 qid:90000000000 +2:nan 3:1#"
    options = {"format": "libsvm", "indexing_mode": mode}
    found, fields = text_files.read_text(io.BytesIO(text), "a", options)
    expected, labels, qid = load_svmlight_file(
        io.BytesIO(text), zero_based=zero_based, query_id=True
    )
    np.testing.assert_array_equal(found.toarray(), expected.toarray(), strict=True)
    assert (fields["label"].tolist(), fields["qid"].tolist()) == (labels.tolist(), qid.tolist())


@pytest.mark.parametrize(
    "line",
    ["a 1:1", "1 2", "1 :1", "1 +:1", "1 2:", "1 2:-", "1 2:.", "1 2:1 2:1", "1 -1:1", "1 2:1:3",
     "1 4294967297:1", f"1 {2**64 + 1}:1", "1 qid:", "1 2:1 qid:1", "1 2:1\0", "\0"],
)  # fmt: skip
def test_a_malformed_line_is_refused(line):
    with pytest.raises(ValueError):
        parse(line.encode())
