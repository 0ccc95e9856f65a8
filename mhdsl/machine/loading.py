"""Object code into this process. Importing Numba would take longer than most runs, so LLVM does it alone."""

from __future__ import annotations

import ctypes
import functools
import sys
from dataclasses import dataclass, field
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from mhdsl.machine.instructions import Fortran

_FORTRAN_PREFIX = "scipy_"
_NUMBA_PREFIXES = ("NRT_", "numba_", "Py", "_Py")
# LLVM may call any of these, also where the source names another.
_LIBM = (
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "ceil", "cos", "cosh", "erf", "erfc",
    "exp", "exp2", "expm1", "floor", "fma", "fmax", "fmin", "fmod", "hypot", "ldexp", "lgamma", "log",
    "log10", "log1p", "log2", "pow", "rint", "round", "sin", "sinh", "sqrt", "tan", "tanh", "tgamma", "trunc",
)  # fmt: skip


@dataclass(frozen=True)
class Code:
    object_files: tuple[bytes, ...] = field(repr=False)
    externals: tuple[str, ...]


@functools.cache
def _host() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every platform
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def host_stamp() -> str:
    """Code built under another stamp may not run here."""
    return " ".join((llvmlite.__version__, *_host()))


def target_machine() -> Any:
    triple, cpu, features = _host()
    target = llvm.Target.from_triple(triple)
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(
        cpu, features, opt=3, reloc=relocation, codemodel="jitdefault", jit=True
    )


def fortran_symbol(routine: Fortran) -> str:
    return f"{_FORTRAN_PREFIX}{routine.library}_{routine.name}"


@functools.cache
def provide(symbol: str) -> None:
    """Tell LLVM where a symbol is, unless it is the C library's."""
    if symbol.startswith(_FORTRAN_PREFIX):
        llvm.add_symbol(symbol, Fortran(*symbol.removeprefix(_FORTRAN_PREFIX).split("_")).address())
    elif symbol.startswith(_NUMBA_PREFIXES):  # only code that can raise or allocate has these
        import numba

        numba.cfunc("void()")(lambda: None)  # compiling anything registers Numba's run-time library


def _bind_libm() -> None:
    """Windows has two, which round differently. LLVM finds the older, unless Numba has named the newer."""
    libm = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    for name in _LIBM:
        if hasattr(libm, name):
            llvm.add_symbol(name, ctypes.cast(libm[name], ctypes.c_void_p).value)


class Library:
    """Loaded code, which lives as long as this object does."""

    def __init__(self, code: Code) -> None:
        for symbol in code.externals:
            provide(symbol)
        _bind_libm()
        machine = target_machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        for file in code.object_files:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(file))
        self._engine.finalize_object()

    def function(self, name: str) -> Function:
        return Function(self._engine.get_function_address(name), self)


@dataclass(frozen=True)
class Function:
    address: int
    library: Library
