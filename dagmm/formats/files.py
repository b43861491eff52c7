"""Reading and writing whole files safely."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dagmm.errors import FileError, ParameterError
from dagmm.support.wording import show

PathLike = str | os.PathLike[str]


def _check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise ParameterError(
            f"{show(path)} is not a path. Give one file's name, as text or a Path."
        )


def reading(path: PathLike) -> BinaryIO:
    _check_path(path)
    try:
        return open(path, "rb")
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_bytes(path: PathLike) -> bytes:
    with reading(path) as file:
        return file.read()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` at once if the block ends without error."""
    _check_path(path)
    target = Path(os.path.realpath(path))  # keep a symbolic link, and replace what it points to
    draft = target.parent / f".{secrets.token_hex(8)}{target.suffix}"
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe
            yield Path(path)
            return
        draft.touch(exist_ok=False)
        try:
            if target.exists():
                shutil.copymode(target, draft)
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        reason = error.strerror or error
        raise FileError(f"Cannot write {path}: {reason}. The file is unchanged.") from error
