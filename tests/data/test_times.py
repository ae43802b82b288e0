"""Dates, times of day and durations are features, in any unit and from any library."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import fastimpl as xgb

from .support import Batches, dense, train

STEPS = np.arange(90) % 9
y = np.float32(np.append(STEPS % 2, 5))
SPANS = pd.Series(pd.to_timedelta([*STEPS, None], "s")) + pd.Timedelta(hours=23)
MOMENTS = pd.Timestamp("2024-02-28") + SPANS
DAYS = pd.Series(np.array([*[f"{1500 + 999 * step}-01-01" for step in STEPS], "NaT"], "M8[s]"))


def arrow(series, dtype):
    return pa.table({"t": pa.array(series).cast(dtype)})


FORMS = {
    "moments": [
        *(MOMENTS.dt.as_unit(unit) for unit in ("ns", "s")),
        MOMENTS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        MOMENTS.astype(object),
        MOMENTS.astype("timestamp[ms][pyarrow]"),
        MOMENTS.dt.to_period("s"),
        MOMENTS.to_numpy()[:, None],
        pl.DataFrame({"t": MOMENTS}).cast(pl.Datetime("ms", "Europe/Paris")),
        arrow(MOMENTS, pa.timestamp("s", "UTC")),
    ],
    "days": [
        DAYS,
        DAYS.dt.as_unit("us"),
        DAYS.dt.date,
        arrow(DAYS, pa.date32()),
        arrow(DAYS, pa.date64()),
        pl.DataFrame(arrow(DAYS, pa.date32())),
    ],
    "durations": [
        SPANS,
        SPANS.astype(object),
        SPANS.to_numpy("m8[s]")[:, None],
        pl.DataFrame({"t": SPANS.dt.as_unit("ms")}),
        arrow(SPANS, pa.duration("us")),
    ],
    "times of day": [
        MOMENTS.dt.time,
        arrow(MOMENTS, pa.time32("s")),
        pl.DataFrame(arrow(MOMENTS, pa.time64("us"))),
    ],
}


def table(form):
    return form.rename("t") if isinstance(form, pd.Series) else form


def fit(data):
    return train(data, 1, eta=1, reg_lambda=0, max_depth=9, base_score=0)


@pytest.mark.parametrize("forms", FORMS.values(), ids=FORMS)
def test_every_form_is_the_same_feature(matrix, forms):
    first = matrix(table(forms[0]), y)
    model = xgb.Booster(model_file=fit(first).save_raw())
    for form in map(table, forms):
        assert_array_equal(dense(matrix(form)), dense(first))
        assert_array_equal(model.inplace_predict(form), y)
        assert_array_equal(fit(matrix(form, y)).inplace_predict(table(forms[0])), y)


def test_times_count_nanoseconds():
    frame = pd.DataFrame({"t": pd.to_datetime([5, -7]), "d": pd.to_timedelta([1, 2], "us")})
    assert_array_equal(dense(xgb.DMatrix(frame)), [[5, 1000], [-7, 2000]])


def test_another_kind_of_column_is_refused(tmp_path):
    xgb.DMatrix(table(MOMENTS), y).save_binary(tmp_path / "saved")
    dated = xgb.Booster(model_file=fit(xgb.DMatrix(tmp_path / "saved")).save_raw())
    for other, kind in [(table(SPANS), "durations"), (y[:3, None], "numbers")]:
        with pytest.raises(ValueError, match=f"'t' holds {kind}, but held dates"):
            dated.inplace_predict(other)
    with pytest.raises(ValueError, match="holds dates, but held numbers"):
        fit(xgb.DMatrix(y[:, None], y)).inplace_predict(table(MOMENTS))
    with pytest.raises(ValueError, match="label holds a duration"):
        xgb.DMatrix(y[:, None], SPANS)


def test_a_batch_of_nulls_fits_any_kind(matrix):
    nulls = {"data": pd.DataFrame({"t": [None]}), "label": y[-1:]}
    built = matrix(Batches([nulls, {"data": table(MOMENTS[:-1]), "label": y[:-1]}]))
    assert_array_equal(fit(built).inplace_predict(table(MOMENTS)), y)
    with pytest.raises(ValueError, match="holds numbers, but held dates"):
        matrix(Batches([{"data": pd.DataFrame({"t": [1]})}, {"data": table(MOMENTS)}]))


def test_estimators_take_dates():
    frame = pd.DataFrame({"t": MOMENTS, "x": 1.0})
    assert xgb.XGBClassifier(min_child_weight=0).fit(frame, y).score(frame[:-1], y[:-1]) == 1
