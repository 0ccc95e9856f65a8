"""Runs SymPy's open-ended routines under a bound, so that no derivation hangs."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

Result = TypeVar("Result")

DEFAULT_CALLS = 600_000  # about half a second of SymPy
_UNINTERRUPTIBLE = ("<module>", "__exit__", "__del__")


class GaveUp(Exception):
    """The routine used up its calls without an answer."""


class _Interrupt(BaseException):
    """Not an Exception, so that SymPy's own handlers let it through."""


def bounded(
    function: Callable[..., Result], /, *arguments: Any, calls: int = DEFAULT_CALLS, **options: Any
) -> Result:
    """`function(*arguments, **options)`, or `GaveUp` once it has made that many Python calls.

    Counting calls gives the same verdict on a busy machine as on an idle one. The profile hook belongs to
    this thread, and is not the hook that coverage and debuggers use.
    """
    previous: Any = sys.getprofile()
    enclosing = previous if callable(previous) else None
    remaining = calls

    def count(frame: FrameType, event: Any, argument: Any) -> None:
        nonlocal remaining
        if enclosing is not None:
            enclosing(frame, event, argument)
        if event == "call":
            remaining -= 1
            if remaining < 0 and _can_interrupt(frame):
                raise _Interrupt

    try:
        sys.setprofile(count)
        return function(*arguments, **options)
    except _Interrupt:
        raise GaveUp(f"{getattr(function, '__name__', 'SymPy')} found no answer in {calls:,} steps") from None
    finally:
        sys.setprofile(enclosing)
        if enclosing is None and previous is not None:
            previous.enable()  # before Python 3.12, cProfile installs itself as an object, not a function


def _can_interrupt(frame: FrameType) -> bool:
    """Whether an exception here would propagate, and leave no clean-up or import half done."""
    if frame.f_code.co_flags & inspect.CO_GENERATOR or not _module_of(frame).startswith("sympy."):
        return False
    caller: FrameType | None = frame
    while caller is not None and caller.f_code is not bounded.__code__:
        if caller.f_code.co_name in _UNINTERRUPTIBLE or _module_of(caller) == "weakref":
            return False
        caller = caller.f_back
    return True


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
