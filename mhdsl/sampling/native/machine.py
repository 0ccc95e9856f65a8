"""How Python becomes machine code here: C structures, pointers and cached C functions.

Everything is a C function of one structure. A call then costs a microsecond and releases the GIL,
and moves call each other by address, so that only those in use are ever compiled.
"""

from __future__ import annotations

import ctypes
import functools
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import event
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from mhdsl.sampling.native.inlining import OPTIONS


class Doubles(Protocol):
    """A pointer to doubles."""

    def __getitem__(self, index: int) -> float: ...
    def __setitem__(self, index: int, value: float) -> None: ...


class Integers(Protocol):
    """A pointer to 64-bit integers."""

    def __getitem__(self, index: int) -> int: ...


Bits = int  # unsigned
POINTER = types.CPointer(types.float64)
DENSITY_SIGNATURE = types.float64(POINTER, POINTER, POINTER, POINTER, POINTER, types.int64)

_FIELD_TYPES: dict[str, tuple[Any, Any]] = {
    "float": (ctypes.c_double, types.float64),
    "int": (ctypes.c_int64, types.int64),
    "Bits": (ctypes.c_uint64, types.uint64),
    "Doubles": (ctypes.c_void_p, POINTER),
    "Integers": (ctypes.c_void_p, types.CPointer(types.int64)),
}


class _Record(types.Record):
    """Numba asks a record for its NumPy type, and NumPy has none for pointers."""

    @property
    def dtype(self) -> Any:
        return np.dtype((np.void, self.size))


register_model(_Record)(models.RecordModel)


class Struct(ctypes.Structure):
    """Fields that Python and compiled code share. Whoever sets a pointer keeps its array alive."""

    record: ClassVar[Any]


Argument = TypeVar("Argument", bound=Struct)


def struct(cls: type[Argument]) -> type[Argument]:
    """Lay out a class's annotated fields, for ctypes and Numba alike."""
    fields = {name: _FIELD_TYPES[kind] for name, kind in cls.__annotations__.items()}
    cls._fields_ = [(name, c_type) for name, (c_type, _) in fields.items()]
    members: Any = [
        (name, {"type": numba_type, "offset": getattr(cls, name).offset})
        for name, (_, numba_type) in fields.items()
    ]
    cls.record = _Record(members, ctypes.sizeof(cls), True)
    _FIELD_TYPES[cls.__name__] = (cls, cls.record)
    return cls


def pointer(array: NDArray[Any]) -> Any:
    """The address of a contiguous array."""
    return array.ctypes.data


@functools.cache
def _sources_stamp() -> str:
    """Numba notices a change to a function's own file only, and not to those of its callees."""
    package = Path(__file__).parents[1]
    files = sorted(path for folder in ("native", "kernels") for path in (package / folder).glob("*.py"))
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in files)):08x}"


_announce: ContextVar[Callable[[], None] | None] = ContextVar("announce", default=None)


@contextmanager
def announcing(announce: Callable[[], None]) -> Iterator[None]:
    """Within this, call `announce` whenever code must be compiled because no cache has it."""
    token = _announce.set(announce)
    try:
        yield
    finally:
        _announce.reset(token)


class _Announcer(event.Listener):
    _has_announced = False

    def on_start(self, event: object) -> None:
        if not self._has_announced and (announce := _announce.get()):
            self._has_announced = True
            announce()

    def on_end(self, event: object) -> None:
        pass


def c_function(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a C function, or load it from Numba's cache."""
    name = function.__qualname__
    function.__qualname__ = f"{name}_{_sources_stamp()}"  # names the cache's files
    try:
        with event.install_listener("numba:run_pass", _Announcer()):
            try:
                return numba.cfunc(signature, cache=True, **OPTIONS)(function)
            except (RuntimeError, OSError):  # nowhere to keep a cache
                return numba.cfunc(signature, **OPTIONS)(function)
    finally:
        function.__qualname__ = name


class Entry(Generic[Argument]):
    """A C function of one structure, compiled or loaded when it is first needed."""

    _lock = threading.RLock()
    _prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

    def __init__(self, function: Callable[[Argument], None], argument: type[Argument]) -> None:
        self.function, self._argument = function, argument
        self._code: Any = None
        self._callable: Any = None

    def _compile(self) -> Any:
        return c_function(self.function, types.void(self._argument.record))

    @functools.cached_property
    def address(self) -> int:
        with self._lock:
            if self._code is None:
                self._code = self._compile()
        return int(self._code.address)

    def load(self) -> Any:
        """The function as ctypes calls it."""
        if self._callable is None:
            self._callable = self._prototype(self.address)
        return self._callable

    def __call__(self, argument: Argument) -> None:
        self.load()(ctypes.addressof(argument))


def entry(argument: type[Argument]) -> Callable[[Callable[[Argument], None]], Entry[Argument]]:
    return lambda function: Entry(function, argument)


def _call_address(builder: Any, result: Any, address: Any, arguments: Any) -> Any:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, prototype.as_pointer()), arguments)


def _call_model(
    _: Any, address: Any, first: Any, second: Any, data: Any, settings: Any, scratch: Any, mode: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call_address(builder, ir.DoubleType(), arguments[0], arguments[1:])

    return types.float64(types.int64, first, second, data, settings, scratch, types.int64), generate


def _call_entry(_: Any, address: Any, argument: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _call_address(builder, ir.VoidType(), arguments[0], arguments[1:])
        return context.get_dummy_value()

    return types.void(types.int64, argument), generate


def _shifted(_: Any, start: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], arguments[1:])

    return start(start, types.int64), generate


call_model: Callable[[int, Doubles, Doubles, Doubles, Doubles, Doubles, int], float] = intrinsic(_call_model)
call_entry: Callable[[int, Struct], None] = intrinsic(_call_entry)
shifted: Callable[[Doubles, int], Doubles] = intrinsic(_shifted)  # pointer + count
