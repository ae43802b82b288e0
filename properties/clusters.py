"""A local Dask cluster, and arrays whose partitions are placed on chosen workers."""

import atexit
import logging
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

N_WORKERS = 3


@cache
def shared_client() -> Client:
    """Return the client of a loopback cluster. Workers start slowly, so all laws share it."""
    settings = {
        "distributed.scheduler.work-stealing": False,  # Stealing would undo `placed`.
        "distributed.scheduler.active-memory-manager.start": False,
        "distributed.worker.profile.enabled": False,
    }
    with dask.config.set(settings):
        cluster = LocalCluster(
            n_workers=N_WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # It still serves status pages.
            silence_logs=logging.CRITICAL,
        )
    atexit.register(cluster.close)
    client = Client(cluster, set_as_default=False)
    atexit.register(client.close)
    return client


def placed(client: Client, values: np.ndarray, ends: Sequence[int], owners: Sequence[int]) -> Any:
    """Return `values` as a Dask array that is split at the rows `ends`.

    Partition `i` is stored on the worker with the number `owners[i]`.
    """
    addresses, parts = sorted(client.nthreads()), []
    for rows, owner in zip(pairwise([0, *ends, len(values)]), owners, strict=True):
        part = values[slice(*rows)]
        future = client.scatter(part, workers=[addresses[owner]], hash=False)
        parts.append(da.from_delayed(dask.delayed(future), part.shape, meta=values[:0]))
    return da.concatenate(parts)
