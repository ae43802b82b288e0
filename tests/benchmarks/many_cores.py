"""A model of how fits, matrix included, would speed up on more cores than this machine has.

A fit divides its work as it would for that many threads, but runs and times every task on one. A
job then costs the time of its busiest thread, and the rest of the fit is serial. The model knows
nothing of memory bandwidth, of data that moves between caches, or of cores that slow each other.
"""

import argparse
import os
import time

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


def modelled_seconds(run):
    (spared, n_jobs), start = threads.simulated(), time.thread_time()
    run()
    seconds = time.thread_time() - start
    spared_since, n_jobs_since = threads.simulated()
    return seconds - (spared_since - spared) + (n_jobs_since - n_jobs) * SECONDS_PER_JOB


def speed_ups(workload, core_counts, n_runs):
    """Return the seconds on one core, and the speed-up for each count of cores."""
    table = workload.table(workload.rows)
    runs = [
        workload.job("fastimpl", table, n_jobs=count, **workload.options)[0]
        for count in (1, *core_counts)
    ]
    times = [[modelled_seconds(run) for run in runs] for _ in range(n_runs)]
    alone, *shared = map(min, zip(*times, strict=True))
    return alone, [alone / seconds for seconds in shared]


if __name__ == "__main__":
    fits = {w.name.removeprefix("fit-"): w for w in WORKLOADS if w.name.startswith("fit-")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, help=", ".join(fits))
    parser.add_argument("--cores", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    os.environ[processor.OVERSUBSCRIBE_VARIABLE] = "1"
    threads.simulate_cores(True)
    print("| Fit | One core |", *(f"{count} cores |" for count in arguments.cores))
    print("|---|--:|" + "--:|" * len(arguments.cores))
    for workload in (fits[name] for name in arguments.shapes):
        alone, ratios = speed_ups(workload, arguments.cores, arguments.runs)
        title = workload.title.format(rows=workload.rows, **workload.options)
        print(f"| {title} | {alone:.2f} s |", *(f"{ratio:.1f}x |" for ratio in ratios), flush=True)
