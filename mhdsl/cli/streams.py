"""Results go to standard output and messages to standard error, even if the other's reader has left."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum

from mhdsl.errors import Error

MISTAKES = (Error, OSError, MemoryError)  # what the user can put right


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
    try:
        print(str(result).rstrip("\n"), flush=True)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise Error(f"cannot write to standard output: {error.strerror}") from error


def json_text(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)


def tell(message: str) -> None:
    if sys.stderr is not None:  # `print` would fall back on standard output
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)


def tell_each(kind: str, sentences: Iterable[str]) -> None:
    for sentence in sentences:
        tell(f"{kind}: {sentence}")


def tell_mistake(error: Exception) -> None:
    if isinstance(error, MemoryError):
        error = Error("out of memory", hint="keep fewer draws, with --draws or --thin")
    tell(f"error: {error}")
