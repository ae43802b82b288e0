"""A model of how fits, matrix included, would speed up on more cores than this machine has.

A fit divides its work as it would for that many threads, but runs and times every task on one. A
job then costs the time of its busiest thread, and the rest of the fit is serial. The model knows
nothing of memory bandwidth, of data that moves between caches, or of cores that slow each other.
"""

import argparse
import os
import time

import numpy as np
from suite.workloads import WORKLOADS

from fastimpl.runtime import processor, threads

# An allowance for handing a job to the threads and hearing back from them, not a measurement.
SECONDS_PER_JOB = 3e-6
SHAPES = [
    "dense-1m-depth6",
    "dense-1m-depth10",
    "dense-100k-depth6",
    "dense-100k-depth10",
    "missing",
    "repeated",
    "leaves31",
    "leaves255",
    "wide300",
    "sparse5k",
    "classes5",
    "categorical",
    "small5000",
]


def timed_steps(run):
    """Return the seconds of the serial steps of a fit, and those of the jobs between them."""
    with threads.simulated_cores() as jobs:
        first = time.thread_time_ns()
        run()
        last = time.thread_time_ns()
    starts, longest, ends = np.reshape(jobs, (-1, 3)).T
    return (np.append(starts, last) - np.append(first, ends)) * 1e-9, longest * 1e-9


def modelled_seconds(workload, table, n_cores, n_runs):
    """Return the time of a fit on that many cores. Each step counts as in its quickest run."""
    run, _ = workload.job("fastimpl", table, n_jobs=n_cores, **workload.options)
    runs = [timed_steps(run) for _ in range(n_runs)]
    serial, jobs = (np.min(steps, axis=0) for steps in zip(*runs, strict=True))
    return serial.sum() + (jobs + SECONDS_PER_JOB * (n_cores > 1)).sum()


if __name__ == "__main__":
    fits = {w.name.removeprefix("fit-"): w for w in WORKLOADS if w.name.startswith("fit-")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, help=", ".join(fits))
    parser.add_argument("--cores", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    os.environ[processor.OVERSUBSCRIBE_VARIABLE] = "1"
    print("| Fit | One core |", *(f"{count} cores |" for count in arguments.cores))
    print("|---|--:|" + "--:|" * len(arguments.cores))
    for workload in (fits[name] for name in arguments.shapes):
        table = workload.table(workload.rows)
        alone = modelled_seconds(workload, table, 1, arguments.runs)
        title = workload.title.format(rows=workload.rows, **workload.options)
        print(f"| {title} | {alone:.2f} s |", end="")
        for count in arguments.cores:
            shared = modelled_seconds(workload, table, count, arguments.runs)
            print(f" {alone / shared:.1f}x |", end="")
        print(flush=True)
