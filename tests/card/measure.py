"""Times one library on one device, and prints a line of JSON for each workload.

Each library has a process of its own, so that none sees another's memory pool.
"""

import argparse
import contextlib
import gc
import hashlib
import importlib
import json
import threading
import time
import traceback
from dataclasses import replace

import numpy as np
from workloads import WORKLOADS, to_host

REPEATS = 3
REPEAT_WITHIN = 1.0  # A job is not repeated once it has taken this many seconds in all.
TOY_ROWS, TOY_COLUMNS, TOY_ROUNDS = 600, 80, 2


class Bench:
    """`card` is the device under test. It makes the data even when the fit is on the CPU."""

    def __init__(self, library, device, card):
        self.xgb, self.device = importlib.import_module(library), device
        self.xp = importlib.import_module("cupy") if card.startswith("cuda") else np
        if self.xp is not np:
            self.xp.cuda.Device(int(card.partition(":")[2] or 0)).use()

    def arrays(self, workload):
        arrays = workload.table(self.xp, workload.n_rows, workload.n_columns)
        return {k: to_host(v) for k, v in arrays.items()} if self.device == "cpu" else arrays

    def fit(self, workload, arrays, threads=0):
        params = workload.params | {"device": self.device, "nthread": threads}
        dtrain, evals = self.xgb.QuantileDMatrix(**arrays, nthread=threads), []
        if "eval_metric" in params:
            some = {name: array[: workload.n_rows // 4] for name, array in arrays.items()}
            evals = [(self.xgb.QuantileDMatrix(**some, ref=dtrain), "some")]
        return self.xgb.train(params, dtrain, workload.rounds, evals=evals, verbose_eval=False)

    def timed(self, job, repeats):
        times = []
        while len(times) < repeats and sum(times) < REPEAT_WITHIN:
            self.wait()
            start = time.perf_counter()
            answer = job()
            self.wait()
            times.append(time.perf_counter() - start)
        return min(times), answer

    def wait(self):
        if self.xp is not np:
            self.xp.cuda.Device().synchronize()

    @contextlib.contextmanager
    def peak_memory(self, result):
        """Record the most that the card's free memory falls, sampled every 2 ms."""
        if not self.device.startswith("cuda"):
            yield
            return
        gc.collect()
        self.xp.get_default_memory_pool().free_all_blocks()
        card, done = self.xp.cuda.Device(), threading.Event()
        free = [card.mem_info[0]]

        def watch():
            while not done.wait(0.002):
                free.append(card.mem_info[0])

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
        result["MiB"] = (free[0] - min(*free, card.mem_info[0])) / 2**20

    def speed(self, workload):
        result, arrays, repeats = {}, self.arrays(workload), 1 if self.device == "cpu" else REPEATS
        with self.peak_memory(result):
            first, booster = self.timed(lambda: self.fit(workload, arrays), 1)
        # XGBoost moves to the CPU with only a warning.
        device = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
        assert device.startswith(self.device), f"the fit ran on {device}"
        result["first fit"] = result["fit"] = first
        if repeats > 1:
            result["fit"] = min(first, self.timed(lambda: self.fit(workload, arrays), repeats)[0])
        result["predict"], values = self.timed(
            lambda: booster.inplace_predict(arrays["data"]), repeats
        )
        values = to_host(values)
        result["digest"] = hashlib.sha256(booster.save_raw() + values.tobytes()).hexdigest()[:16]
        # This shows that both libraries did the same job, whatever the objective.
        guess = values if values.ndim == 1 else values @ np.arange(values.shape[1])
        result["correlation"] = np.corrcoef(guess[: 10**6], to_host(arrays["label"][: 10**6]))[0, 1]
        return result

    def kernels(self, workload):
        """Wait after each launch. The times rank the kernels, but add up to more than a fit."""
        from fastimpl.backends.registry import get_backend

        arrays = self.arrays(workload)
        with get_backend(self.device).launcher.timing() as seconds:
            self.fit(replace(workload, rounds=min(workload.rounds, 10)), arrays).inplace_predict(
                arrays["data"]
            )
        return dict(seconds.most_common())

    def threads(self, workload, counts):
        workload = replace(workload, rounds=min(workload.rounds, 20))
        arrays = self.arrays(workload)
        return {n: self.timed(lambda n=n: self.fit(workload, arrays, n), 2)[0] for n in counts}


def toy(workload):
    columns = min(workload.n_columns, TOY_COLUMNS)
    return replace(workload, n_rows=TOY_ROWS, n_columns=columns, rounds=TOY_ROUNDS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "job", "library", "device", "card":
        parser.add_argument(name)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--toy", action="store_true")
    parser.add_argument("--threads", nargs="+", type=int)
    options = parser.parse_args()
    bench = Bench(options.library, options.device, options.card)
    job = getattr(bench, options.job)
    for name in options.workloads:
        try:
            small = toy(WORKLOADS[name])
            bench.fit(small, bench.arrays(small))  # Compiling and loading are not timed.
            workload = small if options.toy else WORKLOADS[name]
            result = job(workload, options.threads) if options.threads else job(workload)
        except Exception:
            result = {"error": traceback.format_exc()}
        print(json.dumps({name: result}), flush=True)


if __name__ == "__main__":
    main()
