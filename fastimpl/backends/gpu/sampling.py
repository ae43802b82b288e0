"""Gradient-based sampling of rows held on a device, with kernels/sampling.c."""

from typing import Any

import numpy as np

from fastimpl.backends.gpu.launcher import Buffer, Launcher, Scratch
from fastimpl.data.cuts import fixed_point_unit
from fastimpl.formulas.draws import sampling_threshold


def sample_output(
    launcher: Launcher,
    scratch: Scratch,
    rows: tuple[Any, ...],
    largest: list[float],
    draw: tuple[float, int],
    targets: tuple[Buffer, ...],
) -> None:
    """Write one output's sampled gradients and Hessians to `targets`. Only sums reach the host.

    `rows` are the kernels' parameters from `grad` to `output`, and `draw` is a share and a key.
    """
    n_rows, (share, key) = rows[-2], draw
    groups, scales = launcher.groups_for(n_rows), [1 / fixed_point_unit(x) for x in largest]
    results = scratch.room("survey", 32 * groups)

    def survey(ratio: float, size_scale: float, limit: float) -> list[int]:
        launcher.run("survey_sizes", groups, *rows, *scales, ratio, size_scale, limit, results)
        found = launcher.download(results, np.int64, (groups, 2, 2))
        return found[:, 0].sum(axis=0).tolist() + found[:, 1].max(axis=0).tolist()

    def sizes_within(limit: float) -> tuple[int, int, int]:
        count, total, _, top = survey(ratio, size_scale, limit)
        return count, total, top

    grad, hess, _, _ = survey(0, 0, 0)
    ratio = float(grad) / float(hess) if hess > 0 else 0.0
    size_scale = 1 / fixed_point_unit(np.int64(survey(ratio, 0, 0)[2]).view(np.float64))
    chances = sampling_threshold(n_rows, share, sizes_within)
    launcher.run("sample_rows", groups, *rows, *scales, ratio, size_scale, *chances, key, *targets)
