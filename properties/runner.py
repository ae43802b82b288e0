"""Check laws in worker processes, so that a target that crashes or hangs costs only one law."""

import pickle
import queue
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from properties.check import Law
from properties.report import Report, Result, environment
from properties.targets import cannot_load
from properties.worker import Lost, Plan, Worker

MAX_WORKERS = 8


def run(
    plan: Plan,
    laws: Sequence[Law],
    devices: Sequence[str] | None = None,
    jobs: int | None = None,
    on_result: Callable[[Result, int], None] = lambda result, total: None,
) -> Report:
    """Check each law on each device, in `jobs` processes (by default, one for each core).

    `devices` are by default all that the target can use. A target or a device that cannot be used
    raises `ValueError`. `on_result` is given each result as it comes, and the number to expect.
    """
    import joblib  # Workers are spared this import.

    with _workers(plan, jobs or min(joblib.cpu_count(), MAX_WORKERS)) as (workers, pool):
        version, chosen = _probe(workers[-1], devices)
        tasks = [(law, device) for law in laws for device in chosen]
        idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in workers:
            idle.put(worker)

        def check(task: tuple[Law, str]) -> Result:
            worker = idle.get()
            try:
                result = _check(worker, *task)
            finally:
                idle.put(worker)
            on_result(result, len(tasks))
            return result

        # Laws with many examples go first, so that several workers end at about the same time.
        order = sorted(tasks, key=lambda task: -task[0].examples) if len(workers) > 1 else tasks
        done = dict(zip(order, pool.map(check, order), strict=True))
    results = [done[task] for task in tasks]
    return Report(plan.target, plan.profile, plan.seed, results, environment(version))


@contextmanager
def _workers(plan: Plan, count: int) -> Iterator[tuple[list[Worker], ThreadPoolExecutor]]:
    """Start workers and the threads that wait on them. No worker outlives the block."""
    with tempfile.TemporaryDirectory() as folder:
        workers, pool = [Worker(plan, folder) for _ in range(count)], ThreadPoolExecutor(count)
        try:
            for worker in workers:
                worker.start()
            yield workers, pool
            list(pool.map(Worker.dismiss, workers))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.stop()


def _probe(worker: Worker, devices: Sequence[str] | None) -> tuple[str, list[str]]:
    """Return the target's version and devices. A worker loads it, as that may end a process."""
    try:
        ((kind, message),) = worker.ask("probe", devices)
    except Lost as lost:
        raise cannot_load(worker.plan.target, str(lost)) from None
    if kind == "refusal":
        raise ValueError(message)
    return message


def _check(worker: Worker, law: Law, device: str) -> Result:
    plan = worker.plan
    if law.slow and plan.skips_slow_laws:
        reason = f"too slow for this profile; pass --law {law.name}"
        return Result(law.name, law.statement, device, "skipped", reason)
    latest, examples = dict[str, Any](), 0
    try:
        for kind, message in worker.ask("check", law.name, device):
            latest[kind], examples = message, examples + (kind == "case")
    except Lost as lost:
        if "failure" in latest:  # The law failed, and then locating the cause hung or crashed.
            return latest["failure"]
        result = Result(law.name, law.statement, device, "failed", str(lost), examples)
        if "case" in latest:
            is_private = plan.problem is not None and not plan.include_data
            result.record_case(law.function, plan.target, pickle.loads(latest["case"]), is_private)
        return result
    return latest["answer"]
