"""Write the benchmark's table into a page of the docs, and its chart beside the page."""

import argparse
import importlib
import json
import os
import platform
import re
from importlib import metadata
from pathlib import Path

from fastimpl.runtime.processor import instruction_set

ROOT = Path(__file__).parents[2]
BEGIN, END = "<!-- benchmark:begin -->", "<!-- benchmark:end -->"
LOSS_ALLOWANCE = 1.01
MEMORY_NOISE_MB = 1
HEADINGS = [
    "Workload",
    "Lockstep",
    "Against",
    "Ratio",
    "Target",
    "Without AVX-512",
    "Loss",
    "MiB",
    "Also",
]
LEGEND = (
    "Ratio is the fastest rival's median time over ours. Loss is our test loss over XGBoost's. MiB "
    "is the peak memory above the input, ours / XGBoost's. **Bold with ▼** marks a shortfall: a "
    "ratio below its target, a loss over 1% higher, or over 1 MiB more memory."
)


def environment():
    facts = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    processor = facts.get("model name", platform.machine())
    if "cpu family" in facts:  # A virtual machine's name often leaves out the generation.
        processor += f" (family {facts['cpu family']}, model {facts['model']})"
    peers = map(importlib.import_module, ("xgboost", "lightgbm"))
    versions = [f"{peer.__name__} {peer.__version__}" for peer in peers]
    versions += [f"scikit-learn-intelex {metadata.version('scikit-learn-intelex')}"]
    kernels = f"{instruction_set().upper()} kernels"
    return {
        "hardware": f"{processor}, {kernels}, {len(os.sched_getaffinity(0))} cores",
        "software": ", ".join([f"Python {platform.python_version()}", *versions]),
    }


def fastest_peer(result):
    return min(result["peers"], key=lambda name: result["figures"][name]["seconds"])


def ratio(result, name="Lockstep"):
    figures = result["figures"]
    return figures[fastest_peer(result)]["seconds"] / figures[name]["seconds"]


def is_short(result):
    return ratio(result) < (result["target"] or 0)


def marked(text, short):
    return f"**{text} ▼**" if short else text


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def cells(result):
    figures, peer = result["figures"], fastest_peer(result)
    ours, xgboost = figures["Lockstep"], figures.get("XGBoost")
    avx2 = loss = memory = ""
    if "AVX2" in figures:
        avx2 = marked(f"{ratio(result, 'AVX2'):.3g}x", ratio(result, "AVX2") < 1)
    if xgboost:
        more = ours["peak_mb"] > xgboost["peak_mb"] + MEMORY_NOISE_MB
        memory = marked(f"{max(ours['peak_mb'], 0):.0f} / {max(xgboost['peak_mb'], 0):.0f}", more)
    if xgboost and result["has_loss"]:
        share = ours["value"] / xgboost["value"]
        loss = marked(f"{share:.3f}", share > LOSS_ALLOWANCE)
    times = {name: f"{name} {duration(entry['seconds'])}" for name, entry in figures.items()}
    return [
        result["title"],
        duration(ours["seconds"]),
        times[peer],
        marked(f"{ratio(result):.3g}x", is_short(result)),
        f"{result['target']:.3g}x" if result["target"] else "",
        avx2,
        loss,
        memory,
        ", ".join(text for name, text in times.items() if name not in ("Lockstep", "AVX2", peer)),
    ]


def summary(result):
    pairs = list(zip(HEADINGS, cells(result), strict=True))[1:]
    return " | ".join(f"{heading} {cell}" for heading, cell in pairs if cell).replace("**", "")


def section(results, chart_name):
    setups = {
        "{hardware}, {threads} threads; {software}".format(**result["conditions"])
        for result in results
    }
    columns = zip(HEADINGS, *map(cells, results), strict=True)
    rows = zip(*((head, "---", *rest) for head, *rest in columns if any(rest)), strict=True)
    return "\n\n".join(
        [
            f"![Speed over the fastest peer, by workload]({chart_name})",
            f"Measured on {' and on '.join(sorted(setups))}. {LEGEND}",
            "\n".join(f"| {' | '.join(row)} |" for row in rows),
        ]
    )


def draw_chart(results, path):
    import matplotlib
    from matplotlib.figure import Figure

    results = [result for result in results if "XGBoost" in result["peers"]]
    figure = Figure(figsize=(10, 1 + 0.24 * len(results)), layout="constrained")
    axes, places = figure.subplots(), range(len(results))
    ratios = [ratio(result) for result in results]
    colours = ["#d55e00" if is_short(result) else "#0072b2" for result in results]
    bars = axes.barh(places, [value - 1 for value in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{value:.1f}x" for value in ratios], padding=4, fontsize=8)
    axes.plot([result["target"] for result in results], places, "k|", label="target")
    axes.set_yticks(places, [result["title"].replace("`", "") for result in results], fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(ylim=(len(results), -1), xlabel="Speed over the fastest peer (orange: below target)")
    axes.margins(x=0.08)
    axes.legend(loc="upper right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lockstep"}):
        figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "benchmark-results.json")
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "performance.md")
    parser.add_argument("--scale", type=float, default=1.0, help="show the runs at this scale")
    arguments = parser.parse_args()
    recorded = sorted(json.loads(arguments.results.read_text()).values(), key=lambda r: r["order"])
    results = [result for result in recorded if result["conditions"]["scale"] == arguments.scale]
    if not results:
        parser.error(f"{arguments.results} holds no run at scale {arguments.scale}")
    parts = re.split(f"{BEGIN}|{END}", arguments.page.read_text())
    if len(parts) != 3:
        parser.error(f"{arguments.page} needs the lines {BEGIN} and {END}, once each")
    chart = arguments.page.with_suffix(".svg")
    draw_chart(results, chart)
    arguments.page.write_text(f"{parts[0]}{BEGIN}\n{section(results, chart.name)}\n{END}{parts[2]}")


if __name__ == "__main__":
    main()
