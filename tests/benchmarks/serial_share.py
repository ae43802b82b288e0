"""The share of a large fit, matrix included, that more threads cannot speed up."""

import argparse
import statistics
import time

from fastimpl.runtime.threads import shared_seconds
from suite import jobs, tables


def seconds(table, **options):
    """In all, and outside the jobs that threads share."""
    run, _ = jobs.fit("fastimpl", table, **options)
    start, shared = time.perf_counter(), shared_seconds()
    run()
    total = time.perf_counter() - start
    return total, total - (shared_seconds() - shared)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5 * 10**6)
    parser.add_argument("--runs", type=int, default=1)
    arguments = parser.parse_args()
    table = tables.dense(arguments.rows)
    for depth in (6, 10):
        shares = [
            seconds(table, max_depth=depth, n_jobs=2)[1]
            / seconds(table, max_depth=depth, n_jobs=1)[0]
            for _ in range(arguments.runs)
        ]
        print(f"{arguments.rows:,} x 28, depth {depth}: {statistics.median(shares):.2%} serial")
