"""Assertions that two results are the same.

A target with the capability "exact" must give equal bytes. Any other may differ by rounding.
"""

from typing import Any

import numpy as np

from properties.differences import first_difference, history_difference, relative_difference
from properties.divergence import Divergence, Mismatch, first_unequal
from properties.models import read_model
from properties.targets.base import Fitted, Target

# float32 rounds to 6e-8 of a value, and a margin adds up tens of leaves that were each computed
# from sums in some order. A different split moves a prediction by far more than this.
ROUNDING = 1e-5


def assert_same_values(
    impl: Target, found: Any, expected: Any, what: str = "predictions", tolerance: float = ROUNDING
) -> None:
    """Raise `Mismatch` unless the arrays `found` and `expected` are the same.

    If `impl` is not exact, they may differ by `tolerance` times their largest magnitude. `what`
    names the values in the message.
    """
    found, expected = np.asarray(found), np.asarray(expected)
    if found.shape != expected.shape:
        raise Mismatch(f"the {what} have shape {found.shape}, against {expected.shape}")
    if impl.exact and found.dtype != expected.dtype:
        raise Mismatch(f"the {what} have type {found.dtype}, against {expected.dtype}")
    if (at := first_unequal(found, expected)) is None:
        return
    size = relative_difference(found, expected)
    impl.difference = max(impl.difference, size)
    if impl.exact or size > tolerance:
        first = Divergence("prediction", f"entry {list(at)}", str(found[at]), str(expected[at]))
        message = f"the {what} differ by up to {size:.2g} of the largest"
        if what in ("predictions", "margins"):
            raise Mismatch(message, first, size)
        raise Mismatch(
            f"{message}; {first.what} is {first.found}, against {first.expected}", None, size
        )


def assert_same_model(impl: Target, found: Any, expected: Any) -> None:
    """Raise `Mismatch` unless two models, each a `Fitted` or a booster, are the same.

    An exact target must give the same trees, node statistics and metrics. Any other may break ties
    and round as it likes, so long as the margins of the training rows agree.
    """
    fits = isinstance(found, Fitted) and isinstance(expected, Fitted)
    models = [m.model if isinstance(m, Fitted) else read_model(m) for m in (found, expected)]
    divergence = first_difference(*models, tolerance=0 if impl.exact else ROUNDING)
    if fits and (divergence or not impl.exact):
        X = expected.problem.X
        try:
            assert_same_values(impl, found.margins(X), expected.margins(X), "margins")
        except Mismatch as mismatch:
            raise Mismatch(
                f"the models differ: {mismatch}", divergence or mismatch.divergence, mismatch.size
            ) from None
    if divergence and (impl.exact or not fits):
        raise Mismatch("the models differ", divergence)
    if fits and impl.exact and (divergence := history_difference(found.history, expected.history)):
        raise Mismatch("the metrics differ", divergence)


def assert_same_predictions(impl: Target, found: Fitted, expected: Fitted) -> None:
    """Raise `Mismatch` unless two models predict the training rows alike.

    An exact target must agree on unseen rows too, which show how ties between splits were broken.
    """
    X = expected.problem.X
    if impl.exact:
        unseen = expected.problem.unseen_rows()
        assert_same_values(impl, found.margins(unseen), expected.margins(unseen), "margins")
    if impl.exact or expected.problem.objective != "multi:softmax":  # Rounding can flip a class.
        assert_same_values(impl, found.predict(X), expected.predict(X))
