import numpy as np
import pytest

from properties import clusters


@pytest.fixture
def client():
    client = clusters.shared_client()
    client.wait_for_workers(clusters.N_WORKERS, timeout=60)  # A killed worker must restart first.
    with client.as_current():
        yield client


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1200, 5), np.float32)
    y = (X[:, 0] + X[:, 1] * X[:, 2] + rng.logistic(size=len(X)) > 0).astype(np.float32)
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, y
