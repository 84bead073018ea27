"""Writing a file so that readers see all of it or none."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path, durably: bool = False) -> Iterator[Path]:
    """Yield a neighbouring path to write to, which replaces `path` if the block succeeds, and is no more public.

    With `durably`, that holds even after a loss of power.
    """
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with suppress(FileNotFoundError):
            draft.touch(stat.S_IMODE(path.stat().st_mode) | stat.S_IRUSR | stat.S_IWUSR)
        yield draft
        if durably:
            flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def move_durably(source: Path, target: Path) -> None:
    """Rename a file or a folder, and wait until the disk has it under its new name."""
    flush(source)
    source.replace(target)
    flush(target.parent)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
