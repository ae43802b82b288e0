"""Coverage-guided fuzzing of the parsers: `fuzz.py [models|matrices] [libFuzzer's options]`.

An input may be refused with a ValueError. Any other exception, crash or hang is a finding.
"""

import contextlib
import io
import json
import math
import struct
import subprocess
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import atheris
import numpy as np
import pandas as pd
import scipy.sparse

with atheris.instrument_imports(include=["fastimpl"]):
    import fastimpl as xgb
    from fastimpl.matrix.saved import MAGIC, parse_matrix

FRAME = pd.DataFrame({"size": [1.0, 2, np.nan, 4] * 2, "kind": pd.Categorical([*"abcdabca"])})
LABELS = [0, 1, 1, 0, 0, 1, 1, 1]


def model_seeds():
    for params in ({"objective": "multi:softprob", "num_class": 2}, {"objective": "rank:ndcg"}):
        data = xgb.DMatrix(FRAME, LABELS, qid=[0] * 8)
        model = xgb.train(params | {"min_child_weight": 0, "max_depth": 2}, data, 1)
        for raw in (model.save_raw("json"), model.save_raw("ubj")):
            # Without a checksum, changed files can get as far as prediction.
            yield from (raw, raw.replace(b"lockstep_checksum", b"lockstep_disabled"))


def open_model(raw):
    with contextlib.suppress(ValueError):
        model = xgb.Booster(model_file=bytearray(raw))
        model.get_dump(), model.save_raw("json"), model.get_score(importance_type="gain")
        model.inplace_predict(FRAME), model.predict(xgb.DMatrix(FRAME), pred_contribs=True)


def matrix_seeds():
    with tempfile.TemporaryDirectory() as folder:
        for data in (FRAME, scipy.sparse.eye(8, format="csr")):
            xgb.DMatrix(data, LABELS, weight=[1, 2], group=[3, 5]).save_binary(f"{folder}/matrix")
            yield Path(folder, "matrix").read_bytes().removeprefix(MAGIC)


def resealed(raw):
    """With right checksums as far as records can be made out, or no change would get past them."""
    raw, start = bytearray(raw), 0
    with contextlib.suppress(Exception):
        while True:
            end = start + 8 + struct.unpack_from("<Q", raw, start)[0]
            for _, dtype, shape in json.loads(raw[start + 8 : end])["arrays"]:
                end += abs(math.prod(map(int, shape))) * int(dtype[2:].lstrip("-"))
            struct.pack_into("<I", raw, end, zlib.crc32(raw[start:end]))
            start = end + 4
    return raw


def open_matrix(raw):
    with contextlib.suppress(ValueError):
        parse_matrix(io.BytesIO(resealed(raw)), "input")


TARGETS = {"models": (model_seeds, open_model), "matrices": (matrix_seeds, open_matrix)}


def fuzz(name, options):
    warnings.simplefilter("ignore")
    seeds, target = TARGETS[name]
    corpus = Path(tempfile.mkdtemp(prefix="corpus-", dir="."))
    for number, seed in enumerate(seeds()):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], *options, "-timeout=10", str(corpus)], target)
    atheris.Fuzz()


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1] in TARGETS:
        fuzz(sys.argv[1], sys.argv[2:])
    else:  # libFuzzer ends its process
        runs = [subprocess.run([sys.executable, __file__, name, *sys.argv[1:]]) for name in TARGETS]
        sys.exit(any(run.returncode for run in runs))
