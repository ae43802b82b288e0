"""Check laws in worker processes, so that a target that crashes or hangs costs only one law."""

import contextlib
import os
import pickle
import platform
import queue
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any

import joblib
import numpy as np

from properties.check import PROFILES, Check, Profile
from properties.laws import Law, all_laws
from properties.problem import Problem
from properties.report import Report, Result
from properties.script import replay_script
from properties.targets import load_target

MAX_WORKERS = 8
_STARTUP_SECONDS = 120


@dataclass(frozen=True)
class Plan:
    """The settings that all the checks of a run share."""

    target: str = "fastimpl"
    profile: str = "quick"
    seed: int = 0
    timeout: float | None = None  # seconds for one example; by default, the profile's
    effort: float | None = None  # by default, the profile's
    problem: Problem | None = None
    skips_slow_laws: bool = False

    def settings(self) -> Profile:
        usual = PROFILES[self.profile]
        effort, timeout = self.effort or usual.effort, self.timeout or usual.timeout
        return Profile(effort, usual.shrink_seconds, timeout)

    def devices(self, named: Sequence[str] | None) -> list[str]:
        """Check and return the `named` devices, or else all that the target can use here."""
        for device in named or ():
            load_target(self.target, device).check_device()
        return list(dict.fromkeys(named or load_target(self.target).devices()))


class Worker:
    """A child process that checks one law at a time, and is replaced when it dies."""

    def __init__(self, plan: Plan, folder: str) -> None:
        self.plan, self.folder = plan, folder
        self.process: subprocess.Popen | None = None

    def check(self, law: Law, device: str) -> Result:
        if law.slow and self.plan.skips_slow_laws:
            reason = f"too slow for this profile; pass --law {law.name}"
            return Result(law.name, law.statement, device, "skipped", reason)
        timeout, case, examples = self.plan.settings().timeout, None, 0
        failure: Result | None = (
            None  # This is reported even if locating its cause hangs or crashes.
        )
        try:
            if self.process is None:
                self._start()
            self.pipe.send((law.name, device))
            while self.pipe.poll(timeout if examples else max(timeout, _STARTUP_SECONDS)):
                kind, message = self.pipe.recv()
                if kind == "result":
                    return message
                if kind == "failure":
                    failure = message
                else:
                    case, examples = message, examples + 1
            reason = f"the target hung: an example took over {timeout:g} s"
            self.stop()
        except (EOFError, OSError):
            code = self.stop(patience=5)  # The process is exiting, so wait for its status.
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            reason = f"the target crashed: {how}"
        if failure:
            return failure
        result = Result(law.name, law.statement, device, "failed", reason, examples)
        if case is not None:
            drawn = pickle.loads(case)
            result.record_case(drawn, replay_script(law.function, self.plan.target, device, drawn))
        return result

    def _start(self) -> None:
        # `multiprocessing` would run the caller's main module again, or fork its threads.
        self.pipe, theirs = Pipe()
        environment = {
            "OMP_WAIT_POLICY": "passive",  # Spinning threads would starve the other workers.
            "OPENBLAS_NUM_THREADS": "1",
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "HYPOTHESIS_STORAGE_DIRECTORY": self.folder,
        }
        code = f"from properties.runner import serve; serve({theirs.fileno()})"
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
        self.pipe.send(self.plan)

    def dismiss(self) -> None:
        """Let an idle process exit normally, so that it closes any cluster that a law started."""
        if self.process is not None:
            self.pipe.close()
            self.stop(patience=5)

    def stop(self, patience: float = 0) -> int:
        """Kill the process if it has not ended in `patience` seconds, and return its status."""
        process, self.process = self.process, None
        if process is None:
            return 0
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(patience)
        process.kill()
        return process.wait()


def serve(descriptor: int) -> None:
    """Run a worker process: check each law that arrives on the pipe, until the pipe closes."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    pipe, laws = Connection(descriptor), all_laws()
    plan: Plan = pipe.recv()

    def announce(case: dict[str, Any]) -> None:
        pipe.send(("case", pickle.dumps(case)))

    def announce_failure(result: Result) -> None:
        pipe.send(("failure", result))

    with contextlib.suppress(EOFError):
        while True:
            name, device = pipe.recv()
            try:
                impl = load_target(plan.target, device)
                result = Check(
                    laws[name],
                    impl,
                    plan.settings(),
                    plan.seed,
                    plan.problem,
                    announce,
                    announce_failure,
                ).run()
            except Exception:
                result = Result(
                    name, laws[name].statement, device, "failed", traceback.format_exc()
                )
            pipe.send(("result", result))


def run(
    plan: Plan,
    laws: Sequence[Law],
    devices: Sequence[str],
    jobs: int | None = None,
    on_result: Callable[[Result], None] = lambda result: None,
) -> Report:
    """Check each law on each device, in `jobs` processes (by default, one for each core)."""
    tasks = [(law, device) for law in laws for device in devices]
    environment = {
        "version": load_target(plan.target).version(),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "platform": platform.platform(),
    }
    with tempfile.TemporaryDirectory() as folder:
        workers = [
            Worker(plan, folder) for _ in range(jobs or min(joblib.cpu_count(), MAX_WORKERS))
        ]
        idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in workers:
            idle.put(worker)

        def check(task: tuple[Law, str]) -> Result:
            worker = idle.get()
            try:
                result = worker.check(*task)
            finally:
                idle.put(worker)
            on_result(result)
            return result

        pool = ThreadPoolExecutor(len(workers))
        try:
            results = list(pool.map(check, tasks))
            list(pool.map(Worker.dismiss, workers))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.stop()
    return Report(plan.target, plan.profile, plan.seed, results, environment)
