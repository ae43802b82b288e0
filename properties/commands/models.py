"""`lockstep reproduce`, `lockstep diff` and `lockstep fingerprint`."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from rich.console import Console

from properties.commands import reports
from properties.differences import model_difference
from properties.fingerprinting import VERSION, fingerprint, open_model


def register(commands: Any) -> None:
    again = commands.add_parser(
        "reproduce", help="train a model again from its table; the exit status is 1 if it differs"
    )
    again.set_defaults(command=_reproduce)
    add = again.add_argument
    add("model", type=Path, metavar="MODEL", help="a model file, which holds the parameters")
    add("data", type=Path, metavar="DATA", help="the training table, as CSV or Parquet")
    repeated = {"action": "append", "metavar": "COLUMN"}
    add("--label", required=True, help="the labels; repeat it for several targets", **repeated)
    add("--weight", metavar="COLUMN", help="the row weights")
    add("--query", metavar="COLUMN", help="the query ids of a ranking model")
    add("--groups", metavar="COLUMN", help="the groups that an automatic estimator was given")
    add("--margin", default=[], help="the base margins; repeat it for several outputs", **repeated)
    add(
        "--ignore",
        default=[],
        help="no feature, if the model's are unnamed; may be repeated",
        **repeated,
    )
    add("--from-round", type=int, default=0, metavar="N", help="take the first N rounds as given")
    add("--device", default="cpu", help="cpu (the default), cuda[:N] or sycl[...]")
    add("--target", default="fastimpl", choices=("fastimpl", "refimpl"), help="what trains again")
    reports.add_options(again, "a record")

    diff = commands.add_parser(
        "diff", help="compare two models; the exit status is 1 if they differ"
    )
    diff.set_defaults(command=_diff)
    diff.add_argument("files", nargs=2, type=Path, metavar="MODEL", help="ours or XGBoost's")

    show = commands.add_parser("fingerprint", help="print a model's fingerprint")
    show.set_defaults(command=_fingerprint)
    show.add_argument("model", type=Path, metavar="MODEL", help="a model file, ours or XGBoost's")
    show.add_argument(
        "--version", type=int, choices=(1, VERSION), default=VERSION, help="1 is that of 0.1.0"
    )


def _reproduce(options: argparse.Namespace, console: Console) -> int:
    # The other commands must run where the readers of tables are not installed.
    from properties.audit.reproduction import Columns, reproduce

    columns = Columns(**{field.name: getattr(options, field.name) for field in fields(Columns)})
    record = reproduce(
        options.model, options.data, columns, options.target, options.device, options.from_round
    )
    reports.write(options, record)
    rows = f"{record.data['training_rows']:,} rows"
    if record.divergence:
        console.print(f"Training on these {rows} gives another model.", style="bold red")
        console.print(f"First divergence, new against stored: {record.divergence}")
    else:
        console.print(f"Reproduced from {rows}: {record.model['fingerprint']}", style="green")
    for note in record.notes:
        console.print(note)
    return int(record.divergence is not None)


def _diff(options: argparse.Namespace, console: Console) -> int:
    first, second = map(open_model, options.files)
    if divergence := model_difference(first, second):
        console.print(f"The models differ. First divergence: {divergence}")
    else:
        console.print(f"The models are the same: {fingerprint(first)}")
    return int(divergence is not None)


def _fingerprint(options: argparse.Namespace, console: Console) -> int:
    console.print(fingerprint(options.model, options.version))
    return 0
