"""Seeded columns, labels and weights for the strategies.

Hypothesis draws only a seed and the kind of each column, and NumPy makes the values. So a table of
70,000 rows costs as few draws as one of 7, and shrinks as easily.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

type Maker = Callable[[np.random.Generator, int], np.ndarray]

_LARGEST = float(np.finfo(np.float32).max)
_DENORMAL = float(np.finfo(np.float32).smallest_subnormal)

ORDINARY_COLUMNS: dict[str, Maker] = {
    "normal": lambda rng, n: rng.normal(size=n),
    "few_values": lambda rng, n: rng.integers(-2, rng.integers(10), n),
    "skewed": lambda rng, n: rng.lognormal(0, 3, n),
    "rounded": lambda rng, n: rng.normal(0, 8, n).round(),
    "heavy_values": lambda rng, n: np.where(
        rng.random(n) < 0.6, rng.choice(rng.normal(size=2), n), rng.normal(size=n)
    ),
    "sorted": lambda rng, n: np.sort(rng.random(n)),
}
HARD_COLUMNS: dict[str, Maker] = {
    "constant": lambda rng, n: np.full(n, 7.0),
    "all_missing": lambda rng, n: np.full(n, np.nan),
    "denormal": lambda rng, n: rng.integers(-9, 10, n) * _DENORMAL,
    "signed_zeros": lambda rng, n: rng.choice([-0.0, 0.0, -_DENORMAL, 1.0], n),
    "extreme": lambda rng, n: rng.choice([-_LARGEST, -1e38, -1e-38, 1e38, _LARGEST], n),
    "neighbours": lambda rng, n: 1 + rng.integers(-9, 10, n) * 2.0**-23,
    "about_a_byte": lambda rng, n: rng.permutation(n) % rng.integers(254, 259),
}
CATEGORICAL_COLUMNS: dict[str, Maker] = {
    "few_levels": lambda rng, n: rng.integers(rng.integers(2, 6), size=n),
    "skewed_levels": lambda rng, n: 3 * (rng.geometric(0.2, n) % 24),
    "many_levels": lambda rng, n: rng.integers(rng.choice([40, 70, 300]), size=n),
}
# These kinds of column repeat the column before, so that two features tie at every split.
ECHOES: dict[str, Callable[[np.ndarray], np.ndarray]] = {"copy": np.copy, "mirror": np.negative}

ORDINARY_WEIGHTS: dict[str, Maker] = {
    "uniform": lambda rng, n: rng.uniform(0.1, 2, n),
    "counts": lambda rng, n: rng.integers(1, 4, n),
}
HARD_WEIGHTS: dict[str, Maker] = {
    "some_zero": lambda rng, n: np.where(np.arange(n) == 0, 1, rng.integers(3, size=n)),
    "far_apart": lambda rng, n: 10.0 ** rng.integers(-12, 3, n),
    "huge": lambda rng, n: rng.uniform(1e20, 1e21, n),
}


def make_table(
    rng: np.random.Generator, n_rows: int, columns: list[tuple[str, float]]
) -> np.ndarray:
    """Return a float32 table with a column for each (kind, share of missing values) pair."""
    makers = ORDINARY_COLUMNS | HARD_COLUMNS | CATEGORICAL_COLUMNS
    X = np.zeros((n_rows, len(columns)), np.float32)
    for at, (kind, missing) in enumerate(columns):
        if kind in ECHOES and at:
            X[:, at] = ECHOES[kind](X[:, at - 1])
        else:
            X[:, at] = makers.get(kind, makers["normal"])(rng, n_rows)
            X[rng.random(n_rows) < missing, at] = np.nan
    return X


def make_signal(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    """Return a number of size about 1 for each row, from which labels are made.

    It depends on some columns' values, on which of them are missing, on one interaction and on
    noise.
    """
    effects, ranked = [], cache(lambda at: np.unique(X[:, at], return_inverse=True))
    for feature in [X.shape[1] - 1, *rng.permutation(X.shape[1])[:5]]:
        values, rank = ranked(int(feature))
        angles = rng.uniform(2, 9) * np.arange(len(values)) / max(len(values), 1)
        wave = np.sin(angles + rng.uniform(0, 7))
        effects.append(np.where(np.isnan(values), rng.normal(), wave)[rank])
    return np.sum(effects, axis=0) / 2 + effects[0] * effects[-1] + rng.normal(0, 0.3, len(X))


def make_labels(signal: np.ndarray, domain: str, n_classes: int) -> np.ndarray:
    """Map a signal to float32 labels in an objective's domain, such as "binary" or "count"."""
    labels = {
        "real": lambda: signal,
        "positive": lambda: np.exp(signal.clip(-5, 5)),
        "count": lambda: np.floor(np.exp(signal.clip(-5, 5))),
        "share": lambda: 1 / (1 + np.exp(-signal)),
        "binary": lambda: signal > 0.3,
        "class": lambda: np.floor(signal * 1.5) % n_classes,
        "grade": lambda: np.floor(signal + 1).clip(0, 4),
    }
    return labels[domain]().astype(np.float32)


def make_censoring(rng: np.random.Generator, n_rows: int) -> np.ndarray:
    """Return `Problem.censoring` for times that are exact, open at either end, or in intervals."""
    return rng.choice([1, 1, 1, np.inf, np.inf, 0, 2, 1.000001, 1e4], n_rows)
