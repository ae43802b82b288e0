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


def grower_of(tree_method: str) -> str:
    """Return XGBoost's name for a tree method on the CPU."""
    return next(name for name, kind in GROWERS.items() if kind == (tree_method, False))


def check_updater(params: Any) -> None:
    """Refuse a list that does not suit `process_type`. The two may be set one after the other."""
    steps = params.updater_steps
    kind, known = ("linear", LINEAR) if params.is_linear else ("tree", (*GROWERS, *RENEWERS))
    for step in (step for step in steps if step not in known):
        raise XGBoostError(f"Unknown {kind} updater {step!r}; choose among {', '.join(known)}.")
    if params.process_type == "update" and params.is_linear:
        raise XGBoostError(
            "process_type='update' renews trees, and booster='gblinear' has none; remove it."
        )
    if params.process_type == "update":
        if not steps or set(steps) - set(RENEWERS):
            raise XGBoostError(
                f"updater={params.updater!r} can not be used to modify existing trees; with "
                "process_type='update', pass 'refresh', 'prune' or 'refresh,prune'."
            )
    elif (
        steps and not params.is_linear and (steps[0] not in GROWERS or set(steps[1:]) - {*RENEWERS})
    ):
        raise XGBoostError(
            f"updater={params.updater!r} can not be used to create new trees; pass "
            "process_type='update' and a model to renew, or one grower, such as 'grow_histmaker'."
        )


def check_strategy(params: Any, n_outputs: int, renews_vectors: bool) -> None:
    """Refuse what vector leaves cannot be combined with, as XGBoost does."""
    wanted = params.has_vector_leaves(n_outputs)
    refused = {
        "process_type='update'": renews_vectors or (wanted and params.process_type == "update"),
        f"tree_method={params.tree_method!r}": wanted and params.tree_method != "hist",
        f"updater={params.updater!r}": wanted and params.refreshes_new_trees,
    }
    for name in (name for name, is_set in refused.items() if is_set):
        raise XGBoostError(
            f"{name} is not supported with vector leaves (multi_strategy='multi_output_tree'); "
            "remove one of the two."
        )
