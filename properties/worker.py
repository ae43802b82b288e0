"""A child process that loads the target and checks laws, and its parent's handle on it."""

import contextlib
import fcntl
import gc
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any

from properties.check import PROFILES, Check, Profile
from properties.laws import all_laws
from properties.problem import Problem
from properties.report import Result
from properties.targets import load_target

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
    include_data: bool = False  # whether results may hold the values of `problem`

    def settings(self) -> Profile:
        usual = PROFILES[self.profile]
        effort, timeout = self.effort or usual.effort, self.timeout or usual.timeout
        return Profile(effort, usual.shrink_seconds, timeout)


class Lost(Exception):
    """The worker crashed or hung, and has been stopped."""


class Worker:
    """A child process that answers one request at a time, and is replaced when it dies."""

    def __init__(self, plan: Plan, folder: str) -> None:
        self.plan, self.folder = plan, folder
        self.process: subprocess.Popen | None = None

    def ask(self, *request: Any) -> Iterator[tuple[str, Any]]:
        """Send a request, and yield each (kind, message) up to the answer or refusal."""
        timeout = self.plan.settings().timeout
        patience = max(timeout, _STARTUP_SECONDS)
        try:
            if self.process is None:
                self.start()
            self.pipe.send((self.plan, *request))
            while self.pipe.poll(patience):
                kind, message = self.pipe.recv()
                yield kind, message
                if kind in ("answer", "refusal"):
                    return
                patience = timeout
        except (EOFError, OSError):
            code = self.stop(patience=5)  # The process is exiting, so wait for its status.
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise Lost(f"the target crashed: {how}") from None
        self.stop()
        raise Lost(f"the target hung: an example took over {patience:g} s")

    def start(self) -> None:
        """Start the process in a group of its own, which will hold whatever the target starts."""
        # `multiprocessing` would run the caller's main module again, or fork its threads.
        self.pipe, theirs = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        environment = {
            "OMP_WAIT_POLICY": "passive",  # Spinning threads would starve the other workers.
            "OPENBLAS_NUM_THREADS": "1",
            # Otherwise glibc returns each large array to the system, and faults it in again.
            "MALLOC_MMAP_THRESHOLD_": str(2**25),
            "MALLOC_TRIM_THRESHOLD_": str(2**28),
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "HYPOTHESIS_STORAGE_DIRECTORY": self.folder,
        }
        code = f"from properties.worker import serve; serve({theirs.fileno()})"
        with theirs, lifeline:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                env=environment,
                pass_fds=[theirs.fileno(), lifeline.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                process_group=0,
            )
            # Nothing is ever written to the lifeline. When this process ends, even by SIGKILL, the
            # pipe closes, and Linux ends the group with SIGIO, even in the middle of native code.
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self.process.pid)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def dismiss(self) -> None:
        """Let an idle process exit normally, so that it closes any cluster that a law started."""
        if self.process is not None:
            self.pipe.close()
            self.stop(patience=5)

    def stop(self, patience: float = 0) -> int:
        """Give the process `patience` seconds to end, kill its group, and return its status."""
        process, self.process = self.process, None
        if process is None:
            return 0
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(patience)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        return process.wait()


def serve(descriptor: int) -> None:
    """Run a worker process: answer each request that arrives on the pipe, until the pipe closes."""
    pipe, laws = Connection(descriptor), all_laws()
    gc.freeze()  # The collector need not walk the imported modules again and again.
    with contextlib.suppress(EOFError):
        while True:
            plan, request, *arguments = pipe.recv()
            if request == "probe":
                try:
                    pipe.send(("answer", _probe(plan, *arguments)))
                except Exception as error:
                    pipe.send(("refusal", str(error)))
                continue
            law, device = laws[arguments[0]], arguments[1]
            try:
                result = Check(
                    law,
                    load_target(plan.target, device),
                    plan.settings(),
                    plan.seed,
                    plan.problem,
                    lambda case: pipe.send(("case", pickle.dumps(case))),
                    lambda result: pipe.send(("failure", result)),
                    plan.include_data,
                ).run()
            except Exception as error:
                result = Result(law.name, law.statement, device, "failed", repr(error))
                result.traceback = traceback.format_exc()
            pipe.send(("answer", result))


def _probe(plan: Plan, named: Sequence[str] | None) -> tuple[str, list[str]]:
    """Return the target's version, and the `named` devices or else all that it can use here."""
    impl = load_target(plan.target)
    if plan.problem is not None and (lacking := impl.lacks(plan.problem)):
        raise ValueError(
            f"target={plan.target!r} cannot take {', '.join(lacking)}; leave that out."
        )
    for device in named or ():
        load_target(plan.target, device).check_device()
    return impl.version(), list(dict.fromkeys(named or impl.devices()))
