"""Fit on two one-thread Dask workers, beside `xgboost.dask` and beside two threads of our own.

    python tests/benchmarks/dask_benchmark.py [--rows 4000000] [--rounds 100] [--runs 2]

The data are in the workers' memory before the clock starts. A time covers the matrix and the fit,
and is the best of the runs. `--traffic` times nothing, and counts messages and their bytes instead.
"""

import argparse
import importlib
import time
from itertools import pairwise
from unittest import mock

import dask.array as da
import numpy as np
from dask import delayed
from distributed import Client, LocalCluster
from distributed.comm import tcp
from distributed.utils import nbytes
from suite.tables import dense

import fastimpl

PARAMS = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1}
N_WORKERS = 2


def dealt_out(client, values, n_partitions):
    """Partitions go to the workers in turn."""
    workers, parts = sorted(client.nthreads()), []
    for number, part in enumerate(np.array_split(values, n_partitions)):
        future = client.scatter(part, workers=[workers[number % N_WORKERS]], hash=False)
        parts.append(da.from_delayed(delayed(future), part.shape, part.dtype))
    return da.concatenate(parts)


def fit_on_cluster(library, client, X, y, rounds, **options):
    module = importlib.import_module(f"{library}.dask")
    dtrain = module.DaskQuantileDMatrix(client, X, y)
    return module.train(client, PARAMS, dtrain, rounds, **options)["booster"]


def fit_here(X, y, rounds):
    dtrain = fastimpl.QuantileDMatrix(X, y, nthread=N_WORKERS)
    return fastimpl.train(PARAMS | {"nthread": N_WORKERS}, dtrain, rounds)


def race(client, table, X, y, rounds, runs):
    contenders = {
        "fastimpl.dask": lambda n: fit_on_cluster("fastimpl", client, X, y, n),
        "xgboost.dask": lambda n: fit_on_cluster("xgboost", client, X, y, n),
        "fastimpl, 2 threads": lambda n: fit_here(table.X, table.y, n),
    }
    for library in ("fastimpl", "xgboost"):  # so that no time holds an import
        fit_on_cluster(library, client, *(dealt_out(client, v[:999], 2) for v in table[:2]), 1)
    seconds, models = dict.fromkeys(contenders, np.inf), {}
    for _ in range(runs):
        for name, fit in contenders.items():
            began = time.perf_counter()
            models[name] = fit(rounds)
            seconds[name] = min(seconds[name], time.perf_counter() - began)
    for name, model in models.items():
        accuracy = np.mean((model.inplace_predict(table.X_test) > 0.5) == table.y_test)
        print(f"{name:20} {seconds[name]:6.2f} s   held-out accuracy {accuracy:.4f}")
    ours, theirs, local = seconds.values()
    print(f"{theirs / ours:.2f}x as fast as xgboost.dask; {ours / local:.2f}x our two-thread time")
    assert models["fastimpl.dask"].save_raw() == models["fastimpl, 2 threads"].save_raw()


def traffic(client, X, y, rounds):
    """What this process writes to the shards and reads from them, in Dask's own frames."""
    counts, marks = np.zeros(3), [np.zeros(3)]  # requests, their bytes, the replies' bytes
    encode, decode = tcp.to_frames, tcp.from_frames

    async def to_frames(message, **options):
        frames = await encode(message, **options)
        if isinstance(message, dict) and message.get("op") == "actor_execute":
            counts[:2] += 1, sum(map(nbytes, frames))
        return frames

    async def from_frames(frames, **options):
        message = await decode(frames, **options)
        if isinstance(message, dict) and message.keys() == {"status", "result"}:
            counts[2] += sum(map(nbytes, frames))
        return message

    class Mark(fastimpl.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            marks.append(counts / N_WORKERS)

    with mock.patch.multiple(tcp, to_frames=to_frames, from_frames=from_frames):
        fit_on_cluster("fastimpl", client, X, y, rounds, callbacks=[Mark()])
    first, *later = (after - before for before, after in pairwise(marks))
    tree = np.mean(later, axis=0)
    for name, (requests, sent, received) in {"set-up": first - tree, "a tree": tree}.items():
        print(
            f"{name}, for each worker: {requests:.1f} requests of {sent / 1e3:,.1f} kB in all, "
            f"and as many replies of {received / 1e3:,.1f} kB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name, default in {"rows": 4_000_000, "rounds": 100, "runs": 2, "partitions": 8}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--traffic", action="store_true")
    options = parser.parse_args()
    table = dense(options.rows)
    addresses = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    cluster = LocalCluster(
        n_workers=N_WORKERS, threads_per_worker=1, dashboard_address=None, **addresses
    )
    with cluster, Client(cluster) as client:
        X, y = (client.persist(dealt_out(client, v, options.partitions)) for v in table[:2])
        client.gather(client.map(len, client.futures_of([X, y])))
        if options.traffic:
            traffic(client, X, y, options.rounds)
        else:
            race(client, table, X, y, options.rounds, options.runs)


if __name__ == "__main__":
    main()
