"""Fingerprints: hashes that are equal only if two models predict alike."""

import hashlib
import json
import os
from dataclasses import asdict
from typing import Any

import fastimpl
from fastimpl.foreign.reading import is_model
from properties.models import Model, Tree, Usage, read_model

VERSION = 2


def fingerprint(model: Any, version: int = VERSION) -> str:
    """Return "v2:" and the SHA-256 of all that a model's predictions depend on.

    That is its intercept, trees, objective, feature names, categories, missing markers, class
    labels and best round. Node statistics count too, and other parameters and attributes do not.

    Parameters
    ----------
    model
        A booster or an estimator, ours or XGBoost's, a `refimpl` model, or a model file's path.
    version
        Pass 1 to check a fingerprint that release 0.1.0 gave, which covers the trees alone.
    """
    if version not in (1, VERSION):
        raise ValueError(f"version={version!r} is unknown; pass 1 or {VERSION}.")
    model = read_model(model) if version == 1 and is_model(model) else open_model(model)
    digest = hashlib.sha256(model.base_score.astype("<f4").tobytes())
    for tree in model.trees:
        sets = _by_value(tree, model.usage) if version == 1 else sorted(tree.right_levels.items())
        digest.update(json.dumps([tree.output, len(tree.nodes), sets]).encode())
        digest.update(tree.nodes.tobytes())
        if tree.remainders:
            digest.update(json.dumps(tree.remainders, sort_keys=True).encode())
    if model.linear is not None:
        digest.update(model.linear.astype("<f4").tobytes())
    if version == 1:
        return digest.hexdigest()
    # Defaults are left out, so that a new field does not change the fingerprints of older models.
    usual = asdict(Usage())
    usage = {name: value for name, value in asdict(model.usage).items() if value != usual[name]}
    digest.update(json.dumps([model.objective, usage], sort_keys=True).encode())
    return f"v{VERSION}:{digest.hexdigest()}"


def open_model(model: Any) -> Model:
    """Return the `Model` of anything that `fingerprint` takes, with its `Usage`."""
    if isinstance(model, str | os.PathLike | bytes | bytearray) or is_model(model):
        model = fastimpl.Booster(model_file=model)
    return model if isinstance(model, Model) else read_model(model)


def _by_value(tree: Tree, usage: Usage) -> list[tuple[int, list]]:
    """List the levels that each categorical split sends right, by value where that is known."""
    sets = []
    for node, codes in sorted(tree.right_levels.items()):
        levels = usage.levels.get(int(tree.nodes["feature"][node]))
        sets.append((node, sorted(levels[code] for code in codes) if levels else codes))
    return sets
