"""`lockstep verify` and `lockstep devices`."""

import argparse
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from fastimpl.backends.registry import list_devices
from properties.check import PROFILES
from properties.commands import reports
from properties.laws import all_laws
from properties.report import Report, Result
from properties.runner import run
from properties.worker import Plan

_COLOURS = {"passed": "green", "failed": "bold red", "skipped": "yellow"}


def register(commands: Any) -> None:
    devices = commands.add_parser("devices", help="list this machine's devices")
    devices.set_defaults(command=_devices)
    verify = commands.add_parser("verify", help="check the laws; the exit status is 1 if one fails")
    verify.set_defaults(command=_verify)
    add = verify.add_argument
    add(
        "--device",
        action="append",
        help="cpu, cuda[:N] or sycl[...]; may be repeated (default: all)",
    )
    add(
        "--target",
        default="fastimpl",
        help="fastimpl (the default), refimpl, xgboost, lightgbm, catboost, sklearn, any module "
        "with XGBoost's API, or an adapter as module:Class",
    )
    add("--profile", choices=PROFILES, default="quick", help="how long to search (default: quick)")
    add("--seed", type=int, default=0, help="chooses the examples (default: 0)")
    add("--law", action="append", metavar="NAME", help="check only this law; may be repeated")
    add("--effort", type=_positive, metavar="N", help="try N times the quick profile's examples")
    add("--timeout", type=_positive, metavar="SECONDS", help="an example that takes longer hangs")
    add("--jobs", type=_count, metavar="N", help="worker processes (default: one a core, up to 8)")
    add(
        "--failures",
        type=Path,
        default=Path("lockstep-failures"),
        metavar="FOLDER",
        help="where to write the scripts that replay failures (default: %(default)s)",
    )
    reports.add_options(verify, "the report")


def _positive(text: str) -> float:
    if not 0 < float(text) <= 1e6:
        raise argparse.ArgumentTypeError(f"{text} is out of range; pass a number in (0, 1e6]")
    return float(text)


def _count(text: str) -> int:
    return int(_positive(str(int(text))))


def _devices(options: argparse.Namespace, console: Console) -> int:
    table = Table("Device", "Description", "Status")
    for device in list_devices():
        table.add_row(device.device, device.description, device.problem or "ready")
    console.print(table, soft_wrap=False)
    return 0


def _verify(options: argparse.Namespace, console: Console) -> int:
    sys.path.append("")  # The working folder comes last, so that it hides no installed package.
    laws = all_laws()
    if unknown := set(options.law or ()) - set(laws):
        raise ValueError(f"--law {min(unknown)!r} is unknown; pass one of {', '.join(laws)}.")
    plan = Plan(options.target, options.profile, options.seed, options.timeout, options.effort)
    plan = replace(plan, skips_slow_laws=options.profile == "quick" and not options.law)
    chosen = [laws[name] for name in options.law or laws]

    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with bar:
        task = bar.add_task("Checking laws", total=None)

        def show(result: Result, total: int) -> None:
            bar.update(task, total=total, advance=1)
            if not console.is_terminal:  # A log shows how far a long run has come.
                line = f"{result.property} on {result.device}: {result.outcome} {result.figures()}"
                console.print(line.rstrip())

        report = run(plan, chosen, options.device, options.jobs, show)

    reports.write(options, report)
    if not report.by_law():
        raise ValueError(f"nothing was checked, as every law was skipped ({min(report.skips())}).")
    for result in report.failures:
        _show_failure(result, options, console)
    console.print(_table(report), soft_wrap=False)
    for reason, names in report.skips().items():
        listed = ", ".join(names) if len(names) <= 3 else f"{len(names)} laws"
        console.print(f"Skipped ({reason}): {listed}", style="dim")
    console.print(f"\n{report.totals()}", style=_COLOURS["passed" if report.passed else "failed"])
    return int(not report.passed)


def _table(report: Report) -> Table:
    title = f"{report.target} {report.environment['version']}: {report.profile}, seed {report.seed}"
    table = Table(title=title, caption="in brackets: examples that grew a tree / all examples")
    table.add_column("Law", no_wrap=True)
    for device in report.devices:
        table.add_column(device, overflow="fold")
    for name, results in report.by_law().items():
        cells = (Text.assemble((r.outcome, _COLOURS[r.outcome]), " ", r.figures()) for r in results)
        table.add_row(name, *cells)
    return table


def _show_failure(result: Result, options: argparse.Namespace, console: Console) -> None:
    console.print()
    console.rule(Text(result.property), style="red")
    console.print(result.explain())
    command = ["lockstep", "verify", "--law", result.property, "--device", result.device]
    for name in ("target", "profile", "seed", "effort", "timeout"):
        if (value := getattr(options, name)) is not None:
            command += [f"--{name}", str(value)]
    console.print(f"Search again: {shlex.join(command)}")
    if result.script:
        name = f"{result.property}_{options.target}_{result.device}"
        path = options.failures / f"{re.sub(r'[^\w.]', '-', name)}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(result.script, encoding="utf-8")
        console.print(f"Replay: {shlex.join(['python', str(path)])}")
