"""LambdaMART (Burges, 2010), with the position debiasing of Hu et al. (2019)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastimpl.backends.protocol import Pairing, Scores
from fastimpl.data.arrays import saturate
from fastimpl.data.info import MetaInfo
from fastimpl.formulas import exact_sum
from fastimpl.formulas.draws import Purpose
from fastimpl.formulas.functions import exp, log, random_key
from fastimpl.objectives import domains
from fastimpl.objectives.base import Objective, Spec, check_one_target
from fastimpl.objectives.queries import Queries
from fastimpl.params import Params
from fastimpl.runtime.errors import XGBoostError

DEFAULT_TOP = 32
MAX_PAIRS_OF_A_ROW = 2**24  # With more, a row's fixed-point sums might not fit 64 bits.
BIAS_NAMES = ("ti+", "tj-")


class LambdaRank(Objective):
    """The ranking objectives."""

    def __init__(self, spec: Spec, params: Params) -> None:
        super().__init__(spec, params)
        sampled = params.lambdarank_pair_method == "mean"
        count = params.lambdarank_num_pair_per_sample
        self.top = 0 if sampled else count or DEFAULT_TOP
        self.draws = (count or 1) if sampled else 0
        if self.top:
            self.default_metric = f"{spec.metric}@{self.top}"
        # These are the position biases of clicked and of unclicked rows. They are float32, so that
        # model files hold them exactly.
        self.biases = np.ones((2, 0), np.float32)

    def n_outputs(self, info: MetaInfo) -> int:
        return 1

    def check(self, info: MetaInfo) -> None:
        check_one_target(info, self.name)
        domain = gain_domain(self.params) if self.spec.loss == "ndcg" else self.spec.labels
        domain.check(info.held.labels, self.name)

    def estimate_base_score(self, scores: Scores, info: MetaInfo) -> np.ndarray:
        return np.zeros(1, np.float32)

    def compute_gradients(self, scores: Scores, info: MetaInfo, round: int) -> None:
        pairing = self.prepared(info, "pairing", lambda: self._prepare(info, scores.n_rows))
        key, device = random_key(self.params.seed, Purpose.RANKING_PAIRS, round), scores.device_work
        biases = None
        if self.params.lambdarank_unbiased:
            biases = np.ones((2, min(self.top or DEFAULT_TOP, pairing.queries.longest)))
            known = self.biases[:, : biases.shape[1]]
            biases[:, : known.shape[1]] = known
        if device and device.suits(pairing.queries):
            costs: Any = device.compute_pair_gradients(pairing, key, biases)
        else:
            pairs = self.prepared(info, "pairs", lambda: self.host.pairs(pairing))
            grad, hess, costs = pairs.gradients(scores.margins().reshape(-1), key, biases)
            scores.set_gradients(grad[:, None], hess[:, None])
        if biases is not None:
            self.biases = saturate(np.array([*map(self._updated_biases, biases, costs)]))

    def _prepare(self, info: MetaInfo, n_rows: int) -> Pairing:
        queries = Queries(info, n_rows, self.host)
        if queries.longest * max(self.draws, 1) > MAX_PAIRS_OF_A_ROW:
            raise XGBoostError(
                f"A query of {queries.longest} rows can put a row in over {MAX_PAIRS_OF_A_ROW} "
                "pairs; split it with qid, or lower lambdarank_num_pair_per_sample."
            )
        is_ndcg = self.spec.loss == "ndcg"
        gains = queries.gains(is_ndcg and self.params.ndcg_exp_gain)
        if is_ndcg:
            best = queries.ideal_dcg(gains, self.top or queries.longest)
        else:
            best = queries.measure("sum", queries.labels, gains, queries.longest)
        total = exact_sum.total(queries.weights)
        return Pairing(
            self.spec.loss,
            queries,
            gains,
            scales=np.divide(1, best, out=np.zeros_like(best), where=best > 0),
            weights=queries.weights * (len(queries.weights) / total if total else 0.0),
            top=min(self.top, queries.longest),
            draws=self.draws,
            by_gap=self.params.lambdarank_score_normalization,
            normalise=self.params.lambdarank_normalization,
        )

    def _updated_biases(self, biases: np.ndarray, costs: np.ndarray) -> np.ndarray:
        if not (len(costs) and costs[0] > 0):
            return biases
        logs = log(np.where(costs > 0, costs / costs[0], 1.0))
        return np.where(costs > 0, exp(logs / (1 + self.params.lambdarank_bias_norm)), 0)

    def state(self) -> dict[str, Any]:
        biases = dict(zip(BIAS_NAMES, self.biases.tolist(), strict=True))
        return biases if self.params.lambdarank_unbiased else {}

    def load_state(self, state: Mapping[str, Any]) -> None:
        try:
            biases = np.array([state.get(name, ()) for name in BIAS_NAMES], np.float32)
            if biases.ndim != 2 or not (np.isfinite(biases) & (biases >= 0)).all():
                raise ValueError(biases)
        except (TypeError, ValueError, OverflowError) as error:
            raise XGBoostError(
                "The model's ti+ and tj- must be equally long lists of non-negative numbers."
            ) from error
        self.biases = biases


def gain_domain(params: Params) -> domains.Domain:
    """Return the labels that NDCG accepts, which depend on whether its gain is exponential."""
    return domains.GRADE if params.ndcg_exp_gain else domains.NON_NEGATIVE
