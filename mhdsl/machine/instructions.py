"""What compiled functions use beyond arithmetic and `math`. `building` has the machine form of each.

A compiled function is plain Python with no decorator, and so is each helper that it calls by its bare name.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar, overload

import numpy as np

Kernel = Callable[..., Any]  # annotated with `float`, `int`, `Doubles` and `None`
Function = TypeVar("Function", bound=Callable[..., Any])
Pointer = TypeVar("Pointer")


class Doubles(Protocol):
    """A pointer to doubles. In plain Python, an array."""

    @overload
    def __getitem__(self, index: int) -> float: ...
    @overload
    def __getitem__(self, index: slice) -> Doubles: ...
    def __setitem__(self, index: int, value: float) -> None: ...


def reordered(function: Function) -> Function:
    """Let this function's sums be taken in any order, so that they vectorise."""
    vars(function)["is_reordered"] = True
    return function


def not_inlined(function: Function) -> Function:
    """Optimise this kernel once for all models. It is so long that each would wait, and gain nothing."""
    vars(function)["is_not_inlined"] = True
    return function


def select(condition: bool, chosen: float, otherwise: float) -> float:
    """A choice with no branch."""
    return np.float64(chosen if condition else otherwise)


def to_bits(x: float) -> np.uint64:
    return np.float64(x).view(np.uint64)


def from_bits(word: np.uint64) -> float:
    return word.view(np.float64)


def polynomial(x: float, coefficients: Sequence[float]) -> float:
    """Lowest degree first. The machine follows Estrin's scheme, whose steps do not wait for one another."""
    total = 0.0
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def shifted(start: Pointer, count: int) -> Pointer:
    return start[count:]  # type: ignore[index, no-any-return]


def allocate(count: int) -> Doubles:
    """Working space, to `release` afterwards."""
    return np.empty(count)


def release(space: Doubles) -> None:
    """Python frees its own arrays."""


class Fortran:
    """A routine of SciPy's "blas" or "lapack", which is loaded only when it is used."""

    def __init__(self, library: str, name: str) -> None:
        self.library, self.name = library, name

    def __repr__(self) -> str:
        return f"Fortran({self.library!r}, {self.name!r})"

    def capsule(self) -> Any:
        from scipy import LowLevelCallable
        from scipy.linalg import cython_blas, cython_lapack

        module = cython_blas if self.library == "blas" else cython_lapack
        return LowLevelCallable.from_cython(module, self.name)

    def address(self) -> int:
        capsule = self.capsule()
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        unwrap = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
        return int(unwrap(capsule.function, capsule.signature.encode()))

    def __call__(self, *arguments: Any) -> int:
        """Numbers go by reference, and a letter by its `ord`. Gives the last integer afterwards: `info`."""
        cells = [np.asarray(a, np.intc if isinstance(a, int) else np.float64) for a in arguments]
        routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(cells))(self.address())
        routine(*(cell.ctypes.data for cell in cells))
        return int([cell for cell in cells if cell.dtype == np.intc][-1])
