"""Results go to standard output and messages to standard error, even if the other's reader has left."""

from __future__ import annotations

import io
import sys
from contextlib import suppress
from enum import IntEnum


class Status(IntEnum):
    RESULT = 0
    MISTAKE = 2
    UNRELIABLE = 3
    INTERRUPTED = 130


def use_utf8() -> None:
    """Derivations are full of Greek, which the default encoding of a pipe may lack."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def show(result: object) -> None:
    with suppress(BrokenPipeError):
        print(str(result).rstrip("\n"), flush=True)


def show_json(value: object) -> None:
    import json

    show(json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False))


def tell(message: str) -> None:
    if sys.stderr is not None:  # `print` would fall back on standard output
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)
