"""Cache entries on disk. A missing, damaged or unwritable entry costs time, and nothing else."""

from __future__ import annotations

import functools
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

Value = TypeVar("Value")

MOST_BYTES = 256 << 20  # in a folder; past this, the older half goes
SUFFIX = ".entry"
_CHECKSUM_LENGTH = 32
_PACKAGE = Path(__file__).parents[1]


def _user_folder() -> Path:
    try:
        return platformdirs.user_cache_path("mhdsl")
    except RuntimeError:  # this user has no home, so nothing is kept
        return Path(os.devnull)


def model_folder() -> Path:
    chosen = os.environ.get("MHDSL_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else _user_folder() / "models"


def installation_folder() -> Path:
    """For what every model shares. Where the home cannot be written, that goes with the models."""
    folder = _user_folder() / "shared"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return model_folder()
    return folder


@functools.cache
def sources_stamp(*folders: str) -> str:
    """Changes whenever the package's code in these folders or files does."""
    digest = hashlib.sha256(sys.version.encode())
    for folder in folders:
        if folder.endswith(".py"):
            digest.update((_PACKAGE / folder).read_bytes())
        for parent, children, names in os.walk(_PACKAGE / folder):
            children[:] = sorted(set(children) - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(parent, name), "rb") as file:
                    digest.update(file.read())
    return digest.hexdigest()


class Entry:
    """A file that only its owner can read, since it may hold a model's data: a checksum, then a pickle."""

    def __init__(self, folder: Path, *key: str | bytes | memoryview) -> None:
        digest = hashlib.sha256()
        for part in key:
            digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
        self.path = folder / (digest.hexdigest()[:40] + SUFFIX)

    def read(self) -> Any:
        """The value, or None."""
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        checksum, content = stored[:_CHECKSUM_LENGTH], stored[_CHECKSUM_LENGTH:]
        return pickle.loads(content) if checksum == hashlib.sha256(content).digest() else None

    def write(self, value: object) -> None:
        content, partial = pickle.dumps(value), self.path.with_name(os.urandom(8).hex() + SUFFIX)
        with suppress(OSError):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                with open(partial, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
                    file.write(hashlib.sha256(content).digest() + content)
                partial.replace(self.path)
            finally:
                partial.unlink(missing_ok=True)
            _prune(self.path.parent)

    def remembered(self, compute: Callable[[], Value]) -> Value:
        value: Value | None = self.read()
        if value is None:
            self.write(value := compute())
        return value


def _prune(folder: Path) -> None:
    with os.scandir(folder) as listing:
        entries = [(file.stat(), file.path) for file in listing if file.name.endswith(SUFFIX)]
    if sum(max(status.st_size, 1 << 17) for status, _ in entries) > MOST_BYTES:
        for _, path in sorted(entries, key=lambda entry: entry[0].st_mtime)[: len(entries) // 2]:
            os.unlink(path)
