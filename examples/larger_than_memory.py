"""Train on files that are read one at a time, and get the model that memory would give."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import fastimpl as xgb


class Files(xgb.DataIter):
    """Hands over one file per call. The library makes a few passes, and keeps bins on disk."""

    def __init__(self, paths: list[Path], cache: Path) -> None:
        super().__init__(cache_prefix=str(cache))
        self.paths, self.position = paths, 0

    def reset(self) -> None:
        self.position = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self.position == len(self.paths):
            return False
        table = np.load(self.paths[self.position])
        input_data(data=table[:, 1:], label=table[:, 0])
        self.position += 1
        return True


params = {"max_depth": 4, "subsample": 0.8}
with tempfile.TemporaryDirectory() as folder:
    rng, paths = np.random.default_rng(0), [Path(folder, f"part-{i}.npy") for i in range(4)]
    for path in paths:
        X = rng.random((10_000, 8), np.float32)
        np.save(path, np.column_stack([np.sin(6 * X[:, 0]) + X[:, 1] * X[:, 2], X]))

    on_disk = xgb.ExtMemQuantileDMatrix(Files(paths, Path(folder, "cache")))
    model = xgb.train(params, on_disk, 20, evals=[(on_disk, "train")], verbose_eval=10)

    whole = np.concatenate([np.load(path) for path in paths])
    in_memory = xgb.train(params, xgb.DMatrix(whole[:, 1:], whole[:, 0]), 20)
    same = model.save_raw() == in_memory.save_raw()
    print("the same bytes as in memory:", same)
