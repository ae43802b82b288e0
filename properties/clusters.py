"""A Dask cluster of this machine's processes, and data laid out on it by hand."""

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
    """Of a cluster on loopback that lasts as long as this process, since workers start slowly."""
    settings = {
        "distributed.scheduler.work-stealing": False,  # it would undo `placed`
        "distributed.scheduler.active-memory-manager.start": False,
        "distributed.worker.profile.enabled": False,
    }
    with dask.config.set(settings):
        cluster = LocalCluster(
            n_workers=N_WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its status routes remain
            silence_logs=logging.CRITICAL,
        )
    atexit.register(cluster.close)
    client = Client(cluster, set_as_default=False)
    atexit.register(client.close)
    return client


def placed(client: Client, values: np.ndarray, ends: Sequence[int], owners: Sequence[int]) -> Any:
    """A Dask array whose partitions also end at these rows, each on the worker of that number."""
    addresses, parts = sorted(client.nthreads()), []
    for rows, owner in zip(pairwise([0, *ends, len(values)]), owners, strict=True):
        part = values[slice(*rows)]
        future = client.scatter(part, workers=[addresses[owner]], hash=False)
        parts.append(da.from_delayed(dask.delayed(future), part.shape, meta=values[:0]))
    return da.concatenate(parts)
