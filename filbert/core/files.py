"""Files: writing one so that readers see all of it or none, zipping a folder, and reading a model."""

import os
import stat
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filbert.core.errors import ModelError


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


def write_archive(folder: Path, path: Path) -> None:
    """Drafts, whose names start with a dot, are left out."""
    with zipfile.ZipFile(path, "w") as archive:
        for entry in filter(Path.is_file, sorted(folder.rglob("[!.]*"))):
            archive.write(entry, entry.relative_to(folder))


def read_model(path: os.PathLike[str]) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ModelError(f"The model file cannot be read as UTF-8 text: {error}") from None
