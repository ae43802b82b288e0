"""The one table of workloads."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from fastimpl.runtime.processor import instruction_sets
from suite import jobs, tables
from suite.race import Contender

OURS = Contender("fastimpl")
XGBOOST = {"XGBoost": Contender("xgboost")}
LIGHTGBM = {"LightGBM": Contender("lightgbm")}
PEERS = XGBOOST | LIGHTGBM | {"LightGBM quantized": Contender("lightgbm", {"quantized": True})}
ONEDAL = {"oneDAL": Contender("daal4py")}
REFERENCE = {"refimpl": Contender("refimpl")}
ONE_THREAD = {"one thread": Contender("fastimpl", {"n_jobs": 1})}
AVX2 = {"AVX2": Contender("fastimpl", isa="avx2")} if "avx512" in instruction_sets() else {}
DROPOUT = {"rate_drop": 0.1}
VECTOR = {"multi_strategy": "multi_output_tree"}
LINEAR = {"booster": "gblinear", "reg_lambda": 0.001}


@dataclass(frozen=True)
class Workload:
    """The time of the fastest of `peers`, over ours, should reach `target`."""

    name: str
    title: str  # "{rows}" and the options' names are filled in
    target: float | None
    job: Callable
    table: Callable
    rows: int
    options: dict = field(default_factory=dict)
    peers: dict = field(default_factory=lambda: PEERS)
    others: dict = field(default_factory=lambda: AVX2)  # timed and shown, but no part of the ratio
    ours: Contender = OURS
    model: dict | None = None  # settings of the XGBoost model that all contenders load
    on_devices: bool = False  # each usable device joins `others`
    large: bool = False  # only with --large

    @property
    def has_loss(self):
        return self.job in (jobs.fit, jobs.refresh, jobs.cross_validate, jobs.classifier)


def fit(name, title, table, rows, target=2, *, job=jobs.fit, large=False, **options):
    title, options = f"{title}, {{rounds:,}} rounds", {"rounds": 100} | options
    return Workload(f"fit-{name}", title, target, job, table, rows, options, large=large)


def dense(name, rows, depth, rounds=100, *, large=False):
    title, target = f"Dense {{rows:,}} x 28, depth {depth}", 2.5 if rounds == 100 else 2
    options = {"max_depth": depth, "rounds": rounds, "large": large}
    return with_onedal(
        fit(f"dense-{name}-depth{depth}", title, tables.dense, rows, target, **options)
    )


def with_onedal(workload):
    """oneDAL fits depth-wise on complete, dense numbers, and scores any numeric splits."""
    return replace(workload, peers=workload.peers | ONEDAL)


def leaf_wise(leaves):
    return {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": leaves}


def scoring(name, title, target, table, rows, model=None, *, job=jobs.predict, others=AVX2, **kw):
    return Workload(name, title, target, job, table, rows, kw, XGBOOST, others, model=model or {})


def against_ourselves(name, title, target, peers, ours=OURS):
    options = {"rounds": 100}
    return Workload(name, title, target, jobs.fit, tables.dense, 10**6, options, peers, {}, ours)


def on_devices(name, title, job, **options):
    return Workload(
        f"devices-{name}", title, None, job, tables.dense, 100_000, options, REFERENCE, {},
        on_devices=True,
    )  # fmt: skip


def columns(table, count):
    return partial(table, columns=count)


def classes(count):
    return partial(tables.classes, n_classes=count)


def survival(kind):
    return partial(tables.survival, objective=f"survival:{kind}")


# fmt: off
WORKLOADS = [
    dense("100k", 100_000, 6),
    dense("100k", 100_000, 10),
    dense("1m", 10**6, 6),
    dense("1m", 10**6, 10),
    dense("5m", 5 * 10**6, 6, large=True),
    dense("5m", 5 * 10**6, 10, large=True),
    dense("1000rounds", 10**6, 6, 1000, large=True),
    dense("1000rounds", 100_000, 10, 1000, large=True),
    fit("missing", "Dense {rows:,} x 50, 30% missing", tables.missing, 200_000, 2.5),
    fit("repeated", "Dense {rows:,} x 21, repeated values", tables.repeated, 400_000, 2.5),
    fit("flights", "Flights (real), {rows:,} x 10", tables.flights, 307_346),
    fit("leaves31", "Leaf-wise {rows:,} x 28, 31 leaves", tables.dense, 300_000, 2.5,
        **leaf_wise(31)),
    fit("leaves255", "Leaf-wise {rows:,} x 28, 255 leaves", tables.dense, 200_000, 2.5,
        **leaf_wise(255)),
    fit("wide300", "Wide {rows:,} x 300", columns(tables.dense, 300), 50_000, rounds=30),
    fit("wide2000", "Wide {rows:,} x 2,000", columns(tables.dense, 2000), 10_000, rounds=10),
    fit("sparse5k", "Sparse {rows:,} x 5,000", columns(tables.sparse, 5000), 100_000, rounds=10),
    fit("sparse1m", "Sparse {rows:,} x 1,000,000", columns(tables.sparse, 10**6), 100_000,
        rounds=10, large=True),
    with_onedal(fit("classes5", "5 classes, {rows:,} x 28", classes(5), 100_000, 2.5, rounds=40)),
    with_onedal(
        fit("classes100", "100 classes, {rows:,} x 28", classes(100), 20_000, 2.5, rounds=10)),
    with_onedal(fit("small500", "Small {rows:,} x 28", tables.dense, 500, 2.5, rounds=300)),
    with_onedal(fit("small2000", "Small {rows:,} x 28", tables.dense, 2000, 2.5, rounds=300)),
    fit("small-leaves31", "Small {rows:,} x 28, 31 leaves", tables.dense, 2000, 2.5, rounds=300,
        **leaf_wise(31)),
    with_onedal(fit("small5000", "Small {rows:,} x 28", tables.dense, 5000, 2.5, rounds=300)),
    fit("ranking", "Ranking {rows:,} x 40", tables.ranking, 100_000, rounds=50),
    fit("categorical", "Frame {rows:,} x 28, 10 categorical", tables.categorical, 200_000),
    replace(fit("sampling", "Row and column sampling, {rows:,} x 28", tables.dense, 300_000,
                subsample=0.7, colsample_bytree=0.7), peers=XGBOOST | LIGHTGBM),
    replace(fit("approx", "`approx`, {rows:,} x 28", tables.dense, 100_000, rounds=30,
                tree_method="approx"), peers=XGBOOST, others=AVX2 | LIGHTGBM),
    *(
        replace(fit(f"{kind}-{size}", f"`survival:{kind}`, {{rows:,}} x 28", survival(kind), rows),
                peers=XGBOOST)
        for kind in ("aft", "cox") for size, rows in (("small", 5000), ("large", 300_000))
    ),
    *(
        replace(fit(f"{name}-{size}", f"{title}, {{rows:,}} x 28", tables.dense, rows, target,
                    **options), peers=XGBOOST)
        for name, title, target, options in (("dropout", "Dropout", 2, DROPOUT),
                                             ("linear", "Linear", 1, LINEAR))
        for size, rows in (("small", 5000), ("large", 200_000))
    ),
    *(
        replace(fit(f"vector-{size}", "Vector leaves, 5 classes, {rows:,} x 28", classes(5), rows,
                    rounds=40, **VECTOR), peers=XGBOOST)
        for size, rows in (("small", 5000), ("large", 200_000))
    ),
    replace(fit("linear-sparse", "Linear, sparse {rows:,} x 5,000", columns(tables.sparse, 5000),
                100_000, 1, **LINEAR), peers=XGBOOST),
    *(
        replace(fit(f"exact{rows}", "`exact`, {rows:,} x 28", tables.dense, rows, rounds=rounds,
                    tree_method="exact"), peers=XGBOOST, others={})
        for rows, rounds in ((2000, 100), (200_000, 10))
    ),
    *(
        replace(fit(f"refresh{rows}", "Refresh and prune, {rows:,} x 28", tables.dense, rows,
                    job=jobs.refresh), peers=XGBOOST, others={})
        for rows in (2000, 200_000)
    ),
    fit("cv", "`cv`, 3 folds of {rows:,} x 28", tables.dense, 100_000, job=jobs.cross_validate,
        rounds=50),
    fit("classifier", "`XGBClassifier`, pandas {rows:,} x 28, early stopping", tables.frame,
        100_000, job=jobs.classifier, rounds=200),
    against_ourselves("threads-busy", "Fit of {rows:,} rows beside a busy process", 1 / 1.3,
                      ONE_THREAD, OURS._replace(busy=True)),
    against_ourselves("threads-scaling", "Fit of {rows:,} rows on two threads", None,
                      ONE_THREAD, OURS._replace(options={"n_jobs": 2})),
    against_ourselves("rows-scaling", "Fit of {rows:,} rows", 1 / 12,
                      {"a tenth of the rows": OURS._replace(row_share=0.1)}),
    *(
        Workload(f"matrix-{container.lower()}", "`QuantileDMatrix` from {container}, {rows:,} x 28",
                 3, jobs.quantile_matrix, tables.dense, 300_000, {"container": container}, XGBOOST)
        for container in ("NumPy", "pandas", "polars", "Arrow", "CSR")
    ),
    with_onedal(
        scoring("predict-depth6", "Predict {rows:,} rows, depth 6", 3, tables.dense, 200_000,
                others=AVX2 | {"CatBoost": Contender("catboost")})),
    with_onedal(
        scoring("predict-missing", "Predict {rows:,} rows, 30% missing", 3, tables.missing,
                200_000)),
    with_onedal(
        scoring("predict-depth10", "Predict {rows:,} rows, depth 10", 2, tables.dense, 200_000,
                {"max_depth": 10})),
    with_onedal(
        scoring("predict-depth16", "Predict {rows:,} rows, depth 16", 2, tables.dense, 200_000,
                {"max_depth": 16, "rounds": 40})),
    *(
        with_onedal(
            scoring(f"predict-missing-depth{depth}",
                    f"Predict {{rows:,}} rows, 30% missing, depth {depth}", 2, tables.missing,
                    200_000, {"max_depth": depth, "rounds": rounds}))
        for depth, rounds in ((10, 100), (16, 20))
    ),
    with_onedal(
        scoring("predict-leaves255", "Predict {rows:,} rows, 255 leaves", 2, tables.dense, 200_000,
                leaf_wise(255))),
    scoring("predict-categorical", "Predict {rows:,} rows, categories", 2, tables.categorical,
            200_000),
    scoring("predict-classes", "Predict {rows:,} rows, 20 classes", 4, classes(20), 100_000,
            {"rounds": 10}),
    scoring("predict-wide", "Predict {rows:,} x 500", 4, columns(tables.dense, 500), 10_000),
    scoring("predict-wide2000", "Predict {rows:,} x 2,000", 4, columns(tables.dense, 2000), 10_000),
    scoring("predict-sparse", "Predict sparse {rows:,} x 1,000", 4, columns(tables.sparse, 1000),
            200_000),
    *(
        scoring(f"predict-{name}{suffix}", f"Predict {{rows:,}} rows, {title}", target, table, rows,
                model, others=others)
        for name, title, target, table, model in (
            ("dropout", "after dropout", 2, tables.dense, DROPOUT),
            ("vector", "vector leaves of 5 classes", 2, classes(5), VECTOR),
            ("linear", "linear", 1, tables.dense, LINEAR),
            ("exact", "after `exact`", 2, tables.dense, {"tree_method": "exact", "rounds": 30}),
            ("refresh", "after refresh and prune", 2, tables.dense, {"job": jobs.refresh}),
            ("aft", "`survival:aft`", 2, survival("aft"), {}),
            ("cox", "`survival:cox`", 2, survival("cox"), {}),
        )
        for suffix, rows, others in (("-small", 2000, {}), ("", 200_000, AVX2))
    ),
    Workload("read-svmlight", "Read {rows:,} x 28 from SVMlight", 2, jobs.read_svmlight,
             tables.dense, 100_000, peers=XGBOOST, others={}),
    *(
        scoring(f"predict-ranges-{container.lower()}",
                "Predict {rows:,} rows from {container} after each of 100 rounds", 2, tables.dense,
                10_000, job=jobs.predict_stages, container=container)
        for container in ("NumPy", "DMatrix")
    ),
    scoring("row-numpy", "One row from NumPy, {calls:,} calls", 10, tables.dense, 50_000,
            job=jobs.predict_rows, calls=1000),
    scoring("row-1000trees", "One row from NumPy, 1,000 trees, {calls:,} calls", 10, tables.dense,
            50_000, {"rounds": 1000}, job=jobs.predict_rows, calls=1000),
    scoring("row-pandas", "One row from pandas, {calls:,} calls", 5, tables.frame, 50_000,
            job=jobs.predict_rows, calls=200),
    scoring("shap-values", "SHAP values of {explained:,} rows", 3, tables.dense, 50_000,
            job=jobs.explain, kind="pred_contribs", explained=2000),
    scoring("shap-row", "SHAP values of one row", 3, tables.dense, 50_000, job=jobs.explain,
            kind="pred_contribs", explained=1),
    scoring("shap-interactions", "SHAP interactions of {explained:,} rows", 3, tables.dense, 50_000,
            job=jobs.explain, kind="pred_interactions", explained=500),
    *(
        scoring(f"file-{action}-{suffix}", f"{action.title()} a `.{suffix}` file of 300 trees", 1,
                tables.dense, 10_000, {"rounds": 300}, job=jobs.model_file, others={},
                action=action, suffix=suffix)
        for action in ("save", "replace", "load") for suffix in ("ubj", "json")
    ),
    scoring("file-pickle", "Pickle and unpickle 300 trees", 2, tables.dense, 10_000,
            {"rounds": 300}, job=jobs.pickled, others={}),
    Workload("import", "Start Python and import", 1, jobs.start_up, tables.dense, 0, {}, XGBOOST,
             {}),
    on_devices("cuts", "Cuts of {rows:,} x 28", jobs.cuts),
    on_devices("fit", "Fit {rows:,} x 28, {rounds} rounds", jobs.fit, rounds=10),
    on_devices("predict", "Predict {rows:,} rows, {rounds} trees", jobs.predict_own, rounds=10),
]
# fmt: on
