"""Functions that only compiled code calls. They stay plain LLVM IR until a C function links them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from numba import types
from numba.extending import lower_builtin, type_callable

from mhdsl.machine.building import translate

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, **options: Any) -> Function:
    """Let compiled code call this function."""

    @functools.cache
    def translated(arguments: tuple[Any, ...]) -> Any:
        return translate(function, arguments, **{"fastmath": {"contract"}} | options)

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
