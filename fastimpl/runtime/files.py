"""Writing a file so that a crash or a full disk never harms what was there."""

import errno
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from fastimpl.runtime.errors import FileError

type PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, content: bytes | bytearray | Iterable[Any]) -> None:
    """Replace the file at `path`, or the one it links to, keeping its permissions.

    `content` is bytes, or buffers to write one after the other.
    """
    pieces: Any = [content] if isinstance(content, bytes | bytearray) else content
    try:
        _replace(os.path.expanduser(path), pieces)
    except OSError as error:
        raise FileError(error.errno, error.strerror, os.fspath(path)) from None


def _replace(path: str, pieces: Iterable[Any]) -> None:
    mode = os.stat(path).st_mode if os.path.exists(path) else None
    if mode is not None and not stat.S_ISREG(mode):  # A pipe or a device must not be replaced.
        with open(path, "wb") as stream:
            stream.writelines(pieces)
        return
    if mode is not None and not os.access(path, os.W_OK):  # A rename ignores permissions.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if mode is not None:
                os.chmod(draft, stat.S_IMODE(mode))
            file.writelines(pieces)
            if mode is not None:  # The content must reach the disk before the rename does.
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)
