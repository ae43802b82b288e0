"""`fastimpl.dask.train`, compared with `fastimpl.train`."""

import asyncio
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, futures_of

import fastimpl as xgb
import fastimpl.dask as dxgb
from fastimpl.dask.cluster import ActorGroup
from properties.clusters import placed

PARAMS = {"objective": "binary:logistic", "max_depth": 3}


def uneven(client, X, y, kind=dxgb.DaskDMatrix, **fields):
    """Return a matrix of uneven partitions on all workers, one empty, with labels cut elsewhere."""
    data = placed(client, X, [7, 7, len(X) // 2, len(X) - 50], [0, 1, 2, 0, 1])
    return kind(client, data, da.from_array(y, 170), **fields)


def assert_same(result, booster):
    assert type(result["booster"]) is xgb.Booster
    assert result["booster"].save_raw() == booster.save_raw()


@pytest.fixture
def exchanges(monkeypatch):
    """Log each round trip as (number of workers, name of the last call, bytes of the replies)."""
    log, ask = [], ActorGroup.ask

    def logged(actors, method, arguments):
        answers = ask(actors, method, arguments)
        name = arguments[0][0] if method == "on_part" else method
        log.append((len(actors), name, len(pickle.dumps(answers))))
        return answers

    monkeypatch.setattr(ActorGroup, "ask", logged)
    return log


def test_early_stopping_on_auc_gives_the_one_machine_values(client, table):
    X, y = table
    params = PARAMS | {"eval_metric": ["logloss", "auc"], "eta": 1, "subsample": 0.7}
    options = {"early_stopping_rounds": 2, "verbose_eval": False}
    history, evals = {}, [(xgb.DMatrix(X[900:], y[900:]), "valid")]
    dtrain = xgb.DMatrix(X[:900], y[:900])
    expected = xgb.train(params, dtrain, 40, evals=evals, evals_result=history, **options)
    dtrain = uneven(client, X[:900], y[:900], dxgb.DaskQuantileDMatrix)
    valid = dxgb.DaskDMatrix(client, placed(client, X[900:], [], [1]), da.from_array(y[900:]))
    result = dxgb.train(client, params, dtrain, 40, evals=[(valid, "valid")], **options)
    assert_same(result, expected)
    assert result["history"] == history
    assert result["booster"].best_iteration == expected.best_iteration < 30


def test_a_tree_takes_a_message_at_each_depth_and_rows_stay_put(client, table, exchanges):
    X, y = (np.concatenate([values] * 100) for values in table)
    dtrain = uneven(client, X, y, weight=da.ones(len(y), chunks=50_000))
    dxgb.train(client, PARAMS | {"max_bin": 16}, dtrain, 2)
    names = [name for _, name, _ in exchanges]
    tree = ["largest_gradients", "start_tree", *["histograms"] * PARAMS["max_depth"]]
    assert names[names.index(tree[0]) :] == tree * 2
    assert {workers for workers, _, _ in exchanges} == {3}
    assert max(size for _, name, size in exchanges if name != "summarise") < len(y) // 10


def test_persisted_partitions_are_used_as_they_are(client, table):
    X = client.persist(da.from_array(table[0], (500, -1)) + 1)
    keys = {future.key for future in dxgb.DaskDMatrix(client, X).data.futures}
    assert keys == {future.key for future in futures_of(X)}


def test_categories_merge_by_value(client):
    rng = np.random.default_rng(1)
    city = np.sort(rng.choice(list("abcdefgh"), 600))[::-1]
    frame = pd.DataFrame({"city": pd.Categorical(city), "x": rng.random(600)})
    y = pd.Series(np.isin(city, list("adg")) + frame.x)
    # Each partition knows only its own levels, so one code means different cities.
    X = dd.from_pandas(frame.astype({"city": str}), 4).astype({"city": "category"})
    result = dxgb.train(client, {}, dxgb.DaskDMatrix(client, X, dd.from_pandas(y, 3)), 2)
    assert_same(result, xgb.train({}, xgb.DMatrix(frame, y), 2))
    found = dxgb.predict(client, result, X).compute()
    assert found.index.equals(frame.index)
    np.testing.assert_array_equal(found, result["booster"].inplace_predict(frame))


def test_features_and_labels_of_one_random_frame_stay_together(client):
    frame = dd.from_pandas(pd.DataFrame({"x": np.arange(300) % 2, "y": np.arange(300) % 2}), 3)
    frame = frame.map_partitions(lambda part: part.sample(frac=1), meta=frame._meta)
    dtrain = dxgb.DaskDMatrix(client, frame[["x"]], frame["y"])
    params = {"eta": 1, "lambda": 0}
    result = dxgb.train(client, params, dtrain, 1, evals=[(dtrain, "own")], verbose_eval=False)
    assert result["history"]["own"]["rmse"] == [0]


def test_weights_of_queries_that_span_partitions(client, table):
    X, y = table
    qid, weight = np.arange(len(y)) // 40, np.linspace(0.5, 2, 30)
    params = {"objective": "rank:ndcg", "max_depth": 2}
    expected = xgb.train(params, xgb.DMatrix(X, y, qid=qid, weight=weight), 2)
    by_row = {"qid": da.from_array(qid, 333), "weight": da.from_array(weight[qid], 500)}
    for fields in (by_row, {"group": [40] * 30, "weight": weight}):
        assert_same(dxgb.train(client, params, uneven(client, X, y, **fields), 2), expected)
    with pytest.raises(ValueError, match="weight changes within a query, at row 1"):
        uneven(client, X, y, **by_row | {"weight": da.arange(len(y))})


def test_callbacks_custom_functions_and_resuming(client, table, tmp_path):
    class StartSampling(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            model.set_param("subsample", 0.5)

    X, y = table
    options = {
        "xgb_model": xgb.train({}, xgb.DMatrix(X[:300], y[:300]), 2),
        "obj": lambda margins, data: (margins - data.get_label(), np.ones(data.num_row())),
        "custom_metric": lambda p, data: ("worst", np.abs(p - data.get_label()).max()),
        "verbose_eval": False,
    }
    history, evals = {}, [(xgb.DMatrix(X[:500], y[:500]), "part")]
    options["callbacks"] = [StartSampling()]
    expected = xgb.train({}, xgb.DMatrix(X, y), 3, evals=evals, evals_result=history, **options)
    options["callbacks"].append(xgb.callback.TrainingCheckPoint(tmp_path, "m", True, 2))
    evals = [(uneven(client, X[:500], y[:500]), "part")]
    result = dxgb.train(client, {}, uneven(client, X, y), 3, evals=evals, **options)
    assert_same(result, expected)
    assert result["history"] == history
    assert_same({"booster": pickle.loads((tmp_path / "m_4.pkl").read_bytes())}, expected)


def test_a_quantile_matrix_keeps_its_max_bin_and_the_cuts_of_ref(client, table):
    X, y = table
    ref = uneven(client, X[:200], y[:200], dxgb.DaskQuantileDMatrix, max_bin=8)
    dtrain = uneven(client, X, y, dxgb.DaskQuantileDMatrix, ref=ref)
    local = xgb.QuantileDMatrix(X, y, ref=xgb.QuantileDMatrix(X[:200], max_bin=8))
    assert_same(dxgb.train(client, {"max_bin": 8}, dtrain, 1), xgb.train({"max_bin": 8}, local, 1))
    with pytest.raises(ValueError, match="Inconsistent `max_bin`"):
        dxgb.train(client, {}, dtrain, 1)


def test_feature_weights_follow_their_columns_into_the_order_of_ref(client, table):
    frame, y = pd.DataFrame(table[0][:, :2], columns=["a", "b"]), da.from_array(table[1])
    ref = dxgb.DaskQuantileDMatrix(client, dd.from_pandas(frame, 2), y)
    turned = dd.from_pandas(frame[["b", "a"]], 2)
    dtrain = dxgb.DaskQuantileDMatrix(client, turned, y, ref=ref, feature_weights=[0, 1])
    model = dxgb.train(client, {"colsample_bytree": 0.5}, dtrain, 2)["booster"]
    assert list(model.get_score()) == ["a"]


def test_a_worker_may_have_a_device_of_its_own(client, table, device):
    def choose(name):
        import dask

        dask.config.set({"lockstep.device": name})

    dtrain, worker = uneven(client, *table), [min(client.nthreads())]
    try:
        client.run(choose, "abacus", workers=worker)
        with pytest.raises(ValueError, match="abacus"):
            dxgb.train(client, PARAMS, dtrain, 2)
        client.run(choose, device, workers=worker)
        assert_same(
            dxgb.train(client, PARAMS, dtrain, 2), xgb.train(PARAMS, xgb.DMatrix(*table), 2)
        )
    finally:
        client.run(choose, None)


def test_an_asynchronous_client_that_reaches_only_the_scheduler(client, table):
    async def fit():
        options = {"asynchronous": True, "direct_to_workers": False, "set_as_default": False}
        async with Client(client.scheduler.address, **options) as other:
            dtrain = await dxgb.DaskDMatrix(other, *(da.from_array(v, 400) for v in table))
            result = await dxgb.train(other, PARAMS, dtrain, 2)
            return result, await other.compute(await dxgb.predict(other, result, dtrain))

    result, predictions = asyncio.run(fit())
    expected = xgb.train(PARAMS, xgb.DMatrix(*table), 2)
    assert_same(result, expected)
    np.testing.assert_array_equal(predictions, expected.inplace_predict(table[0]))


def test_bad_input_is_named(client, table):
    X, y = table
    lazy = da.from_array(X, 400)
    with pytest.raises(TypeError, match="data is a ndarray"):
        dxgb.DaskDMatrix(client, X, y)
    with pytest.raises(TypeError, match="label is a ndarray"):
        dxgb.DaskDMatrix(client, lazy, y)
    with pytest.raises(ValueError, match="`label`: it has 1199 rows; pass 1200"):
        dxgb.DaskDMatrix(client, lazy, da.from_array(y[1:]))
    with pytest.raises(ValueError, match="`qid` must be sorted"):
        dxgb.DaskDMatrix(client, lazy, qid=da.from_array(y))
    with pytest.raises(TypeError, match="wrap Dask collections in a DaskDMatrix"):
        dxgb.train(client, {}, xgb.DMatrix(X, y))
    with pytest.raises(TypeError, match="convert it to pandas"):
        xgb.XGBRegressor().fit(dd.from_dask_array(lazy), y)
    with pytest.raises(ValueError, match="missing=-9 is not the DaskDMatrix's"):
        dxgb.predict(client, xgb.Booster(), dxgb.DaskDMatrix(client, lazy), missing=-9)
    with pytest.raises(ValueError, match="but row 777 has 2"):
        dxgb.train(client, PARAMS, uneven(client, X, np.where(np.arange(len(y)) == 777, 2, y)))
    with pytest.raises(ValueError, match="weight cannot change during training"):
        dxgb.train(client, {}, uneven(client, X, y), obj=lambda _, data: data.set_weight(y))
    with pytest.raises(ValueError, match=r"(?s)inf.*partition that starts at row"):
        dxgb.train(client, PARAMS, uneven(client, np.nan_to_num(X, nan=np.inf), y))


def test_vector_leaves_give_the_one_machine_model(client, table):
    X, y = table[0], table[1] + (table[0][:, 3] > 0)
    params = {"multi_strategy": "multi_output_tree", "num_class": 3, "max_depth": 3}
    params["subsample"] = 0.7
    result = dxgb.train(client, params, uneven(client, X, y), 2)
    assert_same(result, xgb.train(params, xgb.DMatrix(X, y), 2))
