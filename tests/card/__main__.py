"""Check and time Lockstep on one GPU, without a network, and write one report.

The report is saved after every step, and a step that fails does not stop the others.
"""

import argparse
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

from workloads import WORKLOADS

from fastimpl.backends.registry import list_devices

HERE = Path(__file__).resolve().parent
PYTEST = sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"
# The most seconds that each command of a part may take. They add up to eight minutes.
PARTS = {"primitives": 90, "laws": 75, "sanitizer": 25, "speed": 65, "kernels": 20, "threads": 25}
THREAD_WORKLOADS = "small", "medium", "leaf-wise", "classes"
PACKAGES = "lockstep-boost", "numpy", "cupy-cuda13x", "cupy-cuda12x", "dpctl", "xgboost"


class Report:
    def __init__(self, options):
        self.options, self.device, self.failures = options, options.device, []
        self.sections = [f"# Lockstep on {self.device}"]
        facts = [f"{s.device}: {s.description}" for s in list_devices() if not s.problem]
        facts += [f"{os.cpu_count()} cores"]
        facts += [f"Python {platform.python_version()} on {platform.platform()}"]
        facts += [f"{d.name} {d.version}" for n in PACKAGES for d in metadata.distributions(name=n)]
        self.add("\n".join(f"- {fact}" for fact in facts))

    def add(self, text):
        print(text, end="\n\n", flush=True)
        self.sections.append(text)
        self.options.report.write_text("\n\n".join(self.sections) + "\n", encoding="utf-8")

    def fail(self, what, details):
        self.failures.append(what)
        self.add(f"**Failed: {what}**\n\n" + indented(details[-6000:]))

    def table(self, header, rows):
        lines = header, ["---"] * len(header), *rows
        self.add("\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines))

    def run(self, part, *command):
        """Return a command's output, even if it fails or runs out of time."""
        with tempfile.TemporaryDirectory() as folder:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            process = subprocess.Popen(command, cwd=folder, start_new_session=True, **pipes)
            try:
                printed = process.communicate(timeout=PARTS[part] * self.options.patience)[0]
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                printed = process.communicate()[0] + "\nStopped: out of time. Raise --patience."
        if process.returncode:
            self.fail(part, printed)
        return printed

    def check(self, part, *command):
        self.add(indented(self.run(part, *command).strip().rpartition("\n")[2]))

    def measure(self, job, library, device, names, *more):
        """Return the figures of each workload that ran without an error."""
        command = sys.executable, HERE / "measure.py", job, library, device, self.device, *names
        printed = self.run(job, *command, *more, *["--toy"] * self.options.toy)
        results = {}
        for line in printed.splitlines():
            results |= json.loads(line) if line.startswith('{"') else {}
        for name in [name for name in results if "error" in results[name]]:
            self.fail(f"{name} with {library} on {device}", results.pop(name)["error"])
        return results


def indented(text):
    return "\n".join(f"    {line}" for line in text.splitlines())


def device_tests(report, marks):
    return *PYTEST, HERE.parent / "devices", "--device", report.device, "-m", marks


def primitives(report):
    marks = "small" if report.options.toy else "not nvrtc and not oclgrind"
    in_parallel = ("-n", "auto", "--maxprocesses=6") if has("pytest-xdist") else ()
    report.check("primitives", *device_tests(report, marks), *in_parallel)


def laws(report):
    few = ["--law", "fingerprints"] * report.options.toy
    command = sys.executable, "-m", "properties", "verify", "--device", report.device
    report.check("laws", *command, *few)


def sanitizer(report):
    if not report.device.startswith("cuda") or not shutil.which("compute-sanitizer"):
        report.add("Not run: this needs a CUDA card and `compute-sanitizer`.")
        return
    for tool in "memcheck", "racecheck":
        options = "--tool", tool, "--error-exitcode", "1"
        report.check("sanitizer", "compute-sanitizer", *options, *device_tests(report, "small"))


def speed(report):
    names, device = report.options.workloads, report.device
    ours = report.measure("speed", "fastimpl", device, names)
    has_peer = device.startswith("cuda") and has("xgboost") and not report.options.alone
    peer = report.measure("speed", "xgboost", device, names) if has_peer else {}
    cpu = report.measure("speed", "fastimpl", "cpu", names)
    rows = []
    for name, own in ours.items():
        row, theirs = [name], peer.get(name, {})
        for figure, digits in ("fit", 3), ("predict", 4), ("MiB", 0):
            both = own.get(figure), theirs.get(figure)
            row += ["" if value is None else f"{value:.{digits}f}" for value in both]
            row += [f"{both[1] / both[0]:.2f}" if all(both) else ""]
        correlations = [f"{r['correlation']:.3f}" for r in (own, theirs) if r]
        row += [f"{own['first fit']:.3f}", " / ".join(correlations)]
        if name in cpu and cpu[name]["digest"] != own["digest"]:
            report.fail(name, "The model or its predictions differ from the CPU's.")
        elif name in cpu:
            row += [f"{cpu[name]['fit']:.2f}", "same"]
        rows.append(row)
    header = ["Workload"]
    for figure in "Fit, s", "Predict, s", "MiB":
        header += [figure, "XGBoost", "Ratio"]
    report.table([*header, "First fit, s", "Correlation", "CPU fit, s", "Bytes"], rows)


def kernels(report):
    results = report.measure("kernels", "fastimpl", report.device, report.options.workloads)
    rows = [
        (name, ", ".join(f"{kernel} {1e3 * spent:.1f}" for kernel, spent in [*times.items()][:8]))
        for name, times in results.items()
    ]
    report.table(["Workload", "Milliseconds in each kernel, over 10 rounds"], rows)


def threads(report):
    counts = sorted({1, min(4, os.cpu_count()), os.cpu_count()})
    names, rows = THREAD_WORKLOADS, []
    for library in ["fastimpl", *["xgboost"] * has("xgboost")]:
        results = report.measure("threads", library, "cpu", names, "--threads", *map(str, counts))
        for name, times in results.items():
            rows.append([name, library, *(f"{seconds:.3f}" for seconds in times.values())])
    header = ["20 rounds", "Library", *(f"{count} thread(s), s" for count in counts)]
    report.table(header, sorted(rows))


def has(package):
    return any(metadata.distributions(name=package))


def main():
    parser = argparse.ArgumentParser("python tests/card", description=__doc__)
    add = parser.add_argument
    add("--device", default="cuda")
    add("--report", type=Path, default=Path("card-report.md"))
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--patience", type=float, default=1, help="multiplies the time allowed for each step")
    add("--alone", action="store_true", help="do not time XGBoost on the card")
    add("--toy", action="store_true", help="rehearse every part on tiny inputs")
    report = Report(parser.parse_args())
    for part in report.options.parts:
        start = time.monotonic()
        report.add(f"## {part.title()}")
        globals()[part](report)
        report.add(f"This part took {time.monotonic() - start:.0f} s.")
    report.add(f"Failed: {', '.join(report.failures)}." if report.failures else "Nothing failed.")
    return bool(report.failures)


if __name__ == "__main__":
    sys.exit(main())
