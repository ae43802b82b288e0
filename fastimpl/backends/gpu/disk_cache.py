"""Results that are slow to get and safe to lose: compiled kernels, and choices made by timing."""

import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_DIGEST_BYTES = 32


def _path_of(key: object) -> Path:
    import platformdirs

    return platformdirs.user_cache_path("lockstep") / hashlib.sha256(repr(key).encode()).hexdigest()


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _stored(key: object) -> bytes | None:
    """Return what was stored under a key, unless it is absent or damaged."""
    path = _path_of(key)
    with suppress(OSError):
        whole = path.read_bytes()
        if whole[:_DIGEST_BYTES] == _digest(path, whole[_DIGEST_BYTES:]):
            return whole[_DIGEST_BYTES:]
    return None


def cached(key: object, make: Callable[[], bytes]) -> bytes:
    """Return what `make` gave for this key, whose `repr` must cover all of `make`'s inputs."""
    if (content := _stored(key)) is not None:
        return content
    content, path = make(), _path_of(key)
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            partial.write_bytes(_digest(path, content) + content)
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    return content
