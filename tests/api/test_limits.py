"""Past each stated limit, the refusal is clear and takes little time and memory."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastimpl as xgb
from fastimpl.matrix.saved import MAGIC
from generators import IteratorForTest

pytestmark = [
    pytest.mark.measures_memory,
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

X = np.eye(4, dtype=np.float32)
ROWS, COLUMNS = "limit of 2,147,483,647 rows", "67,108,864 columns"


def fit(data=X, label=X[0], **params):
    return xgb.train(params, xgb.DMatrix(data, label), 1)


def batches(*parts):
    return IteratorForTest(parts, [[]] * len(parts), None, cache=None)


def levels(first, count):
    return pd.DataFrame({"kind": pd.Categorical([first], range(first, first + count))})


def svmlight(index):
    Path("data").write_text(f"1 {index}:1\n")
    return xgb.DMatrix("data")


def load(raw):
    return xgb.Booster(model_file=raw)


def declaring(name):
    key = f'"{name}":"'.encode()
    return load(fit().save_raw("json").replace(key, key + b"9999999999"))


def saved_matrix(head, length=None):
    head = head if isinstance(head, bytes) else json.dumps(head).encode()
    record = struct.pack("<Q", length or len(head)) + head
    Path("data").write_bytes(MAGIC + record + struct.pack("<I", zlib.crc32(record)))
    return xgb.DMatrix("data")


def chain(depth):
    """A booster whose one tree sends large values right, `depth` times."""
    document = json.loads(fit().save_raw("json"))
    del document["learner"]["attributes"]["lockstep_checksum"]
    tree, size = document["learner"]["gradient_booster"]["model"]["trees"][0], 2 * depth + 1
    tree |= {k: [1] * size for k, v in tree.items() if type(v) is list and v}
    left = [n + 1 if n % 2 == 0 and n < size - 1 else -1 for n in range(size)]
    tree |= {"left_children": left, "right_children": [n + (n > 0) for n in left]}
    tree["split_type"], tree["tree_param"]["num_nodes"] = [0] * size, str(size)
    return load(json.dumps(document).encode())


PAST = {
    "rows": (lambda: xgb.DMatrix(np.broadcast_to(0.0, (2**31, 1))), ROWS),
    "sparse rows": (lambda: xgb.DMatrix(sparse.coo_matrix((2**40, 1))), ROWS),
    "rows of batches": (lambda: xgb.QuantileDMatrix(batches(*np.empty((2, 2**30, 0)))), ROWS),
    "rows to predict": (lambda: fit().inplace_predict(np.broadcast_to(0.0, (2**31, 4))), ROWS),
    "columns": (lambda: xgb.QuantileDMatrix(np.broadcast_to(0.0, (1, 2**26 + 1))), COLUMNS),
    "sparse columns": (lambda: xgb.DMatrix(sparse.csr_matrix((1, 2**40))), COLUMNS),
    "SVMlight index": (lambda: svmlight(2**26), COLUMNS),
    "levels": (lambda: xgb.DMatrix(levels(0, 10**6 + 1)), "limit of 1,000,000"),
    "levels of batches": (
        lambda: xgb.DMatrix(batches(levels(0, 500_000), levels(500_000, 500_001))),
        "limit of 1,000,000",
    ),
    "codes": (lambda: xgb.DMatrix(X * 2**24, feature_types=["c"] * 4), "0 to 16,777,215"),
    "classes": (lambda: fit(objective="multi:softprob", num_class=2**16 + 1), "0 to 65,536"),
    "class labels": (
        lambda: xgb.XGBClassifier().fit(np.zeros((2**16 + 1, 1)), np.arange(2**16 + 1)),
        "2 to 65,536",
    ),
    "targets": (lambda: fit(label=np.zeros((4, 2**16 + 1))), "limit of 65,536"),
    "quantiles": (
        lambda: fit(objective="reg:quantileerror", quantile_alpha=np.linspace(0, 1, 2**16 + 1)),
        "limit of 65,536",
    ),
    "bins": (lambda: fit(max_bin=2**16 + 1), "2 to 65,536"),
    "forest": (lambda: fit(num_parallel_tree=2**20 + 1), "1 to 1,048,576"),
    "pairs": (
        lambda: fit(
            objective="rank:ndcg",
            lambdarank_pair_method="mean",
            lambdarank_num_pair_per_sample=2**22 + 1,
        ),
        "over 16777216 pairs",
    ),
    "depth": (lambda: chain(4097), "more than 4096 levels deep"),
    "UBJSON nesting": (lambda: load(b"{i\1a" + b"[" * 10**5), "nests"),
    "JSON nesting": (lambda: load(b'{"a":' + b"[" * 10**5), "malformed"),
    "config nesting": (lambda: fit().load_config('{"a":' * 10**5), "not what save_config"),
    "UBJSON typed array": (lambda: load(b"{i\1a[$d#L" + (2**62).to_bytes(8)), "declares"),
    "UBJSON array": (lambda: load(b"{i\1a[#L" + (2**40).to_bytes(8)), "declares"),
    "UBJSON string": (lambda: load(b"{i\1aSL" + bytes([255] * 8)), "declares"),
    "declared nodes": (lambda: declaring("num_nodes"), "wrong length"),
    "declared trees": (lambda: declaring("num_trees"), "trees are missing"),
    "declared features": (lambda: declaring("num_feature"), "0 to 67,108,864"),
    "declared classes": (lambda: declaring("num_class"), "0 to 65,536"),
    "declared targets": (lambda: declaring("num_target"), "1 to 65536"),
    "saved head": (lambda: saved_matrix({}, length=2**62), "ends early"),
    "saved array": (lambda: saved_matrix({"arrays": [["label", "<f4", [2**40]]]}), "ends early"),
    "saved nesting": (lambda: saved_matrix(b"[" * 10**5), "damaged"),
}


@pytest.mark.parametrize("what", PAST)
def test_past_a_limit(what, capped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    attempt, message = PAST[what]

    def refusal():
        with pytest.raises(ValueError, match=message):
            attempt()

    capped(refusal)


def test_a_tree_may_be_as_deep_as_the_limit(capped):
    def use():
        deep = chain(4096)
        assert deep.predict(xgb.DMatrix([[0, 2, 0, 0]]), pred_leaf=True) == 2 * 4096
        assert deep.get_dump(dump_format="dot")[0].count("leaf=") == 4096 + 1

    capped(use)


def test_bounds_that_no_tree_reaches_cost_nothing(capped):
    def compare():
        largest = dict.fromkeys(("max_depth", "max_leaves", "max_cat_threshold"), 2**31 - 1)
        assert fit(max_bin=2**16, **largest).get_dump() == fit().get_dump()

    capped(compare)


def test_a_model_of_dense_data_scores_sparse_rows_a_few_at_a_time(capped):
    model = xgb.XGBRegressor(n_estimators=2).fit(np.eye(4, 5000), X[0])
    zeros, many = np.zeros((1, 5000)), sparse.csr_array((30_000, 5000), dtype=np.float32)

    def score():
        assert (model.predict(many) == model.predict(zeros)).all()
        assert (model.apply(many) == model.apply(zeros)).all()

    capped(score)
