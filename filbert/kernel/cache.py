"""Compiled artifacts on disk. An entry carries a checksum, because damaged machine code would crash the process."""

import hashlib
import logging
import os
from pathlib import Path

import platformdirs

from filbert.core.files import replacing
from filbert.core.version import __version__

logger = logging.getLogger(__name__)
CHECKSUM_BYTES = 32


def cache_directory() -> Path:
    return Path(os.environ.get("FILBERT_CACHE_DIR") or platformdirs.user_cache_dir("filbert"))


def entry_path(kind: str, *key: bytes) -> Path:
    digest = hashlib.sha256(b"\0".join((__version__.encode(), *key))).hexdigest()
    return cache_directory() / f"{digest[:40]}.{kind}"


def read_entry(path: Path) -> bytes | None:
    """The entry, or None if it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None


def write_entry(path: Path, content: bytes) -> None:
    """Store an entry. A cache that cannot be written only costs time."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(hashlib.sha256(content).digest() + content)
    except OSError as error:
        logger.info("The kernel cache cannot be written: %s", error)
