"""The quick profile's examples, drawn once and then replayed on each mutant in a forked child."""

import hashlib
import os
import pickle
import resource
import signal
import time
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from multiprocessing import Value
from typing import Any

from properties import test_reference
from properties.check import Check, Law
from properties.divergence import Refused, Skip
from properties.laws import all_laws
from properties.targets import Target

# These laws are replayed besides those that compare with the reference. The rest would add time
# and little else.
_OTHER_LAWS = (
    "devices",
    "batches",
    "thread_count",
    "margins_are_sums_of_leaves",
    "large_card",
    "one_step_takes",
    "several_tiles",
    "wide_rows",
    "add_up",
    "their_buffers",
    "is_wasted",
    "is_refused",
)
_FAILED, _NOT_BUILT = 10, 11
KILLED = ("failed", "crashed", "hung")


class NotBuilt(Exception):
    """The mutant does not compile."""


@dataclass(eq=False)
class Case:
    """One example of a law, with what it ran and how long it took on the sound code."""

    law: Law
    arguments: dict[str, Any]
    used: set[str] = field(default_factory=set)
    seconds: float = 0
    kills: Counter[str] = field(default_factory=Counter)

    def run(self, impl: Target) -> None:
        impl.forget()
        with suppress(Refused, Skip), warnings.catch_warnings(action="ignore"):
            self.law(impl, **self.arguments)


def record(impl: Target, used: set[str], names: Collection[str] | None) -> list[Case]:
    """Check the named laws or else the usual ones, and return their examples.

    The caller adds to `used` whatever code runs.
    """
    cases: list[Case] = []
    memory: dict[bytes, Any] = {}

    def fit_reference(*arguments: Any, real: Any = test_reference.fit_reference) -> Any:
        """Fit the reference once for each problem, as no mutant changes it."""
        if (key := hashlib.sha256(pickle.dumps(arguments)).digest()) not in memory:
            start = time.process_time()
            memory[key] = fitted = real(*arguments)
            fitted.predictor = _remembering(fitted.predictor)
            cases[-1].seconds -= time.process_time() - start
        return memory[key]

    def recording(law: Law, impl: Target, **arguments: Any) -> None:
        cases.append(case := Case(law, arguments, seconds=-time.process_time()))
        used.clear()
        try:
            law(impl, **arguments)
        finally:
            case.used, case.seconds = set(used), case.seconds + time.process_time()

    test_reference.fit_reference = fit_reference
    for name, law in all_laws().items():
        if name in names if names else "equal" in name or name.endswith(_OTHER_LAWS):
            recorder = replace(law, function=wraps(law.function)(partial(recording, law)))
            result = Check(recorder, impl).run()
            assert result.outcome != "failed", result.explain()
    return cases


def _remembering(predict: Callable[..., Any]) -> Callable[..., Any]:
    memory: dict[tuple[int, bool], Any] = {}

    def remembered(X: Any, output_margin: bool) -> Any:
        if (key := (hash(X.tobytes()), output_margin)) not in memory:
            memory[key] = predict(X, output_margin)
        return memory[key]

    return remembered


def likeliest_first(cases: Iterable[Case], file: str) -> list[Case]:
    """Order the cases so that a mutant of `file` dies soon: past killers, then each law in turn."""
    spent, keys = Counter[str](), {}
    for case in cases:
        spent[case.law.name] += case.seconds
        keys[case] = spent[case.law.name] / (1 + 30 * case.kills[file] + 3 * case.kills.total())
    return sorted(keys, key=keys.__getitem__)


def attempt(
    impl: Target, install: Callable[[], None], cases: list[Case]
) -> tuple[str, Case | None]:
    """Install a mutant in a child process, and return its fate and the case that ended it."""
    position = Value("i", -1, lock=False)
    if not (child := os.fork()):
        status = _FAILED
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            install()
            for position.value, case in enumerate(cases):
                # Only CPU time shows a hang, as a busy machine stretches the clock.
                signal.setitimer(signal.ITIMER_PROF, 1.5 + 10 * case.seconds)
                signal.alarm(900)
                case.run(impl)
            status = 0
        except NotBuilt:
            status = _NOT_BUILT
        finally:
            os._exit(status)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code in (0, _NOT_BUILT):
        return "not built" if code else "survived", None
    if position.value < 0:
        return "not built", None
    fates = {_FAILED: "failed", -signal.SIGPROF: "hung", -signal.SIGALRM: "stalled"}
    return fates.get(code, "crashed"), cases[position.value]
