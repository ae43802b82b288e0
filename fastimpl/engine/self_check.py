"""A tiny fit on a device and on the CPU, which must agree in every byte."""

from typing import Any

import numpy as np

from fastimpl.backends.devices import DeviceError
from fastimpl.backends.protocol import Scores
from fastimpl.engine.learner import Learner
from fastimpl.engine.observer import observing
from fastimpl.formats import model_file
from fastimpl.formulas import functions, losses
from fastimpl.matrix.dmatrix import DMatrix
from fastimpl.model.ensemble import Model
from fastimpl.params import parse_params

_N_ROWS = 600


def check_against_cpu(device: str) -> None:
    """Refuse a driver that fuses operations, flushes denormals or miscompiles a kernel."""
    with observing(None):
        found, expected = _results(device), _results("cpu")
    if differing := [what for what in expected if found[what] != expected[what]]:
        raise DeviceError(
            f"device={device!r} computes other {' and '.join(differing)} than the CPU, so "
            "it would build another model; update its driver, or pass device='cpu'."
        )


def _results(device: str) -> dict[str, Any]:
    X = functions.uniform(0, np.arange(3 * _N_ROWS)).reshape(-1, 3).astype(np.float32)
    labels = X.sum(axis=1) > 1.5
    X[::7, 0] = np.nan
    X[:, 1] = X[:, 1].astype(np.float64) * 1e-40  # These values are denormal.
    matrix = DMatrix(X, labels, weight=X[:, 2])

    params = {"objective": "binary:logistic", "max_depth": 3, "subsample": 0.9, "nthread": 1}
    learner = Learner(Model(), parse_params(params | {"device": device}))
    for _ in range(2):
        learner.boost(matrix)
    return {
        "trees": model_file.encode(*learner.snapshot(), "ubj"),
        "predictions": learner.scorer((0, 0)).block_values(X, None, False, False).tobytes(),
        "sums": _sums(learner.run_for(matrix, custom=False).scores(matrix), X[:, 2:]),
    }


def _sums(scores: Scores, margins: np.ndarray) -> list[Any]:
    """Return exact sums, which show the last bits of float64 that a float32 model would hide."""
    scores.set_margins(margins)
    return [scores.totals(losses.terms(name, 1, 0.7, "sigmoid")) for name in ("logloss", "huber")]
