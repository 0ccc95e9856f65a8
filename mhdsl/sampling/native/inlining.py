"""Functions that only compiled code calls.

`numba.njit` would optimise each one and emit machine code for it, again in every caller up the chain.
Here they stay plain LLVM IR until a C function links them, which halves the time of the first run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from numba import types
from numba.core import codegen, compiler, registry
from numba.extending import lower_builtin, type_callable

Function = TypeVar("Function", bound=Callable[..., Any])

# No reference counts, since nothing allocates. Full fastmath would assume away the infinities.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "fastmath": {"contract"}}


class _Unfinished(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def compiled(function: Function, **options: Any) -> Function:
    """Let compiled code call this function."""

    @functools.cache
    def translated(arguments: tuple[Any, ...]) -> Any:
        cpu: Any = registry.cpu_target
        flags: Any = compiler.Flags()
        cpu.options.parse_as_flags(flags, OPTIONS | options | {"nopython": True})
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        library = _Unfinished(cpu.target_context.codegen(), function.__name__)
        contexts = cpu.typing_context, cpu.target_context
        return compiler.compile_extra(*contexts, function, arguments, None, flags, {}, library=library)

    @functools.wraps(function)
    def signature_for(*arguments: Any) -> Any:
        return translated(tuple(map(types.unliteral, arguments))).signature

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = translated(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    type_callable(function)(lambda _: signature_for)
    lower_builtin(function, types.VarArg(types.Any))(call)
    return function


def reordered(function: Function) -> Function:
    """As `compiled`, and sums may be taken in any order, which lets them vectorise."""
    return compiled(function, fastmath={"contract", "reassoc"})
