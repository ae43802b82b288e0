"""Model files: XGBoost's document, as JSON or UBJSON, with our own state in its attributes."""

import json
import os
import re
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from fastimpl.data.schema import Schema
from fastimpl.formats import configuration, state, ubjson  # type: ignore[attr-defined]
from fastimpl.formats.leaf_weights import read_weights
from fastimpl.formats.levels import drop_garbled, read_levels, with_legacy_levels, write_levels
from fastimpl.formats.linear import NO_FOREST, read_linear, write_linear
from fastimpl.formats.packing import pack, require, unpack
from fastimpl.formats.records import Records
from fastimpl.formats.tree_state import with_remainders, with_weights
from fastimpl.formats.vector_leaves import pack_vectors, tree_records, unpack_vectors
from fastimpl.model.ensemble import Model, initial_score
from fastimpl.model.tree import regrouped
from fastimpl.model.vectors import are_vectors, as_round, shape_numbers, shapes
from fastimpl.objectives import make_objective
from fastimpl.params import Params, parse_params
from fastimpl.params.table import MAX_OUTPUTS, PORTABLE
from fastimpl.runtime.errors import FileError, XGBoostError, warn
from fastimpl.runtime.files import PathLike, write_atomically

type ModelSource = PathLike | bytes | bytearray

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
# XGBoost spells every float with a capital E, and other writers of JSON do not.
_WRITTEN_BY_XGBOOST = re.compile(rb'"base_weights":\[-?[\d.]+E')
# It leaves a backslash before "u" unescaped, and uses that escape for control characters only.
_BACKSLASH = re.compile(rb"\\(?:\\|(?=u)(?!u00[01][0-9a-f]))")


def save(model: Model, params: Params, path: PathLike) -> None:
    """Write a model file atomically, in the format that the path's extension names."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"fname must be a string or os PathLike, not {type(path).__name__}.")
    form = os.path.splitext(path)[1][1:].lower()
    if form not in ("json", "ubj"):
        form = "ubj"
        warn("Saving model in the UBJSON format as default; end the name in .json or .ubj.")
    write_atomically(path, encode(model, params, form))


def load(source: ModelSource) -> tuple[Model, Params]:
    """Read a model from a path or from bytes. The content decides the format, not the extension."""
    if isinstance(source, bytes | bytearray | memoryview):
        return decode(bytes(source) if isinstance(source, memoryview) else source, "the buffer")
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"Unknown file type: {type(source).__name__}; pass a path or bytes.")
    try:
        with open(os.path.expanduser(source), "rb") as file:
            raw = file.read()
    except OSError as error:
        raise FileError(error.errno, error.strerror, os.fspath(source)) from None
    return decode(raw, repr(os.fspath(source)))


def encode(model: Model, params: Params, form: str) -> bytearray:
    """Return the bytes of a model file. `form` is "ubj" or "json"."""
    if form == "ubj":
        return ubjson.dumps(_write_document(model, params))
    if form != "json":
        raise XGBoostError(f"Unknown model format: {form!r}; pass 'ubj' or 'json'.")
    import orjson

    document = _write_document(model, params)
    return bytearray(orjson.dumps(document, Records.as_dicts, orjson.OPT_SERIALIZE_NUMPY))


def decode(raw: bytes | bytearray, label: str) -> tuple[Model, Params]:
    """Parse and validate the bytes of a model file. `label` names their source in errors."""
    try:
        return _read_document(_parse(raw))
    except _MALFORMED as error:
        fault = str(error) if isinstance(error, ValueError) else f"it is malformed ({error!r})"
        raise XGBoostError(f"Cannot load a model from {label}: {fault:.400}") from None


def _parse(raw: bytes | bytearray) -> Any:
    if raw.startswith(b"\xef\xbb\xbf"):  # Some Windows editors add a byte order mark.
        raw = raw[3:]
    if not re.match(rb'\s*\{\s*"', raw):
        require(raw[:1] in b"{", "it is neither JSON nor UBJSON")
        return ubjson.loads(raw, table_key="trees")
    import orjson

    if b"\\u" in raw and _WRITTEN_BY_XGBOOST.search(raw):
        raw = _BACKSLASH.sub(rb"\\\\", raw)
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        return json.loads(raw)  # XGBoost writes NaN and Infinity, which strict JSON lacks.


def _write_document(model: Model, params: Params) -> dict[str, Any]:
    schema, trees = model.schema, model.trees
    biases = {key: np.array(values, np.float32) for key, values in model.objective_state.items()}
    if any(own[0].is_vector for own in model.rounds if own):
        records = pack_vectors(trees, schema.n_features, model.n_outputs)
    else:
        records = pack(trees, schema.n_features)
    learner = {
        "feature_names": list(schema.names or ()),
        "feature_types": list(schema.types or ()),
        "gradient_booster": {
            "model": {
                "cats": write_levels(schema),
                "gbtree_model_param": configuration.write_forest(model, params),
                "iteration_indptr": [0, *accumulate(map(len, map(shapes, model.rounds)))],
                "tree_info": [int(tree.output) for tree in shapes(trees)],
                "trees": records,
            },
            "name": "gbtree",
        },
        "learner_model_param": configuration.write_shape(model, params, for_file=True),
        "objective": configuration.write_objective(params) | biases,
    }
    if params.is_linear:
        learner["gradient_booster"] = write_linear(model, model.linear_weights())
    attributes = state.sealed(learner, model.attributes, state.write_state(model, params, records))
    return {
        "learner": {"attributes": attributes, **learner},
        "version": configuration.XGBOOST_VERSION,
    }


def _read_document(document: dict[str, Any]) -> tuple[Model, Params]:
    stored, learner = state.read_state(document), document["learner"]
    booster, shape = learner["gradient_booster"], learner["learner_model_param"]
    require(booster["name"] in ("gbtree", "dart", "gblinear"), "its kind of booster is unknown")
    is_linear = booster["name"] == "gblinear"
    # Older releases of XGBoost wrap the trees of a model with dropout in a record of their own.
    forest: Any = NO_FOREST if is_linear else booster.get("gbtree", booster)["model"]
    records = tree_records(forest["trees"])
    params = _read_params(learner, forest, stored, bool(records.count or is_linear))
    n_outputs = params.num_class or int(shape.get("num_target", 1))
    require(1 <= n_outputs <= MAX_OUTPUTS, f"it has {n_outputs} outputs, not 1 to {MAX_OUTPUTS}")

    cats = forest.get("cats", {"enc": []})
    garbled = [] if stored.state else drop_garbled(cats, document.get("version", ()))
    levels, level_dtypes = read_levels(cats)
    plain_schema = {
        "n_features": int(shape["num_feature"]),
        "names": learner.get("feature_names"),
        "types": learner.get("feature_types"),
        "levels": levels | stored.state.get("levels", {}),
        "level_dtypes": level_dtypes,
        "times": stored.state.get("times", {}),
    }
    schema = Schema.from_plain(plain_schema)

    objective = make_objective(params)
    biases = {k: list(v) for k, v in learner["objective"].items() if k in ("ti+", "tj-")}
    objective.load_state(biases)
    base_score = initial_score(parse_params({"base_score": shape["base_score"]}), n_outputs)
    rounds = _read_rounds(forest, records, schema.n_features, n_outputs)
    if not stored.is_sealed and "leaf_weights" in records.columns:  # Go on as the model left off.
        strategy = "multi_output_tree" if are_vectors(rounds[-1]) else "one_output_per_tree"
        params = params.updated({"multi_strategy": strategy})
    of_trees = state.about_trees(stored, learner, records)
    if text := of_trees.get("leaf_weights"):
        rounds = regrouped(read_weights(chain.from_iterable(rounds), text), rounds)
    rounds = with_remainders(rounds, of_trees.get("remainders", ()))
    if dropout := booster.get("weight_drop") or forest.get("weight_drop"):
        numbers = shape_numbers([*chain.from_iterable(rounds)])
        if len(dropout) == records.count:  # The outputs of a vector tree share its weight.
            dropout = [dropout[number] for number in numbers]
        rounds = with_weights(rounds, dropout, apply=True)
    else:
        rounds = with_weights(rounds, of_trees.get("weights", ()), apply=False)
    if garbled:  # Without the legacy rules, text is refused and not read by a frame's own codes.
        warn(
            f"XGBoost before 3.4 garbled accented categories, so the model knows only the codes of "
            f"{', '.join(map(schema.label, garbled)):.300}. Pass the codes that training had."
        )
    elif not stored.state or stored.state.get("legacy_levels"):
        schema = with_legacy_levels(schema, chain.from_iterable(rounds))
    model = Model(schema, base_score, rounds, stored.attributes, objective.state())
    if is_linear:
        model.linear, model.rounds = read_linear(booster["model"], schema.n_features, n_outputs)
    model.estimator = dict(stored.state.get("estimator", {}))
    model.arithmetic = of_trees.get("arithmetic")
    return model, params


def _read_params(
    learner: dict[str, Any], forest: dict[str, Any], stored: state.Stored, is_trained: bool
) -> Params:
    """Return the training parameters. Those that XGBoost may have edited replace the state's."""
    shape = learner["learner_model_param"]
    known = *PORTABLE, "updater", "refresh_leaf"
    ours = {k: v for k, v in stored.state.get("params", {}).items() if k in known}
    theirs = configuration.read_objective(learner["objective"]) | {"num_class": shape["num_class"]}
    ours.pop("booster", None)
    if learner["gradient_booster"]["name"] == "gblinear":
        theirs["booster"] = "gblinear"
    if not stored.is_sealed:
        theirs["num_parallel_tree"] = forest["gbtree_model_param"].get("num_parallel_tree")
        if shape.get("boost_from_average") == "0" and not is_trained:
            theirs["base_score"] = shape["base_score"]
    return parse_params(theirs | ours if stored.is_sealed else ours | theirs)


def _read_rounds(
    forest: dict[str, Any], records: Records, n_features: int, n_outputs: int
) -> list[list[Any]]:
    outputs, declared = list(forest["tree_info"]), forest["gbtree_model_param"]
    require(records.count == len(outputs) == int(declared["num_trees"]), "trees are missing")
    require(
        all(type(output) is int and 0 <= output < n_outputs for output in outputs),
        "a tree adds to an unknown output",
    )
    has_vectors = "leaf_weights" in records.columns
    per_round = (1 if has_vectors else n_outputs) * int(declared.get("num_parallel_tree", 1))
    bounds = forest.get("iteration_indptr") or range(0, records.count + 1, per_round)
    spans = list(pairwise(bounds))
    is_whole = bounds[0] == 0 and bounds[-1] == records.count and all(a < b for a, b in spans)
    require(is_whole, "its rounds are not whole")
    if has_vectors:
        forests = unpack_vectors(records, outputs, n_features, n_outputs)
        is_whole = all(len(set(map(len, forests[a:b]))) == 1 for a, b in spans)
        require(is_whole, "a round has a mixture of scalar and vector leaves")
        rounds = [as_round(forests[a:b]) for a, b in spans]
    else:
        trees = unpack(records, outputs, n_features)
        rounds = [trees[a:b] for a, b in spans]
    require(all(len(own) % n_outputs == 0 for own in rounds), "its rounds are not whole")
    return rounds
