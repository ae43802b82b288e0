"""Rows grouped into queries, for the ranking objectives and metrics."""

import numpy as np

from fastimpl.backends.protocol import HostBackend
from fastimpl.data.info import MetaInfo
from fastimpl.formulas import exact_sum
from fastimpl.formulas.functions import log
from fastimpl.runtime.errors import XGBoostError

LN2 = 0.6931471805599453


class Queries:
    """A matrix's queries, less the empty ones. Without query ids, all the rows are one query."""

    def __init__(self, info: MetaInfo, n_rows: int, host: HostBackend) -> None:
        if n_rows and (info.labels is None or len(info.labels) != n_rows):
            raise XGBoostError(f"Ranking needs a label for each of the {n_rows} rows.")
        bounds = np.array([0, n_rows]) if info.group_ptr is None else info.group_ptr
        sizes = np.diff(bounds)
        if bounds[0] != 0 or bounds[-1] != n_rows or (sizes < 0).any():
            raise XGBoostError(f"group covers {bounds[-1]} rows; it must cover all {n_rows}.")
        weights = np.ones(len(sizes)) if info.weights is None else info.weights
        if len(weights) != len(sizes):
            raise XGBoostError(
                f"weight has {len(weights)} values for {len(sizes)} query group(s); "
                "ranking takes qid and one weight for each query."
            )
        self.bounds = np.unique(bounds).astype(np.int64)
        self.sizes = sizes[sizes > 0]
        self.longest = int(sizes.max(initial=0))
        self.weights = np.asarray(weights, np.float64)[sizes > 0]
        self.labels = np.ascontiguousarray(
            [] if info.labels is None else info.labels[:, 0], np.float32
        )
        self.discounts = LN2 / log(np.arange(self.longest) + 2.0)
        self._host, self.n_threads = host, host.n_threads

    def gains(self, exponential: bool) -> np.ndarray:
        """Return each row's gain: `2**label - 1` if `exponential`, or else the label."""
        labels = self.labels.astype(np.float64)
        return np.ldexp(1.0, labels.astype(np.int32)) - 1 if exponential else labels

    def measure(self, name: str, scores: np.ndarray, gains: np.ndarray, top: int) -> np.ndarray:
        """Return the measure `name` for each query, from its `top` rows by float32 score."""
        return self._host.ranking.measure(name, self, scores, gains, top)

    def ideal_dcg(self, gains: np.ndarray, top: int) -> np.ndarray:
        """Return the DCG that each query has when its rows are sorted by label."""
        return self.measure("dcg", self.labels, gains, top)

    def mean(self, figures: np.ndarray) -> float:
        """Return the weighted mean of the figures that are not NaN, or NaN if they weigh 0."""
        counted = ~np.isnan(figures)
        weight = exact_sum.total(self.weights[counted])
        return exact_sum.total((figures * self.weights)[counted]) / weight if weight else np.nan
