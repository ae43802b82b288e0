import io
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastimpl as xgb
from fastimpl.callback import EarlyStopping, LearningRateScheduler, TrainingCheckPoint
from fastimpl.engine import prediction, run
from fastimpl.model import nodes
from fastimpl.runtime import progress

SAMPLED = {"subsample": 0.7, "colsample_bynode": 0.7, "seed": 3, "eta": 0.2, "max_depth": 3}


@pytest.fixture
def halves(numbers):
    """A training and a validation matrix, noisy enough to overfit soon."""
    X, y = numbers
    y = y + 3 * np.random.default_rng(1).normal(size=len(y))
    return xgb.DMatrix(X[:150], y[:150]), xgb.DMatrix(X[150:], y[150:])


def squared_error(margins, matrix):
    return margins - matrix.get_label(), np.ones_like(margins)


def test_history_and_printed_lines_match_xgboosts(peer, numbers, capsys):
    outcomes = []
    for library in (xgb, peer):
        data, history = library.DMatrix(*numbers), {}
        params = [("max_depth", 2), ("eval_metric", "mae"), ("eval_metric", "rmse")]
        library.train(params, data, 4, evals=[(data, "fit")], evals_result=history, verbose_eval=2)
        outcomes.append((capsys.readouterr().out, list(history["fit"]), history["fit"]["rmse"]))
    assert outcomes[0][:2] == outcomes[1][:2]
    assert_allclose(outcomes[0][2], outcomes[1][2], rtol=1e-5)


def test_early_stopping_marks_the_best_round(halves):
    history = {}
    options = {"evals": [(halves[1], "held-out set")], "verbose_eval": False}
    model = xgb.train({}, halves[0], 99, early_stopping_rounds=3, evals_result=history, **options)
    losses = history["held-out set"]["rmse"]
    assert model.best_iteration == np.argmin(losses) == model.num_boosted_rounds() - 4
    assert model.best_score == min(losses)

    callback = EarlyStopping(rounds=3, save_best=True)
    for _ in range(2):
        best = xgb.train({}, halves[0], 99, callbacks=[callback], **options)
        assert best.get_dump() == model[: model.best_iteration + 1].get_dump()
        assert best.attributes() == model.attributes()
    assert not hasattr(xgb.train({}, halves[0], 2, xgb_model=model), "best_iteration")
    with pytest.raises(ValueError, match="at least 1 validation dataset"):
        xgb.train({}, halves[0], 2, early_stopping_rounds=1)


def test_early_stopping_follows_a_custom_metric_past_nan(dtrain):
    scores = iter([np.nan, 1.0, 3.0, 3.05, 2.0, 9.0])
    stop = EarlyStopping(rounds=2, maximize=True, min_delta=0.1)
    options = {"evals": [(dtrain, "a")], "verbose_eval": False, "callbacks": [stop]}
    model = xgb.train({}, dtrain, 6, custom_metric=lambda *_: ("mine", next(scores)), **options)
    assert (model.best_iteration, model.num_boosted_rounds()) == (2, 5)


def test_early_stopping_goes_by_a_custom_metrics_name_where_that_tells(dtrain):
    def best(name):
        scores, history = iter([1.0, 3.0, 0.0]), {}
        options = {"evals": [(dtrain, "a")], "early_stopping_rounds": 9, "evals_result": history}
        model = xgb.train({}, dtrain, 3, custom_metric=lambda *_: (name, next(scores)), **options)
        assert history["a"][name] == [1, 3, 0]
        return model.best_iteration

    assert [best(name) for name in ("precision", "auc_mine", "mape", "rmse")] == [1, 1, 2, 2]


def test_no_tree_grows_that_a_file_could_not_hold(monkeypatch):
    for module in (run, nodes):
        monkeypatch.setattr(module, "MAX_DEPTH", 16)
    stripes = xgb.DMatrix(np.arange(99)[:, None], np.arange(99) % 2)
    with pytest.raises(ValueError, match="more than 16 levels deep"):
        xgb.train({"max_depth": 0, "lambda": 0}, stripes, 1)


@pytest.mark.parametrize("form", ["ubj", "json"])
def test_resuming_from_a_file_gives_the_bytes_of_an_unbroken_run(dtrain, form):
    whole = xgb.train(SAMPLED, dtrain, 7).save_raw(form)
    for first in (0, 3):
        saved = xgb.train(SAMPLED, dtrain, first).save_raw(form)
        for params in (SAMPLED, {}):
            assert xgb.train(params, dtrain, 7 - first, xgb_model=saved).save_raw(form) == whole


def test_resuming_keeps_position_biases(numbers):
    X, y = numbers
    clicks = xgb.DMatrix(X, y > 1, qid=np.arange(300) // 10)
    params = {"objective": "rank:ndcg", "lambdarank_unbiased": True, "max_depth": 2}
    resumed = xgb.train({}, clicks, 2, xgb_model=xgb.train(params, clicks, 2).save_raw("json"))
    assert resumed.save_raw() == xgb.train(params, clicks, 4).save_raw()


def test_resuming_leaves_the_first_booster_alone(dtrain, booster):
    before = booster.save_raw()
    assert xgb.train({"eta": 0.1}, dtrain, 2, xgb_model=booster).num_boosted_rounds() == 8
    assert booster.save_raw() == before


def test_a_custom_objective_grows_the_built_in_trees(dtrain):
    class ByRound(xgb.objective.Objective):
        def __call__(self, iteration, y_pred, dtrain):
            return squared_error(y_pred, dtrain)

    expected = xgb.train({"base_score": 0.5}, dtrain, 3).get_dump(with_stats=True)
    by_hand = xgb.Booster({}, [dtrain])
    for i in range(3):
        grad, hess = squared_error(by_hand.predict(dtrain), dtrain)
        by_hand.boost(dtrain, i, grad=grad, hess=hess)
    assert by_hand.get_dump(with_stats=True) == expected
    for obj in (squared_error, ByRound()):
        assert xgb.train({}, dtrain, 3, obj=obj).get_dump(with_stats=True) == expected
    with pytest.raises(ValueError, match=r"grad has shape \(300, 2\)"):
        by_hand.boost(dtrain, 3, grad=np.ones((300, 2)), hess=np.ones((300, 2)))


def test_a_custom_objective_may_have_several_outputs(dtrain):
    model = xgb.train({"num_target": 3}, dtrain, 2, obj=lambda m, _: (m - [1, 2, 3], m * 0 + 1))
    loaded = xgb.Booster(model_file=model.save_raw())
    assert_allclose(loaded.predict(dtrain)[0], 0.5 + 0.51 * np.array([0.5, 1.5, 2.5]), rtol=0.01)


def test_a_loop_of_update_and_predict_walks_each_tree_once(halves, monkeypatch):
    walked, margins = [], prediction.Scorer.margins
    monkeypatch.setattr(
        prediction.Scorer, "margins", lambda s, *a: walked.append(len(s.trees)) or margins(s, *a)
    )
    model = xgb.Booster(SAMPLED)
    for i in range(10):
        model.update(halves[0], i)
        running = [model.predict(matrix) for matrix in halves]
    assert sum(walked) == 10
    for matrix, values in zip(halves, running, strict=True):
        assert_array_equal(values, model.copy().predict(matrix))


def test_changes_to_a_matrix_reach_a_loop_in_progress(halves):
    model = xgb.Booster()
    model.update(halves[0], 0)
    for matrix in halves:
        model.predict(matrix), model.eval(matrix)
        matrix.set_info(base_margin=np.full(150, 5.0), label=np.arange(150))
        assert_array_equal(model.predict(matrix), model.copy().predict(matrix))
        assert model.eval(matrix) == model.copy().eval(matrix)


def test_a_schedule_sets_the_rate_after_each_round(dtrain):
    model = xgb.train({"eta": 0.5}, dtrain, 3, callbacks=[LearningRateScheduler([0.0, 0.25, 1.0])])
    for tree, rate in zip(model.model.trees, [0.5, 0.0, 0.25], strict=True):
        leaves = tree.nodes[tree.nodes["left"] < 0]
        assert_array_equal(leaves["value"], leaves["weight"] * rate)


@pytest.mark.parametrize("as_pickle", [False, True])
def test_checkpoints_resume_to_the_same_bytes(dtrain, tmp_path, as_pickle):
    saving = TrainingCheckPoint(tmp_path, as_pickle=as_pickle, interval=2)
    model = xgb.train(SAMPLED, dtrain, 6, callbacks=[saving])
    first, last = sorted(tmp_path.iterdir())
    assert (first.stem, last.stem) == ("model_2", "model_4")
    start = pickle.loads(last.read_bytes()) if as_pickle else last
    assert xgb.train({}, dtrain, 1, xgb_model=start).save_raw() == model.save_raw()


def test_a_failed_round_leaves_the_booster_usable(dtrain, booster):
    model = xgb.train({"max_depth": 3}, dtrain, 5)
    with pytest.raises(ValueError, match="NaN"):
        model.boost(dtrain, 5, grad=np.full(300, np.nan), hess=np.ones(300))
    model.update(dtrain, 5)
    assert model.save_raw() == booster.save_raw()


@pytest.mark.parametrize(("terminal", "verbosity", "shown"), [(1, 1, 1), (0, 1, 0), (1, 0, 0)])
def test_a_long_fit_shows_a_bar_on_a_terminal_only(dtrain, monkeypatch, terminal, verbosity, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    xgb.train({}, dtrain, 3)
    assert stream.getvalue() == ""
    monkeypatch.setattr(progress, "SECONDS_BEFORE_BAR", 0)
    xgb.train({"verbosity": verbosity}, dtrain, 3)
    assert ("/3" in stream.getvalue()) == shown


@pytest.mark.parametrize("options", [{}, {"stratified": True, "seed": 4}, {"shuffle": False}])
def test_cv_matches_xgboosts(peer, numbers, options):
    X, y = numbers
    params = {"objective": "binary:logistic", "max_depth": 1, "eval_metric": ["auc", "logloss"]}
    ours, theirs = (m.cv(params, m.DMatrix(X[:, ::3], y > 0), 3, **options) for m in (xgb, peer))
    assert list(ours) == list(theirs)
    assert_allclose(ours, theirs, atol=1e-5)


def test_cv_stops_early_and_leaves_numpys_generator_alone(halves):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    losses = xgb.cv({}, halves[0], 12, as_pandas=False)["test-rmse-mean"]
    stopped = xgb.cv({}, halves[0], 12, early_stopping_rounds=3)
    assert stopped["test-rmse-mean"].tolist() == losses[: np.argmin(losses) + 1]
    assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_cv_keeps_queries_whole_with_their_weights(numbers):
    X, y = numbers
    data = xgb.DMatrix(X, y > 0, group=[20, 40, 60, 80, 100], weight=[2, 4, 6, 8, 10])
    held_out = []

    def inspect(train, test, params):
        for part in (train, test):
            assert_array_equal(part.get_group(), 10 * part.get_weight())
        held_out.extend(test.get_group())
        return train, test, params

    xgb.cv({"objective": "rank:ndcg"}, data, 1, fpreproc=inspect)
    assert sorted(held_out) == [20, 40, 60, 80, 100]


def test_bad_arguments_are_refused(numbers, dtrain):
    with pytest.raises(TypeError, match="dtrain"):
        xgb.train({}, numbers[0])
    with pytest.raises(ValueError, match="same name"):
        xgb.train({}, dtrain, evals=[(dtrain, "a"), (dtrain, "a")])
    with pytest.raises(ValueError, match="-1 rounds"):
        xgb.train({}, dtrain, -1)
    with pytest.raises(ValueError, match="label"):
        xgb.train({}, xgb.DMatrix(numbers[0]))
    with pytest.raises(ValueError, match="65,537 outputs"):
        xgb.train({}, xgb.DMatrix(np.ones((2, 1)), np.ones((2, 65_537))))
    with pytest.raises(ValueError, match="nfold=1"):
        xgb.cv({}, dtrain, nfold=1)
    with pytest.raises(ValueError, match="QuantileDMatrix"):
        xgb.cv({}, xgb.QuantileDMatrix(*numbers))
