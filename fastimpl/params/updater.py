"""The parameter `updater`, which lists XGBoost's steps for each tree."""

from typing import Any

from fastimpl.runtime.errors import XGBoostError

# Each grower's tree method, and whether it needs a GPU.
GROWERS = {
    "grow_colmaker": ("exact", False),
    "grow_histmaker": ("approx", False),
    "grow_quantile_histmaker": ("hist", False),
    "grow_gpu_hist": ("hist", True),
    "grow_gpu_approx": ("approx", True),
}
RENEWERS = ("refresh", "prune")
LINEAR = ("shotgun", "coord_descent", "gpu_coord_descent")


def steps_of(updater: str | None) -> tuple[str, ...]:
    """Split the list. `sync` copies a tree to other workers, which never differ here."""
    names = (name.strip() for name in (updater or "").split(","))
    return tuple(name for name in names if name not in ("", "sync"))


def implied_by(updater: str | None) -> dict[str, Any]:
    """Return the tree method, and perhaps the device, that a list's grower stands for."""
    method, on_gpu = GROWERS.get((*steps_of(updater), "")[0], (None, False))
    return {"tree_method": method, "device": "cuda" if on_gpu else None}


def check_updater(params: Any) -> None:
    """Refuse a list that does not suit `process_type`. The two may be set one after the other."""
    steps = params.updater_steps
    kind, known = ("linear", LINEAR) if params.is_linear else ("tree", (*GROWERS, *RENEWERS))
    for step in (step for step in steps if step not in known):
        raise XGBoostError(f"Unknown {kind} updater {step!r}; choose among {', '.join(known)}.")
    if params.process_type == "update" and (params.is_linear or params.has_dropout):
        raise XGBoostError(
            "process_type='update' renews trees without dropout; pass booster='gbtree', "
            "rate_drop=0 and one_drop=False."
        )
    if params.process_type == "update":
        if not steps or set(steps) - set(RENEWERS):
            raise XGBoostError(
                f"updater={params.updater!r} can not be used to modify existing trees; with "
                "process_type='update', pass 'refresh', 'prune' or 'refresh,prune'."
            )
    # Growth makes no split that pruning would remove, so a later `prune` has nothing to do.
    elif steps and not params.is_linear and (steps[0] not in GROWERS or set(steps[1:]) - {"prune"}):
        raise XGBoostError(
            f"updater={params.updater!r} can not be used to create new trees; pass "
            "process_type='update' and a model to renew, or one grower, such as 'grow_histmaker'."
        )


def check_strategy(params: Any, n_outputs: int, had_vectors: bool | None) -> None:
    """Refuse what vector leaves cannot be combined with. A model without trees passes None."""
    wanted = params.has_vector_leaves(n_outputs)
    if had_vectors not in (None, wanted):
        other = "multi_output_tree" if had_vectors else "one_output_per_tree"
        raise XGBoostError(
            f"multi_strategy={params.multi_strategy!r} cannot go on from a model of {other!r}, as "
            "a mixture of scalar and vector leaves is not supported; keep the model's value."
        )
    refused = {
        "booster='gblinear'": params.is_linear,
        "dropout (rate_drop, one_drop)": params.has_dropout,
        "process_type='update'": params.process_type == "update",
        f"tree_method={params.tree_method!r}": params.tree_method != "hist",
    }
    for name in (name for name, is_set in refused.items() if wanted and is_set):
        raise XGBoostError(
            f"{name} is not supported with vector leaves (multi_strategy='multi_output_tree'); "
            "remove one of the two."
        )
