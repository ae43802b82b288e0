"""Which card a worker uses."""

from types import SimpleNamespace

import pytest

from fastimpl.dask import shard


@pytest.mark.parametrize(
    ("name", "asked", "used"),
    [
        (0, "cuda", "cuda:0"),
        (3, "gpu", "cuda:1"),
        (3, "cuda:0", "cuda:0"),
        ("west", "cuda", "cuda"),
    ],
)
def test_numbered_workers_take_the_cards_in_turn(monkeypatch, name, asked, used):
    monkeypatch.setattr(shard, "count_cards", lambda: 2)
    monkeypatch.setattr(shard, "get_worker", lambda: SimpleNamespace(name=name))
    assert shard.device_of_worker(asked) == used
