"""`lockstep reproduce`, as an auditor runs it."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

import fastimpl
from fastimpl.callback import LearningRateScheduler
from properties import fingerprint
from properties.cli import main

FEATURES = ["size", "count", "town", "floor", "is_new"]
PARAMS = {"max_depth": 3, "colsample_bynode": 0.8, "seed": 3}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def table():
    rng, n = np.random.default_rng(0), 600
    towns = ["Zürich", "NA", "Århus", "Bath, UK", "Évry"]
    table = pd.DataFrame(
        {
            "size": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(size=n)),
            "count": rng.integers(9, size=n),
            "town": pd.Categorical.from_codes(rng.integers(-1, 5, n), towns),
            "floor": pd.Categorical(rng.integers(3, size=n), [2, 0, 1]),
            "is_new": rng.random(n) < 0.5,
        }
    )
    price = table["size"].fillna(3) + table["town"].cat.codes % 3 + table["is_new"]
    price += (table["floor"] == 1) + rng.normal(size=n)
    sold = np.where(price > 3, "sold", "kept")
    return table.assign(price=price, sold=sold, w=rng.uniform(0.5, 2, n), m=rng.normal(size=n))


def reproduce(model, table, arguments, **saving):
    """Save the model and the table, and return the command's status."""
    model.save_model("model.json")
    table.to_csv("data.csv", **{"index": False} | saving)
    return main(["reproduce", "model.json", "data.csv", *arguments.split()])


def trained(table, rounds=4, params=PARAMS, **options):
    return fastimpl.train(
        params, fastimpl.DMatrix(table[FEATURES], table["price"]), rounds, **options
    )


@pytest.mark.parametrize("target", ["fastimpl", "refimpl"])
def test_shuffled_rows_on_threads_reproduce_and_five_changed_labels_do_not(table, target, device):
    shuffled = table.sample(frac=1, random_state=0)
    model = fastimpl.XGBClassifier(n_estimators=5, n_jobs=3, **PARAMS)
    model.fit(shuffled[FEATURES], shuffled["sold"], sample_weight=shuffled["w"])
    device = device if target == "fastimpl" else "cpu"
    arguments = f"--label sold --weight w --target {target} --device {device} --json r.json"
    assert reproduce(model, table, arguments) == 0
    record = json.loads(Path("r.json").read_text())
    assert record["verdict"] == "reproduced" and record["parameters"]["max_depth"] == 3
    assert record["model"]["fingerprint"] == record["run"]["fingerprint"] == fingerprint(model)
    assert record["data"]["sha256"] == hashlib.sha256(Path("data.csv").read_bytes()).hexdigest()

    table.loc[:4, "sold"] = np.where(table.loc[:4, "sold"] == "sold", "kept", "sold")
    assert reproduce(model, table, arguments) == 1
    record = json.loads(Path("r.json").read_text())
    assert record["verdict"] == "differs" and record["divergence"]["stage"] == "gradients"


@pytest.mark.parametrize(
    "saving",
    [
        {"sep": ";", "decimal": ",", "encoding": "cp1252"},
        {"sep": "\t", "encoding": "utf-16", "lineterminator": "\r\n"},
        {"encoding": "utf-8-sig", "index": True, "na_rep": "#N/A", "quoting": 1},
    ],
)
def test_csv_as_people_save_it_gives_the_same_verdict(table, saving):
    assert reproduce(trained(table), table.iloc[:, ::-1], "--label price", **saving) == 0


def test_grouped_digits_other_case_and_decomposed_accents_give_the_same_verdict(table):
    table["size"] = (table["size"] * 1000 - 500).round(1)
    typed = table.assign(town=table["town"].str.normalize("NFD"))
    typed["size"] = table["size"].map("{:,}".format, na_action="ignore")
    typed["size"] = typed["size"].str.replace("-", "\N{MINUS SIGN}")
    assert reproduce(trained(table), typed.rename(columns=str.upper), "--label price") == 0


def test_parquet_with_margins_several_targets_and_unnamed_features(table):
    X, y = table[["size", "count"]].to_numpy(), table[["price", "w"]]
    data = fastimpl.DMatrix(X, y, base_margin=table[["m", "m"]].to_numpy())
    fastimpl.train(PARAMS, data, 3).save_model("model.ubj")
    table.drop(columns=FEATURES[2:]).to_parquet("data.parquet")
    command = "reproduce model.ubj data.parquet --label price --label w --margin m --margin m"
    assert main([*command.split(), "--ignore", "sold"]) == 0


@pytest.mark.parametrize("target", ["fastimpl", "refimpl"])
def test_dates_and_large_numbers_keep_all_their_digits(table, target):
    steps = pd.to_timedelta(table["count"] * 1001, "us")
    when = (pd.Timestamp("2024-01-31", tz="Europe/Paris") + steps).mask(table["size"].isna())
    X = pd.DataFrame({"when": when, "id": 2**60 + table["floor"].astype(int), "wait": steps})
    X["at"] = (pd.Timestamp(0) + pd.to_timedelta(table["w"].round(1), "h")).dt.time
    y = table["price"] + table["count"]
    model = fastimpl.XGBRegressor(n_estimators=3).fit(X, y)
    assert reproduce(model, X.assign(y=y), f"--label y --target {target}") == 0
    X.assign(y=y).to_parquet("data.parquet")
    assert main(["reproduce", "model.json", "data.parquet", "--label", "y"]) == 0


@pytest.mark.parametrize("target", ["fastimpl", "refimpl"])
def test_survival_times_are_read_as_two_bounds(table, target):
    days, kind = np.exp(table["price"] / 3), table["count"] % 4
    table["from"], table["to"] = days * (kind > 0), days * np.array([1, 1, 1.7, np.inf])[kind]
    bounds = {"label_lower_bound": table["from"], "label_upper_bound": table["to"]}
    params = PARAMS | {"objective": "survival:aft"}
    model = fastimpl.train(params, fastimpl.DMatrix(table[FEATURES], **bounds), 3)
    assert reproduce(model, table, f"--label from --label to --target {target}") == 0


@pytest.mark.parametrize("target", ["fastimpl", "refimpl"])
@pytest.mark.parametrize(
    "params",
    [{"booster": "dart", "rate_drop": 0.5}, {"booster": "gblinear"}, {"tree_method": "exact"}],
)
def test_other_kinds_of_model(table, params, target):
    model = fastimpl.train(params, fastimpl.DMatrix(table[["size", "count"]], table["price"]), 4)
    assert reproduce(model, table, f"--label price --target {target}") == 0
    table.loc[0, "size"] = 99
    assert reproduce(model, table, f"--label price --target {target}") == 1


def test_an_automatic_search_is_repeated(table):
    model = fastimpl.AutoClassifier(effort=0.2, max_depth=6, random_state=4)
    model.fit(table[FEATURES], table["sold"], sample_weight=table["w"], groups=table["count"], cv=2)
    arguments = "--label sold --weight w --groups count"
    assert reproduce(model, table[::-1], arguments) == 0
    table.loc[:4, "w"] = 9
    assert reproduce(model, table, arguments) == 1


def test_a_ranker_is_reproduced_from_scattered_queries(table):
    table = table.assign(grade=table["price"].clip(0, 4) // 1, q=np.arange(len(table)) % 12)
    table["w"] = table["q"] + 1
    rows = table.sort_values("q", kind="stable")
    model = fastimpl.XGBRanker(n_estimators=3)
    model.fit(rows[FEATURES], rows["grade"], qid=rows["q"], sample_weight=np.arange(12) + 1)
    assert reproduce(model, table, "--label grade --query q --weight w") == 0


@pytest.mark.parametrize("target", ["fastimpl", "refimpl"])
def test_early_stopping_on_held_out_rows_with_a_marker(table, target, capsys):
    model = fastimpl.XGBClassifier(validation_fraction=0.3, early_stopping_rounds=2, missing=4)
    model.fit(table[FEATURES], table["sold"], verbose=False)
    assert reproduce(model, table[::-1], f"--label sold --target {target}") == 0
    assert f"That round {model.best_iteration} is the best was taken" in capsys.readouterr().out


def test_a_resumed_model_is_checked_whole_or_from_where_its_data_changed(table, capsys):
    assert reproduce(trained(table, xgb_model=trained(table)), table, "--label price") == 0
    model = trained(table, xgb_model=trained(table[:200], 2))
    assert reproduce(model, table, "--label price") == 1
    assert reproduce(model, table, "--label price --from-round 2") == 0
    assert "The first 2 rounds were taken from the file" in capsys.readouterr().out


def test_it_says_what_a_file_cannot_tell(table, capsys):
    scheduled = trained(table, callbacks=[LearningRateScheduler([0.5, 0.4, 0.3, 0.2, 0.2])])
    assert reproduce(scheduled, table, "--label price") == 1
    assert "and the last round 0.2: there was a schedule" in capsys.readouterr().out
    custom = trained(table, obj=lambda m, data: (m - data.get_label(), np.ones_like(m)))
    assert reproduce(custom, table, "--label price") == 1
    assert "suggests a custom objective" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("column", "cell", "text"),
    [
        ("size", "12 m2", "line 9, column 'size': '12 m2' is not a plain number"),
        ("count", "1,234", "could mark thousands or decimals"),
        ("town", "Oslo", "'Oslo' is not among the model's categories"),
        ("price", "", "line 9, column 'price': '' is missing"),
    ],
)
def test_a_cell_that_cannot_be_read_is_named(table, column, cell, text, capsys):
    model, table = trained(table), table.astype(object)
    table.loc[7, column] = cell
    with pytest.raises(SystemExit, match="2"):
        reproduce(model, table, "--label price")
    assert text in capsys.readouterr().err


def test_xgboosts_model_and_an_absent_column_are_refused(table, capsys):
    theirs = xgboost.XGBRegressor(n_estimators=1).fit(table[["size"]], table["price"])
    for model, text in (
        (theirs, "another library"),
        (trained(table), "lacks the columns ['town']"),
    ):
        with pytest.raises(SystemExit, match="2"):
            reproduce(model, table.drop(columns="town"), "--label price")
        assert text in capsys.readouterr().err


def test_swapped_arguments_are_named(table, capsys):
    table.to_csv("data.csv")
    with pytest.raises(SystemExit, match="2"):
        main(["reproduce", "data.csv", "data.csv", "--label", "price"])
    assert "'data.csv' as the model" in capsys.readouterr().err


def test_the_page_keeps_names_as_text_and_holds_no_rows(table):
    table["<script>"] = "secret"
    assert reproduce(trained(table), table, "--label price --html r.html") == 0
    page = Path("r.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page and "secret" not in page
