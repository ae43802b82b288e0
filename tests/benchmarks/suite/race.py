"""Times contenders in turn, each in a fresh process of its own.

So no library inherits another's thread pool or freed memory, and peak memory can be read.
"""

import ctypes
import gc
import multiprocessing
import os
import pickle
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

PATIENCE = 3.0  # seconds of runs after which a contender is not run again
REST = 0.02  # seconds before each run, for the last contender's idle threads to stop spinning

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "fastimpl",
        "xgboost",
        "lightgbm",
        "narwhals",
        "pandas",
        "polars",
        "pyarrow",
        "sklearn.metrics",
    ]
)


class Contender(NamedTuple):
    library: str
    options: dict = {}  # noqa: RUF012 (never modified)
    isa: str = ""
    busy: bool = False  # another process spins meanwhile
    row_share: float = 1.0  # of the workload's rows


def in_fresh_process(function, *args, **kwargs):
    with ProcessPoolExecutor(1, PROCESSES) as process:
        return process.submit(function, *args, **kwargs).result()


class Runner:
    """One contender's process and figures."""

    def __init__(self, contender, job, data, options, holds_model):
        self.seconds, self.peak_mb = [], None
        self._busy = contender.busy
        self._process = ProcessPoolExecutor(1, PROCESSES)
        with tempfile.NamedTemporaryFile() as file:  # much quicker than the pool's pipe
            pickle.dump(data, file, pickle.HIGHEST_PROTOCOL)
            file.flush()
            self._process.submit(_prepare, contender, job, file.name, options, holds_model).result()

    def run(self):
        with _spinning(self._busy):
            seconds, peak_mb = self._process.submit(_run).result()
        if not self.seconds:
            self.peak_mb = peak_mb
        self.seconds.append(seconds)

    def warm_up(self):
        """An untimed run, in which a device compiles its kernels."""
        self._process.submit(_run).result()

    def figures(self):
        return {
            "seconds": statistics.median(self.seconds),
            "runs": self.seconds,
            "peak_mb": self.peak_mb,
            "value": self._process.submit(_judge).result(),
        }

    def close(self):
        self._process.shutdown()


@contextmanager
def _spinning(wanted):
    if not wanted:
        yield
        return
    started, stop = PROCESSES.Event(), PROCESSES.RawValue("b", 0)
    process = PROCESSES.Process(target=_spin, args=(started, stop), daemon=True)
    process.start()
    try:
        started.wait(60)
        yield
    finally:
        stop.value = 1
        process.join()


def _spin(started, stop):
    started.set()
    while not stop.value:
        pass


# The rest runs in the contender's process.
_state = {}


def _prepare(contender, job, data_file, options, holds_model):
    with open(data_file, "rb") as file:
        _state["data"] = data = pickle.load(file)  # kept, or freeing it would hide memory
    os.environ["LOCKSTEP_ISA"] = contender.isa
    before_model = _settled_mb()
    _state["run"], _state["judge"] = job(contender.library, data, **options | contender.options)
    # XGBoost walks the trees as it loaded them, and we lay out a copy; both count.
    _state["before"] = before_model if holds_model else _settled_mb()
    _state["first"] = True
    gc.freeze()  # or a full collection of the imports lands in somebody's time


def _run():
    """Seconds, and how far the resident memory rose above that of the data and the imports."""
    _state["result"] = None
    if _state.pop("first", False):
        _settled_mb()
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    time.sleep(REST)
    start = time.perf_counter()
    _state["result"] = _state["run"]()
    seconds = time.perf_counter() - start
    # Pages of the libraries' own files are left out.
    return seconds, _status_mb("VmHWM") - _status_mb("RssFile") - _state["before"]


def _settled_mb():
    ctypes.CDLL(None).malloc_trim(0)
    return _status_mb("VmRSS") - _status_mb("RssFile")


def _status_mb(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _judge():
    return _state["judge"] and float(_state["judge"](_state["result"]))
