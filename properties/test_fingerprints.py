"""This machine builds the same bytes as every other."""

import json
from importlib import resources
from typing import Any

import numpy as np

import generators
from properties.fingerprinting import fingerprint
from properties.laws import law
from properties.problem import Problem
from properties.targets import Target
from refimpl.arithmetic import uniform


def fixed_problems() -> dict[str, Problem]:
    """Return problems made of bundled tables and our own random numbers.

    No release of NumPy can change them.
    """
    X = uniform(1, np.arange(5000 * 6)).reshape(-1, 6)
    y = 3 * X[:, 0] * X[:, 1] + (X[:, 2] > 0.7) + X[:, 5]
    X[:, 2] = np.floor(X[:, 2] * 12)
    X[X[:, 5] < 0.2, 0] = np.nan
    mixed: dict[str, Any] = {"X": X, "rounds": 4, "feature_types": list("qqcqqq")}
    sampled = {"subsample": 0.8, "colsample_bynode": 0.7, "seed": 7}
    leafwise = {"grow_policy": "lossguide", "max_leaves": 12, "monotone_constraints": (1, 1)}
    digits = {"objective": "multi:softprob", "num_class": 10, "max_depth": 3}
    return {
        "cancer": Problem({"objective": "binary:logistic"} | sampled, *generators.get_cancer(), 8),
        "digits": Problem(digits, *generators.get_digits(), 2),
        "weighted regression": Problem(leafwise, y=y, weight=X[:, 4], **mixed),
        "counts": Problem({"objective": "count:poisson", "max_depth": 4}, y=np.floor(y), **mixed),
        "ranking": Problem(
            {"objective": "rank:ndcg", "max_depth": 3},
            X[:400],
            y[:400] // 1,
            qid=np.arange(400) // 20,
        ),
    }


@law(needs={"exact"})
def test_fingerprints(impl: Target) -> None:
    """Five fixed problems give the fingerprints that the reference gave on another machine."""
    recorded = json.loads(resources.files("properties").joinpath("fingerprints.json").read_text())
    for name, problem in fixed_problems().items():
        found = impl.fingerprints[name] = fingerprint(impl.fit(problem).model)
        assert found == recorded[name], f"{name} has the fingerprint {found}, not {recorded[name]}"


if __name__ == "__main__":  # This prints the content of fingerprints.json.
    from properties.targets import load_target

    models = {name: load_target("refimpl").fit(p).model for name, p in fixed_problems().items()}
    print(json.dumps({name: fingerprint(model) for name, model in models.items()}, indent=2))
