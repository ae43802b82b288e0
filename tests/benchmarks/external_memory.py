"""Train from disk on data whose bins are four times an enforced memory cap, beside XGBoost.

    python tests/benchmarks/external_memory.py [--cap-mib 320] [--columns 512] [--rounds 10]

Each library runs in a process of its own under RLIMIT_DATA, which on Linux counts all that the
process allocates, the interpreter included. It leaves out mapped files, so the peak resident size
is shown too. The operating system may still serve the pages from its cache. A library that fails
under the cap is timed again without it.
"""

import argparse
import importlib
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

MIB = 2**20
BATCH_VALUES = 2**22
LIBRARIES = ["fastimpl", "xgboost"]


def batches(library, n_batches, n_columns, **options):
    """Windows on one buffer, so that making a batch costs next to nothing."""
    n_rows = BATCH_VALUES // n_columns
    buffer = np.random.default_rng(0).standard_normal(BATCH_VALUES + n_batches, np.float32)

    class Batches(library.DataIter):
        position = 0

        def reset(self):
            self.position = 0

        def next(self, input_data):
            if self.position == n_batches:
                return False
            X = buffer[self.position :][: n_rows * n_columns].reshape(n_rows, n_columns)
            input_data(data=X, label=X[:, 0] + X[:, 1] * X[:, 2] + np.sin(3 * X[:, -1]))
            self.position += 1
            return True

    return Batches(**options)


def run(options):
    cap = options.cap_mib * MIB
    if options.enforce:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    library = importlib.import_module(options.library)
    source = batches(
        library,
        -(-4 * cap // BATCH_VALUES),
        options.columns,
        cache_prefix=os.path.join(options.folder, "cache"),
        on_host=False,
        min_cache_page_bytes=cap // 4,
    )
    began = time.perf_counter()
    data = library.ExtMemQuantileDMatrix(source, nthread=options.threads)
    built = time.perf_counter()
    history = {}
    params, evals = {"nthread": options.threads}, [(data, "train")]
    library.train(params, data, options.rounds, evals=evals, evals_result=history, verbose_eval=0)
    trained = time.perf_counter()
    print(
        f"{options.library:9} {'capped' if options.enforce else 'no cap'}: "
        f"{data.num_row():,} x {data.num_col()}, "
        f"bins {data.num_row() * data.num_col() / MIB:,.0f} MiB, cap {options.cap_mib} MiB, "
        f"peak resident {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MiB, "
        f"build {built - began:.1f} s, {options.rounds} rounds {trained - built:.1f} s, "
        f"total {trained - began:.1f} s, rmse {history['train']['rmse'][-1]:.4f}"
    )


def run_apart(library, *flags):
    """Whether it succeeded. BLAS is idle here, but each of its threads reserves a buffer."""
    with tempfile.TemporaryDirectory() as folder:
        own = ["--library", library, "--folder", folder, *flags]
        child = subprocess.run(
            [sys.executable, __file__, *sys.argv[1:], *own],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stderr=subprocess.PIPE,
            text=True,
        )
    if child.returncode:
        print(f"{library:9} failed: {child.stderr.strip()[-200:]!r}", flush=True)
    return child.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cap-mib", type=int, default=320)
    parser.add_argument("--columns", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--library", choices=LIBRARIES, help="run only this one")
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    parser.add_argument("--enforce", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.folder:
        return run(options)
    for library in [options.library] if options.library else LIBRARIES:
        if not run_apart(library, "--enforce"):
            if library == "fastimpl":
                sys.exit(1)
            run_apart(library)


if __name__ == "__main__":
    main()
