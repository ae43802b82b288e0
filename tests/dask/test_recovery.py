"""Recovery from lost workers. Each is a process of the tests' own cluster, which restarts it."""

import os
import signal
import time

import dask
import dask.array as da
import numpy as np
import pytest

import fastimpl as xgb
import fastimpl.dask as dxgb
from fastimpl.dask.cluster import Actor, ActorGroup, locate
from properties.clusters import placed

PARAMS = {"objective": "binary:logistic", "max_depth": 3, "subsample": 0.8, "eval_metric": "auc"}


@pytest.fixture
def strike(client, monkeypatch):
    """Return `strike(matrix, call, count)`, which plans the loss of one of the matrix's workers.

    The worker is killed, or given to `blow`, just before the `count`-th call of the method `call`.
    """

    def plan(matrix, call, count, blow=lambda pid, address: os.kill(pid, signal.SIGKILL)):
        ask, seen = ActorGroup.ask, []

        def asking(actors, method, arguments):
            if method == "on_part" and arguments[0][0] == call:
                seen.append(call)
                if len(seen) == count:
                    (address, *_), *_ = client.who_has(matrix.data.futures[:1]).values()
                    blow(client.run(os.getpid, workers=[address])[address], address)
            return ask(actors, method, arguments)

        monkeypatch.setattr(ActorGroup, "ask", asking)

    return plan


def assert_actors_are_released(client):
    def held(dask_worker):
        return len(dask_worker.state.actors) + len(dask_worker.state.long_running)

    for _ in range(200):
        if not any(client.run(held).values()):
            return
        time.sleep(0.05)
    pytest.fail("a worker still holds a shard")


def test_lost_workers_cost_time_and_not_the_result(client, table, strike):
    def freeze(pid, address):
        """Stop a worker, and make the scheduler drop it as it would after `worker-ttl`."""
        os.kill(pid, signal.SIGSTOP)
        frozen.append(pid)
        client.sync(client.cluster.scheduler.remove_worker, address, stimulus_id="frozen")

    local, history, frozen = xgb.DMatrix(*table), {}, []
    options = {"verbose_eval": False}
    expected = xgb.train(PARAMS, local, 5, evals=[(local, "own")], evals_result=history, **options)
    X, y = (da.from_array(values, 200).map_blocks(np.copy) for values in table)
    dtrain, valid = dxgb.DaskDMatrix(client, X, y), dxgb.DaskDMatrix(client, X, y)
    strike(dtrain, "histograms", 5)  # This call falls within the second tree.
    strike(valid, "margins", 4, freeze)  # This call falls within the fourth evaluation.
    try:
        with pytest.warns(UserWarning, match="A worker was lost") as losses:
            result = dxgb.train(client, PARAMS, dtrain, 5, evals=[(valid, "own")], **options)
    finally:
        for pid in frozen:
            os.kill(pid, signal.SIGKILL)
    assert len(losses) >= 2
    assert result["booster"].save_raw() == expected.save_raw()
    assert result["history"] == history
    assert_actors_are_released(client)


def test_data_that_cannot_be_recomputed_leave_the_model_so_far(client, table, strike):
    dtrain = dxgb.DaskDMatrix(client, *(placed(client, v, [400, 800], [0, 1, 2]) for v in table))
    strike(dtrain, "histograms", 8)
    with pytest.raises(dxgb.DataLostError, match="cannot compute it again") as caught:
        dxgb.train(client, PARAMS | {"verbosity": 0}, dtrain, 5)
    assert type(caught.value.booster) is xgb.Booster
    assert caught.value.booster.save_raw() == xgb.train(PARAMS, xgb.DMatrix(*table), 2).save_raw()
    assert_actors_are_released(client)


def test_data_that_come_back_different_are_refused(client, table, strike):
    X = da.from_array(table[0], 400).map_blocks(lambda x: np.random.default_rng().permutation(x))
    dtrain = dxgb.DaskDMatrix(client, X, da.from_array(table[1], 400))
    strike(dtrain, "start_tree", 2)
    with pytest.raises(dxgb.DataLostError, match="came out different") as caught:
        dxgb.train(client, PARAMS | {"verbosity": 0}, dtrain, 5)
    assert caught.value.booster.num_boosted_rounds() == 1


def test_data_that_no_worker_will_compute_end_the_wait(client):
    stuck = client.submit(np.ones, 3, resources={"absent": 1})
    patience = {"distributed.comm.timeouts.connect": "200ms"}
    other_matrix = ActorGroup(client, Actor, {min(client.nthreads()): ()})
    with dask.config.set(patience), pytest.raises(dxgb.DataLostError, match="add workers"):
        locate(client, [stuck])
    other_matrix.release()


def test_the_scheduler_neither_idles_nor_retires_workers_during_a_fit(client, table):
    """`idle_timeout` acts on `check_idle`, and `adapt` on `workers_to_close`."""

    def view(dask_scheduler):
        dask_scheduler.check_idle()  # The first call only takes note of recent work.
        return dask_scheduler.check_idle(), dask_scheduler.workers_to_close(target=0)

    class Watch(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            # Each worker has one thread, which must be free for other tasks.
            client.gather([client.submit(os.getpid, workers=[at], pure=False) for at in addresses])
            seen.append(client.run_on_scheduler(view))

    seen, addresses = [], sorted(client.nthreads())
    dtrain = dxgb.DaskDMatrix(client, *(placed(client, v, [600], [0, 1]) for v in table))
    dxgb.train(client, PARAMS, dtrain, 2, callbacks=[Watch()])
    assert seen == [(None, addresses[2:])] * 2
    assert_actors_are_released(client)
