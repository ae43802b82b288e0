"""`xgboost.collective` for one process, as much of it as callbacks and their pickles name."""


def get_rank() -> int:
    """Return 0, as callbacks run in one process only."""
    return 0


def get_world_size() -> int:
    """Return 1, as callbacks run in one process only."""
    return 1


def communicator_print(msg: object) -> None:
    """Print a message on a line of its own."""
    print(str(msg).strip(), flush=True)
