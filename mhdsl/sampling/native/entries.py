"""The functions that Python or other compiled code calls. Numba is imported only to build one.

Python calls C functions of one structure, which costs a microsecond and releases the GIL.
Kernels are called by address, so that only those in use are ever compiled.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from mhdsl.machine import store
from mhdsl.machine.loading import Code, Function, Library, host_stamp
from mhdsl.sampling.native.layout import Struct

SOURCES = (
    "sampling/native", "sampling/kernels", "sampling/tuning.py", "numerics/elementary.py",
    "numerics/vectors.py", "machine",
)  # fmt: skip
_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_announcements: ContextVar[list[Callable[[], None]] | None] = ContextVar("announcements", default=None)
_lock = threading.RLock()


@contextmanager
def announcing(announce: Callable[[], None]) -> Iterator[None]:
    """Within this, call `announce` the first time that code must be compiled because no cache has it."""
    token = _announcements.set([announce])
    try:
        yield
    finally:
        _announcements.reset(token)


def installed(name: str, build: Callable[[], Code], *sources: str) -> Function:
    """A function that every model shares, built once for each version of the samplers and these sources."""

    def announce_and_build() -> Code:
        if pending := _announcements.get():
            pending.pop()()
        return build()

    stamp = store.sources_stamp(*SOURCES, *sources)
    with _lock:
        code = store.Entry(store.installation_folder(), name, stamp, host_stamp()).remembered(
            announce_and_build
        )
        return Library(code).function(name)


class Entry:
    """A function that is compiled, or loaded, when it is first needed."""

    def __init__(self, source: Callable[..., Any]) -> None:
        self.source, self.name = source, source.__name__
        self._loaded: Any = None

    def _build(self) -> Code:
        from mhdsl.sampling.native.lowering import object_code

        return object_code(self.name, self.source)

    def _load(self) -> Any:
        return installed(self.name, self._build)

    @functools.cached_property
    def address(self) -> int:
        with _lock:  # a second copy would free the first, which another thread may be running
            self._loaded = self._loaded or self._load()
        return int(self._loaded.address)

    @functools.cached_property
    def function(self) -> Callable[[int], None]:
        return _PROTOTYPE(self.address)

    def __call__(self, argument: Struct) -> None:
        self.function(ctypes.addressof(argument))
