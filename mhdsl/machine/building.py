"""Python functions to LLVM, by Numba. It is imported only for what no cache has."""

from __future__ import annotations

import inspect
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, register_jitable, type_callable

from mhdsl.machine import instructions
from mhdsl.machine.instructions import Fortran
from mhdsl.machine.linking import Module
from mhdsl.machine.loading import fortran_symbol, provide
from mhdsl.machine.references import reached_from, references
from mhdsl.machine.translation import DOUBLE, INTEGER, declared

POINTER = types.CPointer(types.float64)
DENSITY_SIGNATURE = types.float64(POINTER, POINTER, POINTER, POINTER, POINTER, types.int64)
# By the text of an annotation.
TYPES = {"None": types.void, "float": types.float64, "int": types.int64, "Doubles": POINTER}

# Numba would optimise each helper again in every caller, which doubles the time. `linking` does it once.
# The others are for debugging a user's own code, and must not reach the cache.
_SETTINGS = {"NUMBA_OPT": "0", "NUMBA_DISABLE_JIT": "0", "NUMBA_BOUNDSCHECK": "0", "NUMBA_DEBUGINFO": "0"}
_FORTRAN_INTEGER = ir.IntType(32)
_registered: set[Callable[..., Any]] = set()
_lock = threading.RLock()


def instruction(function: Callable[..., Any], result: Any, emit: Callable[..., Any], *operands: Any) -> None:
    """Compile each call of `function` as `emit(builder, *values)`.

    The arguments are converted to the types of `operands`, if those are given. A `result` of None stands for
    the type of the first argument.
    """

    def typer(*arguments: Any) -> Any:
        given = [types.unliteral(argument) for argument in arguments]
        return (result or given[0])(*(operands or given))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *values)

    vars(typer)["__signature__"] = _parameters(function)  # Numba takes no `*arguments`
    type_callable(function)(lambda _: typer)
    lower_builtin(function, types.VarArg(types.Any))(lower)
    _registered.add(function)


def _parameters(function: Callable[..., Any]) -> inspect.Signature:
    if not isinstance(function, Fortran):
        return inspect.signature(function)
    names = (f"x{k}" for k, _ in enumerate(function.capsule().signature.split(",")))
    return inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names])


def _estrin(builder: Any, x: Any, coefficients: Any) -> Any:
    terms = [builder.extract_value(coefficients, k) for k in range(len(coefficients.type))]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        unpaired = terms[-1:] if len(terms) % 2 else []
        terms = [builder.fadd(low, builder.fmul(high, x)) for low, high in pairs] + unpaired
        x = builder.fmul(x, x)
    return terms[0]


def _allocate(builder: Any, count: Any) -> Any:
    calloc = declared(builder.module, "calloc", DOUBLE.as_pointer(), [INTEGER, INTEGER])
    return builder.call(calloc, [count, INTEGER(8)])


def _release(builder: Any, space: Any) -> None:
    builder.call(declared(builder.module, "free", ir.VoidType(), [space.type]), [space])


def _fortran_call(routine: Fortran) -> Callable[..., Any]:
    def by_reference(builder: Any, value: Any) -> Any:
        if isinstance(value.type, ir.PointerType):
            return value
        value = builder.trunc(value, _FORTRAN_INTEGER) if value.type == INTEGER else value
        with builder.goto_entry_block():
            cell = builder.alloca(value.type)
        builder.store(value, cell)
        return cell

    def emit(builder: Any, *values: Any) -> Any:
        symbol, cells = fortran_symbol(routine), [by_reference(builder, value) for value in values]
        provide(symbol)  # Numba loads what it compiles
        builder.call(declared(builder.module, symbol, ir.VoidType(), [cell.type for cell in cells]), cells)
        integers = [cell for cell, value in zip(cells, values, strict=True) if value.type == INTEGER]
        return builder.sext(builder.load(integers[-1]), INTEGER)

    return emit


_FLOAT, _WORD = types.float64, types.uint64
instruction(instructions.select, _FLOAT, ir.IRBuilder.select, types.boolean, _FLOAT, _FLOAT)
instruction(instructions.to_bits, _WORD, lambda builder, x: builder.bitcast(x, INTEGER), _FLOAT)
instruction(instructions.from_bits, _FLOAT, lambda builder, word: builder.bitcast(word, DOUBLE), _WORD)
instruction(instructions.polynomial, _FLOAT, _estrin)
instruction(instructions.shifted, None, lambda builder, start, count: builder.gep(start, [count]))
instruction(instructions.allocate, POINTER, _allocate, types.int64)
instruction(instructions.release, types.void, _release, POINTER)


def _options(function: Callable[..., Any]) -> dict[str, Any]:
    # Full fastmath would assume away the infinities that rejection relies on.
    flags = {"contract", "reassoc"} if hasattr(function, "is_reordered") else {"contract"}
    return {"error_model": "numpy", "fastmath": flags}


def register(*functions: Callable[..., Any]) -> None:
    """Let Numba's code call these plain functions, and those that they reach."""
    with _lock:
        for function in reached_from(*functions):
            if function not in _registered:
                register_jitable(**_options(function))(function)
                _registered.add(function)
            for value in references(function).values():
                if isinstance(value, Fortran) and value not in _registered:
                    instruction(value, types.int64, _fortran_call(value))


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """A C function that lives in this process only."""
    register(function)
    return numba.cfunc(signature, **_options(function))(function)


@contextmanager
def _unoptimised() -> Iterator[None]:
    """Numba reads its settings at each compilation."""
    with _lock:
        numba.njit(lambda: None)  # its first use fixes the processor's settings, which stay the user's
        before = {name: os.environ[name] for name in _SETTINGS if name in os.environ}
        os.environ.update(_SETTINGS)
        try:
            yield
        finally:
            for name in _SETTINGS:
                del os.environ[name]
            os.environ.update(before)


def c_module(name: str, function: Callable[..., Any], type_of: Callable[[str], Any] = TYPES.get) -> Module:
    """LLVM IR in which `name` is a C function, with the signature that its annotations give."""
    *arguments, result = map(type_of, function.__annotations__.values())
    with _unoptimised():
        compiled = callback(function, result(*arguments))
    # The C function is a wrapper that forbids inlining what it wraps.
    module = llvm.parse_assembly(re.sub(r"\bnoinline\b", "alwaysinline", compiled.inspect_llvm()))
    module.get_function(compiled.native_name).name = name
    return module
