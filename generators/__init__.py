"""Seeded test data: type pairs, data sets, batch iterators and simulated clicks.

Draws come from `numpy.random.RandomState`, whose streams NumPy never changes, and no sum goes
through BLAS, whose order depends on the processor.
"""

from generators.batches import IteratorForTest, make_batches
from generators.categorical import make_categorical, unique_random_strings
from generators.clicks import (
    PBM,
    ClickFold,
    RelDataCV,
    init_rank_score,
    rlencode,
    simulate_clicks,
    simulate_one_fold,
    sort_ltr_samples,
)
from generators.datasets import (
    get_ames_housing,
    get_california_housing,
    get_cancer,
    get_digits,
    get_sparse,
    make_sparse_regression,
)
from generators.dtypes import np_dtypes, pd_arrow_dtypes, pd_dtypes
from generators.ranking import get_mq2008, make_ltr

__all__ = [
    "PBM",
    "ClickFold",
    "IteratorForTest",
    "RelDataCV",
    "get_ames_housing",
    "get_california_housing",
    "get_cancer",
    "get_digits",
    "get_mq2008",
    "get_sparse",
    "init_rank_score",
    "make_batches",
    "make_categorical",
    "make_ltr",
    "make_sparse_regression",
    "np_dtypes",
    "pd_arrow_dtypes",
    "pd_dtypes",
    "rlencode",
    "simulate_clicks",
    "simulate_one_fold",
    "sort_ltr_samples",
    "unique_random_strings",
]
