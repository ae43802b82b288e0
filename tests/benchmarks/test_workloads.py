"""Races each workload. pytest-benchmark shows our times; `report.py` writes the ratios."""

import json
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from report import environment, summary
from suite import jobs
from suite.race import PATIENCE, Contender, Runner, in_fresh_process
from suite.workloads import WORKLOADS

from fastimpl.backends.registry import list_devices

# XGBoost adds a row's leaves, or its SHAP terms, in float32 in another order.
SUMMATION_ORDER = 1e-4


def scaled(options, scale):
    sizes = {"rounds", "calls", "explained"} & options.keys()
    return options | {
        name: min(options[name], max(2, round(options[name] * scale))) for name in sizes
    }


def other_contenders(workload):
    devices = list_devices() if workload.on_devices else []
    usable = [found.device for found in devices if not found.problem and found.device != "cpu"]
    on_devices = {device: Contender("fastimpl", {"device": device}) for device in usable}
    return workload.peers | workload.others | on_devices


def race(benchmark, ours, others, most_runs):
    """The others take their turns before each of ours, until they have used their time."""

    def let_others_run():
        for runner in others:
            if sum(runner.seconds) < PATIENCE:
                runner.run()

    ours.run()
    rounds = max(1, min(most_runs - 1, int(PATIENCE / ours.seconds[0])))
    benchmark.pedantic(ours.run, setup=let_others_run, rounds=rounds)


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_speed(benchmark, record_property, pytestconfig, workload):
    option = pytestconfig.option
    if workload.large and not option.large:
        pytest.skip("needs --large")
    rows = max(400, round(workload.rows * option.scale))
    options = scaled(workload.options, option.scale) | {"n_jobs": option.threads}
    data = workload.table(rows)
    if workload.model is not None:
        settings = scaled({"rounds": 100, "n_jobs": option.threads} | workload.model, option.scale)
        data = in_fresh_process(jobs.with_model, data, **settings)

    file = Path(option.results)
    results = json.loads(file.read_text()) if file.exists() else {}
    conditions = {"scale": option.scale, "threads": option.threads} | environment()
    key = f"{workload.name} at scale {option.scale}"  # a smoke run replaces no real one
    earlier = results.get(key, {})
    reuse = option.only_ours and earlier.get("conditions") == conditions
    contenders = {"Lockstep": workload.ours} | ({} if reuse else other_contenders(workload))
    with ExitStack() as stack:
        runners = {}
        for name, contender in contenders.items():
            share = contender.row_share
            own = data if share == 1 else workload.table(round(rows * share))
            runner = Runner(contender, workload.job, own, options, workload.model is not None)
            stack.enter_context(closing(runner))
            if "device" in contender.options:
                runner.warm_up()
            runners[name] = runner
        race(benchmark, runners["Lockstep"], list(runners.values())[1:], option.runs)
        figures = {name: runner.figures() for name, runner in runners.items()}

    result = {
        "title": workload.title.format(rows=rows, **options),
        "order": WORKLOADS.index(workload),
        "target": workload.target,
        "peers": list(workload.peers),
        "has_loss": workload.has_loss,
        "conditions": conditions,
        "figures": (earlier["figures"] if reuse else {}) | figures,
    }
    if figures.get("XGBoost", {}).get("value") is not None and not workload.has_loss:
        expected = pytest.approx(figures["XGBoost"]["value"], rel=SUMMATION_ORDER)
        assert figures["Lockstep"]["value"] == expected, "the contenders did not do the same job"
    file.write_text(json.dumps(results | {key: result}, indent=1))
    benchmark.extra_info.update(result)
    record_property("race", f"{workload.name}: {summary(result)}")
