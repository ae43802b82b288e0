"""A tiny fit on a device and on the CPU, which must agree in every byte."""

from typing import Any

import numpy as np

from fastimpl.backends.base import RowData, Scores
from fastimpl.backends.cpu.scores import CpuScores
from fastimpl.backends.devices import DeviceError
from fastimpl.backends.gpu.launcher import Launcher
from fastimpl.backends.gpu.scores import GpuScores
from fastimpl.data.matrix import DMatrix
from fastimpl.formulas import functions, losses
from fastimpl.training import train

_N_ROWS = 600


def check_against_cpu(launcher: Launcher) -> None:
    """Refuse a driver that fuses operations, flushes denormals or miscompiles a kernel."""
    X = functions.uniform(0, np.arange(3 * _N_ROWS)).reshape(-1, 3).astype(np.float32)
    labels = (X.sum(axis=1, keepdims=True) > 1.5).astype(np.float32)
    rows = RowData(labels, X[:, 2].copy(), 1, 0)
    X[::7, 0] = np.nan
    X[:, 1] = X[:, 1].astype(np.float64) * 1e-40  # denormal

    found = _fit(launcher.device, X, rows) | _sums(GpuScores(launcher, _N_ROWS, rows), X)
    expected = _fit("cpu", X, rows) | _sums(CpuScores(_N_ROWS, rows, 1), X)
    if differing := [what for what in expected if found[what] != expected[what]]:
        raise DeviceError(
            f"device={launcher.device!r} computes other {' and '.join(differing)} than the CPU, so "
            "it would build another model; update its driver, or pass device='cpu'."
        )


def _fit(device: str, X: np.ndarray, rows: RowData) -> dict[str, Any]:
    params = {"objective": "binary:logistic", "max_depth": 3, "subsample": 0.9, "nthread": 1}
    matrix = DMatrix(X, rows.labels, weight=rows.weights)
    booster = train({**params, "device": device}, matrix, 2)
    return {"trees": booster.save_raw(), "predictions": booster.inplace_predict(X).tobytes()}


def _sums(scores: Scores, X: np.ndarray) -> dict[str, Any]:
    """A model is float32, and would seldom show the last bits of float64. Exact sums always do."""
    scores.set_margins(X[:, 2:])
    formulas = [losses.terms(name, 1, 0.7, "sigmoid") for name in ("logloss", "huber")]
    return {"sums": [scores.totals(formula) for formula in formulas]}
