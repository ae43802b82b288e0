"""Data in batches, and an iterator that feeds them to a library."""

import functools
import gc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from generators.common import SEED, Library, resolve


def make_batches(
    n_samples_per_batch: int,
    n_features: int,
    n_batches: int,
    use_cupy: bool = False,
    *,
    vary_size: bool = False,
    random_state: int = SEED,
) -> tuple[list[Any], list[Any], list[Any]]:
    """Return lists `(X, y, w)` of batches: normal features, normal labels and uniform weights.

    Each of the `n_batches` batches has `n_samples_per_batch` rows and `n_features` columns.
    `vary_size` gives batch `i` another `10 * i` rows. `use_cupy` returns the same values as CuPy
    arrays, and `random_state` is the seed.
    """
    rng = np.random.RandomState(random_state)
    place = resolve("cupy").asarray if use_cupy else np.asarray
    X, y, w = [], [], []
    for index in range(n_batches):
        n_rows = n_samples_per_batch + (10 * index if vary_size else 0)
        X.append(place(rng.standard_normal((n_rows, n_features))))
        y.append(place(rng.standard_normal(n_rows)))
        w.append(place(rng.random_sample(n_rows)))
    return X, y, w


class IteratorForTest:
    """A `DataIter` over lists of batches, for any library with XGBoost's API.

    The iterator passes copies and frees them at once, which exposes a library that keeps a pointer
    into a batch.

    Parameters
    ----------
    X, y, w
        Lists of each batch's features, labels and weights. `w` may be None.
    cache
        The `cache_prefix` of the `DataIter`, or None.
    on_host, min_cache_page_bytes
        Passed on to the `DataIter`.
    library
        The module, or the name of the module, whose `DataIter` becomes the base class.
    """

    def __new__(cls, *args: Any, library: Library = "fastimpl", **kwargs: Any) -> Any:
        own: type = cls
        return object.__new__(_with_base(own, resolve(library).DataIter))

    def __init__(
        self,
        X: Sequence[Any],
        y: Sequence[Any],
        w: Sequence[Any] | None,
        *,
        cache: str | None,
        on_host: bool = False,
        min_cache_page_bytes: int | None = None,
        library: Library = "fastimpl",
    ) -> None:
        resolve(library).DataIter.__init__(
            self, cache_prefix=cache, on_host=on_host, min_cache_page_bytes=min_cache_page_bytes
        )
        for name, batches in (("y", y), ("w", w)):
            if batches is not None and len(batches) != len(X):
                raise ValueError(f"{name} has {len(batches)} batches; pass {len(X)}, as X has.")
        self.X, self.y, self.w = X, y, w
        self.it = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        """Pass the next batch to `input_data`, or return False if none is left."""
        if self.it == len(self.X):
            return False
        input_data(
            data=self.X[self.it].copy(),
            label=self.y[self.it].copy(),
            weight=None if self.w is None else self.w[self.it].copy(),
        )
        gc.collect()
        self.it += 1
        return True

    def reset(self) -> None:
        """Rewind to the first batch."""
        self.it = 0

    def as_arrays(self) -> tuple[Any, Any, Any]:
        """Return `(X, y, w)` with the batches joined, in the containers that they came in."""
        return join(self.X), join(self.y), None if self.w is None else join(self.w)


@functools.cache
def _with_base(cls: type, base: type) -> type:
    return cls if issubclass(cls, base) else type(cls.__name__, (cls, base), {})


def join(batches: Sequence[Any]) -> Any:
    """Stack the rows of batches. CuPy arrays need no case here, as NumPy hands them to CuPy."""
    import scipy.sparse

    if all(scipy.sparse.issparse(batch) for batch in batches):
        return scipy.sparse.vstack(batches, format="csr")
    if any(scipy.sparse.issparse(batch) for batch in batches):
        return np.concatenate([_with_nan(batch) for batch in batches])
    if hasattr(batches[0], "iloc"):
        frames = resolve(type(batches[0]).__module__.partition(".")[0])  # pandas or cuDF
        return frames.concat(batches, ignore_index=True)
    return np.concatenate(batches)


def _with_nan(batch: Any) -> np.ndarray:
    """Make a sparse batch dense, with NaN for absent entries, which `toarray` would turn into 0."""
    if not hasattr(batch, "tocoo"):
        return batch
    entries = batch.tocsr().tocoo()
    dense = np.full(batch.shape, np.nan)
    dense[entries.row, entries.col] = entries.data
    return dense
