"""Object code into this process. Importing Numba would take longer than most runs, so LLVM does it alone."""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass, field
from typing import Any

import llvmlite
import llvmlite.binding as llvm

# An external function called `scipy_blas_dgemm` is `dgemm` of `scipy.linalg.cython_blas`.
SCIPY_PREFIX = "scipy_"
_NUMBA_PREFIXES = ("NRT_", "numba_", "Py", "_Py")


@dataclass(frozen=True)
class Code:
    object_file: bytes = field(repr=False)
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


@functools.cache
def _provide(symbol: str) -> None:
    if symbol.startswith(SCIPY_PREFIX):
        from scipy import LowLevelCallable
        from scipy.linalg import cython_blas, cython_lapack

        _, library, name = symbol.split("_")
        capsule = LowLevelCallable.from_cython(cython_blas if library == "blas" else cython_lapack, name)
        unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        pointer = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))
        llvm.add_symbol(symbol, pointer(capsule.function, capsule.signature.encode()))
    elif symbol.startswith(_NUMBA_PREFIXES):
        from numba.core.registry import cpu_target

        cpu_target.target_context.refresh()  # registers Numba's run-time library with LLVM


class Library:
    """Loaded code, which lives as long as this object does."""

    def __init__(self, code: Code) -> None:
        for symbol in code.externals:
            _provide(symbol)
        machine = target_machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
        self._engine.finalize_object()

    def function(self, name: str) -> Function:
        return Function(self._engine.get_function_address(name), self)


@dataclass(frozen=True)
class Function:
    address: int
    library: Library
